"""The arithmetic that the algorithms share."""

# Recorded in each run of the fast engine. Raise it whenever a kernel's bits change.
VERSION = 1
