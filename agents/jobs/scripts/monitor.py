"""Follows a training that someone else's script runs, and changes nothing in it."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.envs.info_tally import InfoTally, episode_info
from agentctl.agents.envs.introspection import is_monitored
from agentctl.agents.events import (
    CheckpointSaved,
    Emit,
    EpisodeEnded,
    Event,
    MetricsReported,
    Notice,
    Outcome,
    Progress,
)
from agentctl.agents.jobs.env_engine_reports import EnvEngineReporter
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import MANIFEST, PolicyParts, weights_digest, write_checkpoint
from agentctl.agents.sb3.introspection import script_pipelines
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.specs.info_keys import IS_SUCCESS
from agentctl.agents.specs.recipes import AgentRecipe


def evaluation_events(
    step: int, rewards: Sequence[float], lengths: Sequence[int]
) -> tuple[list[EpisodeEnded], dict[str, float]]:
    """Returns the episodes and the metrics of a call of `evaluate_policy`.

    The metrics have EvalCallback's keys, and the episodes count as periodic. That keeps both apart
    from the scores of agentctl's own evaluations.
    """
    episodes = [
        EpisodeEnded(step, float(reward), int(length), None, "unknown", periodic=True)
        for reward, length in zip(rewards, lengths, strict=True)
    ]
    with np.errstate(all="ignore"):
        values = {
            "eval/mean_reward": float(np.mean(rewards)),
            "eval/std_reward": float(np.std(rewards)),
            "eval/mean_ep_length": float(np.mean(lengths)),
            "eval/episode_count": float(len(episodes)),
        }
    return episodes, values


@dataclass
class _OpenEpisodes:
    """The episodes that a model's envs are in the middle of."""

    # Summed only where no Monitor does that.
    rewards: np.ndarray
    # The value of `steps` and the time at which each began.
    first_steps: list[int]
    began: list[float]
    steps: int = 0
    # The model's last observation as `learn` ended. Any reset or step since then replaces it.
    left_at: Any = None
    # One for each env, if the run keeps keys of `info`.
    tallies: tuple[InfoTally, ...] = ()


_open_episodes: weakref.WeakKeyDictionary[Any, _OpenEpisodes] = weakref.WeakKeyDictionary()


def _episodes_of(model: Any, info: Sequence[str]) -> _OpenEpisodes:
    """Returns new episodes, or with `reset_num_timesteps=False` those of the last `learn`."""
    episodes, n_envs = _open_episodes.get(model), model.n_envs
    if episodes is None or episodes.left_at is not internals.last_obs(model):
        episodes = _OpenEpisodes(np.zeros(n_envs), [0] * n_envs, [perf_counter()] * n_envs)
    tallies = tuple(InfoTally(info) for _ in range(n_envs if info else 0))
    if [tally.reducers for tally in episodes.tallies] != [tally.reducers for tally in tallies]:
        episodes.tallies = tallies
    _open_episodes[model] = episodes
    return episodes


class ScriptMonitor:
    """Emits the events of one run, which is one call of `learn` or several in a row."""

    def __init__(self, model: Any, info: Sequence[str], emit: Emit) -> None:
        self._model, self._info, self._emit = model, info, emit
        self._metrics = MetricsLogger()
        self.envs, self._vecnormalize = model.env, model.get_vec_normalize_env()
        self._is_monitored = False
        # A VecEnv of the user's own need not know its wrappers.
        with suppress(AttributeError, NotImplementedError, LookupError, TypeError):
            self._is_monitored = is_monitored(model.env)
        self._first_step: int = model.num_timesteps
        # The run's step and its episodes, as of the end of its last call.
        self._last_step, self._earlier_episodes = self._first_step, 0
        self._meter: LoopMeter | None = None
        self._began, self._reporter = perf_counter(), EnvEngineReporter()
        self._notices: set[str] = set()
        self._measured: tuple[int, dict[str, float]] = (-1, {})

    @property
    def step(self) -> int:
        """The model's step, counted on where a later call of `learn` has set it back."""
        return int(self._model.num_timesteps) + self._offset if self._meter else self._last_step

    def call_began(self, engine_report: Callable[[], EnvEngineReport]) -> None:
        model, self._engine_report = self._model, engine_report
        self._offset: int = self._last_step - model.num_timesteps
        self._open = _episodes_of(model, self._info)
        self._is_sampling = self._awaits_update = False
        total = max(internals.total_timesteps(model), 1)
        self._meter = self._loop = LoopMeter(model, self._metrics, total, self._emit_in_run)

    def rollout_began(self) -> None:
        if self._awaits_update:
            self._after_update()
        self._is_sampling = True
        self._loop.rollout_began()

    def stepped(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> None:
        episodes = self._open
        episodes.steps += 1
        if not self._is_monitored:
            scaler = self._vecnormalize
            episodes.rewards += scaler.get_original_reward() if scaler else rewards
        if episodes.tallies:
            for tally, info in zip(episodes.tallies, infos, strict=False):
                tally.add(info)
        # On a few flags, any call of NumPy's takes longer than this.
        self._loop.stepped(self._ended(dones, infos) if any(dones.tolist()) else [])

    def rollout_ended(self) -> None:
        self._loop.rollout_ended()
        self._is_sampling, self._awaits_update = False, True

    def call_ended(self, *, is_complete: bool) -> None:
        if not (meter := self._meter):
            return
        self._open.left_at = internals.last_obs(self._model)
        if self._is_sampling:
            meter.rollout_ended()
        elif self._awaits_update and is_complete:
            self._after_update()
        try:
            if steps := self.step - self._first_step:
                meter.emit_values(self._reporter.report([self._engine_report()], steps, self._emit))
            meter.finish()
        finally:
            self._last_step, self._meter = self.step, None
            self._earlier_episodes += meter.episode_count

    def measured(self, rewards: Sequence[float], lengths: Sequence[int]) -> None:
        """Emits what `evaluate_policy` has found for the model as it is now."""
        episodes, values = evaluation_events(self.step, rewards, lengths)
        for episode in episodes:
            self._emit(episode)
        self._measured = self.step, values
        self._emit(MetricsReported(self.step, values, self._timers()))

    def save(self, name: str, agent: AgentRecipe, run_folder: Path) -> None:
        """Writes a checkpoint of the model as it is now."""
        model, step, episodes = self._model, self.step, self._earlier_episodes
        if self._meter:
            self._meter.count_steps()
            episodes += self._meter.episode_count
        folder = run_folder / "checkpoints" / f"{name}-{step}"
        while folder.exists():
            folder = folder.with_name(f"{folder.name}-again")
        policies = [PolicyParts(model, script_pipelines(self.envs, agent))]
        files = write_checkpoint(folder, policies, self._metrics.state(), with_buffer=False)
        saved = CheckpointSaved(
            names=(name,),
            step=step,
            step_count=step - self._first_step,
            episode_count=episodes,
            folder=folder,
            sha256=files[MANIFEST][0],
            weights_sha256=weights_digest(model.policy.state_dict()),
            files=files,
        )
        self._emit(saved)

    def _emit_in_run(self, event: Event) -> None:
        """Emits an event of one call, with the steps and the time of the whole run."""
        if isinstance(event, EpisodeEnded):
            event = replace(event, step=event.step + self._offset) if self._offset else event
        elif isinstance(event, MetricsReported):
            step, values = event.step + self._offset, event.values
            if step == self._measured[0]:
                # EvalCallback logs what its call of `evaluate_policy` has just measured.
                values = {key: v for key, v in values.items() if key not in self._measured[1]}
            event = MetricsReported(step, values, self._timers())
        elif isinstance(event, Progress):
            event = replace(event, step_count=self.step - self._first_step)
        elif isinstance(event, Notice):
            if event.text in self._notices:
                return
            self._notices.add(event.text)
        self._emit(event)

    def _timers(self) -> dict[str, tuple[float, int]]:
        return self._metrics.timer_totals() | {keys.WALL: (perf_counter() - self._began, 1)}

    def _after_update(self) -> None:
        self._awaits_update = False
        self._loop.update_ended()
        if self._loop.is_report_due:
            self._loop.report()

    def _ended(self, dones: np.ndarray, infos: list[dict[str, Any]]) -> list[Outcome]:
        # A Monitor lies beneath other wrappers, so it alone knows real episodes and raw rewards.
        return [
            self._end_episode(index, infos[index])
            for index in dones.nonzero()[0].tolist()
            if "episode" in infos[index] or not self._is_monitored
        ]

    def _end_episode(self, index: int, info: dict[str, Any]) -> Outcome:
        episodes, now = self._open, perf_counter()
        reward = float(info["episode"]["r"] if self._is_monitored else episodes.rewards[index])
        length, seconds = episodes.steps - episodes.first_steps[index], now - episodes.began[index]
        episodes.rewards[index], episodes.began[index] = 0, now
        episodes.first_steps[index] = episodes.steps
        ended_by = "truncated" if info.get("TimeLimit.truncated") else "terminated"
        tallies, values = episodes.tallies[index : index + 1], {}
        for tally in tallies:
            values = tally.values()
            tally.clear()
        kept = episode_info(values, info.get(IS_SUCCESS), tallies)
        return Outcome(reward, length, None, ended_by, seconds, *kept)
