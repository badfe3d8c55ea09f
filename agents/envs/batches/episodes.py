"""Counts the episodes of a batch from the arrays of its steps."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from agentctl.agents.envs.batches.base import BatchStep
from agentctl.agents.envs.info_tally import InfoTally, episode_info
from agentctl.agents.events import Outcome, Outcomes
from agentctl.agents.specs.info_keys import IS_SUCCESS

_COMBINE = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_ENDINGS = np.array(["truncated", "terminated"], object)


class EpisodeCounter:
    """Each copy's episode so far. Its attributes are plain data, so a checkpoint can hold it."""

    def __init__(self, n_envs: int, info: Sequence[str]) -> None:
        self._rewards, self._lengths = np.zeros(n_envs), np.zeros(n_envs, np.int64)
        self.began = np.full(n_envs, perf_counter())
        # It knows the keys and their reducers, and finds out why an episode lacks one.
        self._tally = InfoTally(info) if info else None
        key_count = len(self._tally.reducers) if self._tally else 0
        self._values, self._counts = np.zeros((2, key_count, n_envs))

    def restart(self, copies: np.ndarray | slice = slice(None)) -> None:
        self._rewards[copies] = self._lengths[copies] = 0
        self.began[copies] = perf_counter()
        if self._tally:
            self._counts[:, copies] = 0

    def add(self, step: BatchStep) -> Outcomes | None:
        """Counts a step, and returns the episodes that it has ended."""
        is_real = True if step.idle is None else ~step.idle
        np.add(self._rewards, step.rewards, out=self._rewards, where=is_real)
        self._lengths += is_real
        if self._tally:
            self._add_infos(step, self._tally, is_real)
        if not len(ended := step.ended):
            return None
        episodes = Outcomes(
            rewards=self._rewards[ended].tolist(),
            lengths=self._lengths[ended].tolist(),
            ended_by=_ENDINGS[step.terminated[ended].view(np.int8)].tolist(),
            seconds=(perf_counter() - self.began[ended]).tolist(),
        )
        if self._tally or step.infos.has(IS_SUCCESS, ended):
            episodes = episodes._replace(measured=self._with_infos(episodes, step))
        self.restart(ended)
        return episodes

    def _add_infos(self, step: BatchStep, tally: InfoTally, is_real: np.ndarray | bool) -> None:
        rows = zip(tally.reducers.items(), self._values, self._counts, strict=True)
        for (key, reducer), values, counts in rows:
            if (column := step.infos.column(key)) is None:
                continue
            new, is_present = column[0], column[1] & is_real
            if combine := _COMBINE.get(reducer):
                with np.errstate(all="ignore"):
                    new = np.where(counts, combine(values, new), new)
            np.copyto(values, new, where=is_present)
            counts += is_present

    def _with_infos(self, episodes: Outcomes, step: BatchStep) -> list[Outcome]:
        tally, measured = self._tally, []
        reducers = tally.reducers.items() if tally else ()
        for place, index in enumerate(step.ended.tolist()):
            numbers = self._values[:, index].tolist(), self._counts[:, index].tolist()
            values = {
                key: value / count if reducer == "mean" else value
                for (key, reducer), value, count in zip(reducers, *numbers, strict=True)
                if count
            }
            last = step.infos.row(index)
            if tally:
                tally.add(last)
                tally.clear()
            info, gaps = episode_info(values, last.get(IS_SUCCESS), [tally] if tally else [])
            measured.append(episodes.at(place)._replace(info=info, info_gaps=gaps))
        return measured
