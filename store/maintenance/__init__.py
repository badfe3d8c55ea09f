"""Checks a store, rescues a damaged one, and frees space."""
