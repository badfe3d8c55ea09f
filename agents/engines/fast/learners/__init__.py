"""The learners: a class for each algorithm, whose constructor spells out one update."""
