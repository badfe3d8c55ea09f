"""The cases of NumPy's functions, of array methods and of draws, by their names."""

from operation_cases import ARRAYS, GRIDS, REALS, ROWS, SCALARS, USUAL_GRIDS, USUAL_ROWS
from traced_operands import DTYPES, FLOATS, arrays
from traced_operations import Case, case

_ANY = [*ARRAYS, *DTYPES]
_LISTS = ["float[5]", "int[5]", "float[n]"]
_USUAL = [*USUAL_ROWS, *USUAL_GRIDS]
_LONG = arrays([*FLOATS, "i4"], "[n]", "[n]S", "[300]", "[20,30]", "[20,30]F", "[9000]")
_VECTORS = arrays(FLOATS, "[1]", "[2]", "[5]", "[70]", "[70]S")
_SQUARE = arrays(FLOATS, "[3,3]", "[3,3]F")


def _whole(call: str) -> list[Case]:
    """Returns the cases of a reduction. In `call`, {} stands for its further arguments."""
    return [
        case(call.format(""), _ANY),
        case(call.format(""), _LONG),
        case(f"a = a[b:]; {call.format('')}", USUAL_ROWS, "index"),
        case(call.format("axis=-1"), _USUAL),
        case(call.format("axis=0"), [*GRIDS, *_LONG]),
        case(f"a = np.array(a[-4:]); {call.format('')}", _LISTS),
    ]


def _calls(name: str, *forms: tuple, is_method: bool = False) -> list[Case]:
    start = f"a.{name}(" if is_method else f"np.{name}(a, "
    return [case(f"{start}{rest})", *kinds) for rest, *kinds in forms]


_REDUCTIONS = ["sum", "prod", "min", "max", "any", "all", "mean", "var", "std"]
# Both a function and a method: further arguments, and the kinds of all.
_BOTH = {
    "clip": [
        ("b, c", _ANY, SCALARS, SCALARS),
        ("b, c", [*FLOATS, "i8"], REALS, REALS),
        ("b, c", _USUAL, USUAL_ROWS, [*USUAL_ROWS, *REALS]),
        ("b, c", arrays(FLOATS, "[3,5]", "[3,1]", "[1]"), ["f8[3,1]", "f8[1]", "f4[1,1]"], REALS),
        ("None, b", _ANY, SCALARS),
        ("b, None", _ANY, SCALARS),
    ],
    "reshape": [("-1", _ANY), ("(5, -1)", GRIDS), ("(b, -1)", "f8[6]", "index")],
    "ravel": [("", _ANY)],
    "squeeze": [("", _ANY), ("", DTYPES)],
    "transpose": [("", _ANY), ("", DTYPES), ("(1, 0)", GRIDS)],
    "swapaxes": [("0, -1", ARRAYS)],
    "argmax": [("", _ANY), ("", _LONG), ("axis=0", _USUAL)],
    "argmin": [("", _ANY), ("", _LONG)],
    "argsort": [("", _USUAL)],
    "cumprod": [("", _USUAL)],
    "cumsum": [("", _USUAL)],
    "dot": [("b", _USUAL, USUAL_ROWS), ("b", _VECTORS, _VECTORS)],
    "nonzero": [("", _USUAL)],
    "repeat": [("b", _USUAL, "index")],
    "round": [("b", [*USUAL_ROWS, *FLOATS], "index")],
    "searchsorted": [("b", USUAL_ROWS, REALS)],
    "take": [("b", _USUAL, "index")],
    "trace": [("", USUAL_GRIDS)],
}
METHODS = {
    **{name: _whole(f"a.{name}({{}})") for name in _REDUCTIONS},
    **{name: _calls(name, *forms, is_method=True) for name, forms in _BOTH.items()},
    "astype": [case("a.astype(np.float32, copy=False)", _ANY), case("a.astype('i8', 'C')", GRIDS)],
    "copy": [case("a.copy()", _ANY), case("a.copy('K'), a.copy(order='F')", GRIDS)],
    "fill": [case("a.fill(b); a", ARRAYS, SCALARS)],
    "flatten": [case("a.flatten()", _ANY), case("a.flatten('F')", GRIDS)],
    "item": [case("a.item()", _ANY), case("a.item(b)", ROWS, "index")],
    "tolist": [case("a.tolist()", _ANY)],
}
_ALONE = """argwhere average corrcoef count_nonzero cov flatnonzero median nan_to_num nanmax
    nanmean nanmin nansum ptp sort tril triu unique"""
_PAIRED = "allclose array_equal convolve inner isclose isin outer polyval"
FUNCTIONS = {
    **{name: _whole(f"np.{name}(a, {{}})") for name in (*_REDUCTIONS, "amin", "amax")},
    **{name: _calls(name, *forms) for name, forms in _BOTH.items()},
    **{name: _calls(name, ("", USUAL_ROWS)) for name in _ALONE.split()},
    **{name: _calls(name, ("b", USUAL_ROWS, USUAL_ROWS)) for name in _PAIRED.split()},
    **{
        name: [
            case(f"np.{name}(a)", [*_ANY, *SCALARS, *_LISTS]),
            case(f"np.{name}([a, b])", SCALARS, SCALARS),
            case(f"np.{name}(((a, b), (b, a)))", _USUAL, _USUAL),
        ]
        for name in ("array", "asarray", "asanyarray", "copy", "atleast_1d")
    },
    **{
        name: [case(f"np.{name}(a)", [*_ANY, *SCALARS, *_LISTS])]
        for name in ("shape", "ndim", "size", "isscalar", "zeros_like", "ones_like")
    },
    **{
        name: [case(f"np.{name}(a)", "index"), case(f"np.{name}((a, 2), dtype='f4')", "=index")]
        for name in ("zeros", "ones")
    },
    **{
        name: [
            case(f"np.{name}([a, b])", ROWS, ROWS),
            case(f"np.{name}((a, b, a))", GRIDS, GRIDS),
            case(f"np.{name}((a, [b, c]))", arrays(DTYPES, "[2]"), SCALARS, SCALARS),
        ]
        for name in ("concatenate", "stack", "hstack")
    },
    **{
        name: [case(f"np.{name}([a, b])", USUAL_ROWS, USUAL_ROWS)]
        for name in ("vstack", "column_stack")
    },
    **{name: [case(f"np.linalg.{name}(a)", _SQUARE)] for name in ("det", "inv")},
    "append": _calls("append", ("b", _ANY, [*SCALARS, *ROWS]), ("b, axis=0", GRIDS, GRIDS)),
    "arange": [case("np.arange(a)", "index"), case("np.arange(a, 9, 0.5)", ["=index", "index"])],
    "around": _calls("around", ("", _VECTORS), ("2", FLOATS)),
    "bincount": _calls("bincount", ("minlength=3", "u1[n]")),
    "can_cast": [case("np.can_cast(a.dtype, np.float32)", ROWS)],
    "cross": _calls("cross", ("b", *[arrays([*FLOATS, "i8"], "[3]", "[3]R")] * 2)),
    "delete": _calls("delete", ("b", _USUAL, "index")),
    "diag": _calls("diag", ("", USUAL_ROWS)),
    "diff": _calls("diff", ("", ROWS), ("", GRIDS), ("n=b", USUAL_ROWS, "index")),
    "digitize": _calls("digitize", ("[0, 1, 2.5]", [*REALS, *USUAL_ROWS])),
    "dtype": [case("a.astype(np.dtype('f4'))", ROWS)],
    "einsum": [case("np.einsum('ij,j', a, b)", USUAL_GRIDS, USUAL_ROWS)],
    "empty": [case("b = np.empty(3, np.float32); b[:] = a; b", SCALARS)],
    "empty_like": [case("b = np.empty_like(a); b[...] = a; b", ARRAYS)],
    "expand_dims": _calls("expand_dims", ("0", _ANY), ("axis=-1", _ANY)),
    "eye": [case("np.eye(3)[a]", "index")],
    "finfo": [case("a + np.finfo(np.float32).eps", REALS)],
    "flip": _calls("flip", ("", [*ROWS, *GRIDS]), ("1", GRIDS)),
    **{name: _calls(name, ("", GRIDS)) for name in ("flipud", "fliplr")},
    "rot90": _calls("rot90", ("b", GRIDS, "index")),
    "full": [case("np.full(3, a)", SCALARS), case("np.full((2, 5), a, 'f4')", [*REALS, *ROWS])],
    "full_like": _calls("full_like", ("b", ARRAYS, SCALARS), ("2", ARRAYS)),
    "iinfo": [case("min(a, np.iinfo(np.int8).max)", REALS)],
    "insert": _calls("insert", ("b, c", USUAL_ROWS, "index", REALS)),
    "interp": _calls("interp", ("[0, 1, 3], b", REALS, "f8[3]")),
    "issubdtype": [case("np.issubdtype(a.dtype, np.integer)", ROWS)],
    "linspace": _calls("linspace", ("b, 4", REALS, REALS)),
    "norm": [
        case("np.linalg.norm(a)", [*_ANY, *_LISTS]),
        case("np.linalg.norm(a)", _LONG),
        case("np.linalg.norm(a, 1)", _USUAL),
    ],
    "pad": _calls("pad", ("(1, 2)", _USUAL)),
    "percentile": _calls("percentile", ("b", USUAL_ROWS, REALS)),
    "quantile": _calls("quantile", ("0.3", USUAL_ROWS)),
    "ravel_multi_index": [case("np.ravel_multi_index((a, b), (3, 4))", "index", "index")],
    "result_type": [case("np.result_type(a, b)", ROWS, SCALARS)],
    "roll": _calls("roll", ("b", ARRAYS, ["index", "u1", "=index"]), ("b, axis=0", GRIDS, "index")),
    "select": [case("np.select([a > 1, a < 0], [a, -a], b)", USUAL_ROWS, REALS)],
    "solve": [case("np.linalg.solve(a, b)", [*_SQUARE, "f8[3,3]S"], ["f8[3]", "f4[3]", "f8[3]R"])],
    "split": _calls("split", ("[1, b]", _USUAL, "index"), ("5, axis=-1", _USUAL)),
    "array_split": _calls("array_split", ("b", _USUAL, "index")),
    "tile": _calls("tile", ("2", _USUAL)),
    "unravel_index": _calls("unravel_index", ("(2, 3)", "index")),
    "where": [
        case("np.where(a > 1, b, c)", _USUAL, [*USUAL_ROWS, *REALS], REALS),
        case("np.where(a, b, c)", [*_ANY, *SCALARS], [*ROWS, *SCALARS], [*ROWS, *SCALARS]),
        case("np.where(a > 1)", _USUAL),
    ],
}
FUNCTIONS["clip"] += _calls("clip", ("b, c", SCALARS, SCALARS, SCALARS), ("0, 1", _LISTS))
FUNCTIONS["var"] += _calls("var", ("ddof=1", _USUAL))
FUNCTIONS["sum"] += [case("np.sum([a, b, 1])", SCALARS, SCALARS), case("np.sum(a)", _LISTS)]
FUNCTIONS["array"] += _calls("array", ("dtype=np.float32, copy=None", _ANY), ("ndmin=2", ROWS))
for _name in ("concatenate", "stack"):
    FUNCTIONS[_name] += [
        case(f"np.{_name}([a, b], axis=-1)", GRIDS, GRIDS),
        case(f"np.{_name}([a, b], dtype=np.float32)", ROWS, ROWS),
    ]

_BITS = ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"]
GENERATORS = [f"Generator:{bits}" for bits in _BITS]
LEGACY = [f"RandomState:{bits}" for bits in _BITS]
_NUMPY = [*GENERATORS, *LEGACY]
_ALL = [*_NUMPY, "Random"]


def _draws(name: str, owners: list[str], *forms: tuple) -> list[Case]:
    # The branch makes many steps leave after their draw.
    source = "x = a.{}({}); y = a.random(); if y > 0.9:\n    return; x, y"
    return [case(source.format(name, rest), owners, *kinds) for rest, *kinds in forms]


_NONE, _ONE, _TWO = ("",), ("b", REALS), ("b, c", REALS, REALS)
_WHOLE = ["int", "i8", "u1", "=int", "@int", "float", "bool"]
DRAWS = {
    **{
        name: _draws(name, _NUMPY, _TWO)
        for name in ("beta", "gamma", "gumbel", "laplace", "logistic", "lognormal")
    },
    **{
        name: _draws(name, _NUMPY, _ONE)
        for name in ("chisquare", "pareto", "rayleigh", "standard_gamma", "standard_t", "weibull")
    },
    **{
        f"{name}variate": _draws(f"{name}variate", ["Random"], ("1.5, b", "index"))
        for name in ("beta", "gamma", "lognorm", "normal", "weibull")
    },
    **{name: _draws(name, ["Random"], _ONE) for name in ("expovariate", "paretovariate", "gauss")},
    **{name: _draws(name, LEGACY, _NONE, ("2",)) for name in ("rand", "randn", "random_sample")},
    "binomial": _draws("binomial", _NUMPY, ("b * 20, 0.3", "index")),
    "choice": [
        *_draws("choice", _ALL, ("b", [*_LISTS, "f8[5]"]), ("(1, b, 2.5)", REALS)),
        *_draws("choice", _NUMPY, ("3, p=[0.2, 0.3, 0.5]",), ("b, 2, replace=False", "i8[n]")),
    ],
    "choices": _draws("choices", ["Random"], ("[1, 2, 3], b, k=2", "float[3]")),
    "dirichlet": _draws("dirichlet", _NUMPY, ("b", "f8[3]")),
    "exponential": _draws(
        "exponential", _NUMPY, _NONE, _ONE, ("size=2",), ("b, c", REALS, "@index")
    ),
    "geometric": _draws("geometric", _NUMPY, ("b / 4", REALS)),
    "getrandbits": _draws("getrandbits", ["Random"], ("b", "index")),
    "integers": _draws(
        "integers",
        GENERATORS,
        ("b", _WHOLE),
        ("b, c", _WHOLE, _WHOLE),
        ("low=-3, high=b", _WHOLE),
        ("0, b, endpoint=True", _WHOLE),
        ("5, size=b, dtype=np.int8", "index"),
    ),
    "multinomial": _draws("multinomial", _NUMPY, ("b, [0.5, 0.5]", "index")),
    "multivariate_normal": _draws("multivariate_normal", _NUMPY, ("b, np.eye(2)", "f8[2]")),
    "negative_binomial": _draws("negative_binomial", _NUMPY, ("b, 0.5", "index")),
    "normal": _draws(
        "normal", _NUMPY, _NONE, _TWO, ("scale=b", REALS), ("0, b, 3", REALS), ("b", USUAL_ROWS)
    ),
    "permutation": _draws("permutation", _NUMPY, ("b", ["index", *_USUAL])),
    "poisson": _draws("poisson", _NUMPY, _NONE, _ONE, ("b", "f8[5]"), ("b, 4", REALS)),
    "randint": _draws("randint", ["Random", *LEGACY], ("0, b", "int")),
    "random": [*_draws("random", _ALL, _NONE), *_draws("random", _NUMPY, ("b", "index"))],
    "randrange": _draws("randrange", ["Random"], ("b", "int")),
    "sample": _draws("sample", ["Random"], ("b, 2", _LISTS)),
    "shuffle": [case("a.shuffle(b); c = b.copy(); a.shuffle(c); c", _NUMPY, _USUAL)],
    "standard_exponential": _draws("standard_exponential", _NUMPY, _NONE),
    "standard_normal": _draws("standard_normal", _NUMPY, _NONE, ("(2, 2)",), ("3",)),
    "triangular": _draws("triangular", _ALL, ("0, b, 5", REALS)),
    "uniform": [*_draws("uniform", _ALL, _TWO), *_draws("uniform", _NUMPY, _NONE, ("-1, 1, 3",))],
    "vonmises": _draws("vonmises", _NUMPY, ("b, 2", REALS)),
}
DRAWS["random"] += [
    case("np.random.normal(a), np.random.randint(5), np.random.rand(2), 1 / a", REALS),
    case("random.gauss(0, 1), random.random(), random.choice([a, 2]), 1 / a", REALS),
]

_OF_ONE = "sin cos tan atan tanh exp log log1p sqrt fabs floor ceil isnan isinf isfinite radians"
MATH = {
    **{name: [case(f"math.{name}(a)", SCALARS)] for name in _OF_ONE.split()},
    **{
        name: [case(f"math.{name}(a, b)", REALS, REALS)]
        for name in ("atan2", "hypot", "pow", "copysign", "fmod")
    },
    **{name: [case(f"math.{name}(a / 4)", REALS)] for name in ("asin", "acos")},
    **{
        name: [case(f"{name}(a, b)", SCALARS, SCALARS), case(f"{name}(a)", [*_LISTS, *USUAL_ROWS])]
        for name in ("min", "max")
    },
    "sum": [case("sum([a, b, c])", SCALARS, REALS, REALS), case("sum(a)", [*_LISTS, *USUAL_ROWS])],
    "round": [case("round(a)", REALS), case("round(a, b)", REALS, ["=index", "index"])],
    "divmod": [case("divmod(a, b)", REALS, REALS)],
}
