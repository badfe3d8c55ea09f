"""Runs as JSON and CSV."""

import csv
import io

from helpers import TOY, each, folder_of


def baseline(cli, pay, *flags):
    arguments = ["eval", "--baseline", "random", "--env", TOY, "--episodes", 1]
    return cli.json(*arguments, *each("--env-arg", ["length=1", f"pay={pay}"]), *flags)


def listed(cli, *flags):
    return [run["name"] for run in cli.json("runs", "list", *flags)]


def test_the_run_document_has_the_contracts_keys(cli):
    run = cli.train("--name", "first", "--tag", "a=b=c")
    keys = "id name type status env algo seed engine outer_run model_input_run tags metrics"
    assert set(f"{keys} spec checkpoints evaluation".split()) <= run.keys()
    assert (len(run["id"]), run["tags"], run["type"]) == (32, {"a": "b=c"}, "learn")
    assert folder_of(run).is_absolute()
    assert cli.json("runs", "show", "first") == cli.json("runs", "show", "last") == run
    summary = "episode_count step_count training_step_count training_episode_count"
    for scored in (run, run["evaluation"]):
        expected = [*summary.split(), *(f"{k}_reward" for k in ("min", "max", "mean", "median"))]
        assert set(expected) <= scored["metrics"].keys()
    assert cli.episodes(run)[0] == {
        **{"index": 0, "step": 10, "reward": 10, "length": 10},
        **{"seed": 0, "ended_by": "terminated", "info": {}, "agents": {}, "seat": None},
    }
    assert cli.series(run)["mean_reward"] == [[64, 10]]


def test_negative_nan_infinite_and_absent_rewards_stay_distinct(cli):
    for name, pay in {"low": -200, "high": -100, "nan": "nan", "inf": "inf"}.items():
        baseline(cli, pay, "--name", name)
    cli.json("runs", "new", "none")
    rewards = {run["name"]: run["reward"] for run in cli.json("runs", "list")}
    assert rewards == {"low": -200, "high": -100, "nan": "NaN", "inf": "Infinity", "none": None}
    assert listed(cli, "--sort", "mean_reward")[:3] == ["inf", "high", "low"]
    assert listed(cli, "--sort", "reward", "--reverse")[:3] == ["low", "high", "inf"]
    assert listed(cli, "--where", "mean_reward>-150") == ["inf", "high"]
    assert listed(cli, "--where", "mean_reward != -100 and mean_reward<1k") == ["low"]
    rows = csv.DictReader(io.StringIO(cli.text("runs", "list", "--csv")))
    assert [row["mean_reward"] for row in rows] == ["", "Infinity", "NaN", "-100.0", "-200.0"]
    assert sorted(row["mean_reward"] for row in cli.json("leaderboard")) == [-200, -100]
    assert cli.text("leaderboard").count("Left out: 1 with a reward that is NaN or infinite") == 2
