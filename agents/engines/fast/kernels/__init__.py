"""The arithmetic that the algorithms share."""
