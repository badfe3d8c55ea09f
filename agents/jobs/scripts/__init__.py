"""Follows the trainings of a plain SB3 script, from inside its process."""
