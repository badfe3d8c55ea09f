"""Training and evaluation, and the hooks that run between updates."""
