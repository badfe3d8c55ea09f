"""Envs in runners that take their actions from the learner, one step at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from agentctl.agents.collectors.runners.envs import RunnerEnvs, call_sampler, joined, make_share
from agentctl.agents.collectors.runners.pool import Work
from agentctl.agents.collectors.runners.service import Request
from agentctl.agents.connectors.base import row
from agentctl.agents.envs.values import copied
from agentctl.agents.specs.training import TrainSpec


class _Stepped(NamedTuple):
    """A step of one runner's envs. `reset_infos` has those of the envs that began anew."""

    observations: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: list[dict[str, Any]]
    reset_infos: dict[int, dict[str, Any]]
    # The runner was replaced, so this is no step: it only brings the new envs' first observations.
    is_break: bool = False


class EnvShare:
    """A runner's envs, without connectors or a policy."""

    def __init__(self, spec: TrainSpec, count: int, seed: int) -> None:
        self.envs = make_share(spec, count, seed)
        self._break: _Stepped | None = None

    def close(self) -> None:
        self.envs.close()

    def reset(self, seed: int | None = None) -> tuple[Any, list[dict[str, Any]]]:
        """Starts new episodes, and returns their observations and infos."""
        if seed is not None:
            self.envs.seed(seed)
        self._break = None
        return self.envs.reset(), list(self.envs.reset_infos)

    def take_over(self) -> None:
        """Starts the episodes of a replacement, which answers its first step with them."""
        (observations, infos), count = self.reset(), self.envs.num_envs
        self._break = _Stepped(
            observations,
            rewards=np.zeros(count, np.float32),
            dones=np.ones(count, bool),
            infos=[{}] * count,
            reset_infos=dict(enumerate(infos)),
            is_break=True,
        )

    def step(self, actions: np.ndarray) -> _Stepped:
        if stepped := self._break:
            self._break = None
            return stepped
        observations, rewards, dones, infos = self.envs.step(actions)
        began = {env: self.envs.reset_infos[env] for env in dones.nonzero()[0].tolist()}
        return _Stepped(observations, rewards, dones, infos, began)


class LockStepEnvs(RunnerEnvs):
    """The runners' envs as a VecEnv that steps.

    The collector sets `wait`, which returns what the pool gathers of a step. It also empties
    `lost`, the envs whose last step is a stand-in because their runner was replaced.
    """

    wait: Callable[[], dict[int, Any]]

    def __init__(self, example: gym.Env[Any, Any], count: int, runners: int) -> None:
        super().__init__(example, count, runners)
        self.lost: list[int] = []
        self._infos: list[dict[str, Any]] = [{} for _ in range(count)]

    def step_async(self, actions: np.ndarray) -> None:
        def request(number: int) -> Request:
            return partial(call_sampler, "step", (actions[self.shares[number]],))

        self.pool.submit(Work(request))

    def step_wait(self) -> VecEnvStepReturn:
        results = self.wait()
        steps: list[_Stepped] = [results[number] for number in range(len(self.shares))]
        observations, rewards, dones, infos = joined([step[:4] for step in steps])
        for share, step in zip(self.shares, steps, strict=True):
            for env, info in step.reset_infos.items():
                self.reset_infos[share.start + env] = info
            if step.is_break:
                self.lost += range(share.start, share.stop)
        for env in self.lost:
            # Connectors may count on the keys that the env's infos have.
            usual = {key: value for key, value in self._infos[env].items() if key != "episode"}
            last = copied(row(observations, env))
            infos[env] = usual | {"TimeLimit.truncated": True, "terminal_observation": last}
        self._infos = infos
        return observations, rewards, dones, infos
