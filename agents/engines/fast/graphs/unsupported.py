"""The error for a network that kernels cannot follow."""


class Unsupported(BaseException):
    """Something in a network that cannot be recorded.

    Its text ends the sentence "The fast engine does not cover". It is no Exception, so that no
    `except` of a network's can swallow it.
    """
