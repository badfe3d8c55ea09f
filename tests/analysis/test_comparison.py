"""compare, the pooled leaderboard and group plots. The statistics are held against SciPy."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from helpers import TOY
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from studies import CARTPOLE, group_of

from agentctl.analysis import estimates

scores = st.lists(st.integers(-5, 5).map(float), min_size=1, max_size=13).map(np.array)


@given(scores, scores)
def test_point_estimates_are_scipys(ours, theirs):
    assert estimates.interquartile_mean([ours]) == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic
    assert estimates.chance_to_beat([ours], [theirs]) == pytest.approx(
        wins / len(ours) / len(theirs)
    )


def test_an_env_with_fewer_seeds_counts_as_much_in_the_iqm():
    few, many = np.array([0.0, 3, 4, 9]), np.array([1.0, 2, 2, 5, 6, 7, 8, 20])
    twice = stats.trim_mean([*few, *few, *many], 0.25)
    assert estimates.interquartile_mean([few, many]) == pytest.approx(twice)


@pytest.mark.parametrize("sizes", [[10], [37], [6, 12, 6]])
def test_the_interval_is_scipys_percentile_bootstrap_within_each_env(sizes):
    generator = np.random.default_rng(1)
    strata = [generator.normal(3 * index, 1, size) for index, size in enumerate(sizes)]

    def iqm(*samples, axis):
        repeated = [np.repeat(own, max(sizes) // own.shape[axis], axis) for own in samples]
        return stats.trim_mean(np.concatenate(repeated, axis), 0.25, axis)

    reference = stats.bootstrap(strata, iqm, n_resamples=50_000, method="percentile", rng=generator)
    low, high = reference.confidence_interval
    assert estimates.interval(strata) == pytest.approx((low, high), abs=0.03 * (high - low))


@pytest.mark.slow
def test_compare_gives_each_groups_statistics_in_every_format(cli):
    slow = group_of(cli, "=slow|[b]", range(4))
    quick = group_of(cli, "quick", range(5), "--set", "learning_rate=0.01")
    group_of(cli, "quick", [0], "--set", "learning_rate=0.01")
    document = cli.json("compare", "=slow|[b]", "quick")
    for row, runs in zip(document["rows"], (slow, quick), strict=True):
        rewards = [run["reward"] for run in runs]
        assert (row["run"], row["n"], row["scores"]) == (runs[0]["outer_run"], len(runs), rewards)
        expected = np.mean(rewards), np.median(rewards), stats.trim_mean(rewards, 0.25)
        assert (row["mean"], row["median"], row["iqm"]) == pytest.approx(expected)
        assert min(rewards) <= row["ci_low"] < row["iqm"] < row["ci_high"] <= max(rewards)
        assert row["training_step_count"] == 64 and row["training_seconds"] > 0
    first, second = document["rows"]
    assert [first["settings"], second["settings"]] == [{"learning_rate": v} for v in (3e-4, 0.01)]
    wins = stats.mannwhitneyu(first["scores"], second["scores"]).statistic / 20
    assert first["beats"] == {second["run"]: pytest.approx(wins)}

    rows = list(csv.DictReader(io.StringIO(cli.text("compare", "=slow|[b]", "quick", "--csv"))))
    assert (rows[0]["name"], float(rows[0]["iqm"])) == ("'=slow|[b]", first["iqm"])
    assert r"| =slow\|\[b\] | 4 |" in cli.text("compare", "=slow|[b]", "quick", "--markdown")
    assert "=slow|[b]" in cli.text("compare", "=slow|[b]", "quick")

    board = sorted(cli.json("leaderboard"), key=lambda row: row["n"])
    assert [row["n"] for row in board] == [4, 5]
    assert [row["mean_reward"] for row in board] == pytest.approx([first["mean"], second["mean"]])
    episodes = [reward for run in slow for reward in cli.rewards(run["evaluation"])]
    assert board[0]["std_reward"] == pytest.approx(np.std(episodes))


def test_one_seed_has_no_interval_and_the_table_says_why(cli):
    run = cli.train(env=CARTPOLE)
    baseline = cli.json("eval", "--baseline", "random", "--env", CARTPOLE, "--episodes", 2)
    rows = cli.json("compare", run["id"], baseline["id"])["rows"]
    assert [(row["run"], row["n"], row["ci_low"], row["table"]) for row in rows] == [
        (run["id"], 1, None, 1),
        (baseline["id"], 1, None, 1),
    ]
    assert "One seed gives no interval" in cli.text("compare", run["id"])
    before, areas = cli.text("compare", run["id"], baseline["id"]).split("Area under")
    assert "random" in before and "random" not in areas.split("\n\n")[0]


def test_unfinished_and_non_finite_runs_are_left_out_and_protocols_kept_apart(cli):
    group_of(cli, "mixed", [0, 1], env=TOY)
    group_of(cli, "mixed", [2], env=TOY, episodes=3)
    (failed,) = group_of(cli, "mixed", [3], "--env-arg", "fail_at=5", env=TOY, status=1)
    (unscored,) = group_of(cli, "mixed", [4], env=TOY, episodes=0)
    cli.json("eval", "--from", unscored["id"], "--env-arg", "pay=inf", "--outer", "mixed")
    document = cli.json("compare", "mixed")
    assert [(row["n"], row["table"], row["beats"]) for row in document["rows"]] == [
        (2, 1, {}),
        (1, 2, {}),
    ]
    assert {each["run"]: each["reason"] for each in document["left_out"]} == {
        failed["id"]: "failed",
        unscored["id"]: "reward NaN or infinite",
    }
    assert "Left out: 1 failed" in cli.text("compare", "mixed")
    assert "1 failed" in cli.refusal("compare", failed["id"])


@pytest.mark.slow
def test_groups_over_several_envs_are_compared_on_normalised_scores(cli):
    envs = (CARTPOLE, "toy_envs:Graded")
    raw = {
        algo: [[r["reward"] for r in group_of(cli, algo, range(3), env=e, algo=algo)] for e in envs]
        for algo in ("ppo", "a2c")
    }
    rows = cli.json("compare", "ppo", "a2c", "--range", f"{CARTPOLE}=0,500")["rows"]
    graded = raw["ppo"][1] + raw["a2c"][1]
    for row, (cartpole, toy) in zip(rows, raw.values(), strict=True):
        strata = [np.array(cartpole) / 500, (np.array(toy) - min(graded)) / np.ptp(graded)]
        assert row["envs"] == list(envs)
        assert row["scores"] == pytest.approx(np.concatenate(strata))
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(estimates.interval(strata))
    assert "counts as 0" in cli.text("compare", "ppo", "a2c")
    assert "LOW,HIGH" in cli.refusal("compare", "ppo", "--range", f"{CARTPOLE}=5")
    assert "Acrobot" in cli.refusal("compare", "ppo", "--range", "Acrobot-v1=0,1")


@pytest.mark.slow
def test_a_groups_plot_is_the_mean_of_its_seeds_within_their_range(cli):
    runs = group_of(cli, "seeds", range(3), env="toy_envs:Graded", steps=128)
    key = "env_runners/episode_return_mean"
    each = np.array([cli.series(run)[key] for run in runs])
    (curve,) = cli.json("runs", "plot", "seeds", "--metric", key)
    for name, reduce in {"points": np.mean, "low": np.min, "high": np.max}.items():
        np.testing.assert_allclose(curve[name], reduce(each, axis=0))
    text = cli.text("runs", "plot", "seeds", "--band", "range")
    assert "Mean of 3 seeds, with their range" in text
    cli.text("runs", "plot", "seeds", "-o", "seeds.svg")
    assert "PolyCollection" in Path("seeds.svg").read_text()
