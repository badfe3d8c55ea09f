"""What each agent of a turn-based env has been paid.

An env tells it twice: `rewards` has what the last move paid everyone, and `last()` what the agent
to move has gathered since its own turn. Many envs keep only one of the two right.
"""

import math
from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv

from agentctl.agents.envs.values import plain_reward


class TurnRewards:
    """Keeps account of each agent's rewards, for a class that steps the turn-based `env`.

    `_unpaid` has what `rewards` has given each agent since its turn.
    """

    env: Any

    def _begin_rewards(self) -> None:
        self._totals: dict[Any, float] = {}
        self._unpaid: dict[Any, float] = {}
        self._removed: set[Any] = set()
        # Whether each of the two has told of any reward in this episode.
        self._fills_rewards = self._fills_last = False

    def _move(self, action: Any) -> None:
        """Steps the env. None removes a dead agent."""
        agent = self.env.agent_selection
        self._totals[agent] = self._total(agent)
        self._unpaid.pop(agent, None)
        self.env.step(action)
        if action is None:
            self._removed.add(agent)
            return
        # Read now: removing a dead agent clears them, and the loser's comes with the winner's move.
        rewards = self.env.rewards
        add_rewards(self._totals, rewards)
        add_rewards(self._unpaid, rewards)
        self._fills_rewards = self._fills_rewards or any(self._unpaid.values())

    def _total(self, agent: Any) -> float:
        total, unpaid = self._totals.get(agent, 0.0), self._unpaid.get(agent, 0.0)
        owed = self._owed(agent)
        return total if owed == unpaid else total - unpaid + owed

    def _owed(self, agent: Any) -> float:
        """What `last()` hands over, unless the env never adds to that, or never takes from it."""
        unpaid, gathered = self._unpaid.get(agent, 0.0), self._gathered(agent)
        if gathered is None:
            return unpaid
        self._fills_last = self._fills_last or bool(gathered)
        is_never_cleared = self._fills_rewards and _same(gathered, self._totals.get(agent, 0.0))
        is_right = self._fills_last and not is_never_cleared
        return gathered if is_right and not _same(gathered, unpaid) else unpaid

    def _gathered(self, agent: Any) -> float | None:
        env = self.env
        if agent in self._removed:
            return None
        # PettingZoo's `last()` gives the same, by five reads that each pass through every wrapper.
        has_own_last = getattr(env.last, "__func__", None) is not AECEnv.last
        try:
            # `last()` is only for the agent to move, and an episode can end before another's turn.
            asks_last = has_own_last and agent == env.agent_selection and agent in env.agents
            found = env.last(observe=False)[1] if asks_last else env._cumulative_rewards[agent]  # noqa: SLF001
        except (AttributeError, KeyError):
            return None
        return _number(found)


def add_rewards(totals: dict[Any, float], rewards: Mapping[Any, Any]) -> None:
    for agent, reward in rewards.items():
        totals[agent] = totals.get(agent, 0.0) + _number(reward)


def _number(reward: Any) -> float:
    return reward if type(reward) is float else float(plain_reward(reward))


def _same(first: float, second: float) -> bool:
    """Whether two sums of rewards agree, although the env may have added them up in float32."""
    return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-6)
