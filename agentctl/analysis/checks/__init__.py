"""Finds out why a training does not learn: from its records alone, or by playing too."""
