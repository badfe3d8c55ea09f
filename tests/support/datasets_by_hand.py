"""Minari datasets that agentctl has not written."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

VECTOR, CHOICE = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(3)


class WithMission(gym.Env):
    """Like MiniGrid, it has a text among its observations."""

    observation_space = gym.spaces.Dict(seen=VECTOR, mission=gym.spaces.Text(8))
    action_space = CHOICE

    def reset(self, *, seed=None, options=None):
        return {"seen": np.zeros(3, np.float32), "mission": "go"}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


def episode(rewards, is_terminated=True, sees=VECTOR, acts=CHOICE, **replaced):
    ends = np.arange(len(rewards), 0, -1) == 1
    arrays = {
        "observations": np.array([sees.sample() for _ in range(len(rewards) + 1)]),
        "actions": np.array([acts.sample() for _ in rewards]),
        "rewards": np.array(rewards, float),
        "terminations": ends & is_terminated,
        "truncations": ends & (not is_terminated),
    }
    return EpisodeBuffer(**arrays | replaced)


def write_dataset(name, episodes=None, sees=VECTOR, acts=CHOICE, env_spec=None, seed=0):
    sees.seed(seed)
    acts.seed(seed)
    Path(name).mkdir(parents=True)
    storage = MinariStorage.new(Path(name, "data").absolute(), sees, acts, env_spec)
    if episodes is None:
        episodes = [episode([1, 2, 3, 4], index % 2 == 0, sees, acts) for index in range(6)]
    storage.update_episodes(episodes)
    return name


def edit_metadata(name, change):
    file = Path(name, "data", "metadata.json")
    metadata = json.loads(file.read_text())
    change(metadata)
    file.write_text(json.dumps(metadata))


def offline(*names, algo="bc", steps=20):
    """Arguments of a short offline training. Later flags override these."""
    flags = f"--algo {algo} --steps {steps} --seed 0 --eval-episodes 2 --set batch_size=8"
    return ["train", "offline", *names, *flags.split(), "--set", "policy_kwargs.net_arch=[16]"]
