"""Many evaluations in one command: of a group's models, over a grid, or of every checkpoint."""
