"""Requests to train and to evaluate, as plain values. Imports nothing heavy."""
