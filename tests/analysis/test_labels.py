"""Rows and lines are named by what differs, and never by a hash."""

import pytest
from own_project import forget_project, set_bonus
from studies import CARTPOLE, GRADED, group_of

from agentctl import api

pytestmark = pytest.mark.slow


def labels(cli, *runs):
    """Those of a comparison, which have to be those of a plot too."""
    names = [run if isinstance(run, str) else run["id"] for run in runs]
    rows = [row["label"] for row in cli.json("compare", *names)["rows"]]
    curves = cli.json("runs", "plot", *names, "--metric", "env_runners/num_env_steps_sampled")
    assert list(dict.fromkeys(curve["label"] for curve in curves)) == rows
    return rows


def test_settings_tell_runs_of_one_algorithm_apart_and_else_their_seeds(cli):
    plain, quick = cli.train(), cli.train("--set", "learning_rate=0.001")
    other, named, twin = cli.train(algo="a2c"), cli.train("--name", "mine"), cli.train("--seed", 4)
    assert labels(cli, plain, quick, other, named) == [
        "ppo, lr=3e-4",
        "ppo, lr=1e-3",
        "a2c",
        "mine",
    ]
    assert labels(cli, plain, twin) == ["ppo, seed 0", "ppo, seed 4"]
    assert labels(cli, plain, cli.train()) == ["ppo, #1", "ppo, #2"]


def test_close_values_are_not_rounded_into_one(cli):
    runs = [cli.train("--set", f"learning_rate={rate}") for rate in (0.0012341, 0.0012342)]
    assert labels(cli, *runs) == ["ppo, lr=1.2341e-3", "ppo, lr=1.2342e-3"]


def test_of_many_differences_those_are_shown_that_tell_the_rows_apart(cli):
    many = [part for key in ("gamma", "vf_coef", "clip_range") for part in ("--set", f"{key}=0.4")]
    runs = [cli.train(), cli.train(*many, "--set", "ent_coef=0.1")]
    assert labels(cli, *runs) == ["ppo, gamma=0.99, …", "ppo, gamma=0.4, …"]


def test_a_parent_and_a_version_of_the_code_are_put_in_words(cli, project):
    parent = cli.train()
    child = cli.json("train", "sb3", "--from", parent["id"])
    assert labels(cli, parent, child) == ["ppo, from scratch", "ppo, fine-tuned"]
    first = cli.train(env="maze:Maze")
    set_bonus(22)
    forget_project()
    curves = cli.json("runs", "plot", first["id"], cli.train(env="maze:Maze")["id"])
    assert [curve["label"] for curve in curves] == ["ppo, env code 1", "ppo, env code 2"]


def test_a_method_has_one_label_on_all_envs(cli):
    for env in (CARTPOLE, GRADED):
        for algo in ("ppo", "a2c"):
            group_of(cli, "study", [0], env=env, algo=algo)
    assert labels(cli, "study") == ["ppo", "a2c"]


def test_one_seeds_name_is_not_that_of_its_setting(cli):
    group_of(cli, "study", [0], "--name", "first")
    group_of(cli, "study", [1], "--name", "second")
    group_of(cli, "study", [0], "--name", "other", algo="a2c")
    assert labels(cli, "study") == ["ppo", "other"]


def test_a_group_that_spans_envs_keeps_its_methods_beside_other_runs(cli):
    for name in ("old", "new"):
        for env in (CARTPOLE, GRADED):
            group_of(cli, name, [0], "--set", f"gamma=0.{len(name + env)}", env=env)
            group_of(cli, name, [0], env=env, algo="a2c")
    assert labels(cli, "old", "new") == ["ppo, old", "a2c, old", "ppo, new", "a2c, new"]
    cli.train("--name", "cart", env=CARTPOLE)
    cli.train("--name", "toy", env=GRADED)
    curves = cli.json("runs", "plot", "cart", "toy", "old", "--metric", "value_loss")
    assert [curve["label"] for curve in curves] == ["cart / toy"] * 2 + ["ppo", "a2c"] * 2
    expected = ["ppo, old", "a2c, old"] * 2 + ["ppo, new", "a2c, new"] * 2 + ["cart / toy"] * 2
    assert list(api.runs_frame().label) == expected
