"""Compiles the `step` of an unchanged Python env. docs/compiled-envs.md says how it works."""
