"""Turns a table's file into binned columns."""
