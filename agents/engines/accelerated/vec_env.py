"""A quicker step for SB3's DummyVecEnv, which spends half of a cheap one in `deepcopy`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv

_NUMPY_NUMBERS = {kind for kind in np.sctypeDict.values() if issubclass(kind, np.number | np.bool_)}
_IMMUTABLE = frozenset({bool, int, float, str, type(None), *_NUMPY_NUMBERS})


def step_wait(original: Callable[[Any], Any], venv: Any) -> Any:
    """Does what `original`, which is `DummyVecEnv.step_wait`, does."""
    observations, infos = venv.buf_obs, venv.buf_infos
    whole = observations.get(None)
    if type(venv) is not DummyVecEnv or whole is None or whole.dtype.hasobject:
        return original(venv)
    rewards, dones, actions, copies = venv.buf_rews, venv.buf_dones, venv.actions, []
    for index, env in enumerate(venv.envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        infos[index], dones[index] = info, terminated or truncated
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            info["terminal_observation"] = observation
            observation, venv.reset_infos[index] = env.reset()
        whole[index] = observation
    for info in infos:
        # With one entry, that is the flag from above.
        is_flat = len(info) == 1 or _IMMUTABLE.issuperset(map(type, info.values()))
        copies.append(info.copy() if is_flat and type(info) is dict else deepcopy(info))
    return whole.copy(), rewards.copy(), dones.copy(), copies
