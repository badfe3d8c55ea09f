"""Buffers, which hold what was collected until a learner has used it."""
