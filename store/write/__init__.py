"""Creates, fills, ends, labels and deletes runs."""
