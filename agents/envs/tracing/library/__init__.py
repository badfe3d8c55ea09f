"""The lists of the functions and methods that a traced step may call."""
