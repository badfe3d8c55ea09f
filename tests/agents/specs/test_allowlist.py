"""The names that an imported spec may use without `--trust`."""

import pytest

from agentctl.agents.specs import allowlist
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe


@pytest.mark.parametrize(
    ("env", "agent", "expected"),
    [
        ({"id": "os:system"}, {}, "os:system"),
        ({"id": "GymV26Environment-v0"}, {}, "GymV26Environment-v0"),
        ({"args": {"xml_file": "/etc/x.xml"}}, {}, "xml_file='/etc/x.xml'"),
        (
            {"wrappers": ("gymnasium.wrappers.RecordVideo('x')",)},
            {},
            "gymnasium.wrappers.RecordVideo",
        ),
        ({}, {"policy": "stable_baselines3.PPO"}, "stable_baselines3.PPO"),
        ({}, {"connectors": ("mine.Piece(1)",)}, "mine.Piece"),
        ({}, {"hyperparameters": {"rollout_buffer_class": "a.B"}}, "a.B"),
        ({}, {"hyperparameters": {"tensorboard_log": "x"}}, "tensorboard_log='x'"),
        ({}, {"hyperparameters": {"policy_kwargs": {"optimizer_class": "nn.ReLU"}}}, "nn.ReLU"),
    ],
)
def test_each_place_that_can_name_code_is_checked(env, agent, expected):
    plain = {"algo": "ppo", "policy": "MlpPolicy", "n_envs": 1, "hyperparameters": {}}
    recipes = EnvRecipe(**{"id": "CartPole-v1"} | env), AgentRecipe(**plain | agent)
    assert allowlist.unlisted_names(*recipes) == [expected]


# Importing the Zoo would register its envs for every other test, and some need MiniGrid absent.
IMPORTABLE = [name for name in allowlist.WRAPPERS if not name.startswith(("rl_zoo3", "minigrid"))]


def test_the_list_has_our_connectors_and_presets_and_only_names_that_exist():
    from agentctl.agents.connectors.registry import BUILT_IN
    from agentctl.agents.sb3.hyperparameters import _load_class
    from agentctl.agents.specs.presets import all_presets
    from agentctl.agents.user_code.imports import import_object
    from agentctl.config.settings import TRAIN, merge, read_layer

    assert set(BUILT_IN) == allowlist.CONNECTORS
    for preset in all_presets():
        given = merge([read_layer("preset", preset.settings, TRAIN)]).values
        env = EnvRecipe("Any-v0", given.get("env_args", {}), given.get("wrappers", ()))
        policy, pieces = given.get("policy", "MlpPolicy"), given.get("connectors", ())
        agent = AgentRecipe(preset.algo, policy, 1, given.get("set", {}), pieces)
        assert allowlist.unlisted_names(env, agent) == []
    assert all(map(import_object, IMPORTABLE))
    assert all(_load_class(key, name) for key, names in allowlist.CLASSES.items() for name in names)


def test_a_listed_wrapper_is_listed_as_a_recorded_script_spells_it():
    from agentctl.agents.user_code.imports import import_object

    kinds = list(map(import_object, IMPORTABLE))
    spelled = tuple(f"{kind.__module__}.{kind.__name__}" for kind in kinds)
    others = ("gymnasium.wrappers.rendering.RecordVideo", "gymnasium.wrappers.vector.ClipAction")
    env = EnvRecipe("CartPole-v1", {}, spelled + others)
    assert allowlist.unlisted_names(env) == list(others)
