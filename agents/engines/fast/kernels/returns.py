"""Sums the rewards of several steps in a replay buffer, as SB3's NStepReplayBuffer does."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Floats, Ints, helper

# NumPy splits a longer sum in halves first, which `_numpys_sum` does not.
MAX_N_STEPS = 128
_PARTS = 8


@helper
def _numpys_sum(terms: Floats) -> float:
    """Returns the sum, added up in NumPy's order so that it has the same last bit."""
    whole = len(terms) - len(terms) % _PARTS
    for k in range(_PARTS, whole):
        terms[k % _PARTS] += terms[k]
    if whole:
        low = (terms[0] + terms[1]) + (terms[2] + terms[3])
        terms[0] = low + ((terms[4] + terms[5]) + (terms[6] + terms[7]))
    for k in range(max(whole, 1), len(terms)):
        terms[0] += terms[k]
    return float(terms[0])


@kernel("(n) (n) (n) (1) (n) (steps,envs) (steps,envs) (1) (powers) (terms)")
def n_step_returns(
    returns: Floats,
    discounts: Floats,
    last_rows: Ints,
    steps_summed: Ints,
    rows: Ints,
    rewards: Floats,
    dones: Floats,
    newest: Ints,
    powers: Floats,
    terms: Floats,
) -> None:
    """Writes the discounted return from each of `rows`, and the row and discount of its last step.

    `terms` is room for the rewards of one return, and `powers` has one more power of gamma.
    """
    size, n_envs = rewards.shape
    steps_summed[0] = 0
    for i in range(len(rows)):
        position, env, count = rows[i] // n_envs, rows[i] % n_envs, 0
        for k in range(len(terms)):
            terms[k] = 0
        while True:
            terms[count] = rewards[position, env] * powers[count]
            count += 1
            # The oldest step stands after the newest.
            if count == len(terms) or dones[position, env] or position == newest[0]:
                break
            position = (position + 1) % size
        returns[i], discounts[i] = _numpys_sum(terms), powers[count]
        last_rows[i] = position * n_envs + env
        steps_summed[0] += count
