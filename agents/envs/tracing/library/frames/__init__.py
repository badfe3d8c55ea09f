"""Stand-ins for pandas's frames and series, which read the columns' own memory.

The tracer follows their classes as it follows an env's own. What they lack stays in Python. Their
own attributes start with `_s_`, since any other name may be that of a column.
"""
