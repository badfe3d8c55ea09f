"""Reads the files that plain SB3 saved, without running their pickles."""
