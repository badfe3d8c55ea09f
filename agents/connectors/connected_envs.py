"""The envs as a model in training sees them: through the pipelines, and timed."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from agentctl.agents.connectors.base import Step
from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.batches.training import BatchEnvs
from agentctl.agents.envs.monitors import RESET_INFO_KEY
from agentctl.agents.envs.values import env_indices
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.env_calls import RESET
from agentctl.agents.specs.literals import Call

# SB3 calls these at each step or update, and they change nothing.
_QUERIES = (MASKS, "compute_reward")
_ENDING_KEYS = ("terminal_observation", "TimeLimit.truncated")


class ConnectedEnvs(VecEnvWrapper):
    """A VecEnv behind connectors. It puts real episodes that end in `ended`, for the caller."""

    def __init__(
        self,
        envs: VecEnv,
        pipelines: Pipelines,
        metrics: MetricsLogger,
        *,
        tells_episodes: bool = False,
        check: FiniteCheck | None = None,
    ) -> None:
        """With `tells_episodes`, an episode's last info has `episode`, as under SB3's Monitor."""
        self._tells_episodes, self._began = tells_episodes, perf_counter()
        super().__init__(envs, pipelines.observation_space, pipelines.action_space)
        self.pipelines, self.check = pipelines, check
        # A batch puts in all the episodes of a step as one item.
        self.ended: list[Any] = []
        self.batch_envs = envs if isinstance(envs, BatchEnvs) else None
        # If set, it makes each call of `env_method`, and is told which one that is, on which envs.
        self.around_call: Callable[[Callable[[], Any], Call, list[int]], list[Any]] | None = None
        self._has_connectors = bool(pipelines.stages)
        self.step_timer = metrics.timer(keys.ENV_STEP)
        self._reset_timer = metrics.timer(keys.ENV_RESET)

    def reset(self) -> Any:
        began = perf_counter()
        by_env = getattr(self.venv, "next_options", ())
        observations = self.venv.reset()
        for index, options in enumerate(by_env):
            if options and self.around_call:
                self.around_call(list, Call(RESET, (), {"options": options}), [index])
        self._reset_timer.add(perf_counter() - began, self.num_envs)
        observations = self.pipelines.reset(observations, self.venv.reset_infos)
        if self.check:
            self.check.observations(observations)
        return observations

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        if options and not hasattr(self.venv, "next_options"):
            raise SpecError(
                "Options for a reset reach neither a batch of envs nor env runners. "
                "Have the callback call a method of the env with env_method."
            )
        super().set_options(options)

    def step_async(self, actions: np.ndarray) -> None:
        self._pending_actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self._pending_actions)

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        if self._has_connectors:
            actions = self.pipelines.to_env(actions)
        began = perf_counter()
        observations, rewards, dones, infos = self.venv.step(actions)
        seconds = perf_counter() - began
        ended = dones.nonzero()[0].tolist()
        self.record_step(seconds, ended)
        if ended and self._tells_episodes:
            self._tell_episodes(ended, infos)
        env_rewards = rewards
        if self._has_connectors:
            step = Step(observations, actions, rewards, dones, infos, self.venv.reset_infos)
            if batch := self.batch_envs:
                step.idle, step.waiting = batch.last.idle, batch.batch.waiting
                step.dones = dones if step.idle is None else dones | step.idle
            self.pipelines.to_module(step)
            observations, rewards = step.observations, step.rewards
        if check := self.check:
            check.rewards(rewards, env_rewards)
            check.observations(observations)
            for index in ended:
                last, is_timeout = (infos[index].get(key) for key in _ENDING_KEYS)
                check.last_observation(last, is_timeout=bool(is_timeout))
        return observations, rewards, dones, infos

    def record_step(self, seconds: float, ended: Sequence[int]) -> None:
        """Notes a step of `venv`, in which the envs at the indices `ended` were also reset."""
        if self.batch_envs:
            if episodes := self.batch_envs.episodes:
                self.ended += episodes.measured or [episodes]
        elif ended:
            entries = [self.venv.reset_infos[index][RESET_INFO_KEY] for index in ended]
            self.ended += [entry.ended for entry in entries if entry.ended]
            # Workers reset at the same time, so their sum can exceed the time that passed here.
            in_resets = min(sum(entry.reset_seconds for entry in entries), seconds)
            self._reset_timer.add(in_resets, len(entries))
            seconds -= in_resets
        self.step_timer.add(seconds)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Sets it where the env or a wrapper has it. SB3 would set it on the outermost wrapper."""
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Calls it through the journal, so that a resumed run can replay what it changes."""
        call = partial(self.venv.env_method, indices=indices)
        if method_name in _QUERIES or self.batch_envs:
            call = partial(call, method_name, *args, **kwargs)
        else:
            call = partial(call, "call_and_note", method_name, args, kwargs)
        if method_name in _QUERIES or not self.around_call:
            return call()
        wanted = env_indices(indices, self.num_envs)
        return self.around_call(call, Call(method_name, args, kwargs), wanted)

    def _tell_episodes(self, ended: list[int], infos: list[dict[str, Any]]) -> None:
        if batch := self.batch_envs:
            ended, counted = batch.last.ended.tolist(), batch.episodes
            episodes = [counted and counted.at(place) for place in range(len(ended))]
        else:
            episodes = [self.venv.reset_infos[index][RESET_INFO_KEY].ended for index in ended]
        for index, episode in zip(ended, episodes, strict=True):
            if episode:
                seconds = round(perf_counter() - self._began, 6)
                infos[index]["episode"] = {"r": episode.reward, "l": episode.length, "t": seconds}
