"""The algorithms that we can train. Adding one is adding an entry. Imports nothing heavy."""

from dataclasses import dataclass

from agentctl.agents.errors import unknown_choice

ANY_ACTIONS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")


@dataclass(frozen=True)
class Algorithm:
    path: str
    action_spaces: tuple[str, ...]
    off_policy: bool = False


ALGORITHMS = {
    "ppo": Algorithm("stable_baselines3.PPO", ANY_ACTIONS),
    "a2c": Algorithm("stable_baselines3.A2C", ANY_ACTIONS),
    "dqn": Algorithm("stable_baselines3.DQN", ("Discrete",), off_policy=True),
    "sac": Algorithm("stable_baselines3.SAC", ("Box",), off_policy=True),
    "td3": Algorithm("stable_baselines3.TD3", ("Box",), off_policy=True),
    "ddpg": Algorithm("stable_baselines3.DDPG", ("Box",), off_policy=True),
}


def algorithm_name(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name not in ALGORITHMS:
        raise unknown_choice("algorithm", text, ALGORITHMS)
    return name
