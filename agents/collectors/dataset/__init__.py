"""Learning from datasets, on the kernels of the fast engine."""
