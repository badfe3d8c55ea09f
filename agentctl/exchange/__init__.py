"""Moves runs in and out of a store: as files of any format, or through a server."""
