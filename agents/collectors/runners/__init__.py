"""Env runners: processes or Ray actors that each step a share of the envs."""
