"""Makes, monitors and closes Gymnasium envs."""
