"""Fits a model to the machine: its device, its threads and its memory."""
