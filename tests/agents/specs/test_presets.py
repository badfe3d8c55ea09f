"""The tuned settings that ship with agentctl."""

import re
from functools import cache
from importlib.metadata import distribution

import gymnasium as gym
import pytest
import yaml

from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.envs.factory import canonical_wrapper, make_env
from agentctl.agents.envs.registry import is_atari, well_known_id
from agentctl.agents.sb3.hyperparameters import resolve_hyperparameters
from agentctl.agents.sb3.spaces import choose_policy
from agentctl.agents.specs.presets import all_presets, find_preset
from agentctl.agents.specs.recipes import TABLE_SUMMARY, EnvRecipe
from agentctl.config.settings import TRAIN, merge, read_layer
from agentctl.config.zoo import entry_layer

ATARI = "ALE/Pong-v5"


@cache
def zoo_entries(algo):
    # Importing the Zoo would register its envs for every other test.
    name = "ppo_lstm" if algo == "recurrent_ppo" else algo
    file = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{name}.yml")
    return yaml.safe_load(file.read_text())


def zoo_name(algo, pattern):
    """The entry that a preset's pattern stands for. MuJoCo's is that of the newest version."""
    if pattern in ("ALE/*-v5", "*NoFrameskip-v4"):
        return "atari"
    if pattern.endswith("-v[45]"):
        return max(n for n in zoo_entries(algo) if re.fullmatch(rf"{pattern[:-4]}\d", n))
    return "default" if pattern == "*" else pattern


def meaning(algo, layer):
    """The settings with their defaults, and in one spelling."""
    values = dict(merge([layer]).values)
    policy = choose_policy(algo, gym.spaces.Discrete(2))
    return {
        "steps": values.get("steps"),
        "n_envs": values.get("n_envs", 1),
        "env_args": values.get("env_args", {}),
        "wrappers": [canonical_wrapper(text) for text in values.get("wrappers", ())],
        "connectors": [canonical_connector(text) for text in values.get("connectors", ())],
        **resolve_hyperparameters(algo, policy, values.get("set", {})),
    }


def test_every_preset_is_its_entry_in_the_zoo():
    ours, theirs = {}, {}
    for preset in all_presets():
        for pattern in () if preset.is_own else preset.envs:
            algo, name = preset.algo, zoo_name(preset.algo, pattern)
            entry = meaning(algo, entry_layer(name, zoo_entries(algo)[name], algo))
            # The differences that presets.toml lists.
            if name == "atari":
                entry["env_args"] = {"frameskip": 1}
            if name == "default":
                entry["steps"] = None
            own = meaning(algo, read_layer("preset", preset.settings, TRAIN))
            ours |= {(algo, pattern, key): value for key, value in own.items()}
            theirs |= {(algo, pattern, key): value for key, value in entry.items()}
    assert ours == theirs


def test_every_id_of_ale_has_the_atari_preset_in_any_spelling():
    assert is_atari(ATARI)
    ids = [name for name, spec in gym.registry.items() if "ale_py" in str(spec.entry_point)]
    assert {"Pong-v0", "Pong-v4", "PongNoFrameskip-v0", ATARI} <= set(ids)
    preset = find_preset(ATARI, "ppo")
    for name in ids:
        for spelling in (name, f"ale_py:{name}", name.rpartition("-v")[0]):
            assert find_preset(spelling, "ppo") is preset, spelling


@pytest.mark.parametrize("env", ["ale_py:ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v0"])
def test_a_decision_on_atari_lasts_four_frames(env):
    settings = find_preset(env, "ppo").settings
    with make_env(EnvRecipe(env, settings["env_args"], tuple(settings["wrappers"]))) as game:
        assert game.reset(seed=0)[0].shape == (84, 84, 1)
        frames = [game.step(0)[4]["frame_number"] for _ in range(4)]
    assert frames == list(range(frames[0], frames[0] + 16, 4))


@pytest.mark.slow
def test_a_second_frame_skip_is_noted(cli):
    command = ["eval", "--baseline", "random", "--env", "Pong-v4", "--episodes", 1]
    for env_args, count in ([], 0), (["--env-arg", "frameskip=4"], 1):
        notes = cli.json(*command, "--max-steps", 1, *env_args)["notes"]
        assert sum("--env-arg frameskip=1" in note for note in notes) == count


@pytest.mark.parametrize(
    ("env", "args", "same_as"),
    [
        ("gymnasium:CartPole-v1", {}, "CartPole-v1"),
        ("toy_envs:CartPole-v1", {}, "CartPole-v1"),
        ("LunarLander-v3", {"continuous": True}, "LunarLanderContinuous-v3"),
        ("LunarLander-v3", {"gravity": -5.0}, "LunarLander-v3"),
        ("BipedalWalker-v3", {"hardcore": True}, "BipedalWalkerHardcore-v3"),
        ("ale_py:AtariEnv", {"game": "pong"}, ATARI),
        (f"agentctl.agents.table_summary:{TABLE_SUMMARY}", {}, TABLE_SUMMARY),
        ("Pong-v4", {"obs_type": "ram"}, None),
        ("toy_envs:Registered-v0", {}, None),
    ],
)
def test_the_preset_goes_by_the_env_and_not_by_its_spelling(env, args, same_as):
    for algo in ("ppo", "a2c", "maskable_ppo"):
        expected = same_as and find_preset(same_as, algo)
        assert find_preset(well_known_id(env, args), algo) is expected


def test_training_finds_the_preset_of_another_spelling_and_keeps_the_name(cli):
    spec = cli.json("train", "sb3", "toy_envs:CartPole-v1", "--dry-run")["spec"]
    assert (spec["environment"]["id"], spec["agent"]["n_envs"]) == ("toy_envs:CartPole-v1", 8)
    assert find_preset("my_envs:Pong-v4", "ppo") is None


def test_every_preset_holds_only_valid_settings():
    for preset in all_presets():
        given = merge([read_layer("preset", preset.settings, TRAIN)]).values.get("set", {})
        policy = choose_policy(preset.algo, gym.spaces.Discrete(2))
        assert resolve_hyperparameters(preset.algo, policy, given).keys() >= given.keys()


def test_our_own_presets_are_marked(cli):
    assert "dqn*:100k" in cli.text("presets", "--algo", "dqn")
    text = cli.text("presets", "CartPole-v1")
    assert re.findall(r"\w+\*", text) == ["dqn*"]
    assert "* are agentctl's own" in text


def test_presets_cover_the_four_families_with_credit(cli):
    for env in ("CartPole-v1", "LunarLander-v3", "Hopper-v5", "ALE/Pong-v5", "PongNoFrameskip-v4"):
        assert "ppo" in [row["algo"] for row in cli.json("presets", env)]
    assert "RL Baselines3 Zoo" in cli.text("presets")
    plan = cli.json("train", "sb3", "CarRacing-v3", "--dry-run", "--n-envs", 1)
    assert plan["spec"]["agent"]["policy"] == "CnnPolicy"
