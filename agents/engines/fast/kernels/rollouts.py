"""Takes the steps of a rollout without Python, for envs that are compiled."""

from agentctl.agents.engines.fast.compiler.kernel import kernel
from agentctl.agents.engines.fast.compiler.language import Ints, call_row


@kernel("(3) (1)")
def take_steps(place: Ints, start: Ints, table: int, count: int, n_envs: int) -> None:
    """Runs a table of calls for each step from `place[0]` up to `place[1]`, which the first counts.

    `place[2]` becomes 0, or the number of the row that has stopped it, counted from 1.
    """
    place[2] = 0
    while place[0] < place[1]:
        start[0] = place[0] * n_envs
        for row in range(count):
            if call_row(table, row):
                place[2] = row + 1
                return
        place[0] += 1


@kernel("(1)")
def increase(counter: Ints, amount: int) -> None:
    counter[0] += amount
