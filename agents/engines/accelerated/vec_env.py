"""A quicker step for SB3's DummyVecEnv, which spends half of a cheap one in `deepcopy`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from agentctl.agents.engines.accelerated.env_steps import step_for

_NUMPY_NUMBERS = {kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)}
_IMMUTABLE = frozenset({bool, int, float, str, type(None), *_NUMPY_NUMBERS})


def step_wait(original: Callable[[Any], Any], venv: Any) -> Any:
    """Does what `original`, which is `DummyVecEnv.step_wait`, does."""
    observations, infos = venv.buf_obs, venv.buf_infos
    whole, is_dict = observations.get(None), isinstance(venv.observation_space, spaces.Dict)
    if type(venv) is not DummyVecEnv or not (is_dict or whole is not None):
        return original(venv)
    if (
        any(part.dtype.hasobject for part in observations.values())
        if is_dict
        else whole.dtype.hasobject
    ):
        return original(venv)
    step = step_for(venv)
    rewards, dones, actions, copies = venv.buf_rews, venv.buf_dones, venv.actions, []
    for index, env in enumerate(venv.envs):
        observation, rewards[index], terminated, truncated, info = step.run(env, actions[index])
        infos[index], dones[index] = info, terminated or truncated
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            info["terminal_observation"] = observation
            observation, venv.reset_infos[index] = env.reset()
        if is_dict:
            for key, part in observations.items():
                part[index] = observation[key]
        else:
            whole[index] = observation
    for info in infos:
        # With one entry, that is the flag from above.
        is_flat = len(info) == 1 or _IMMUTABLE.issuperset(map(type, info.values()))
        copies.append(info.copy() if is_flat and type(info) is dict else deepcopy(info))
    if is_dict:
        batch = type(observations)((key, part.copy()) for key, part in observations.items())
    return batch if is_dict else whole.copy(), rewards.copy(), dones.copy(), copies
