"""Several environments stepped together, in this process or in workers, with equal results."""

import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from agentctl.agents.envs.batches.training import BatchEnvs
from agentctl.agents.envs.env_engine import EnvEngine, step_env
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.state.journal import Journal
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.envs.values import copied, stacked
from agentctl.agents.errors import plain_warnings
from agentctl.agents.processes import end_with_parent, forking_from_preloaded, kill_group
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.stored import worker_setup

CLOSE_SECONDS = 5


class EnvWorkerError(Exception):
    """An env failed in a worker process. The message has the worker's traceback."""


def make_vector_env(
    recipe: EnvRecipe,
    n_envs: int,
    seed: int,
    *,
    subprocess: bool,
    info: tuple[str, ...] = (),
    timeout: float = 0.0,
    in_runner: bool = False,
    engine: EnvEngine | None = None,
) -> VecEnv:
    """Returns `n_envs` copies or one batch of them, seeded as SB3's `make_vec_env` seeds them.

    `timeout` is for the steps of workers, and 0 is none.
    """
    if recipe.batch:
        batch = BatchEnvs(recipe, n_envs, info)
        batch.seed(seed)
        return batch
    is_apart = subprocess or in_runner
    makers = [partial(_seeded_env, recipe, info, seed + rank, is_apart) for rank in range(n_envs)]
    engine = engine or EnvEngine()
    envs: VecEnv
    if subprocess:
        envs = WorkerEnvs(makers, seed, engine, timeout)
    else:
        envs = LocalEnvs(list(makers), engine)
    envs.seed(seed)
    return envs


def blank_envs(
    observation_space: gym.Space[Any], action_space: gym.Space[Any], count: int = 1
) -> VecEnv:
    """A VecEnv with nothing but spaces, for SB3 constructors that only read those."""
    blank: Env = gym.Env()
    blank.observation_space, blank.action_space = deepcopy((observation_space, action_space))
    envs = LocalEnvs([lambda: blank], EnvEngine())
    # Constructors check their settings against this, as PPO does the size of a rollout.
    envs.num_envs, envs.envs = count, envs.envs * count
    return envs


def _seeded_env(recipe: EnvRecipe, info: tuple[str, ...], seed: int, is_in_worker: bool) -> Env:
    env = Journal(recipe, info, is_in_worker=is_in_worker)
    env.action_space.seed(seed)
    return env


class _ResetArguments(VecEnv):
    """Keeps what `seed` and `set_options` gave for the next reset. SB3's own record is private."""

    next_seeds: Sequence[int | None] = ()
    next_options: Sequence[dict[str, Any]] = ()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self.next_seeds = super().seed(seed)
        return self.next_seeds

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        by_env = [options] * self.num_envs if isinstance(options, dict) else options or []
        self.next_options = deepcopy(by_env)

    def take_reset_arguments(self) -> list[tuple[int | None, dict[str, Any] | None]]:
        """Each env's seed and options, which serve once."""
        nothing = [None] * self.num_envs
        arguments = zip(self.next_seeds or nothing, self.next_options or nothing, strict=True)
        self.next_seeds = self.next_options = ()
        return [(seed, options or None) for seed, options in arguments]


class LocalEnvs(_ResetArguments, DummyVecEnv):
    """DummyVecEnv for any observations, even nested ones, which connectors then flatten.

    It also does without a deep copy of every info, which costs more than a cheap env's step.
    """

    def __init__(self, makers: list[Callable[[], Env]], engine: EnvEngine) -> None:
        self.envs, self.engine = [make() for make in makers], engine
        self._step = engine.compiled(step_env)
        first = self.envs[0]
        VecEnv.__init__(self, len(self.envs), first.observation_space, first.action_space)
        self.metadata = first.metadata
        space = first.observation_space
        self._batch_shape = None if space.shape is None else (self.num_envs, *space.shape)

    def reset(self) -> Any:
        observations = []
        for index, (seed, options) in enumerate(self.take_reset_arguments()):
            observation, self.reset_infos[index] = self.envs[index].reset(
                seed=seed, options=options
            )
            observations.append(copied(observation))
        return stacked(self.observation_space, observations)

    def step_wait(self) -> VecEnvStepReturn:
        return self.step(self.actions)

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        rewards = np.empty(self.num_envs, np.float32)
        dones = np.zeros(self.num_envs, bool)
        infos, observations = [], []
        space, shape = self.observation_space, self._batch_shape
        batch = None if shape is None else np.empty(shape, space.dtype)
        for index, env in enumerate(self.envs):
            result = self._step.run(env, actions[index])
            observation, rewards[index], terminated, truncated, info = result
            # HER and callbacks keep infos, whose arrays the env may write to again.
            info = {key: copied(value) for key, value in info.items()} if info else {}
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                dones[index] = True
                info["terminal_observation"] = observation
                observation, self.reset_infos[index] = env.reset()
            infos.append(info)
            if batch is None:
                observations.append(copied(observation))
            else:
                batch[index, ...] = observation
        return stacked(space, observations) if batch is None else batch, rewards, dones, infos

    def engine_reports(self) -> list[EnvEngineReport]:
        return [self.engine.report()]


class WorkerEnvs(_ResetArguments, SubprocVecEnv):
    """SubprocVecEnv whose failures say what happened, and which leaves no process behind."""

    def __init__(self, makers: list[Any], seed: int, engine: EnvEngine, timeout: float) -> None:
        self._timeout = timeout
        self._reports = tempfile.TemporaryDirectory(prefix="agentctl-workers-")
        self.processes = []
        reports = Path(self._reports.name)
        set_up_code = worker_setup()
        with self._explaining_failures(), forking_from_preloaded(__name__) as start_method:
            super().__init__(
                [
                    partial(_start_in_worker, make, seed + rank, engine, set_up_code, reports)
                    for rank, make in enumerate(makers)
                ],
                start_method,
            )

    def reset(self) -> Any:
        """As SB3's, which cannot stack nested observations."""
        with self._explaining_failures():
            for remote, arguments in zip(self.remotes, self.take_reset_arguments(), strict=True):
                remote.send(("reset", arguments))
            observations, reset_infos = self._receive()
        self.reset_infos = list(reset_infos)
        return stacked(self.observation_space, observations)

    def step_async(self, actions: np.ndarray) -> None:
        with self._explaining_failures():
            super().step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        with self._explaining_failures():
            observations, rewards, dones, infos, reset_infos = self._receive()
        self.waiting, self.reset_infos = False, list(reset_infos)
        batch = stacked(self.observation_space, observations)
        return batch, np.array(rewards, np.float32), np.array(dones, bool), list(infos)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        with self._explaining_failures():
            return super().env_method("call_and_report", method_name, args, kwargs, indices=indices)

    def engine_reports(self) -> list[EnvEngineReport]:
        with self._explaining_failures():
            return super().env_method("engine_report")

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for remote in self.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        for process in self.processes:
            process.join(CLOSE_SECONDS)
            process.kill()
            kill_group(process.pid)
        self._reports.cleanup()

    def _receive(self) -> list[tuple[Any, ...]]:
        """The workers' answers, as a tuple for each of their fields."""
        deadline = monotonic() + self._timeout
        for index, remote in enumerate(self.remotes) if self._timeout else ():
            if not remote.poll(max(deadline - monotonic(), 0)):
                for process in self.processes:
                    process.kill()
                self.close()
                raise EnvWorkerError(
                    f"Env {index} did not answer within {self._timeout:g} s. "
                    "--env-runners would replace it."
                )
        return list(zip(*(remote.recv() for remote in self.remotes), strict=True))

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            reports = [file.read_text() for file in Path(self._reports.name).iterdir()]
            self.close()
            if reports:
                raise EnvWorkerError(f"An env failed in its worker:\n{reports[0]}") from None
            raise EnvWorkerError("An env worker was killed, or crashed outside Python.") from None


def _start_in_worker(
    make: Callable[[], Env],
    seed: int,
    engine: EnvEngine,
    set_up_code: Callable[[], None],
    reports: Path,
) -> Env:
    end_with_parent()
    plain_warnings()
    set_up_code()
    seed_global_generators(seed)
    with _reporting_failure(reports):
        return _ReportingEnv(make(), engine, reports)


class _ReportingEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, engine: EnvEngine, reports: Path) -> None:
        super().__init__(env)
        self._reports, self._step = reports, engine.compiled(step_env)
        self.engine_report = engine.report

    def step(self, action: Any) -> Any:
        with _reporting_failure(self._reports):
            *result, info = self._step.run(self.env, action)
            # SB3's worker adds keys to the info, which may be the env's own for good.
            return *result, dict(info)

    def reset(self, **kwargs: Any) -> Any:
        with _reporting_failure(self._reports):
            return self.env.reset(**kwargs)

    def call_and_report(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _reporting_failure(self._reports):
            return self.env.get_wrapper_attr(name)(*args, **kwargs)


@contextmanager
def _reporting_failure(reports: Path) -> Iterator[None]:
    """Writes an exception to a file, and exits. SB3's worker has no way to send one."""
    try:
        yield
    except Exception:
        with suppress(OSError):
            (reports / str(os.getpid())).write_text(traceback.format_exc().strip())
        raise SystemExit(1) from None
