"""A module for each format that runs are imported from or exported to."""
