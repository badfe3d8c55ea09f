"""What algorithms are built from. Each part owns its arrays, and calls kernels on them.

Their methods are meant to be recorded in a Program, unless they say that they draw or copy.
"""
