"""Reads a text cell as a number, in SQL."""

_DECORATION = r"[$€£¥% '\x{2019}\x{a0}\x{202f}]"
_NUMBER = (
    r"[+-]?([1-9]\d{{0,2}}(\{group}\d{{3}})+(\{mark}\d*)?|\d+(\{mark}\d*)?|\{mark}\d+)"
    r"([eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
)


def as_number(cell: str, mark: str) -> str:
    """An expression for the cell's number with that decimal mark, or NULL if it holds none."""
    group = "," if mark == "." else "."
    decoration = _DECORATION.replace("'", "''")
    bare = f"replace(regexp_replace({cell}, '{decoration}', '', 'g'), '\N{MINUS SIGN}', '-')"
    # Accountants write a loss as (5) or as 5-.
    signed = rf"regexp_replace({bare}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    digits = f"replace(replace({signed}, '{group}', ''), '{mark}', '.')"
    pattern = _NUMBER.format(group=group, mark=mark)
    return f"if(regexp_full_match({signed}, '{pattern}'), try_cast({digits} AS DOUBLE), NULL)"
