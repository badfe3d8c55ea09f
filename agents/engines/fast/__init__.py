"""SB3's algorithms, with the arithmetic in compiled kernels.

The model stays SB3's: it builds and seeds the networks, holds the settings, and saves itself.
"""
