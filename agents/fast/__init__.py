"""SB3's PPO, A2C and DQN for small networks, with the arithmetic in NumPy.

The model stays SB3's: it builds and seeds the networks, holds the settings, and saves itself.
"""
