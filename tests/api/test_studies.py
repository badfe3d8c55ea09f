"""Sweeps, searches, comparisons and data frames from Python."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TOY
from studies import GRADED, group_of, recorded

from agentctl import api
from agentctl.agents.metrics.keys import EVALUATION_RETURN, TRAINING_RETURN

SMALL = {"steps": 32, "eval_episodes": 2, "set": {"n_steps": 32, "batch_size": 16, "n_epochs": 1}}


@pytest.mark.process
def test_a_sweep_is_the_commands_and_its_results_are_too(cli):
    grid = {"gamma": np.array([0.5, 0.9]), "policy_kwargs": {"net_arch": [[8]]}}
    asked = {"grid": grid, "seeds": range(2), "name": "s", "resume": True, "tags": {"k": 1}}
    group = api.sweep(GRADED, **asked, **SMALL)
    assert (group.status, group.tags) == ("finished", {"k": "1"})
    assert api.sweep(GRADED, **asked, **SMALL).id == group.id
    rows = api.compare(group, threshold=1)["rows"]
    assert [row["label"] for row in rows] == [f"ppo, gamma={g}, net_arch=[8]" for g in (0.5, 0.9)]
    assert rows == cli.json("compare", "s", "--threshold", 1)["rows"]
    assert api.leaderboard(GRADED) == cli.json("leaderboard", GRADED)
    frame = api.runs_frame(tags={"k": 1})
    assert sorted(zip(frame.gamma, frame.seed, strict=True)) == [
        (g, s) for g in (0.5, 0.9) for s in (0, 1)
    ]


@pytest.mark.process
def test_seeds_alone_a_search_and_a_failure(cli):
    assert api.sweep(TOY, seeds=[3, 5], jobs=1, **SMALL).spec["experiment"] == "seeds"
    space = {"gamma": "uniform(0.5, 0.9)", "vf_coef": [0.1, 0.2]}
    search = api.tune(GRADED, trials=2, space=space, seeds=1, name="t", jobs=1, **SMALL)
    assert [run.name for run in api.list_runs(outer=search, type="group")] == ["t-winner"]
    assert api.runs_frame(search).gamma.between(0.5, 0.9).tolist() == [True] * 3
    assert list(api.runs_frame(search).label) == ["ppo, trial=0", "ppo, trial=1", "t-winner"]
    with pytest.raises(api.RunFailed) as failure:
        api.sweep(TOY, grid={"env_args.fail_at": [5, 999]}, name="f", jobs=1, **SMALL)
    assert "[broke]" in failure.value.run.error
    assert list(api.runs_frame("f").status) == ["failed", "finished"]


@pytest.mark.process
def test_a_seed_resumes_inside_its_group_and_the_group_resumes_too():
    stopping = {**SMALL, "steps": 128, "env_args": {"at": 40}}
    with pytest.raises(api.InputError, match="finished, so there is nothing to resume"):
        api.resume(api.sweep(TOY, seeds=1, jobs=1, **SMALL))
    api.sweep("toy_envs:Signalling", seeds=2, jobs=1, name="g", **stopping)
    (stopped,) = api.list_runs(outer="g", type="learn", status="interrupted")
    resumed = api.resume(stopped)
    assert resumed.outer_run == stopped.outer_run
    with pytest.raises(api.InputError, match="goes on as it was planned"):
        api.resume("g", threads=1)
    assert api.resume("g").status == "finished"
    assert api.compare("g")["rows"][0]["n"] == 2


@pytest.mark.process
def test_a_script_without_a_main_guard_runs_once():
    script = f"""
from agentctl import api
print("started", flush=True)
print(api.sweep({TOY!r}, seeds=1, **{SMALL!r}).status)
"""
    Path("study.py").write_text(script)
    done = subprocess.run([sys.executable, "study.py"], capture_output=True, text=True)
    assert done.stdout.split() == ["started", "finished"], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.sweep(TOY), "what to vary"),
        (lambda: api.sweep(TOY, grid={"gama": [1]}), "Did you mean gamma"),
        (lambda: api.sweep(TOY, grid={"gamma": []}), "no values"),
        (lambda: api.sweep(TOY, seeds=2, stepz=5), "Did you mean steps"),
        (lambda: api.tune(TOY), "how long to search"),
        (lambda: api.compare(), "as an argument"),
        (lambda: api.compare(["a", "b"]), "as an argument"),
        (lambda: api.compare("a"), "no finished evaluation"),
        (lambda: api.leaderboard("Toy-v1"), "Did you mean Toy-v0"),
        (lambda: api.runs_frame("nope"), "No run"),
        (lambda: api.curves_frame(metrics="nope"), "No metric"),
    ],
)
def test_bad_requests_are_input_errors(store, call, message):
    recorded(store, [1], "a")
    with pytest.raises(api.InputError, match=message):
        call()
    assert len(api.list_runs()) == 1


@pytest.mark.slow
def test_the_frames_are_tidy(cli):
    cli.json("runs", "new", "study", "--tag", "paper=v2", "--tag", "note=outer")
    flags = ["--tag", "note=own", "--eval-every", 32, "--set", "policy_kwargs.net_arch=[8]"]
    runs = group_of(cli, "study", [0, 1], *flags, env=GRADED)
    runs.append(cli.train("--seed", 7, env=GRADED, algo="a2c"))
    frame = api.runs_frame()
    assert frame.columns.is_unique and "mean_reward" not in frame
    assert list(frame.id) == [run["id"] for run in runs]
    assert (list(frame.seed), list(frame.label)) == ([0, 1, 7], ["study", "study", "a2c"])
    assert list(frame.evaluation_reward) == [run["reward"] for run in runs]
    assert list(frame.training_reward) == [run["metrics"]["mean_reward"] for run in runs]
    assert list(frame["train/value_loss"]) == [run["metrics"]["train/value_loss"] for run in runs]
    assert list(frame.loc[0, ["tags.paper", "tags.note", "group"]]) == ["v2", "own", "study"]
    assert frame.groupby("policy_kwargs.net_arch").size().to_dict() == {"[8]": 2}
    assert len(api.runs_frame("study", type=None)) == 5

    curves = api.curves_frame("study")
    assert curves.columns.is_unique and set(curves.gamma) == {0.99}
    for run in runs[:2]:
        for key in (TRAINING_RETURN, EVALUATION_RETURN):
            own = curves[(curves.seed == run["seed"]) & (curves.metric == key)]
            assert own[["step", "value"]].to_numpy().tolist() == cli.series(run)[key]
    child = cli.json("train", "sb3", "--from", runs[0]["id"], "--steps", 32)
    assert list(api.curves_frame(child["id"], metrics="train/loss", chain=True).step) == [
        32,
        64,
        96,
    ]


def test_frames_of_nothing_have_their_columns_and_pandas_is_asked_for(monkeypatch):
    assert {"id", "seed", "evaluation_reward"} <= set(api.runs_frame().columns)
    assert api.curves_frame(metrics="loss")[["metric", "step", "value"]].empty
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.delitem(sys.modules, "agentctl.analysis.figures.frames")
    monkeypatch.delattr(sys.modules["agentctl.analysis.figures"], "frames")
    with pytest.raises(api.InputError, match="frames extra"):
        api.runs_frame()


@pytest.mark.slow
def test_a_resumed_seed_is_there_once_and_has_its_wall_time(cli):
    cli.json("runs", "new", "g")
    stopped = cli.train("--outer", "g", "--env-arg", "at=1", env="toy_envs:Signalling", status=130)
    cli.json("resume", stopped["id"], "--outer", "g")
    assert list(api.curves_frame("g", metrics="train/loss", chain=True).step) == [32, 64]
    assert len(cli.json("runs", "plot", "g", "--x", "time")[0]["points"]) == 2
