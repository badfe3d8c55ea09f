"""Reads what SB3 and its callbacks leave in a folder, for the formats that are made of it."""
