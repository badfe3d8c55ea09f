"""The env's own measures in listings, leaderboards, comparisons, searches and pages."""

import csv
import io

import httpx
import pytest
from gated_runs import in_full, learn_runs, unseeded
from helpers import TOY, each, quick

from agentctl.agents.specs.objectives import Objective
from agentctl.experiments.search import Search
from agentctl.views import formats

ENV = "measured_envs:Fickle"
ODD_KEY = "[b]<i>:%'"


@pytest.fixture
def runs(cli):
    """Three settings: `cheap` costs least, `dear` succeeds most, and `plain` kept no cost."""
    kept = each("--info", ["cost:sum", f"{ODD_KEY}:last"])
    basics = {"env": ENV, "algo": "a2c", "steps": 5, "episodes": 4}
    found = {}
    for name, toll, flags in (("cheap", 1, kept), ("dear", 2, kept), ("plain", 3, [])):
        always = "--connector", f"measured_envs.Always({toll})"
        found[name] = cli.train("--name", name, *always, *flags, **basics)
    return found


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_leaderboard_ranks_by_a_metric_either_way(cli, runs):
    rows = cli.json("leaderboard", "--metric", "info/cost:min")
    assert [(row["name"], row["value"]) for row in rows] == [("cheap", 10), ("dear", 20)]
    assert rows[0]["scores"] == [rows[0]["mean_reward"]] == [runs["cheap"]["reward"]]
    assert cli.json("leaderboard", "--metric", "info/cost")[0]["name"] == "dear"
    assert cli.json("leaderboard", "--metric", "success_rate")[0]["success_rate"] == 1
    assert "Left out: 1 without info/cost." in cli.text("leaderboard", "--metric", "info/cost")
    assert f"info/{ODD_KEY}" in cli.text("leaderboard", "--metric", f"info/{ODD_KEY}:max")
    assert "100%" in cli.text("leaderboard")
    assert "metric" not in cli.json("leaderboard")[0]
    longest = rows_of(cli.text("leaderboard", "--csv", "--metric", "env_runners/episode_len_max"))
    assert [row["value"] for row in longest] == ["4.0"] * 3

    # A later evaluation without the key hides no earlier one, and one with it adds its model.
    cli.json("eval", "--from", "cheap", "--episodes", 4, "--info", "none")
    cli.json("eval", "--from", "plain", "--episodes", 4, "--info", "cost")
    shown = cli.text("leaderboard", "--metric", "info/cost:min")
    assert shown.index("cheap") < shown.index("plain") < shown.index("dear")
    assert "reduce info/cost differently (last, sum)" in shown


def test_compare_scores_by_a_metric_either_way(cli, runs):
    document = cli.json("compare", *runs, "--metric", "info/cost:min")
    cheap, dear = document["rows"]
    assert (cheap["scores"], cheap["beats"], dear["beats_best"]) == ([10], {dear["run"]: 1}, 0)
    assert (cheap["metric"], cheap["mean_reward"]) == ("info/cost", runs["cheap"]["reward"])
    assert document["left_out"] == [{"run": runs["plain"]["id"], "reason": "without info/cost"}]
    assert cli.json("compare", *runs, "--metric", "info/cost")["rows"][0]["beats_best"] == 0
    table = cli.text("compare", "dear", "cheap", "--metric", "info/cost:min")
    assert table.index("cheap") < table.index("dear")
    assert "| success |" in cli.text("compare", *runs, "--markdown")
    rates = [row["success_rate"] for row in rows_of(cli.text("compare", *runs, "--csv"))]
    assert rates == ["0.5", "1.0", "0.5"]
    lengths = cli.json("compare", "cheap", "--metric", "env_runners/episode_len_mean:min")
    assert lengths["rows"][0]["mean"] == 4
    for command in (["compare", "cheap"], ["leaderboard"]):
        assert "Did you mean info/cost?" in cli.refusal(*command, "--metric", "info/cots")
        assert "Did you mean info/cost?" in cli.refusal(*command, "--metric", "cost")
        assert "max or min" in cli.refusal(*command, "--metric", "info/cost:low")


def test_listings_filter_sort_and_show_the_measures(cli, runs):
    def names(*flags):
        return [run["name"] for run in cli.json("runs", "list", "--type", "learn", *flags)]

    assert names("--where", "success_rate>0.9") == ["dear"]
    assert names("--sort", "info/cost") == ["dear", "cheap", "plain"]
    assert names("--where", f"info/{ODD_KEY} >= 7 and info/cost<15") == ["cheap"]
    # The one training episode of each has succeeded.
    assert len(names("--where", "training_success_rate=1")) == 3
    assert "eval cost" in cli.text("runs", "list", "--sort", "info/cost")
    assert rows_of(cli.text("runs", "list", "--csv"))[-1]["info/cost"] == "10.0"
    assert rows_of(cli.text("runs", "episodes", "dear", "--csv"))[0]["info/cost"] == "20.0"
    assert ODD_KEY in cli.text("runs", "episodes", "dear")
    shown = cli.text("runs", "show", "cheap")
    assert "50%" in shown and f"info/{ODD_KEY}" in shown


def test_the_pages_and_routes(cli, runs, serve):
    with httpx.Client(base_url=serve()) as client:
        by_cost = {"metric": "info/cost:min"}
        assert client.get("/api/v1/leaderboard/", params=by_cost).json() == cli.json(
            "leaderboard", "--metric", "info/cost:min"
        )
        assert "Left out: 1 without info/cost" in client.get("/", params=by_cost).text
        refused = client.get("/", params={"metric": "info/cots"})
        assert refused.is_client_error and "Did you mean info/cost?" in refused.text
        assert client.get("/api/v1/runs/dear/episodes/").json()[0]["info"]["cost"] == 20
        for path in ("/", "/runs", "/runs/cheap"):
            page = client.get(path).text
            assert "50%" in page and "&lt;i&gt;" in page and "<i>" not in page


def test_progress_and_plots_have_training_and_evaluation(cli):
    arguments = *quick("measured_envs:Courier"), "--eval-every", 32, "--info", "cost"
    assert cli.run(*arguments).err.count("success 50%") >= 2
    curves = cli.json("runs", "plot", "last", "--metric", "info/cost")
    assert [curve["key"] for curve in curves] == ["info/cost", "evaluation/info/cost"]
    assert "eval success" in cli.text("runs", "show", "last")


def test_only_all_is_a_hundred_percent():
    assert list(map(formats.rate, (0, 1e-5, 0.5, 0.9999, 1))) == [
        *("0%", "0.1%", "50%", "99.9%", "100%")
    ]


def search_command(*flags):
    command = [word if word != TOY else "measured_envs:Courier" for word in unseeded("tune")]
    return [*command, "--space", "env_args.toll=uniform(1,9)", "--seed", 1, *flags]


def test_a_search_stores_its_metric_only_if_given_and_refuses_one_it_cannot_have(cli):
    command = search_command("--trials", 2, "--dry-run")
    assert "metric" not in cli.json(*command)["spec"]
    stored = cli.json(*command, "--info", "cost", "--metric", "info/cost:min")["spec"]
    assert Search.from_json(stored).objective == Objective("info/cost", lower_is_better=True)
    assert "Add --info cost" in cli.refusal(*command, "--metric", "info/cost")
    assert "Did you mean success_rate?" in cli.refusal(*command, "--metric", "sucess_rate")


@pytest.mark.process
def test_a_search_prunes_and_picks_by_its_metric(cli):
    flags = "--trials 10 --seeds 1 --jobs 1 --steps 256 --eval-every 64 --info cost"
    printed = cli.text(*search_command(*flags.split(), "--metric", "info/cost:min"))
    winner, *trials = (in_full(cli, run) for run in learn_runs(cli))
    costs = [run["metrics"]["info/cost"] for run in trials]
    assert winner["evaluation"]["metrics"]["info/cost"] == min(costs)
    assert "by info/cost, lowest first" in printed
    pruned = [run["metrics"]["info/cost"] for run in trials if run["status"] == "interrupted"]
    assert pruned and min(pruned) > sorted(costs)[2]
