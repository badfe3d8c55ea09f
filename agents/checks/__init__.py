"""The checks that answer "why is it not learning?". Each is a function that is named as its code.

`training` and all that it imports are light, since read commands show what it finds.
"""
