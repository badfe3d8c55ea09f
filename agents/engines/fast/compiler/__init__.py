"""Turns the functions of kernels/ into machine code, caches it, and calls it.

Numba compiles, but is imported only when the cache lacks a kernel: loading its own cache would
cost every run more than half a second and 100 MB.
"""
