"""One run, and lists and trees of runs."""
