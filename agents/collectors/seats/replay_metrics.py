"""RLlib's keys of a replay buffer, for each agent and for the policy, which it calls a module."""

import numpy as np

from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.sb3.checkpoints import PolicyParts

# Batches are summed up so many at a time, since for one that takes as long as its update.
MAX_BATCHES_KEPT = 256
_COUNTED = ("steps_added", "steps_evicted", "episodes_added", "episodes_evicted")


class AgentReplayMeter:
    """An episode is one agent's, and counts as stored while its last step is."""

    def __init__(self, parts: PolicyParts, metrics: MetricsLogger) -> None:
        self._buffer = parts.model.replay_buffer
        # The policy comes last.
        self._owners = [*(("agent", agent) for agent in parts.agents), ("module", parts.name)]
        self._counters = {
            what: [
                Counter(metrics, f"replay_buffer/num_{kind}_{what}", of=name)
                for kind, name in self._owners
            ]
            for what in _COUNTED
        }
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []
        self._batch_count = 0
        # For each owner: rows drawn, distinct rows, distinct episodes, and the rows' steps.
        self._totals = np.zeros((len(self._owners), 4))

    def adding(self, agent: int, *, is_last: bool) -> None:
        """Counts a transition. Call it first, while the row that it replaces is still there."""
        self._count("steps_added", agent)
        if is_last:
            self._count("episodes_added", agent)
        if self._buffer.full:
            evicted, _, _, was_last = self._buffer.origins[self._buffer.pos].tolist()
            self._count("steps_evicted", evicted)
            if was_last:
                self._count("episodes_evicted", evicted)

    def drawn(self, rows: np.ndarray) -> None:
        self._batches.append((rows.copy(), self._buffer.origins[rows]))
        if len(self._batches) == MAX_BATCHES_KEPT:
            self._sum_up()

    def report(self) -> dict[str, float]:
        self._sum_up()
        agents, _, _, are_last = self._buffer.origins[: self._buffer.size()].T
        stored = zip(self._by_owner(agents), self._by_owner(agents, are_last), strict=True)
        values: dict[str, float] = {}
        for owner, (steps, episodes), totals in zip(
            self._owners, stored, self._totals, strict=True
        ):
            own = {"num_{}_steps_stored": steps, "num_{}_episodes_stored": episodes}
            rows, distinct_rows, distinct_episodes, all_steps = totals
            if rows:
                own["num_{}_steps_per_sample"] = distinct_rows / self._batch_count
                own["num_{}_episodes_per_sample"] = distinct_episodes / self._batch_count
                own["{}_step_utilization"] = distinct_rows / rows
                own["{}_actual_n_step"] = all_steps / rows
            values |= {_key(name, *owner): float(value) for name, value in own.items()}
        self._totals[...], self._batch_count = 0, 0
        return values

    def _count(self, what: str, agent: int) -> None:
        counters = self._counters[what]
        counters[agent].add(1)
        counters[-1].add(1)

    def _sum_up(self) -> None:
        if not self._batches:
            return
        rows, origins = map(np.array, zip(*self._batches, strict=True))
        agents, episodes, steps, _ = np.moveaxis(origins, -1, 0)
        columns = [self._by_owner(agents)]
        for ids in (rows, episodes):
            order = ids.argsort(axis=1)
            is_new = np.diff(np.take_along_axis(ids, order, 1), axis=1, prepend=-1) != 0
            columns.append(self._by_owner(np.take_along_axis(agents, order, 1), is_new))
        self._totals += np.column_stack([*columns, self._by_owner(agents, steps)])
        self._batch_count += len(self._batches)
        self._batches.clear()

    def _by_owner(self, agents: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        flat = None if weights is None else weights.ravel()
        sums = np.bincount(agents.ravel(), flat, len(self._owners) - 1)
        return np.append(sums, sums.sum())


def _key(name: str, kind: str, owner: str) -> str:
    return f"replay_buffer/{name.format(kind)}/{owner}"
