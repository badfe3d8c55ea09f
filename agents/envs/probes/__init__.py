"""Finds out how an env behaves, from its code and by playing it."""
