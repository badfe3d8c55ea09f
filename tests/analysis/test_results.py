"""Raw scores per env, how soon a setting learns, and the tables and figure that show them."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import TOY
from scipy import stats
from studies import CARTPOLE, GRADED, group_of, sweep

from agentctl import api
from agentctl.agents.metrics.keys import EVALUATION_RETURN, TRAINING_RETURN
from agentctl.analysis import estimates
from agentctl.analysis.results.learning_speed import LearningSpeed

SPECIAL = r"[a]*_b & 50% #1 {$x^2$} ~\input <c> |d| --e"


@pytest.mark.process
def test_a_study_has_raw_scores_per_env_in_every_format(cli, monkeypatch):
    sweep(cli)
    document = cli.json("compare", "study")
    assert [(row["label"], row["name"]) for row in document["rows"]] == [
        ("ppo, lr=1e-3", "learning_rate=1e-3"),
        ("ppo, lr=0.03", "learning_rate=0.03"),
    ]
    assert len(document["per_env"]) == 4
    frame = api.runs_frame("study").sort_values("seed")
    lines = list(csv.DictReader(io.StringIO(cli.text("compare", "study", "--csv"))))
    monkeypatch.setenv("COLUMNS", "80")
    texts = [cli.text("compare", "study", *flag) for flag in ([], ["--markdown"], ["--latex"])]
    for cell in document["per_env"]:
        own = frame[(frame.env == cell["env"]) & (frame.label == cell["label"])]
        assert (cell["seeds"], cell["scores"]) == ([0, 1], list(own.evaluation_reward))
        mean, std = own.evaluation_reward.agg(["mean", "std"])
        assert (cell["mean"], cell["std"]) == pytest.approx((mean, std))
        (line,) = (line for line in lines if line["label"] == cell["label"])
        assert float(line[f"{cell['env']}/mean"]) == cell["mean"]
        for text in texts:
            assert f"{mean:.1f} ± {std:.1f}" in text.replace(r"$\pm$", "±")
    assert all("std over 2 seeds" in text for text in texts)
    assert texts[0].index("Evaluation reward:") < texts[0].index("IQM")
    assert max(map(len, texts[0].splitlines())) <= 80
    assert api.compare("study")["per_env"][0]["scores"] == document["per_env"][0]["scores"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("curve", "key"), [("training", TRAINING_RETURN), ("evaluation", EVALUATION_RETURN)]
)
def test_areas_are_over_the_shared_steps_and_thresholds_are_first_crossings(cli, curve, key):
    flags = ["--eval-every", 32, "--set", "learning_rate=0.02", "--env-arg", "length=3"]
    short = group_of(cli, "short", range(3), *flags, env=GRADED, steps=96)
    group_of(cli, "long", [0], *flags, env=GRADED, steps=160)
    curves = [np.array(cli.series(run)[key]) for run in short]
    bound = sorted(points[:, 1].max() for points in curves)[1]
    asked = ["compare", "short", "long", "--curve", curve, "--threshold", repr(float(bound))]
    cell, other = cli.json(*asked)["per_env"]
    assert cell["auc_steps"] == other["auc_steps"] == [32, 96]
    areas = [np.trapezoid(points[:, 1], points[:, 0]) / 64 for points in curves]
    assert cell["auc_by_seed"] == pytest.approx(areas)
    assert (cell["auc"], cell["auc_std"]) == pytest.approx((np.mean(areas), np.std(areas, ddof=1)))
    steps = [next((step for step, value in points if value >= bound), None) for points in curves]
    assert cell["steps_to_threshold_by_seed"] == steps
    assert cell["steps_to_threshold"] == sorted(step or np.inf for step in steps)[1]
    assert f"({cell['reached']} of 3 do)" in cli.text(*asked)


def test_a_threshold_is_not_reached_by_the_first_few_episodes(cli):
    run = cli.train(steps=160)
    assert (
        cli.json("compare", run["id"], "--threshold", 10)["per_env"][0]["steps_to_threshold"] == 128
    )


@pytest.mark.parametrize(
    ("steps", "median"),
    [([3, None, 1], 3), ([1, None], None), ([1, 2, 4, None], 3), ([None], None), (None, None)],
)
def test_a_seed_that_never_gets_there_counts_as_the_latest(steps, median):
    assert LearningSpeed(steps=steps).median_steps == median


@pytest.mark.slow
def test_the_steps_to_a_threshold_count_the_training_behind_a_fine_tune(cli):
    parent = cli.train()
    child = cli.json("train", "sb3", "--from", parent["id"], "--steps", 32)
    baseline = cli.json("eval", "--baseline", "random", "--env", TOY, "--episodes", 2)
    document = cli.json("compare", child["id"], baseline["id"], "--threshold", f"{TOY}=10")
    tuned, untrained = document["per_env"]
    assert (tuned["auc_steps"], tuned["auc"], tuned["steps_to_threshold"]) == ([32, 96], 10, 64)
    assert "include the training that these started from: ppo." in " ".join(document["notes"])
    assert [cell["auc"] for cell in cli.json("compare", parent["id"], child["id"])["per_env"]] == [
        10,
        None,
    ]
    assert (untrained["auc"], untrained["reached"]) == (None, None)
    assert "Not every seed has the training curve" in " ".join(document["notes"])
    for flags, message in {
        "--threshold x": "expected a score",
        "--threshold nan": "expected a score",
        "--threshold Other-v0=1": "no row here is on that env",
        "--curve test": "--curve",
        "--latex --markdown": "Choose one",
        "--latex --csv": "Choose one",
        "-o x.jpg": ".pdf",
    }.items():
        assert message in cli.refusal("compare", child["id"], *flags.split())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.process
def test_the_latex_compiles_and_names_stay_text(cli):
    group_of(cli, SPECIAL, range(2), "--env-arg", "pay=-1", env=TOY)
    group_of(cli, "naïve", range(2), "--env-arg", "pay=-1", env=TOY, algo="a2c")
    tables = cli.text("compare", "naïve", SPECIAL, "--latex", "--threshold", -20)
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    Path("paper.tex").write_text(f"{preamble}\n\\begin{{document}}\n{tables}\\end{{document}}\n")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_latex_escapes_every_special_character(cli):
    run = cli.train("--name", SPECIAL, "--env-arg", "pay=-1")
    text = cli.text("compare", run["id"], "--latex")
    assert (
        r"{[}a{]}{*}\_b \& 50\% \#1 \{\$x\textasciicircum{}2\$\} \textasciitilde{}"
        r"\textbackslash{}input \textless{}c\textgreater{} \textbar{}d\textbar{} -{}-e\strut}"
    ) in text
    assert " & 1 & $-$10.0 & " in text


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_the_other_intervals_are_scipys_too(statistic):
    generator = np.random.default_rng(2)
    strata = [generator.normal(index, 1, 8) for index in range(3)]

    def over_envs(*samples, axis):
        return getattr(np, statistic)([sample.mean(axis) for sample in samples], axis=0)

    low, high = stats.bootstrap(
        strata, over_envs, n_resamples=50_000, method="percentile", rng=generator
    ).confidence_interval
    found = estimates.interval(strata, statistic)
    assert found == pytest.approx((low, high), abs=0.03 * (high - low))


def test_a_performance_profile_weighs_each_env_the_same():
    strata = [np.array([0.0, 1.0]), np.array([0.5, 0.5, 0.5, 2.0])]
    shares, low, high = estimates.performance_profile(strata, np.array([-1, 0, 0.5, 1, 2]))
    assert list(shares) == [1, 0.75, 0.375, 0.125, 0]
    assert (low[1], high[1], low[0], high[-1]) == (0.5, 1, 1, 0)


@pytest.mark.slow
def test_the_figure_has_the_three_intervals_and_the_profile(cli):
    group_of(cli, "$a$", range(2))
    group_of(cli, "b", range(2), algo="a2c")
    assert "IQM" in cli.text("compare", "$a$", "b", "-o", "x.svg")
    texts = set(ElementTree.parse("x.svg").getroot().itertext())
    assert {"Median", "IQM", "Mean", "$a$", "b", "share of runs above τ"} <= texts
    assert f"τ: evaluation reward on {CARTPOLE}" in texts


@pytest.mark.slow
def test_every_deviation_says_what_it_is_over(cli):
    first, *_ = runs = group_of(cli, "one", [0])
    assert "± is the standard deviation over the episodes" in cli.text("leaderboard")
    assert re.search(r"± [\d.]+ over 2 episodes", cli.text("runs", "tree"))
    assert re.search(r"episodes +their mean ± std", cli.text("runs", "show", first["id"]))
    runs += group_of(cli, "one", [1, 2])
    rewards = [run["reward"] for run in runs]
    mean, std = np.mean(rewards), np.std(rewards, ddof=1)
    assert cli.json("leaderboard")[0]["std_over_seeds"] == pytest.approx(std)
    text = cli.text("leaderboard")
    assert f"{mean:.1f} ± {std:.1f}" in text and "over training seeds" in text
