"""Tells secrets from settings, and keeps them out of whatever leaves a store."""
