"""Steps the envs into fixed arrays, which recorded programs read."""

from abc import ABC, abstractmethod
from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecTransposeImage

from agentctl.agents.collectors.vector.scaling import InPlaceScaling
from agentctl.agents.connectors.base import batch_of_one
from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.engines.fast.buffers.replay import EpisodeEnd
from agentctl.agents.engines.fast.compiler.kernel import Call
from agentctl.agents.engines.fast.kernels.batches import is_step_not_finite
from agentctl.agents.engines.fast.networks.observations import Observations, survives_float32
from agentctl.agents.engines.idle_rows import IdleRows
from agentctl.agents.envs.batches.base import BatchStep, rows_at
from agentctl.agents.envs.batches.training import BatchEnvs
from agentctl.agents.envs.vector_envs import LocalEnvs
from agentctl.agents.sb3 import internals


class Stepper(ABC):
    """Keeps each env's observation in a row of `rows`, and its last reward in `rewards`."""

    idle_rows: IdleRows | None = None
    # What stands in for the connectors, in a stepper that does not go through them.
    scaling: InPlaceScaling | None = None

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        self._envs, self._model, self._rewards = envs, model, rewards
        self._observations = Observations(model.observation_space)
        self._write, self._views = self._observations.writer(rows), self._observations.views(rows)

    def start_rollout(self) -> bool:
        """Takes up the model's last observations, and returns whether `rows` may have changed."""
        self._write(internals.last_obs(self._model))
        return True

    @abstractmethod
    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        """Steps all envs, resets those whose episodes end, and returns those ends.

        `actions` stays as it is, whatever an env does.
        """

    @abstractmethod
    def end_rollout(self) -> None:
        """Leaves the last observations with the model."""


class VecEnvStepper(Stepper):
    """Goes through connectors and workers. `results` is what SB3's VecEnv returned last."""

    results: tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        super().__init__(envs, model, rows, rewards)
        # SB3 wraps envs whose images have their channels last, and stores what that gives.
        seen = getattr(model, "env", None)
        self._step = seen.step if isinstance(seen, VecTransposeImage) else envs.step

    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        self.results = self._step(actions)
        if self.idle_rows:
            self.idle_rows.stepped()
        return self.read_results()

    def read_results(self) -> list[EpisodeEnd]:
        """Copies `results` into the arrays, and returns the episodes that have ended.

        Call it again if a callback may have changed the results.
        """
        observations, self._rewards[...], dones, infos = self.results
        self._write(observations)
        return [
            EpisodeEnd(env, bool(info.get("TimeLimit.truncated")), info.get("terminal_observation"))
            for env, (done, info) in enumerate(zip(dones.tolist(), infos, strict=True))
            if done
        ]

    def end_rollout(self) -> None:
        internals.set_last_obs(self._model, self.results[0])


class _InPlaceStepper(Stepper):
    """Has the observations only in `rows`, and so does without a VecEnv's results."""

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        super().__init__(envs, model, rows, rewards)
        self._rows, self._space = rows, model.observation_space
        self._whole = self._views.get(None)
        self._left: Any = None
        self.scaling = (
            InPlaceScaling(envs.pipelines, rows, rewards) if envs.pipelines.stages else None
        )
        self._finite_check = is_step_not_finite.bind(rows, rewards)
        self._is_not_finite = self._finite_check.function(is_brief=True)

    def start_rollout(self) -> bool:
        if self.scaling:
            self.scaling.start_rollout()
        # Only a reset or a resume replaces what the last rollout has left.
        return internals.last_obs(self._model) is not self._left and super().start_rollout()

    def end_rollout(self) -> None:
        space = self._space
        if self.scaling:
            self._left = self.scaling.end_rollout()
        elif self._whole is None:
            self._left = {key: view.astype(space[key].dtype) for key, view in self._views.items()}
        else:
            self._left = self._whole.astype(space.dtype)
        internals.set_last_obs(self._model, self._left)

    def explain_not_finite(self) -> None:
        """Raises, unless the model may see such values."""
        if check := self._envs.check:
            scaling = self.scaling
            check.rewards(self._rewards, scaling.env_rewards if scaling else self._rewards)
            check.observations(self._rows)


class BatchStepper(_InPlaceStepper):
    """Steps a batch. `step_arrays` makes no Python object for a copy, even at an episode's end."""

    def step(self, actions: np.ndarray) -> list[EpisodeEnd]:
        step = self.step_arrays(actions)
        return [
            EpisodeEnd(env, not step.terminated[env], rows_at(step.last_observations, env))
            for env in step.ended.tolist()
        ]

    def step_arrays(self, actions: np.ndarray) -> BatchStep:
        envs, began = self._envs, perf_counter()
        assert envs.batch_envs
        step = envs.batch_envs.step_arrays(actions)
        envs.record_step(perf_counter() - began, ())
        self._rewards[...] = step.rewards
        if scaling := self.scaling:
            scaling.given[...] = step.observations
            scaling.apply(step.ended, step.idle, envs.batch_envs.batch.waiting)
            if len(step.ended):
                last = scaling.last(step.last_observations.astype(scaling.given.dtype))
                step = step._replace(last_observations=last)
        else:
            self._write(step.observations)
        if self._is_not_finite():
            self.explain_not_finite()
        if (check := envs.check) and len(step.ended) and not is_finite(step.last_observations):
            for env in step.ended.tolist():
                last = rows_at(step.last_observations, env)
                check.last_observation(last, is_timeout=not step.terminated[env])
        if self.idle_rows:
            self.idle_rows.stepped()
        return step


def step_into(env: Any, actions: Any, index: int, row: Any, rewards: Any) -> Any:
    """Steps one env into arrays. If its episode has ended, it returns the env's own result."""
    result = env.step(actions[index])
    observation, rewards[index], terminated, truncated, _ = result
    if terminated or truncated:
        return result
    _write_row(row, observation)
    return None


def _write_row(row: Any, observation: Any) -> None:
    if type(row) is dict:
        for key, part in row.items():
            part[...] = observation[key]
    else:
        row[...] = observation


class DirectStepper(_InPlaceStepper):
    """Steps envs of this process itself. A VecEnv's new arrays cost a third of a CartPole step."""

    def __init__(
        self, envs: ConnectedEnvs, model: Any, rows: np.ndarray, rewards: np.ndarray
    ) -> None:
        super().__init__(envs, model, rows, rewards)
        assert isinstance(envs.venv, LocalEnvs)
        given = self.scaling.given if self.scaling else self._whole
        self._each_env: list[tuple[int, Any, Any]] = [
            (index, env, self._row_of(index) if given is None else given[index, ...])
            for index, env in enumerate(envs.venv.envs)
        ]
        self.engine, self._step_timer = envs.venv.engine, envs.step_timer
        self.step_into = self.engine.compiled(step_into)

    @property
    def suits_kernels(self) -> bool:
        """Whether kernels can do all that follows the envs' steps."""
        return not self.scaling or self.scaling.calls is not None

    def arguments(self, actions: np.ndarray) -> list[tuple[Any, ...]]:
        """Returns the arguments of `step_into` for each env."""
        return [(env, actions, index, row, self._rewards) for index, env, row in self._each_env]

    def calls_after_envs(self) -> list[Call]:
        """Returns what finishes a step in which no episode has ended."""
        return [*(self.scaling.calls or () if self.scaling else ()), self._finite_check]

    def stepped_in_kernel(self, steps: int, seconds: float) -> None:
        self._step_timer.add(seconds, steps)
        if self.scaling:
            self.scaling.take_counts()

    def step(self, actions: np.ndarray, first: int = 0, result: Any = None) -> list[EpisodeEnd]:
        """Steps the envs from `first` on, and returns the episodes that have ended.

        The envs before `first` have stepped, and the last of them has given `result`.
        """
        rewards, compiled, began = self._rewards, self.step_into, perf_counter()
        ends = [self._reset(first - 1, result)] if result else []
        for index, env, row in self._each_env[first:] if first else self._each_env:
            if result := compiled.run(env, actions, index, row, rewards):
                ends.append(self._reset(index, result))
        if ends or self.scaling:
            return self._finish_step(ends, perf_counter() - began)
        self._step_timer.add(perf_counter() - began)
        if self._is_not_finite():
            self.explain_not_finite()
        return ends

    def _row_of(self, index: int) -> dict[Any, np.ndarray]:
        return {key: view[index, ...] for key, view in self._views.items()}

    def _reset(self, index: int, result: Any) -> EpisodeEnd:
        _, env, row = self._each_env[index]
        observation, self._envs.venv.reset_infos[index] = env.reset()
        _write_row(row, observation)
        return EpisodeEnd(index, not result[2], result[0])

    def _finish_step(self, ends: list[EpisodeEnd], seconds: float) -> list[EpisodeEnd]:
        """Counts, scales and checks a step that has ended episodes, or has connectors."""
        ended = [end.env for end in ends] if ends else ()
        self._envs.record_step(seconds, ended)
        if scaling := self.scaling:
            scaling.apply(ended)
            if ends:
                lasts = [scaling.last(batch_of_one(end.last_observation))[0] for end in ends]
                ends = [e._replace(last_observation=o) for e, o in zip(ends, lasts, strict=True)]
        if self._is_not_finite():
            self.explain_not_finite()
        if ends and (check := self._envs.check):
            for end in ends:
                check.last_observation(end.last_observation, is_timeout=end.is_timeout)
        return ends


def can_step_directly(envs: ConnectedEnvs) -> bool:
    is_plain = isinstance(envs.venv, LocalEnvs | BatchEnvs)
    is_plain = is_plain and (not envs.pipelines.stages or InPlaceScaling.suits(envs.pipelines))
    return is_plain and survives_float32(envs.observation_space)
