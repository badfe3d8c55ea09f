"""Steps of an on-policy algorithm, as the rows of one table, so that a minibatch is one gather."""

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros


class Steps:
    """Named views of `rows`. `widths` are those of an action, mask, observation and memory.

    A row's reward is the one that came with its observation, for the action before. Its memory is
    the state in which a recurrent policy met the observation, and zeros at an episode's start.
    Observation and memory together are its `inputs`.
    """

    def __init__(self, count: int, widths: tuple[int, int, int, int]) -> None:
        self.rows = zeros(count, 5 + sum(widths))
        numbers, self.actions, self.masks, self.observations, self.memory = np.hsplit(
            self.rows, np.cumsum([5, *widths[:-1]])
        )
        self.log_probs, self.values, self.advantages, self.returns, self.rewards = numbers.T
        self.inputs = self.rows[:, 5 + sum(widths[:2]) :]

    def __len__(self) -> int:
        return len(self.rows)
