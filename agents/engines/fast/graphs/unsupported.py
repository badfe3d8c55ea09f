"""The error for a network that kernels cannot follow."""


class Unsupported(BaseException):
    """Its text ends "The fast engine does not cover". No `except` of a network's may swallow it."""
