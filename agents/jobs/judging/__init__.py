"""Which env a training is judged on: its validation and test envs, and where a curriculum ends."""
