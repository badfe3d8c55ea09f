"""Presents `normalize` and `scale_reward` to SB3 in the roles of its VecNormalize."""

from copy import deepcopy
from functools import cached_property
from typing import Any, cast

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.scaling import WHOLE, Normalize, ScaleReward, moments
from agentctl.agents.envs.vector_envs import blank_envs
from agentctl.agents.sb3 import internals


def as_vecnormalize(pipelines: Pipelines) -> VecNormalize | None:
    """Returns the connectors' statistics as a VecNormalize, or None if there are none."""
    connectors = [stage.connector for stage in pipelines.stages]
    normalize = next(
        (connector for connector in connectors if isinstance(connector, Normalize)), None
    )
    scale = next(
        (connector for connector in connectors if isinstance(connector, ScaleReward)), None
    )
    if not (source := normalize or scale):
        return None
    is_dict = normalize and WHOLE not in normalize.statistics
    wrapper: Any = VecNormalize(
        blank_envs(source.context.observation_space, source.context.action_space),
        norm_obs=bool(normalize),
        norm_reward=bool(scale),
        gamma=source.context.gamma,
        norm_obs_keys=list(normalize.statistics) if normalize and is_dict else None,
    )
    if normalize:
        wrapper.obs_rms = normalize.statistics if is_dict else normalize.statistics[WHOLE]
        wrapper.clip_obs, wrapper.observation_space = normalize.clip, normalize.observation_space
    if scale:
        wrapper.ret_rms, wrapper.clip_reward = scale.statistics, scale.clip
    return cast(VecNormalize, wrapper)


def scaling_state(wrapper: Any) -> dict[str, np.ndarray]:
    """A VecNormalize's statistics, as the state of our two connectors."""
    if wrapper is None:
        return {}
    state = {f"scale_reward/{k}": v for k, v in moments(wrapper.ret_rms, WHOLE).items()}
    found = wrapper.obs_rms if wrapper.norm_obs else {}
    for key, statistics in (found if isinstance(found, dict) else {WHOLE: found}).items():
        state |= {f"normalize/{k}": v for k, v in moments(statistics, key).items()}
    return state


def _of_statistics(name: str) -> Any:
    """A VecNormalize's attribute. It is read-only, since setting it would reach no connector."""
    return property(lambda envs: getattr(envs.statistics, name))


@VecNormalize.register
class ScaledEnvs(ConnectedEnvs):
    """Envs that pass for a VecNormalize, so that callbacks can copy and save the statistics."""

    obs_rms, ret_rms = _of_statistics("obs_rms"), _of_statistics("ret_rms")
    norm_obs, norm_reward = _of_statistics("norm_obs"), _of_statistics("norm_reward")
    clip_obs, clip_reward = _of_statistics("clip_obs"), _of_statistics("clip_reward")
    training, epsilon = _of_statistics("training"), _of_statistics("epsilon")
    normalize_obs = _of_statistics("normalize_obs")
    unnormalize_obs = _of_statistics("unnormalize_obs")
    normalize_reward = _of_statistics("normalize_reward")
    unnormalize_reward = _of_statistics("unnormalize_reward")
    save = _of_statistics("save")

    @cached_property
    def statistics(self) -> VecNormalize | None:
        """A VecNormalize that shares the connectors' statistics, and so stays up to date."""
        return as_vecnormalize(self.pipelines)

    def get_original_obs(self) -> Any:
        return self._last_input(Normalize, self.pipelines.last_observations)

    def get_original_reward(self) -> Any:
        return self._last_input(ScaleReward, self.pipelines.last_rewards)

    def getattr_recursive(self, name: str) -> Any:
        # Without `normalize` there is no `obs_rms`, for which SB3 would ask again without end.
        if name in vars(ScaledEnvs):
            return object.__getattribute__(self, name)
        return super().getattr_recursive(name)

    def _last_input(self, kind: type[Normalize | ScaleReward], otherwise: Any) -> Any:
        connectors = (stage.connector for stage in self.pipelines.stages)
        return deepcopy(next((c.last_input for c in connectors if isinstance(c, kind)), otherwise))


class ReplayScaling:
    """Lets a replay buffer hold unscaled values, and scale them when they are drawn.

    Old transitions then follow the current statistics. That only works for a connector that is last
    in its pipeline; anywhere else, its output is stored as it was.
    """

    def __init__(self, pipelines: Pipelines, model: Any) -> None:
        self._pipelines, self._scaled_envs = pipelines, model.get_vec_normalize_env()
        for_obs = pipelines.env_to_module[-1].connector if pipelines.env_to_module else None
        for_reward = pipelines.learner[-1].connector if pipelines.learner else None
        self.normalize = for_obs if isinstance(for_obs, Normalize) else None
        self.scale_reward = for_reward if isinstance(for_reward, ScaleReward) else None
        # SB3 transposes images outside our pipelines, and the buffer wants them that way.
        self._arrange = getattr(model.env, "transpose_observations", lambda batch: batch)

    @classmethod
    def install(cls, pipelines: Pipelines, model: Any) -> None:
        scaling = cls(pipelines, model)
        if scaling.normalize or scaling.scale_reward or scaling._scaled_envs:
            internals.set_vec_normalize_env(model, scaling)

    @property
    def is_built_in(self) -> bool:
        """Whether the connectors are of no subclass, which could scale in a way of its own."""
        kinds = {type(connector) for connector in (self.normalize, self.scale_reward) if connector}
        return kinds <= {Normalize, ScaleReward}

    def __getattr__(self, name: str) -> Any:
        """What else a callback asks of `get_vec_normalize_env()`, such as `save`."""
        return getattr(vars(self).get("_scaled_envs"), name)

    def get_original_obs(self) -> Any:
        if self.normalize:
            return self._arrange(deepcopy(self.normalize.last_input))
        return self._arrange(deepcopy(self._pipelines.last_observations))

    def get_original_reward(self) -> np.ndarray:
        return self.scale_reward.last_input if self.scale_reward else self._pipelines.last_rewards

    def normalize_obs(self, observations: Any) -> Any:
        return self.normalize.transform(observations) if self.normalize else observations

    def unnormalize_obs(self, observations: Any) -> Any:
        return self.normalize.undo(observations) if self.normalize else observations

    def normalize_reward(self, rewards: np.ndarray) -> np.ndarray:
        return self.scale_reward.scale(rewards) if self.scale_reward else rewards
