"""An adapter to the protocol of batches for each source: Gymnasium's vectors, SB3's and EnvPool."""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import vector

from agentctl.agents.envs.batches.base import Batch, BatchStep, each_part, rows_at, with_rows
from agentctl.agents.envs.batches.infos import (
    FINAL_OBSERVATIONS,
    IS_TIMEOUT,
    LAST_OBSERVATION,
    ArrayInfos,
    ListInfos,
)
from agentctl.agents.envs.batches.reset_checks import ResetOptions, keeps_rewards
from agentctl.agents.envs.values import StepError, copied, stacked
from agentctl.agents.errors import SpecError, did_you_mean, missing_extra

ENVPOOL = "envpool"
_MODE = "autoreset_mode"
_OF_COPIES = (vector.SyncVectorEnv, vector.AsyncVectorEnv)


class GymnasiumBatch(Batch):
    """A Gymnasium VectorEnv, in any autoreset mode."""

    def __init__(self, env: Any) -> None:
        layers = [env]
        while isinstance(layers[-1], vector.VectorWrapper):
            layers.append(layers[-1].env)
        super().__init__(layers, env.single_observation_space, env.single_action_space)
        self._has_copies = isinstance(layers[-1], _OF_COPIES)
        # The metadata of a batch of copies is their class's, which other batches write to.
        named = layers[-1].autoreset_mode if self._has_copies else env.metadata.get(_MODE)
        self._mode = mode = vector.AutoresetMode(named or vector.AutoresetMode.NEXT_STEP)
        self.may_idle = mode == mode.NEXT_STEP and not self._can_reset_some() and self.n_envs > 1
        self._shown: Any = None
        # The keys that show a reset in the same step. Before 1.0, Gymnasium had no modes to name.
        older = () if named else ("final_observation", LAST_OBSERVATION)
        self._final_keys = (FINAL_OBSERVATIONS, *older)

    def reset(self, seed: int | None) -> Any:
        observations, info = self.layers[0].reset(seed=seed)
        self.reset_infos, self.waiting = ArrayInfos(info, self.n_envs), None
        self._shown = self.observed(observations)
        return each_part(np.copy, self._shown)

    def step(self, actions: np.ndarray) -> BatchStep:
        observations, rewards, terminated, truncated, info = self._step(actions)
        is_over = terminated | truncated
        ended, idle, last = is_over.nonzero()[0], self.waiting, observations
        is_same_step = self._mode == vector.AutoresetMode.SAME_STEP
        infos = ArrayInfos(info, self.n_envs, is_over if is_same_step else None)
        if idle is not None:
            self._check_idle(rewards[idle], is_over[idle])
            self.reset_infos, self.waiting = infos, None
        if not len(ended):
            pass
        elif is_same_step:
            self.reset_infos = ArrayInfos(info, self.n_envs)
            last = self._final_observations(observations, ended, info, truncated & ~terminated)
        elif key := next((key for key in self._final_keys if key in info), None):
            raise StepError(f"The batch gives {key}. {_declare('SAME_STEP')}")
        elif self._mode == vector.AutoresetMode.DISABLED or self._can_reset_some():
            # The reset may write to the arrays of this info.
            infos = ArrayInfos(copied(info), self.n_envs)
            observations = with_rows(last, ended, self._reset_some(is_over, last))
        elif len(ended) == self.n_envs:
            infos = ArrayInfos(copied(info), self.n_envs)
            observations, unpaid, *flags, first_info = self._step(actions)
            self._check_idle(unpaid, flags[0] | flags[1])
            self.reset_infos = ArrayInfos(first_info, self.n_envs)
        else:
            # A last observation need not lie in the space, and a policy will be shown this one.
            observations = with_rows(last, ended, rows_at(self._shown, ended))
            self.waiting = is_over
        if self.may_idle:
            self._shown = each_part(np.copy, observations)
        return BatchStep(observations, rewards, terminated, truncated, ended, last, infos, idle)

    def render(self, index: int) -> Any:
        return self.layers[0].render()[index]

    @property
    def time_limit(self) -> int | None:
        if self._has_copies and self.copies_have("_max_episode_steps"):
            return int(self.layers[-1].get_attr("_max_episode_steps")[0])
        return super().time_limit

    def copies_have(self, name: str) -> bool:
        return self._has_copies and bool(self.call_copies("has_wrapper_attr", name)[0])

    def call_copies(self, name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        results: Sequence[Any] = self.layers[-1].call(name, *args, **kwargs)
        return results

    def _step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        given = stacked(self.action_space, actions) if self.has_mixed_actions else np.array(actions)
        observations, rewards, terminated, truncated, info = self.layers[0].step(given)
        return (
            self.observed(observations),
            self.column(rewards, np.float64, "rewards"),
            self.column(terminated, bool, "flags for terminated"),
            self.column(truncated, bool, "flags for truncated"),
            info,
        )

    def _can_reset_some(self) -> bool:
        """Whether it is known to obey `reset_mask`. Many batches would reset every copy."""
        return type(self.layers[0]) in _OF_COPIES

    def _reset_some(self, mask: np.ndarray, before: Any) -> Any:
        """Resets the flagged copies, and returns their observations."""
        options = ResetOptions(reset_mask=mask.copy())
        observations, info = self.layers[0].reset(options=options)
        self.reset_infos, after = ArrayInfos(info, self.n_envs), self.observed(observations)
        options.check_obeyed(rows_at(before, ~mask), rows_at(after, ~mask))
        return rows_at(after, mask)

    def _final_observations(
        self, observations: Any, ended: np.ndarray, info: Any, is_timeout: np.ndarray
    ) -> Any:
        final = info.get(FINAL_OBSERVATIONS)
        if final is None:
            return _without_last(observations, is_timeout, FINAL_OBSERVATIONS)
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):
            rows = stacked(self.observation_space, [final[index] for index in ended])
            return with_rows(observations, ended, rows)
        return self.observed(final)

    def _check_idle(self, rewards: np.ndarray, is_over: np.ndarray) -> None:
        """Raises if a step that should only have reset some copies has played in them."""
        # Another wrapper may well make something of a reward of 0.
        if is_over.any() or (rewards.any() and all(map(keeps_rewards, self.layers[:-1]))):
            raise StepError(
                "The step after an episode's end did more than reset that copy, as Gymnasium's "
                f"default has it. {_declare('SAME_STEP or DISABLED')}"
            )


class EnvPoolBatch(GymnasiumBatch):
    """An EnvPool, which takes a seed only when it is made, and resets copies by their ids."""

    def __init__(self, env: Any) -> None:
        # It gives a float32 Box bounds of float64, of which Gymnasium warns.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            super().__init__(env)

    def reset(self, seed: int | None) -> Any:
        if seed is not None:
            old = self.layers[0]
            config = old.spec.config._replace(seed=seed % 2**31)
            self.layers[0] = type(old)(type(old.spec)(config))
            # These are its spaces, and how it was told to render.
            vars(self.layers[0]).update({k: v for k, v in vars(old).items() if k != "spec"})
            old.close()
        return super().reset(None)

    def render(self, index: int) -> Any:
        return self.layers[0].render(env_ids=index)[0]

    @property
    def time_limit(self) -> int | None:
        limit = int(self.layers[0].config["max_episode_steps"])
        return limit if limit < 2**31 - 1 else None

    def _can_reset_some(self) -> bool:
        return True

    def _reset_some(self, mask: np.ndarray, before: Any) -> Any:
        ids = mask.nonzero()[0].astype(np.int32)
        observations, info = self.layers[0].reset(ids)
        rows = ArrayInfos(info, len(ids))
        by_id = {index: rows.row(row) for row, index in enumerate(ids.tolist())}
        self.reset_infos = ListInfos([by_id.get(index, {}) for index in range(self.n_envs)])
        return self.observed(observations, len(ids))


class Sb3Batch(Batch):
    """An SB3 VecEnv, which resets a copy in the step that ends its episode."""

    def __init__(self, env: Any) -> None:
        layers = [env]
        while "venv" in vars(layers[-1]):
            layers.append(layers[-1].venv)
        super().__init__(layers, env.observation_space, env.action_space)

    def reset(self, seed: int | None) -> Any:
        if seed is not None:
            self.layers[0].seed(seed)
        observations = self.observed(self.layers[0].reset())
        self._note_reset()
        return observations

    def step(self, actions: np.ndarray) -> BatchStep:
        given = copied(actions) if self.has_mixed_actions else np.array(actions)
        observations, rewards, dones, infos = self.layers[0].step(given)
        last = observations = self.observed(observations)
        is_over, is_timeout = self.column(dones, bool, "dones"), np.zeros(self.n_envs, bool)
        if len(ended := is_over.nonzero()[0]):
            self._note_reset()
            is_timeout[ended] = [bool(infos[index].get(IS_TIMEOUT)) for index in ended]
            rows = [infos[index].get(LAST_OBSERVATION) for index in ended]
            if any(row is None for row in rows):
                last = _without_last(observations, is_timeout, LAST_OBSERVATION)
            else:
                last = with_rows(observations, ended, stacked(self.observation_space, rows))
        return BatchStep(
            observations,
            rewards=self.column(rewards, np.float64, "rewards"),
            terminated=is_over & ~is_timeout,
            truncated=is_timeout,
            ended=ended,
            last_observations=last,
            infos=ListInfos(infos),
        )

    def render(self, index: int) -> Any:
        return self.layers[0].get_images()[index]

    @property
    def time_limit(self) -> int | None:
        if self.copies_have("_max_episode_steps"):
            return int(self.call_copies("get_wrapper_attr", "_max_episode_steps")[0])
        return super().time_limit

    def copies_have(self, name: str) -> bool:
        # A VecEnv of arrays often leaves `env_method` as a stub, which may do anything.
        with suppress(Exception):
            return self.layers[-1].env_method("has_wrapper_attr", name, indices=0)[0] is True
        return False

    def call_copies(self, name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        results: Sequence[Any] = self.layers[-1].env_method(name, *args, **kwargs)
        return results

    def _note_reset(self) -> None:
        self.reset_infos = ListInfos(vars(self.layers[-1]).get("reset_infos") or [{}] * self.n_envs)


def adapter_for(kind: Any) -> Callable[[Any], Batch] | None:
    """Returns the adapter for a class's objects, or None if they are no batches."""
    if not isinstance(kind, type):
        return None
    if issubclass(kind, vector.VectorEnv):
        return EnvPoolBatch if hasattr(kind, "async_reset") else GymnasiumBatch
    # SB3 brings in torch, and no class derives from its VecEnv before it has been imported.
    sb3 = sys.modules.get("stable_baselines3.common.vec_env.base_vec_env")
    return Sb3Batch if sb3 and issubclass(kind, sb3.VecEnv) else None


def envpool_creator(name: str) -> Callable[..., Any]:
    """Returns the function that makes the EnvPool of this id."""
    if not importlib.util.find_spec(ENVPOOL):
        raise missing_extra(f"{ENVPOOL}:{name}", ENVPOOL)
    if name not in (known := importlib.import_module(ENVPOOL).list_all_envs()):
        raise SpecError(f"EnvPool has no env {name!r}.{did_you_mean(name, known)}")

    def make(num_envs: int, **args: Any) -> Any:
        return importlib.import_module(ENVPOOL).make_gymnasium(name, num_envs=num_envs, **args)

    return make


def _without_last(observations: Any, is_timeout: np.ndarray, key: str) -> Any:
    """Lets the next observations stand in for the last ones, which only a timeout needs."""
    if is_timeout.any():
        raise StepError(f"The batch cut an episode off, and its info has no {key} to value.")
    return observations


def _declare(mode: str) -> str:
    return f"Set its metadata[{_MODE!r}] to AutoresetMode.{mode}."
