"""Several agents in one PettingZoo env: who acts when, and what each policy learns from."""
