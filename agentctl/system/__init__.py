"""The process and the machine: signals, files, extras and provenance."""
