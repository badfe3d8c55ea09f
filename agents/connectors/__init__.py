"""Named, timed, stateful steps between the environment and the model."""
