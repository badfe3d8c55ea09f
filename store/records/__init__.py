"""A run as a content-addressed record."""
