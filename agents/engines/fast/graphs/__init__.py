"""Turns a torch module into calls of kernels, by recording the operations that it performs."""
