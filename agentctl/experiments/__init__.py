"""Many runs at once: seeds, sweeps and tuning, and the workers that do them."""
