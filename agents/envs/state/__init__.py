"""Reads, keeps and restores the state of envs, of their generators and of their modules."""
