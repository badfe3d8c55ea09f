"""The checks that answer "why is it not learning?". Each is a function that is named as its code.

`findings`, `scales` and `records` import nothing heavy, since read commands show what they find.
"""
