"""Functions as values, and a subclass as the algorithm."""

import json
from pathlib import Path

import own_logic
import pytest
from helpers import QUICK, quick, same_weights, weights
from stable_baselines3.common.env_util import make_vec_env

from agentctl import api
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.literals import from_json_value, parse_value, to_json_value
from agentctl.agents.specs.recipes import TABLE_SUMMARY, AgentRecipe, EnvRecipe
from agentctl.experiments.config_text import config_text

SUBCLASS = "own_logic.DecayingPPO"


@pytest.mark.parametrize("text", ["fn(a.b)", "fn(a.b.c())", "fn(a.b(1, k=[fn(c.d)]))"])
def test_a_function_is_stored_as_it_is_written(text):
    stored = to_json_value(parse_value(text))
    assert stored == {"$literal": text}
    assert from_json_value(json.loads(json.dumps(stored))) == parse_value(text)


@pytest.mark.parametrize(
    "text", ["fn(legal)", "fn()", "fn(a.b, c.d)", "fn('a.b')", "fn(a().b)", "fn(lambda x: x)"]
)
def test_a_function_needs_its_module(text):
    with pytest.raises(SpecError, match="Cannot read the value"):
        parse_value(text)


@pytest.mark.slow
def test_a_schedule_from_a_flag_the_config_and_the_api(cli):
    run = cli.train("--set", "learning_rate=fn(own_logic.halving)", "--name", "a")
    assert cli.series(run)["train/learning_rate"] == [[32, 0.01 * 0.5**0.5], [64, 0.005]]
    assert (run["engine"], "own_logic.py" in run["code"]) == ("fast", True)
    assert cli.json("rerun", "a")["rerun"]["same_weights"]
    settings = dict(pair.split("=") for pair in QUICK["ppo"]) | {"learning_rate": own_logic.halving}
    same = api.train(run["env"], steps=64, preset="none", set=settings, eval_episodes=0)
    assert same.spec["agent"] == run["spec"]["agent"]
    with pytest.raises(api.InputError, match="lambda> cannot be stored"):
        api.train("CartPole-v1", set={"learning_rate": own_logic.constant(1)})

    Path("agentctl.toml").write_text(
        "[train.set]\nlearning_rate = 'fn(own_logic.constant(0.1, scale=2))'"
    )
    assert cli.train()["metrics"]["train/learning_rate"] == 0.2


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("learning_rate=fn(own_logic.halve)", "Did you mean halving?"),
        ("learning_rate=fn(own_logic.constant)", "from the progress that remains to a number"),
        ("learning_rate=fn(own_logic.constant())", "failed with TypeError"),
        ("learning_rate=fn(own_logic.double(1))", "takes a function"),
        ("learning_rate=fn(math.pi)", "is no function"),
        ("learning_rate=own_logic.halving", "fn(module.name)"),
        ("gamma=fn(own_logic.halving)", "gamma must be a number"),
    ],
)
def test_a_wrong_function_is_refused(cli, setting, words):
    assert words in cli.refusal(*quick(), "--set", setting)


@pytest.mark.slow
def test_wrappers_take_functions(cli):
    masker = "ActionMasker(action_mask_fn=fn(own_logic.only_left))"
    doubled = "TransformReward(fn(own_logic.double))"
    run = cli.train(
        "--wrapper", doubled, "--wrapper", masker, env="CartPole-v1", algo="maskable_ppo"
    )
    assert run["spec"]["environment"]["code"] and "sb3-contrib" in run["provenance"]["versions"]
    cli.json("eval", "--from", "last", "--stochastic", "--trace", "steps.jsonl")
    steps = map(json.loads, Path("steps.jsonl").read_text().splitlines())
    assert {step["action"] for step in steps} == {0}


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ({"args": {"x": [parse_value("fn(os.getcwd)")]}}, {}),
        ({"id": TABLE_SUMMARY, "args": {"table": parse_value("fn(os.getcwd())")}}, {}),
        ({"id": TABLE_SUMMARY, "args": {"table": "fn(os.getcwd())"}}, {}),
        ({"wrappers": ("gymnasium.wrappers.TimeLimit(dict(a=fn (os.getcwd())))",)}, {}),
        ({"wrappers": ("gymnasium.wrappers.TimeLimit(\uff46n(os.getcwd()))",)}, {}),
        ({}, {"connectors": ("normalize(clip=fn(os.getcwd()))",)}),
        ({}, {"hyperparameters": {"learning_rate": parse_value("fn(os.getcwd)")}}),
        ({}, {"hyperparameters": {"ent_coef": " [fn(os.getcwd())]"}}),
    ],
)
def test_a_function_needs_trust_wherever_it_stands(env, agent):
    plain = {"algo": "ppo", "policy": "MlpPolicy", "n_envs": 1, "hyperparameters": {}}
    recipes = EnvRecipe(**{"id": "CartPole-v1"} | env), AgentRecipe(**plain | agent)
    assert unlisted_names(*recipes) == ["os.getcwd"]


@pytest.mark.slow
def test_a_subclass_trains_as_in_a_plain_script_and_goes_on(cli):
    run = cli.train("--algo", SUBCLASS, "--set", "decay=0.9", "--name", "a", env="CartPole-v1")
    assert (run["algo"], run["engine"], list(run["code"])) == (SUBCLASS, "stock", ["own_logic.py"])
    assert "the subclass DecayingPPO" in run["provenance"]["engine_reason"]
    settings = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "decay": 0.9, "seed": 0}
    model = own_logic.DecayingPPO("MlpPolicy", make_vec_env("CartPole-v1", seed=0), **settings)
    assert same_weights(weights(run), model.learn(64).policy.state_dict())
    assert len(cli.json("runs", "list", "--algo", SUBCLASS)) == 2

    child = cli.json("train", "sb3", "--from", "a")
    assert child["spec"]["agent"] == run["spec"]["agent"]
    assert (
        cli.json("train", "sb3", "CartPole-v1", "--algo", SUBCLASS, "--dry-run")["sources"][
            "set.n_steps"
        ]
        == "preset"
    )
    cli.json("export", "a", "-o", "a.zip")
    cli.json("import", "a.zip", "--store", "other")
    assert SUBCLASS in cli.refusal("eval", "--from", "a", "--store", "other")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--algo", "own_logic.halving"], "is no subclass of one of these: ppo"),
        (["--algo", SUBCLASS, "--engine", "fast"], "does not cover the subclass"),
        (["--algo", SUBCLASS, "--set", "decy=1"], "Did you mean decay?"),
    ],
)
def test_a_wrong_subclass_is_refused(cli, flags, words):
    assert words in cli.refusal(*quick(), *flags)


def test_a_searchs_table_gives_the_subclass_and_its_functions_back(cli):
    flags = [
        "--algo",
        SUBCLASS,
        "--set",
        "decay=0.9",
        "--set",
        "learning_rate=fn(own_logic.halving)",
    ]
    spec = cli.json("train", "sb3", "CartPole-v1", *flags, "--dry-run")["spec"]
    Path("agentctl.toml").write_text(config_text(parse_training(spec)))
    assert cli.json("train", "sb3", "CartPole-v1", "--dry-run")["spec"]["agent"] == spec["agent"]
