"""A file for each algorithm's update, and the two loops that they share."""
