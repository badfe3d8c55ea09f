"""The user's own code: finds it, imports it, identifies it, and runs a stored copy of it."""
