"""Each compiled operation does what NumPy or Python does, on ordinary operands and at the edges."""

import operator

import pytest
from function_cases import DRAWS, FUNCTIONS, MATH, METHODS
from operation_cases import BINARY, CONVERSIONS, INDEXING, UFUNCS, UNARY
from traced_operations import check

from agentctl.agents.envs.tracing import inline, operators, scalars
from agentctl.agents.envs.tracing.library import draws, numpy_functions

GROUPS = {
    "operator": BINARY | UNARY,
    "conversion": CONVERSIONS,
    "ufunc": UFUNCS,
    "indexing": INDEXING,
    "function": FUNCTIONS,
    "method": METHODS,
    "draw": DRAWS,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        pytest.param(cases, id=f"{group}-{getattr(key, '__name__', key)}")
        for group, table in GROUPS.items()
        for key, cases in table.items()
    ],
)
def test_an_operation_equals_pythons(cases):
    assert check(cases)


def test_each_listed_operation_has_cases():
    functions = {*numpy_functions.FAST, *numpy_functions.REAL}
    assert {each.__name__ for each in functions} - {"amin", "amax"} <= FUNCTIONS.keys()
    assert {*numpy_functions.FAST_METHODS, *numpy_functions.REAL_METHODS} <= METHODS.keys()
    assert DRAWS.keys() >= draws.NAMES
    assert operators.BINARY.keys() == BINARY.keys()
    assert operators.UNARY.keys() == UNARY.keys()
    assert scalars.DTYPES.keys() <= CONVERSIONS.keys()
    assert {*inline.OF_FLOATS, *inline.CHOICES} - {"clip"} <= UFUNCS.keys()


@pytest.mark.parametrize(
    ("table", "key", "wrong", "cases"),
    [
        (scalars.COMPARISONS, operator.ne, ("ne", "one"), BINARY[operator.ne]),
        (inline.OF_FLOATS, "negative", "fsub {kind} 0.0, $0", UFUNCS["negative"]),
    ],
    ids=["NaN is not unequal", "zero keeps its sign"],
)
def test_the_cases_find_a_slight_fault(monkeypatch, table, key, wrong, cases):
    monkeypatch.setitem(table, key, wrong)
    with pytest.raises(AssertionError, match="ours and Python's"):
        check(cases, tries=12)


@pytest.mark.parametrize("name", MATH)
def test_a_function_of_python_equals_its_own(name):
    assert check(MATH[name])
