"""What counts as a seed: one training, however often it was resumed, and from its own start."""

from helpers import quick
from studies import GRADED, group_of

from agentctl import api
from agentctl.agents.metrics.keys import TRAINING_RETURN

STOPPING = {"env": "toy_envs:Signalling", "steps": 128, "status": 130}
A2C = {"algo": "a2c", "steps": 10}


def test_fine_tunes_of_one_model_say_that_they_are_of_one_parent(cli):
    parent, _ = group_of(cli, "scratch", range(2), env=GRADED, **A2C)
    group_of(cli, "tuned", range(2), "--from", parent["id"], env=GRADED, **A2C)
    assert [row["parents"] for row in cli.json("compare", "scratch", "tuned")["rows"]] == [None, 1]
    table = cli.text("compare", "scratch", "tuned")
    assert table.count("(of one parent)") == 1
    assert "The seeds of tuned started from the same weights" in table
    board = cli.json("leaderboard")
    assert {row["training_step_count"]: row["parents"] for row in board} == {10: None, 20: 1}
    assert "are of one parent" in cli.text("leaderboard")
    assert "Those of tuned are of one parent" in cli.text("runs", "plot", "scratch", "tuned")


def test_fine_tunes_of_a_parent_each_are_independent(cli):
    for seed, parent in enumerate(group_of(cli, "scratch", range(2), env=GRADED, **A2C)):
        group_of(cli, "tuned", [seed], "--from", parent["id"], env=GRADED, **A2C)
    (row,) = cli.json("compare", "tuned")["rows"]
    assert (row["n"], row["parents"]) == (2, None)
    group_of(cli, "tuned", [0], "--from", parent["id"], env=GRADED, **A2C)
    (row,) = cli.json("compare", "tuned")["rows"]
    assert (row["n"], row["parents"]) == (3, 2)
    assert cli.json("runs", "plot", "tuned")[0]["n"] == 3


def test_only_several_seeds_have_a_chance(cli):
    basics = {"env": GRADED, **A2C}
    group_of(cli, "pair", range(2), **basics)
    group_of(cli, "single", [0], "--set", "gamma=0.5", **basics)
    baseline = "eval", "--baseline", "random", "--env", basics["env"], "--episodes", 2
    cli.json(*baseline, "--name", "random")
    for names, is_known in {
        "pair random": True,
        "pair single": False,
        "single random": False,
    }.items():
        assert ("beats 1st" in cli.text("compare", *names.split())) == is_known
        rows = cli.json("compare", *names.split())["rows"]
        assert any(row["chance_to_beat_best"] is not None for row in rows) == is_known


def test_a_resume_goes_on_with_its_runs_score_and_curve(cli):
    cli.json("runs", "new", "group")
    stopped = cli.train("--env-arg", "at=50", "--name", "first", "--outer", "group", **STOPPING)
    assert "1 interrupted" in cli.refusal("compare", "first")
    assert "first (interrupted)" in cli.text("runs", "plot", "first")
    resumed = cli.json("resume", "first")
    for names in (["first"], ["group"], ["first", resumed["id"]]):
        document = api.compare(*names)
        (row,) = document["rows"]
        assert (row["label"], row["scores"]) == (names[0], [resumed["reward"]])
        assert document["left_out"] == []
        (curve,) = cli.json("runs", "plot", *names)
        assert curve["label"] == names[0]
        assert curve["points"] == [
            point for part in (stopped, resumed) for point in cli.series(part)[TRAINING_RETURN]
        ]


def test_a_resumed_fine_tune_keeps_the_steps_of_its_fellow_seeds(cli):
    parent = cli.train()
    cli.json("runs", "new", "group")
    command = *quick(STOPPING["env"], steps=128), "--env-arg", "at=50", "--from", parent["id"]
    cli.json("resume", cli.json(*command, "--outer", "group", status=130)["id"])
    cli.json(*command, "--outer", "group", "--seed", 1)
    curves = cli.json("runs", "plot", "group", "--each-seed")
    assert [[step for step, _ in curve["points"]] for curve in curves] == [[32, 64, 96, 128]] * 2
