"""Many runs at once: seeds, sweeps and tuning, the workers that do them, and their comparison."""
