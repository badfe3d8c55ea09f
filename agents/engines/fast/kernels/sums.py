"""Adds numbers up in NumPy's order, for kernels whose results have to equal NumPy's to the bit."""

from agentctl.agents.engines.fast.compiler.language import Numbers, helper

# NumPy splits a longer sum in halves first, which `pairwise_sum` does not.
MAX_SUMMED = 128
_PARTS = 8


@helper
def pairwise_sum(terms: Numbers) -> float:
    """Returns the sum of 1 to MAX_SUMMED terms, in their own precision. It overwrites them."""
    whole = len(terms) - len(terms) % _PARTS
    for k in range(_PARTS, whole):
        terms[k % _PARTS] += terms[k]
    if whole:
        low = (terms[0] + terms[1]) + (terms[2] + terms[3])
        terms[0] = low + ((terms[4] + terms[5]) + (terms[6] + terms[7]))
    for k in range(max(whole, 1), len(terms)):
        terms[0] += terms[k]
    return float(terms[0])
