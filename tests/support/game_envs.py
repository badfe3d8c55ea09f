"""Small PettingZoo envs whose every reward is known, and the arguments that train on them."""

import threading

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import AECEnv, ParallelEnv, register
from pettingzoo.utils.wrappers import BaseParallelWrapper

from agentctl.api import ObservationConnector

NIM, RELAY, TUG = "game_envs:Nim", "game_envs:Relay", "game_envs:Tug"


def policy_weights(run, checkpoint="final"):
    # Not at the top, since each runner imports this file.
    from helpers import folder_of
    from stable_baselines3.common.save_util import load_from_zip_file

    return {
        f"{file.parent.name}/{name}": tensor
        for file in sorted(folder_of(run, checkpoint).glob("[!b]*/model.zip"))
        for name, tensor in load_from_zip_file(file, load_data=False)[1]["policy"].items()
    }


class Turns(AECEnv):
    """Two players in turn. A subclass has `move`, which returns the rewards and any ending."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("first", "second")

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents, self.moves = list(self.possible_agents), 0
        self.agent_selection = self.agents[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0
        self.moves += 1
        rewards, ending = self.move(agent, action)
        self.rewards = dict(zip(self.agents, rewards, strict=True))
        if ending:
            setattr(self, ending, dict.fromkeys(self.agents, True))
        self.agent_selection = self.agents[self.moves % 2]
        self._accumulate_rewards()


class ThreeMoves(Turns):
    """Both see the number of the next move. No action matters."""

    PAYS = ((1, 10), (2, 20), (4, -40))

    def __init__(self, ending="terminations"):
        self.ending = ending

    def observation_space(self, agent):
        return Box(0, 4, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.array([self.moves + 1], np.float32)

    def move(self, agent, action):
        return self.PAYS[self.moves - 1], self.moves == 3 and self.ending


class Sloppy(ThreeMoves):
    """The same game, in an env that keeps only `rewards` or only `last()` right."""

    def __init__(self, habit):
        super().__init__()
        self.habit = habit

    def step(self, action):
        agent, before = self.agent_selection, dict(self._cumulative_rewards)
        super().step(action)
        if action is None:
            return
        if self.habit == "never_adds":
            self._cumulative_rewards = before
        elif self.habit == "never_takes":
            self._cumulative_rewards[agent] += before[agent]
        elif self.habit != "clears_the_last" or self.moves == 3:
            self._clear_rewards()
        if self.habit == "clears_and_leaves" and self.moves == 3:
            self.agents = []


class Doubling(Sloppy):
    """The same game, in an env whose own `last()` doubles the half that it has gathered."""

    PAYS = ((0.5, 5), (1, 10), (2, -20))

    def last(self, observe=True):
        observation, reward, *rest = super().last(observe)
        return observation, 2 * reward, *rest


class Nim(Turns):
    """Take 1 to 3 of 5 to 7 stones, and win with the last. An illegal move raises."""

    def __init__(self, mask_in="info"):
        self.mask_in = mask_in

    def observation_space(self, agent):
        if self.mask_in == "info":
            return Discrete(8)
        return Dict(observation=Discrete(8), action_mask=Box(0, 1, (3,), np.int8))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.stones = int(self.rng.integers(5, 8))
        self._tell_masks()

    def observe(self, agent):
        if self.mask_in == "info":
            return self.stones
        return {"observation": self.stones, "action_mask": self._mask()}

    def move(self, agent, action):
        assert self._mask()[action], "an illegal move"
        self.stones -= int(action) + 1
        self._tell_masks()
        if self.stones:
            return (0, 0), None
        return (1, -1) if agent == "first" else (-1, 1), "terminations"

    def _mask(self):
        return (np.arange(3) < self.stones).astype(np.int8)

    def _tell_masks(self):
        if self.mask_in == "info":
            self.infos = {agent: {"action_mask": self._mask()} for agent in self.agents}


class Tug(Turns):
    """Six moves from 0 to 2. The mover pays its distance from the mark that it sees."""

    def observation_space(self, agent):
        return Box(0, 2, (1,))

    def action_space(self, agent):
        return Box(0, 2, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.mark = self.rng.uniform(0, 2)

    def observe(self, agent):
        return np.array([self.mark], np.float32)

    def move(self, agent, action):
        assert self.action_space(agent).contains(action)
        paid, self.mark = -abs(float(action[0]) - self.mark), self.rng.uniform(0, 2)
        return (paid, 0) if agent == "first" else (0, paid), self.moves == 6 and "terminations"


class Relay(ParallelEnv):
    """Four steps. `runner_0` acts in all, `runner_1` dies after one, and `late` joins for two.

    Each step pays them 1, 10 and 100, plus `noise`. The end is a truncation.
    """

    metadata = {"render_fps": 4}  # noqa: RUF012
    possible_agents = ("runner_0", "runner_1", "late")
    PAYS = dict(zip(possible_agents, (1.0, 10.0, 100.0), strict=True))  # noqa: RUF012

    def __init__(self, noise=0.0, broken=None, is_opaque=False, render_mode=None):
        self.noise, self.broken, self.episodes = noise, broken, 0
        self.lock = threading.Lock() if is_opaque else None

    def observation_space(self, agent):
        return Dict(time=Box(-9, 9, (1,))) if agent == "late" else Box(-9, 9, (1,))

    def action_space(self, agent):
        return MultiDiscrete([2, 2]) if agent == "late" else Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.time, self.agents = 0, ["runner_0", "runner_1"]
        self.episodes += 1
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        self.time += 1
        rewards = {a: self.PAYS[a] + self.noise * float(np.sum(actions[a])) for a in actions}
        if self.broken == "reward" and self.episodes > 1:
            rewards["runner_0"] = np.nan
        told = [*self.agents, "late"] if self.time == 2 else self.agents
        self.agents = [] if self.time == 4 else [agent for agent in told if agent != "runner_1"]
        return (
            self._observe(told),
            rewards,
            {agent: agent == "runner_1" for agent in told},
            dict.fromkeys(told, self.time == 4),
            {agent: {"cost": 2, "is_success": agent != "runner_1"} for agent in told},
        )

    def render(self):
        return np.full((16, 16, 3), 50 * self.time, np.uint8)

    def _observe(self, agents):
        # With a lock, it also draws from a global generator, which no replay can repeat.
        drawn = np.random.random() if self.lock else self.rng.random()
        seen = np.array([self.time + self.noise * (drawn + self.episodes % 3)], np.float32)
        return {agent: {"time": seen} if agent == "late" else seen for agent in agents}


class Solo(ParallelEnv):
    """A Gymnasium env as PettingZoo's with one agent."""

    metadata = {}  # noqa: RUF012
    possible_agents = (0,)

    def __init__(self, name, max_episode_steps):
        self.env = gym.make(name, max_episode_steps=max_episode_steps)

    def observation_space(self, agent):
        return self.env.observation_space

    def action_space(self, agent):
        return self.env.action_space

    def reset(self, seed=None, options=None):
        self.agents = [0]
        return tuple({0: part} for part in self.env.reset(seed=seed))

    def step(self, actions):
        result = self.env.step(actions[0])
        self.agents = [] if any(result[2:4]) else [0]
        return tuple({0: part} for part in result)


class Unpaid(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = self.env.step(actions)
        return observations, dict.fromkeys(rewards, 0.0), *rest


class Counting(ObservationConnector):
    """Learns how many observations it has seen."""

    def setup(self):
        self.seen = 0

    def reset(self, observations):
        self.seen += 1
        return observations

    def step(self, step):
        self.seen += not step.dones[0]
        return step.observations

    def state(self):
        return {"seen": np.array(self.seen)}

    def load_state(self, state):
        self.seen = int(state["seen"])


def make_nim():
    return Nim(mask_in="observation")


def make_nothing():
    return 3


register("aec", "Stones-v2", entry_point="game_envs:Nim", kwargs={"mask_in": "observation"})
