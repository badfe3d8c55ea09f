"""The loops that train a model: SB3's own, and the fast one."""
