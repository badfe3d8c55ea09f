"""Runs that never succeed count as failures, although their env never set the key."""

import pytest
from gated_runs import learn_runs, unseeded
from helpers import sql
from studies import group_of

from agentctl import api
from agentctl.agents.metrics.keys import EVALUATION_RETURN, EVALUATION_SUCCESS
from agentctl.agents.specs.objectives import Objective
from agentctl.experiments.search import Search

RARE = {"env": "fault_envs:RareSuccess", "algo": "a2c", "steps": 5}
UNTRAINED = "--set", "learning_rate=0", "--eval-every", 5


def rates(runs):
    return [run.get("evaluation_success_rate") for run in runs]


def drop_periodic_zeros(store):
    """Makes the runs what version 0.2.0 stored: no rate for an evaluation without a success."""
    zeros = f"FROM series WHERE key = '{EVALUATION_SUCCESS}' AND value = 0"
    sql(store, f"DELETE FROM point WHERE series IN (SELECT number {zeros})")
    sql(store, f"DELETE {zeros}")


def test_one_success_in_six_seeds_is_a_sixth_everywhere(cli, store):
    seeds = group_of(cli, "rare", range(6), *UNTRAINED, **RARE)
    rewards = [run["reward"] for run in seeds]
    assert sum(rewards) == 1
    assert {run["metrics"].get(EVALUATION_SUCCESS) for run in seeds} >= {0, 1}
    drop_periodic_zeros(store)
    document = cli.json("compare", "rare", "--metric", "success_rate")
    assert (document["rows"][0]["scores"], document["left_out"]) == (rewards, [])
    pooled = [
        cli.json("compare", "rare")["rows"][0]["success_rate"],
        cli.json("leaderboard")[0]["success_rate"],
        cli.json("leaderboard", "--metric", "success_rate")[0]["value"],
        api.runs_frame("rare")["evaluation_success_rate"].mean(),
        api.curves_frame("rare", metrics=EVALUATION_SUCCESS)["value"].mean(),
        cli.json("runs", "plot", "rare", "--metric", EVALUATION_SUCCESS)[0]["points"][0][1],
    ]
    assert pooled == pytest.approx([1 / 6] * 6)
    assert rates(learn_runs(cli)) == rewards
    assert rates(learn_runs(cli, "--where", "success_rate<0.5")) == [0] * 5


def test_a_setting_without_any_success_ranks_last_unless_it_did_not_look(cli, store):
    good = cli.train("--seed", 4, *UNTRAINED, **RARE)
    bad = cli.train("--set", "gamma=0.5", *UNTRAINED, **RARE)
    other = cli.train()
    stored = sql(store, "SELECT * FROM series")
    by_success = "--metric", "success_rate"
    assert cli.json("compare", bad["id"], *by_success)["rows"][0]["scores"] == [0]
    both = cli.json("compare", good["id"], bad["id"])["rows"]
    assert [row["success_rate"] for row in both] == [1, 0]
    assert [row["value"] for row in cli.json("leaderboard", *by_success)] == [1, 0]
    assert "1 without success_rate" in cli.refusal("compare", other["id"], *by_success)
    assert sql(store, "SELECT * FROM series") == stored

    drop_periodic_zeros(store)
    old = "json_set(provenance, '$.versions.agentctl', '0.1.0')"
    sql(store, f"UPDATE run SET provenance = {old}")
    assert [row["value"] for row in cli.json("leaderboard", *by_success)] == [1]
    assert len(cli.json("runs", "plot", good["id"], bad["id"], "--metric", "eval success")) == 1


def test_a_trial_without_a_success_scores_zero_and_can_be_pruned(cli):
    command = *unseeded("tune", **RARE), "--space", "gamma=0.5,0.9", "--metric", "success_rate"
    search = Search.from_json(cli.json(*command, "--trials", 2, "--dry-run")["spec"])
    assert search.objective == Objective("success_rate")
    assert search.score(api.get_run(cli.train(*UNTRAINED, "--seed", 1, **RARE)["id"])) == 0
    assert search.periodic_score({EVALUATION_RETURN: 3.0}) == 0
    assert search.periodic_score({EVALUATION_RETURN: 3.0, EVALUATION_SUCCESS: 0.5}) == 0.5
    assert search.periodic_score({"train/loss": 3.0}) is None


def test_the_sum_of_a_key_that_no_step_had_is_zero(cli):
    def played(key, *flags):
        command = "eval", "--baseline", "random", "--env", "result_envs:Bumps", "--info", key
        run = cli.json(*command, "--episodes", 4, *flags)
        return run["metrics"]["info/bumps"], run["notes"]

    assert played("bumps:sum") == (1, [])
    value, (note,) = played("bumps:sum", "--episodes", 1, "--seed", 1)
    assert value == 0 and note.startswith("No episode had 'bumps'")
    assert "--info bumps:sum counts an absence as 0" in played("bumps")[1][0]
