"""The tuned settings that ship with agentctl."""

from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.sb3.spaces import choose_policy
from agentctl.agents.specs.presets import all_presets
from agentctl.config.settings import TRAIN, merge, read_layer


def test_every_preset_holds_only_valid_settings():
    import gymnasium as gym

    for preset in all_presets():
        given = merge([read_layer("preset", preset.settings, TRAIN)]).values.get("set", {})
        policy = choose_policy(preset.algo, gym.spaces.Discrete(2))
        assert resolve_hyperparameters(preset.algo, policy, given).keys() >= given.keys()


def test_presets_cover_the_four_families_with_credit(cli):
    for env in ("CartPole-v1", "LunarLander-v3", "Hopper-v5", "ALE/Pong-v5", "PongNoFrameskip-v4"):
        assert "ppo" in [row["algo"] for row in cli.json("presets", env)]
    assert "RL Baselines3 Zoo" in cli.text("presets")
    plan = cli.json("train", "sb3", "CarRacing-v3", "--dry-run", "--n-envs", 1)
    assert plan["spec"]["agent"]["policy"] == "CnnPolicy"
