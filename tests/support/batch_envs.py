"""One toy env as a single env, and as a batch of each kind.

A walker's episodes depend on its seed and their number, and not on its actions or its neighbours.
"""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

OBSERVATIONS = spaces.Box(-100, 100, (3,))
LIMIT = 6


def action_space(acts):
    return spaces.Box(-1, 1, (2,)) if acts == "vector" else spaces.Discrete(3)


def observe(who, episode, step):
    return np.stack([who, episode, step], axis=-1).astype(np.float32)


def outcome(who, episode, step, action, pays):
    """The reward, the two kinds of end and the info of a step."""
    terminated = step == 2 + (3 * who + 2 * episode) % 7
    reward = 1 + 0.25 * step + who + pays * action
    info = {"pace": 0.5 * step + who, "is_success": terminated}
    return reward, terminated, step == LIMIT, info


def legal(step):
    return np.arange(3) != (np.asarray(step) % 3)[..., None]


class Walker(gym.Env):
    observation_space = OBSERVATIONS

    def __init__(self, acts="discrete", pays=0.0):
        self.action_space, self.pays = action_space(acts), pays

    def reset(self, *, seed=None, options=None):
        if seed is None:
            self.episode += 1
        else:
            self.who, self.episode = seed % 10, 0
        self.steps = 0
        return observe(self.who, self.episode, 0), {}

    def step(self, action):
        self.steps += 1
        place = self.who, self.episode, self.steps
        return observe(*place), *outcome(*place, float(np.sum(action)), self.pays)


class Noise(gym.Env):
    """Its observations have two axes, and need every bit of their type."""

    action_space = spaces.Discrete(2)

    def __init__(self, dtype):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2, 3), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(50, 7, (2, 3)).astype(self.observation_space.dtype), {}

    def step(self, action):
        return (
            self.reset()[0],
            action * self.np_random.normal(),
            False,
            self.np_random.random() < 0.2,
            {},
        )


class MaskedWalker(Walker):
    def action_masks(self):
        return legal(self.steps)

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Walkers(VectorEnv):
    """It reuses its arrays, and obeys `reset_mask` only where Gymnasium demands that."""

    single_observation_space = OBSERVATIONS

    def __init__(self, num_envs, mode="NextStep", acts="discrete", pays=0.0, declares=True):
        self.num_envs, self.mode, self.pays = num_envs, mode, pays
        self.single_action_space = action_space(acts)
        self.metadata = {"autoreset_mode": AutoresetMode(mode)} if declares else {}
        self.shown = np.zeros((num_envs, 3), np.float32)

    def reset(self, *, seed=None, options=None):
        if options and self.mode == "Disabled":
            self.restart(options["reset_mask"])
        else:
            self.who = ((seed or 0) + np.arange(self.num_envs)) % 10
            self.episode, self.steps = np.zeros((2, self.num_envs), int)
            self.is_over = np.zeros(self.num_envs, bool)
        return self.observe(), {}

    def restart(self, mask):
        self.episode[mask] += 1
        self.steps[mask], self.is_over[mask] = 0, False

    def observe(self):
        self.shown[...] = observe(self.who, self.episode, self.steps)
        return self.shown

    def step(self, actions):
        self.steps += 1
        total = actions.reshape(self.num_envs, -1).sum(axis=1)
        actions[...] = 0
        rewards, *ends, info = outcome(self.who, self.episode, self.steps, total, self.pays)
        is_idle = self.is_over.copy()
        assert self.mode == "NextStep" or not is_idle.any()
        terminated, truncated = (flags & ~is_idle for flags in ends)
        self.is_over = terminated | truncated
        self.restart(is_idle)
        if self.mode == "SameStep" and self.is_over.any():
            info = info | {"pace": np.where(self.is_over, -9, info["pace"]), "final_info": info}
            info["final_obs"] = self.observe().copy()
            self.restart(self.is_over.copy())
        return self.observe(), np.where(is_idle, 0, rewards), terminated, truncated, info


class MaskedWalkers(Walkers):
    def action_masks(self):
        return legal(self.steps) & ~self.is_over[:, None]

    def step(self, actions):
        assert (self.action_masks()[range(self.num_envs), actions] | self.is_over).all()
        return super().step(actions)


class Sb3Walkers(VecEnv):
    def __init__(self, num_envs, **args):
        self.batch = Walkers(num_envs, "SameStep", **args)
        super().__init__(num_envs, OBSERVATIONS, self.batch.single_action_space)

    def reset(self):
        return self.batch.reset(seed=self._seeds[0])[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, info = self.batch.step(self.actions)
        own = info.get("final_info", info)
        infos = [{key: own[key][i] for key in own} for i in range(self.num_envs)]
        for i in (terminated | truncated).nonzero()[0]:
            infos[i]["terminal_observation"] = info["final_obs"][i]
            infos[i]["TimeLimit.truncated"] = not terminated[i]
        return observations, rewards, terminated | truncated, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    def close(self):
        pass

    set_attr = env_method = env_is_wrapped = None


def synced(num_envs, mode="NextStep", masked=False, **args):
    kind = MaskedWalker if masked else Walker
    return SyncVectorEnv([lambda: kind(**args)] * num_envs, autoreset_mode=mode)


def dummies(num_envs, masked=False, **args):
    return DummyVecEnv([lambda: (MaskedWalker if masked else Walker)(**args)] * num_envs)


def three(**args):
    return Walkers(3, **args)


def mistaken(num_envs, fault):
    """A batch that does not reset as it says."""
    batch = Walkers(num_envs, "Disabled" if fault == "mask" else "SameStep", declares=False)
    step, reset = batch.step, batch.reset
    if fault == "mask":
        batch.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        batch.reset = lambda seed=None, options=None: reset(seed=seed)
        return batch

    def older_step(actions):
        observations, rewards, *ends, info = step(actions)
        if fault == "paid":
            return observations, rewards, *ends, {}
        return observations, 0 * rewards, *ends, {fault: info.get("final_obs")}

    batch.step = older_step
    return gym.wrappers.vector.RecordEpisodeStatistics(batch)


def normalized(num_envs):
    return VecNormalize(dummies(num_envs))


class Tripping(gym.vector.VectorWrapper):
    """Sends this process a signal at its 21st step, once."""

    def __init__(self, num_envs, kind="Walkers", is_opaque=False):
        if kind == "CartPole":
            super().__init__(gym.make_vec("CartPole-v1", num_envs, max_episode_steps=17))
        else:
            super().__init__(globals()[kind](num_envs, pays=1.0))
        self.count, self.simulator = 0, iter(()) if is_opaque else None

    def step(self, actions):
        self.count += 1
        if self.count == 21 and not Path("tripped").exists():
            Path("tripped").touch()
            os.kill(os.getpid(), signal.SIGINT)
        return self.env.step(actions)


class Pairs(gym.vector.VectorObservationWrapper):
    """Gives the same observations as a dict."""

    def __init__(self, num_envs):
        super().__init__(Walkers(num_envs))
        parts = {"place": spaces.Box(-100, 100, (2,)), "step": spaces.Discrete(LIMIT + 1)}
        self.single_observation_space = spaces.Dict(parts)

    def observations(self, observations):
        return {"place": observations[:, :2], "step": observations[:, 2].astype(int)}
