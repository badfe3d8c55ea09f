"""Each compiled operation does what NumPy or Python does, on ordinary operands and at the edges."""

import operator

import numpy as np
import pytest
from function_cases import DRAWS, FUNCTIONS, METHODS
from operation_cases import BINARY, CONVERSIONS, INDEXING, UFUNCS, UNARY
from traced_operations import check

from agentctl.agents.envs.tracing import inline, operators, scalars, ufuncs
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
