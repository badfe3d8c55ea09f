"""Curves in the terminal, in image files and on pages."""
