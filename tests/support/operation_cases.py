"""The cases of operators, conversions, ufuncs and indexing, by the name of what they cover."""

import operator

import numpy as np
from traced_operands import DTYPES, FLOATS, INTEGERS, NUMBERS, arrays
from traced_operations import Case, case

SIGNED = ["=float", "=int", "=bool", "=f4", "=i8", "@float", "@int", "@f4", "?float", "?f4", "?i4"]
SCALARS = [*NUMBERS, *SIGNED]
REALS = ["float", "f8", "f4", "int", "i8", "=float", "=int", "@float", "?float"]
WHOLE = ["int", "bool", "b1", *INTEGERS, "=int", "@int", "?i4"]
ROWS = arrays(DTYPES, "[5]", "[n]", "[5]S", "[5]R")
GRIDS = arrays(DTYPES, "[3,5]", "[3,5]F", "[3,5]S", "[n,5]", "[3,5]R")
ODD = arrays(DTYPES, "[]", "[0]", "[1]", "[1,1]", "[3,1]", "[2,3,5]", "[2,3,5]F", "[70]", "[70]S")
ARRAYS = [*ROWS, *GRIDS, *ODD]
FLOAT_ARRAYS = [kind for kind in ARRAYS if kind[0] == "f"]
USUAL_ROWS = arrays([*FLOATS, "i8"], "[5]", "[n]", "[5]S", "[5]R")
USUAL_GRIDS = arrays([*FLOATS, "i8", "b1"], "[3,5]", "[3,5]F", "[3,5]S", "[n,5]", "[3,5]R")
# Python would compute a huge power or shift to its last digit.
_SMALL = ["index", "=index", "@index", "bool", "i1", "u1", "b1"]
_MATRICES = arrays(FLOATS, "[3,5]", "[3,5]F", "[3,5]S", "[3,5]R", "[1,5]", "[3,1]", "[20,30]")
_SYMBOLS = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
    operator.and_: "&",
    operator.or_: "|",
    operator.xor: "^",
    operator.lshift: "<<",
    operator.rshift: ">>",
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _binary(symbol: str, *, has_in_place: bool) -> list[Case]:
    source, is_growing = f"a {symbol} b", symbol in ("**", "<<")
    right = [*_SMALL, "float", "f8", "f4", "=float", "?float"] if is_growing else SCALARS
    cases = [
        case(source, SCALARS, right),
        case(source, WHOLE, _SMALL if is_growing else WHOLE),
        case(source, ARRAYS, ARRAYS),
        case(f"{source}, b {symbol} a", ARRAYS, SCALARS),
        case(f"a {symbol} Level.HIGH", ["f4", "i1", "float", "int", "f4[5]", "i1[5]"]),
    ]
    if symbol not in ("&", "|", "^", "<<", ">>"):
        cases.append(case(source, REALS, ["float", "=float", "f4"] if is_growing else REALS))
    if has_in_place:
        # Only a whole array is raised to a power in place.
        in_place = f"c = a; c {symbol}= b; c"
        cases.append(case(in_place, ARRAYS, [*SCALARS, *ROWS], compiles=symbol != "**"))
    return cases


BINARY = {
    **{op: _binary(symbol, has_in_place=True) for op, symbol in _SYMBOLS.items()},
    **{op: _binary(symbol, has_in_place=False) for op, symbol in _COMPARISONS.items()},
    operator.matmul: [
        case("a @ b", [*USUAL_GRIDS, *USUAL_ROWS], USUAL_ROWS),
        case("a @ b.T, b @ a.T, a[0] @ b.T, a @ a.T, np.matmul(a.T, b)", _MATRICES, _MATRICES),
    ],
}
BINARY[operator.pow] += [
    case(f"a ** {exponent}", [*FLOAT_ARRAYS[::3], "float", "f4", "f8", "int", "i8[5]"])
    for exponent in ("2", "0.5", "-1", "0", "1", "3", "2.0", "np.float64(2)")
]
UNARY = {
    op: [case(source, SCALARS), case(source, ARRAYS)]
    for op, source in [
        (operator.neg, "-a"),
        (operator.pos, "+a"),
        (operator.invert, "~a"),
        (abs, "abs(a)"),
    ]
}


def _conversions(kind: type) -> list[Case]:
    name = kind.__name__ if kind.__module__ == "builtins" else f"np.{kind.__name__}"
    return [
        case(f"{name}(a)", SCALARS),
        case(f"{name}(a)", ["f8[]", "i8[]", "f4[5]", "f8[n]", "f8[1]", "i4[3,5]F"]),
        case(f"a.astype({name})", [*ARRAYS, *DTYPES]),
        case(f"np.array([a, b], {name})", SCALARS, SCALARS),
    ]


CONVERSIONS = {
    kind: _conversions(kind) for kind in (float, int, bool, *(np.dtype(d).type for d in DTYPES))
}


def _ufunc(ufunc: np.ufunc) -> list[Case]:
    source = f"np.{ufunc.__name__}({', '.join('ab'[: ufunc.nin])})"
    # Of small integers and bools, many make a float16.
    scalars = ["float", "f8", "f4", "int", "i8", "i4", "u4", "=float", "=int", "?float"]
    rows = [kind for kind in ARRAYS if kind[:2] in ("f8", "f4", "i8", "i4")]
    return [
        case(source, *[scalars] * ufunc.nin),
        case(source, rows, *[rows + scalars * 5] * (ufunc.nin - 1)),
        case(source, *[[*NUMBERS, *ROWS]] * ufunc.nin, compiles=False),
    ]


UFUNCS = {
    ufunc.__name__: _ufunc(ufunc)
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc is not np.isnat
}
_INDICES = ["index", "=index", "@index", "i8", "u1", "i4", "?index"]
_ROW_KEYS = [
    "b",
    "b:",
    ":b",
    "b:c",
    "-b:",
    "b:b + 3",
    "::b",
    "c::-1",
    "b:c:2",
    "None, b:",
    "..., b",
]
_GRID_KEYS = [
    "b",
    "b, c",
    ":, b",
    "b:, c",
    "b, c:",
    "b:c, 1:3",
    "..., None, b",
    "b, ::-1",
    "b:, :c",
]


def _indexing(key: str, kinds: list[str]) -> list[Case]:
    return [
        case(f"a[{key}]", kinds, _INDICES, _INDICES),
        case(f"a[{key}] = d; a", kinds, _INDICES, _INDICES, SCALARS),
        case(f"a[{key}] += d; a[{key}].sum()", kinds, _INDICES, _INDICES, ["int", "float", "f4"]),
    ]


INDEXING = {
    **{f"row[{key}]": _indexing(key, ROWS) for key in _ROW_KEYS},
    **{f"grid[{key}]": _indexing(key, GRIDS) for key in _GRID_KEYS},
    "no axes": [case("a[()], a[...], a[None]", ARRAYS), case("a[()] = b; a", ARRAYS, SCALARS)],
    "arrays as keys": [
        case("a[a > b]", ARRAYS, REALS),
        case("a[a > b] = c; a", ARRAYS, REALS, REALS),
        case("a[[b, c]]", [*ROWS, *GRIDS], "index", "index"),
        case("a[b] += 1; a", USUAL_ROWS, arrays(["i8", "u1", "b1"], "[5]", "[]")),
        case("a[b]", USUAL_ROWS, ["bool", "b1", "i8[]"]),
        case("a[Level.LOW], a[Level.LOW:]", USUAL_ROWS),
    ],
    "copies": [
        case("a[...] = b; a", ARRAYS, ARRAYS),
        case("a[:2] = b, c; a", ROWS, SCALARS, SCALARS),
        case("a[:] = b; a", ROWS, ["float[5]", "int[5]", "float[n]"]),
        case("c = a.copy(); c[b] = 1; c[1:] *= 2; c, c[b:]", USUAL_ROWS, "index"),
    ],
    "overlaps": [
        case(f"{statement}; a", arrays(FLOATS, "[6]", "[30]", "[30]S", "[30]R", "[6,5]"))
        for statement in (
            "a[1:] = a[:-1]",
            "a[:-1] = a[1:]",
            "a[:] = a[::-1]",
            "a[::2] = a[: len(a) // 2]",
            "a[len(a) // 2 :] = a[::2]",
            "a[1:] += a[:-1]",
            "a -= a[0]",
            "a[0], a[1] = a[1], a[0]",
            "np.exp(a[::-1], out=a)",
            "np.tanh(a, out=a)",
            "np.clip(a, 0, 1, out=a)",
        )
    ],
    "merged sides": [
        case("if b > 1:\n    a[c] = b; a", ROWS, REALS, "index"),
        case("d = a if a > b else b; d * c + 1, -d, d < c, d / c", REALS, REALS, REALS),
        case("a // b if b > 0 else a % 3", WHOLE, WHOLE),
        case("np.array([min(a, 1), max(b, 0), c])", REALS, REALS, REALS),
    ],
}
