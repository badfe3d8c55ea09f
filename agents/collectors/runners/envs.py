"""The runners' envs as one VecEnv, for all but stepping: resets, journals and callbacks' calls."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from agentctl.agents.collectors.runners.pool import RunnerPool, Work
from agentctl.agents.collectors.runners.service import SETUP_SECONDS, Alive, Request, Service
from agentctl.agents.envs.env_engine import EnvEngine
from agentctl.agents.envs.state.journal import MAX_REPLAY_SECONDS
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.envs.values import env_indices
from agentctl.agents.envs.vector_envs import make_vector_env
from agentctl.agents.events import ShouldStop
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.specs.training import TrainSpec


def make_share(spec: TrainSpec, count: int, seed: int) -> VecEnv:
    """Makes one runner's envs, in the process that calls it."""
    return make_vector_env(
        spec.environment,
        count,
        seed,
        subprocess=False,
        info=spec.info,
        in_runner=bool(spec.env_runners),
        engine=EnvEngine.of(spec),
    )


def shares_of(envs: int, runners: int) -> list[slice]:
    """Returns each runner's slice of the envs. Without runners, this process has them all."""
    parts = np.array_split(np.arange(envs), max(runners, 1))
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]


def joined(batches: Sequence[Any]) -> Any:
    """One batch of the runners' batches."""
    first = batches[0]
    if isinstance(first, dict):
        return {key: joined([batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(joined, zip(*batches, strict=True)))
    is_array = isinstance(first, np.ndarray)
    return np.concatenate(batches) if is_array else [item for batch in batches for item in batch]


def set_up_sampler(
    make: Callable[[int, int], Any], count: int, seed: int, is_apart: bool, service: Service
) -> None:
    """A request that makes what holds a runner's `count` envs, with the seeds from `seed` on."""
    service.send(Alive(SETUP_SECONDS))
    if is_apart:
        seed_global_generators(seed)
    service.sampler = service.resources.enter_context(closing(make(count, seed)))


def call_sampler(method: str, arguments: tuple[Any, ...], service: Service) -> Any:
    """A request that calls a method of what `set_up_sampler` has made."""
    return getattr(service.sampler, method)(*arguments)


def _call_envs(method: str, arguments: tuple[Any, ...], options: Any, service: Service) -> Any:
    return getattr(service.sampler.envs, method)(*arguments, **options)


class RunnerEnvs(VecEnv):
    """The envs of all runners as one VecEnv. It can be used once it has its `pool`."""

    pool: RunnerPool
    should_stop: ShouldStop

    def __init__(self, example: gym.Env[Any, Any], count: int, runners: int) -> None:
        self.shares, self._next_seed = shares_of(count, runners), None
        super().__init__(count, example.observation_space, example.action_space)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._next_seed = seed  # type: ignore[assignment]
        return super().seed(seed)

    def reset(self) -> Any:
        seed, self._next_seed = self._next_seed, None

        def request(number: int) -> Request:
            own = None if seed is None else seed + self.shares[number].start
            return partial(call_sampler, "reset", (own,))

        results = self.pool.run(Work(request), self.should_stop)
        observations, self.reset_infos = joined([results[n] for n in sorted(results)])
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        raise RuntimeError("Only the env runners step their envs.")

    def step_wait(self) -> VecEnvStepReturn:
        raise RuntimeError("Only the env runners step their envs.")

    def close(self) -> None:
        if hasattr(self, "pool"):
            self.pool.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if not hasattr(self, "pool"):
            # SB3's constructors ask for the render mode.
            return [None] * self.num_envs
        return self._call("get_attr", (attr_name,), {}, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self._call("env_method", (method_name, *args), kwargs, indices)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._call("env_is_wrapped", (wrapper_class,), {}, indices)

    def engine_reports(self) -> list[EnvEngineReport]:
        by_runner = self.ask_each(lambda number: partial(_call_envs, "engine_reports", (), {}))
        return [report for reports in by_runner.values() for report in reports]

    def ask_each(self, request: Callable[[int], Request | None]) -> dict[int, Any]:
        return self.pool.run(Work(request, grace=MAX_REPLAY_SECONDS, runs_env=False))

    def _call(
        self, method: str, arguments: tuple[Any, ...], options: Any, indices: VecEnvIndices
    ) -> list[Any]:
        wanted = env_indices(indices, self.num_envs)
        by_runner = [
            [env for env in wanted if share.start <= env < share.stop] for share in self.shares
        ]

        def request(number: int) -> Request | None:
            own = [env - self.shares[number].start for env in by_runner[number]]
            return (
                partial(_call_envs, method, arguments, options | {"indices": own}) if own else None
            )

        by_env = {
            env: result
            for number, results in self.ask_each(request).items()
            for env, result in zip(by_runner[number], results, strict=True)
        }
        return [by_env[env] for env in wanted]
