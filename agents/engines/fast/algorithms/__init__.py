"""A file for each algorithm, their base class, and the two loops that they share."""
