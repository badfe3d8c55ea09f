"""Sums the rewards of several steps in a replay buffer, as SB3's NStepReplayBuffer does."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Doubles, Floats, Ints
from agentctl.agents.engines.fast.kernels.elementary import clip
from agentctl.agents.engines.fast.kernels.sums import pairwise_sum


@kernel("(n) (n) (n) (1) (n) (steps,envs) (steps,envs) (1) (powers) (terms) (1)")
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
    deviation: Doubles,
    limit: float,
) -> None:
    """Writes the discounted return from each of `rows`, and the row and discount of its last step.

    `terms` is room for the rewards of one return, and `powers` has one more power of gamma.
    Each reward is first divided by `deviation` and clipped to `limit`, as `scale_reward` does.
    """
    size, n_envs = rewards.shape
    steps_summed[0] = 0
    for i in range(len(rows)):
        position, env, count = rows[i] // n_envs, rows[i] % n_envs, 0
        for k in range(len(terms)):
            terms[k] = 0
        while True:
            terms[count] = clip(rewards[position, env] / deviation[0], -limit, limit)
            terms[count] *= powers[count]
            count += 1
            # The oldest step stands after the newest.
            if count == len(terms) or dones[position, env] or position == newest[0]:
                break
            position = (position + 1) % size
        returns[i], discounts[i] = pairwise_sum(terms), powers[count]
        last_rows[i] = position * n_envs + env
        steps_summed[0] += count
