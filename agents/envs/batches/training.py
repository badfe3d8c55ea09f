"""A batch in training: counted, saved for a resume, and shown to SB3 as a VecEnv."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from agentctl.agents.envs.batches.base import BatchStep, rows_at
from agentctl.agents.envs.batches.episodes import EpisodeCounter
from agentctl.agents.envs.batches.infos import IS_TIMEOUT, LAST_OBSERVATION, Infos
from agentctl.agents.envs.factory import make_batch
from agentctl.agents.envs.state.journal import Restored
from agentctl.agents.envs.state.plain_state import ENV_DESCRIPTIONS, capture, has_parts, put_back
from agentctl.agents.envs.state.state_keeper import MAX_AGENT_BYTES, StateKeeper
from agentctl.agents.envs.values import copied, env_indices
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.events import Outcomes
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.recipes import EnvRecipe

# What an idle copy's info has, so that a callback can tell its step from a transition.
IS_IDLE = "idle"


class BatchEnvs(VecEnv):
    """A batch as SB3's VecEnv. `step_arrays` does without that form's dict for each copy.

    `engines/idle_rows.py` keeps idle steps from the learner.
    """

    # The latest step, and the episodes that it ended.
    last: BatchStep
    episodes: Outcomes | None = None
    # The array that `step` last returned.
    dones: np.ndarray

    def __init__(self, recipe: EnvRecipe, n_envs: int, info: Sequence[str]) -> None:
        self._recipe, self._info = recipe, info
        self._next_seed: int | None = None
        # Transitions that wait until they fill a row of the replay buffer.
        self.unstored: Any = None
        self._make_batch(n_envs)
        super().__init__(n_envs, self.batch.observation_space, self.batch.action_space)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        self._next_seed = seed
        return [seed] * self.num_envs

    def reset(self) -> Any:
        observations = self.batch.reset(self._next_seed)
        self._next_seed = None
        self._counter.restart()
        self._note_resets(range(self.num_envs))
        return self._typed(observations)

    def step_arrays(self, actions: np.ndarray) -> BatchStep:
        self.last = step = self.batch.step(actions)
        self.episodes = self._counter.add(step)
        return step

    def step_async(self, actions: np.ndarray) -> None:
        self._next_actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        step = self.step_arrays(self._next_actions)
        dones, is_timeout = step.terminated | step.truncated, step.truncated & ~step.terminated
        infos = _as_dicts(step.infos, is_timeout)
        last, idle = self._typed(step.last_observations), step.idle
        for index in (idlers := [] if idle is None else idle.nonzero()[0].tolist()):
            infos[index][IS_IDLE] = True
        # A connector takes an idle step for an episode of its own, so nothing carries over it.
        ended, self.dones = [*step.ended.tolist(), *idlers], dones
        for index in ended:
            infos[index][LAST_OBSERVATION] = copied(rows_at(last, index))
        waiting = self.batch.waiting
        self._note_resets([index for index in ended if waiting is None or not waiting[index]])
        return self._typed(step.observations), step.rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.batch.close()

    def has_attr(self, attr_name: str) -> bool:
        return self.batch.has(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [None] * self.num_envs
        return self.env_method("get_wrapper_attr", attr_name, indices=indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Calls a method once on the batch, or else on each single env that it is made of."""
        batch, wanted = self.batch, env_indices(indices, self.num_envs)
        if method_name == MASKS:
            return list(batch.masks()[wanted])
        name = args[0] if method_name in _ACCESSORS else method_name
        owner = batch.owner_of(name)
        if method_name == "has_wrapper_attr":
            return [batch.has(name)] * len(wanted)
        if owner is None and batch.copies_have(name):
            results = batch.call_copies(method_name, *args, **kwargs)
            return [results[index] for index in wanted]
        owner = batch.layers[-1] if owner is None else owner
        if accessor := _ACCESSORS.get(method_name):
            return [accessor(owner, *args)] * len(wanted)
        return [getattr(owner, name)(*args, **kwargs)] * len(wanted)

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in env_indices(indices, self.num_envs)]

    def save_state(self) -> dict[str, Any]:
        """Returns all that `restore_state` needs, as plain data."""
        layers = [keeper.save() for keeper in self._keepers]
        spaces = capture([self.action_space, self.observation_space])
        own = {"unstored": capture(self.unstored), "spaces": spaces}
        return {"code": self._recipe.code, "layers": layers, **own}

    def restore_state(self, saved: Mapping[str, Any], *, may_go_on: bool) -> Restored:
        """Goes on from `saved`. If that fails, the batch needs a reset."""
        if saved["code"] != self._recipe.code:
            return Restored(None, "the env's code has changed")
        layers = list(zip(self._keepers, saved["layers"], strict=True))
        hidden = [
            keeper.name for keeper, _ in layers if not (keeper.hooks or has_parts(keeper.owner))
        ]
        hidden += [f"{k.name}.{name}" for k, layer in layers for name in k.unsaved(layer)]
        try:
            # Even if the episodes cannot go on, a curriculum stays at its stage.
            hidden += [name for keeper, layer in layers for name in keeper.load(layer)]
            put_back(saved["spaces"], [self.action_space, self.observation_space])
        except Exception as error:
            self.batch.close()
            self._make_batch(self.num_envs)
            return Restored(None, f"restoring the env failed with {describe(error)}")
        if hidden or not may_go_on:
            fix = "cannot be saved without state() and load_state()"
            return Restored(None, f"{hidden[0]} {fix}" if hidden else "")
        self.unstored = put_back(saved["unstored"])
        self._counter.began[...] = perf_counter()
        return Restored("state")

    def _make_batch(self, n_envs: int) -> None:
        self.batch = batch = make_batch(self._recipe, n_envs)
        if batch.n_envs != n_envs:
            batch.close()
            raise SpecError(
                f"{self._recipe.id} makes {batch.n_envs} copies, and not {n_envs}. "
                f"Let it take num_envs, or use --n-envs {batch.n_envs}."
            )
        self._counter = EpisodeCounter(n_envs, self._info)
        left_out = (*ENV_DESCRIPTIONS, *_NO_STATE)
        self._keepers = [
            StateKeeper(layer, left_out, max_bytes=MAX_AGENT_BYTES) for layer in batch.layers
        ]
        self._keepers += [
            StateKeeper(batch, ["layers", "reset_infos"], max_bytes=MAX_AGENT_BYTES),
            StateKeeper(self._counter, ["began"]),
        ]

    def _note_resets(self, copies: Sequence[int]) -> None:
        for index in copies:
            self.reset_infos[index] = self.batch.reset_infos.row(index)

    def _typed(self, observations: Any) -> Any:
        return _typed(self.observation_space, observations)


_ACCESSORS: dict[str, Any] = {
    "has_wrapper_attr": hasattr,
    "get_wrapper_attr": getattr,
    "set_wrapper_attr": setattr,
}
# What the libraries' own batches of copies keep, though no later step depends on it.
_NO_STATE = ("env_fns", "buf_infos", "reset_infos")


def _typed(space: Space[Any], values: Any) -> Any:
    """Returns observations with the dtypes of their space."""
    if isinstance(space, spaces.Dict):
        return {key: _typed(part, values[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_typed, space, values))
    return values.astype(space.dtype, copy=False)


def _as_dicts(infos: Infos, is_timeout: np.ndarray) -> list[dict[str, Any]]:
    return [infos.row(index) | {IS_TIMEOUT: flag} for index, flag in enumerate(is_timeout.tolist())]
