"""Networks, distributions and optimizers. Each owns its arrays, and calls kernels on them."""
