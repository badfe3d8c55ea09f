"""The buffer of an on-policy learner whose envs step together, and its advantages."""

from typing import Any

import numpy as np

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels.advantages import (
    compute_gae,
    compute_vtrace,
    explained_variance,
)
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic

# How many last observations of a batch are valued in one call.
VALUED_AT_ONCE = 32


def rollout_capacity(model: Any) -> int:
    """Returns the rows of a rollout: one for each env at each step, then the next observations."""
    return int((model.n_steps + 1) * model.n_envs)


class VectorRollout:
    """The networks' table of steps, as `n_steps` of each env. `may_lag` prepares for V-trace."""

    def __init__(self, networks: ActorCritic, *, may_lag: bool = False) -> None:
        self._networks, self._model = networks, networks.model
        model, table = networks.model, networks.rollout
        self.size = model.n_steps * model.n_envs
        self.dones = np.zeros((model.n_steps, model.n_envs), bool)
        self._sampled_log_probs = zeros(len(table))
        columns = table.advantages, table.returns, table.values, table.rewards, table.log_probs
        advantages, returns, values, rewards, log_probs, sampled = (
            column.reshape(-1, model.n_envs) for column in (*columns, self._sampled_log_probs)
        )
        arguments = {
            "advantages": advantages[:-1],
            "returns": returns[:-1],
            "rewards": rewards[1:],
            "dones": self.dones,
            "values": values[:-1],
            "last_values": values[-1],
            "gamma": model.gamma,
            "gae_lambda": model.gae_lambda,
        }
        known = table.values[: self.size], table.returns[: self.size]
        with Program() as self._gae:
            compute_gae(**arguments)
            explained_variance(networks.explained_variance, *known)
        if may_lag:
            with Program() as self._vtrace:
                compute_vtrace(
                    **arguments, log_probs=log_probs[:-1], sampled_log_probs=sampled[:-1]
                )
                explained_variance(networks.explained_variance, *known)
        self._last = networks.steps(1).inputs
        with Program() as self._value_last:
            self._last_value = networks.values(self._last)
        self._lasts = networks.steps(min(model.n_envs, VALUED_AT_ONCE)).inputs
        with Program() as self._value_lasts:
            self._last_values = networks.values(self._lasts)
        self._order = np.arange(self.size).reshape(-1, model.n_envs).T.ravel()

    def batches(self, batch_size: int | None) -> tuple[np.ndarray, list[int]]:
        """Returns the rows to learn from in SB3's order, env by env, and their batches' sizes."""
        size = batch_size or self.size
        sizes = [min(size, self.size - start) for start in range(0, self.size, size)]
        return self._order, sizes

    def keep(self, is_kept: np.ndarray) -> np.ndarray:
        """Returns the flagged rows in the order of `batches`, and measures only those."""
        rows: np.ndarray = self._order[is_kept]
        table = self._networks.rollout
        explained_variance(
            self._networks.explained_variance, table.values[rows], table.returns[rows]
        )
        return rows

    def discounted_value(self, row: np.ndarray) -> Any:
        """Returns what an episode that was only cut off is paid for its last row of inputs."""
        self._last[...] = row
        self._value_last.run()
        return self._model.gamma * self._last_value[0, 0]

    def discounted_values(self, rows: np.ndarray) -> np.ndarray:
        """Returns `discounted_value` for each of many such rows."""
        values, size = np.empty(len(rows), np.float32), len(self._lasts)
        for start in range(0, len(rows), size):
            piece = rows[start : start + size]
            self._lasts[: len(piece)] = piece
            self._value_lasts.run()
            values[start : start + size] = self._last_values[: len(piece), 0]
        values *= self._model.gamma
        return values

    def evaluate(self, first: int = 0) -> None:
        """Fills in the values and log-probabilities from a row on, and keeps those that came."""
        table = self._networks.rollout
        self._sampled_log_probs[...] = table.log_probs
        self._networks.evaluate_rollout(len(table), first)

    def estimate_advantages(self, *, has_lagged: bool = False) -> None:
        (self._vtrace if has_lagged else self._gae).run()
