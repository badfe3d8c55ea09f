"""Follows a training that someone else's script runs, and changes nothing in it."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.envs.info_tally import InfoTally, episode_info
from agentctl.agents.envs.introspection import is_monitored
from agentctl.agents.events import CheckpointSaved, Emit, Outcome
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import MANIFEST, PolicyParts, weights_digest, write_checkpoint
from agentctl.agents.sb3.introspection import script_pipelines
from agentctl.agents.specs.info_keys import IS_SUCCESS
from agentctl.agents.specs.training import TrainSpec

# All that `learn` does between its start and its end.
_LOOP_METHODS = ("collect_rollouts", "train", "dump_logs")


def reporting_failures(
    model: Any, report: Callable[[BaseException], None]
) -> AbstractContextManager[None]:
    """A context in which `report` gets any exception from the model's loop.

    SB3 tells a callback nothing when `learn` raises, so this wraps the loop's methods.
    """

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            except BaseException as error:
                report(error)
                raise

        return call

    methods = {name: guarded(getattr(model, name)) for name in _LOOP_METHODS}
    return internals.replacing_methods(model, methods)


@dataclass
class _OpenEpisodes:
    rewards: np.ndarray
    lengths: np.ndarray
    began: list[float]
    # The model's last observation as `learn` ended. Any reset or step since then replaces it.
    left_at: Any = None
    # One for each env, if the run keeps keys of `info`.
    tallies: tuple[InfoTally, ...] = ()


_open_episodes: weakref.WeakKeyDictionary[Any, _OpenEpisodes] = weakref.WeakKeyDictionary()


class ScriptMonitor:
    def __init__(self, model: Any, spec: TrainSpec, emit: Emit) -> None:
        self._model, self._spec, self._emit = model, spec, emit
        self._metrics = MetricsLogger()
        self._meter = LoopMeter(model, self._metrics, internals.total_timesteps(model), emit)
        self._is_sampling = self._awaits_update = False
        self._is_monitored = is_monitored(model.env)
        # With `reset_num_timesteps=False`, episodes go on from the last `learn`.
        episodes, n_envs = _open_episodes.get(model), model.n_envs
        if episodes is None or episodes.left_at is not internals.last_obs(model):
            episodes = _OpenEpisodes(
                np.zeros(n_envs), np.zeros(n_envs, int), [perf_counter()] * n_envs
            )
        tallies = tuple(InfoTally(spec.info) for _ in range(n_envs if spec.info else 0))
        if [tally.reducers for tally in episodes.tallies] != [tally.reducers for tally in tallies]:
            episodes.tallies = tallies
        self._open = _open_episodes[model] = episodes
        self._rewards, self._lengths, self._began = (
            episodes.rewards,
            episodes.lengths,
            episodes.began,
        )

    def rollout_began(self) -> None:
        self._after_update()
        self._is_sampling = True
        self._meter.rollout_began()

    def stepped(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        vecnormalize = self._model.get_vec_normalize_env()
        self._rewards += vecnormalize.get_original_reward() if vecnormalize else rewards
        self._lengths += 1
        for tally, info in zip(self._open.tallies, infos, strict=False):
            tally.add(info)
        # A Monitor lies beneath other wrappers, so it alone knows real episodes and raw rewards.
        ends = [
            i
            for i in dones.nonzero()[0].tolist()
            if "episode" in infos[i] or not self._is_monitored
        ]
        self._meter.stepped([self._end_episode(index, infos[index]) for index in ends])

    def rollout_ended(self) -> None:
        self._meter.rollout_ended()
        self._is_sampling, self._awaits_update = False, True

    def save_final(self, run_folder: Path) -> None:
        self._after_update()
        self._meter.count_steps()
        model = self._model
        pipelines = script_pipelines(model, self._spec.agent)
        step = model.num_timesteps
        folder = run_folder / "checkpoints" / f"final-{step}"
        policies = [PolicyParts(model, pipelines)]
        files = write_checkpoint(folder, policies, self._metrics.state(), with_buffer=False)
        own = step - self._meter.first_step, self._meter.episode_count
        hashes = files[MANIFEST][0], weights_digest(model.policy.state_dict())
        self._emit(CheckpointSaved(("final",), step, *own, folder, *hashes, files))

    def finish(self) -> None:
        self._open.left_at = internals.last_obs(self._model)
        if self._is_sampling:
            self._meter.rollout_ended()
        self._meter.finish()

    def _after_update(self) -> None:
        if self._awaits_update:
            self._awaits_update = False
            self._meter.update_ended()
            if self._meter.is_report_due:
                self._meter.report()

    def _end_episode(self, index: int, info: dict[str, Any]) -> Outcome:
        reward = info["episode"]["r"] if self._is_monitored else self._rewards[index]
        ended_by = "truncated" if info.get("TimeLimit.truncated") else "terminated"
        now = perf_counter()
        length, seconds = int(self._lengths[index]), now - self._began[index]
        self._rewards[index], self._lengths[index], self._began[index] = 0, 0, now
        tallies, values = self._open.tallies[index : index + 1], {}
        for tally in tallies:
            values = tally.values()
            tally.clear()
        kept = episode_info(values, info.get(IS_SUCCESS), tallies)
        return Outcome(float(reward), length, None, ended_by, seconds, *kept)
