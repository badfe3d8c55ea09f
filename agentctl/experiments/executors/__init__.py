"""Workers that do an experiment's jobs: local processes, or actors of a Ray cluster."""
