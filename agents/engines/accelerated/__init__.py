"""SB3's own `learn` and `predict`, with their inner work on kernels and a model that stays true."""
