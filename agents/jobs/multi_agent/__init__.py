"""The training and the evaluation of several agents."""
