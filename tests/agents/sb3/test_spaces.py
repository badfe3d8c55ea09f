"""Spaces that SB3 cannot take as they are: they work, or the refusal's advice does."""

import shlex

import numpy as np
import pytest
from helpers import each, folder_of, quick
from stable_baselines3 import PPO

from agentctl import api
from agentctl.agents.connectors.shapes import RavelObservations
from agentctl.agents.envs.vector_envs import make_vector_env
from agentctl.agents.specs.recipes import EnvRecipe

SHAPED = "habit_envs:Shaped"


def env_args(text):
    return each("--env-arg", text.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "spaces", "connectors"),
    [
        ("ppo", "sees=scalar acts=board", []),
        ("ppo", "sees=board acts=switches", []),
        ("sac", "sees=with_scalar acts=scalar", ["normalize"]),
        ("ppo", "sees=nested acts=scalar", ["flatten", "scale_reward"]),
        ("dqn", "sees=nested_tuple", ["flatten"]),
        ("maskable_ppo", "acts=board", ["prev_action_reward"]),
    ],
)
def test_either_engine_trains_and_the_other_scores_the_same(cli, algo, spaces, connectors):
    flags = [*env_args(f"{spaces} graded=true"), *each("--connector", connectors), "--n-envs", 2]
    for engine, other in (("fast", "stock"), ("stock", "fast")):
        run = cli.train(*flags, "--engine", engine, env=SHAPED, algo=algo, steps=32)
        scored = cli.json("eval", "--from", run["id"], "--engine", other, "--episodes", 2)
        assert scored["reward"] == pytest.approx(run["reward"], abs=1e-4)


def test_a_policy_and_a_baseline_use_the_envs_own_shapes(cli):
    flags = env_args("sees=scalar acts=board")
    run = cli.train(*flags, env=SHAPED)
    action = api.load_policy(run["id"]).act(0.5)
    plain, _ = PPO.load(folder_of(run) / "model.zip").predict(np.array([0.5]), deterministic=True)
    assert action.tolist() == plain.reshape(2, 2).tolist()
    assert cli.json("eval", "--baseline", "random", "--env", SHAPED, *flags)["reward"] == 5


def test_a_model_that_was_trained_on_a_scalar_without_an_axis_still_works(cli, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr(RavelObservations, "is_needed", lambda space: False)
        flags = [*env_args("sees=scalar graded=true"), "--connector", "normalize"]
        run = cli.train(*flags, env=SHAPED)
    assert cli.json("eval", "--from", run["id"], "--episodes", 2)["reward"] == run["reward"]
    assert cli.json("train", "sb3", "--from", run["id"])["status"] == "finished"


@pytest.mark.process
def test_workers_give_nested_observations_as_this_process_does():
    batches = []
    for subprocess in (False, True):
        recipe = EnvRecipe(SHAPED, {"sees": "nested_tuple"})
        envs = make_vector_env(recipe, 2, 0, subprocess=subprocess)
        batches.append((envs.reset(), envs.step(np.zeros(2, int))[0]))
        envs.close()
    assert batches[0][0][0]["a"].shape == (2, 2)
    np.testing.assert_equal(*batches)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sees",
    [
        *("tuple", "nested", "odd_keys", "small_view"),
        *("minigrid", "with_text", "tuple_with_text", "text"),
    ],
)
def test_the_advice_on_observations_works(cli, sees):
    command = [*quick(SHAPED, steps=32), *env_args(f"sees={sees}")]
    advice = cli.refusal(*command).strip().rstrip(".")
    assert cli.json(*command, *shlex.split(advice[advice.index("--") :]))["reward"] == 5


def test_the_advice_of_a_connector_works(cli):
    command = [*quick(SHAPED, steps=32), *env_args("sees=minigrid")]
    assert "put flatten before it" in cli.refusal(*command, "--connector", "frame_stack(2)")
    command += each("--connector", ["flatten", "frame_stack(2)"])
    advice = cli.refusal(*command).strip().rstrip(".")
    assert cli.json(*command, *shlex.split(advice[advice.index("--") :]))["reward"] == 5


@pytest.mark.parametrize(("algo", "acts"), [("dqn", "vector"), ("sac", "board"), ("dqn", "nested")])
def test_each_advised_algorithm_takes_the_actions(cli, algo, acts):
    command = ["train", "sb3", SHAPED, *env_args(f"acts={acts}"), "--dry-run", "--algo"]
    advised = cli.refusal(*command, algo).partition("Try --algo ")[2].strip().rstrip(".")
    for name in advised.split(", "):
        assert cli.json(*command, name)["spec"]["agent"]["algo"] == name


@pytest.mark.parametrize("spaces", ["sees=mission", "acts=unbounded"])
def test_where_no_flag_would_do_the_advice_is_a_wrapper_of_ones_own(cli, spaces):
    assert "rapper of your own" in cli.refusal(*quick(SHAPED, "dqn"), *env_args(spaces))
