"""When callbacks change the envs in training, scores are of the task where that ended."""

import runpy
import shlex
from pathlib import Path

import pytest
from helpers import checkpoint_of, quick

from agentctl import api

LEVEL = "judged_envs:Level"
CURVE = "evaluation/env_runners/episode_return_mean"


def lessons(cli, way, *flags, **basics):
    return cli.train("--callback", f"judged_envs.Lessons({way})", *flags, env=LEVEL, **basics)


def test_a_gravity_curriculum_is_scored_at_its_last_gravity(cli):
    flags = ("--env-arg", "g=2", "--callback", "judged_envs.Gravity(40)")
    run = cli.train(*flags, env="Pendulum-v1", episodes=1)
    scoring = ("eval", "--from", run["id"], "--episodes", 1)
    light, heavy = (cli.json(*scoring, "--env-arg", f"g={g}")["reward"] for g in (2, 10))
    assert light != run["reward"] == heavy
    assert run["evaluation_env"]["calls"] == ["g=10.0"]
    assert "where the curriculum ended" in cli.text("runs", "show", run["id"])
    baseline = ("eval", "--baseline", "random", "--env", "Pendulum-v1", "--episodes", 1)
    baseline += ("--env-arg", "g=2")
    assert "overwrites it" in cli.refusal(*baseline, "--env-call", "g=10.0")
    assert cli.json(*scoring)["protocol_id"] == run["evaluation"]["protocol_id"]


def test_one_that_ends_on_the_plain_env_has_its_protocol(cli):
    run = cli.train("--callback", "judged_envs.Gravity(40)", env="Pendulum-v1", episodes=1)
    plain = cli.json("eval", "--baseline", "random", "--env", "Pendulum-v1", "--episodes", 1)
    assert run["evaluation"]["protocol_id"] == plain["protocol_id"]


@pytest.mark.parametrize(
    ("way", "calls", "curve"),
    [
        ("method", ["set_level(3)"], [4, 6]),
        ("adding", ["harder()", "harder()"], [4, 6]),
        ("inside", ["set_extra('bonus', 2)"], [4, 6]),
        ("array", ["weights=fn(numpy.array([2.0], dtype='float32'))"], [4, 6]),
        ("enum", ["mode=fn(judged_envs.Mode(1))"], [4, 4]),
        ("direct", ["level=3"], [4, 6]),
        ("options", ["reset(options={'level': 3})"], [4, 6]),
        ("reset", ["reset(options={'level': 3})"], [4, 6]),
        ("log", None, [2, 2]),
    ],
)
def test_each_way_to_change_an_env_is_followed(cli, way, calls, curve):
    run = lessons(cli, way, "--eval-every", 32)
    assert run["evaluation_env"].get("calls") == calls
    assert [value for _, value in api.series(run["id"], CURVE)] == curve
    assert run["reward"] == curve[-1]
    if way == "log":
        assert Path("log.txt").read_text() == "xx"


def test_a_baseline_can_play_the_same_task(cli):
    run = lessons(cli, "method")
    flags = ("--env", LEVEL, "--episodes", 2, "--env-call", "set_level( 3 )")
    baseline = cli.json("eval", "--baseline", "random", *flags)
    assert baseline["protocol_id"] == run["evaluation"]["protocol_id"]


def test_a_change_that_cannot_be_stored_is_said(cli):
    (note,) = lessons(cli, "object")["notes"]
    assert "cannot repeat what callbacks did to the env with teacher" in note


def test_a_call_with_a_secret_stays_out_of_the_checkpoint(cli):
    run = lessons(cli, "secret")
    assert "with set_extra" in run["notes"][0]
    assert not list(Path(".agentctl").rglob("curriculum.json"))


def test_an_env_that_the_user_names_is_played_as_named(cli):
    run = lessons(cli, "method", "--eval-env-arg", "level=7")
    assert run["reward"] == 14
    (note,) = run["notes"]
    assert note.startswith("All scores are of the env as you named it")
    assert note.endswith("--env-call 'set_level(3)'")


def test_a_test_score_says_that_it_lacks_the_curriculum(cli):
    run = lessons(cli, "method", "--test-env-arg", "length=3")
    assert run["reward"] == 3
    assert "The test score is of the env as you named it" in run["notes"][-1]
    flags = shlex.split(run["notes"][-1].partition("--from RUN")[2])
    assert cli.json("eval", "--from", run["id"], *flags)["reward"] == 9
    assert "Level (after set_level(3))" in cli.text("runs", "show", run["id"])


@pytest.mark.parametrize(("way", "call"), [("knob", "level=3"), ("order", "level=3.0")])
def test_what_a_train_wrapper_passes_on_is_followed(cli, way, call):
    run = lessons(cli, way, "--train-wrapper", "judged_envs.Knobs", "--eval-every", 32)
    assert (run["evaluation_env"]["calls"], run["reward"]) == ([call], 6)
    assert [value for _, value in api.series(run["id"], CURVE)] == [4, 6]
    assert len(run["notes"]) == 1


@pytest.mark.parametrize(("way", "name"), [("spread", "spread"), ("'head start'", "reset")])
def test_a_change_that_is_no_one_task_is_said(cli, way, name):
    run = lessons(cli, way, "--train-wrapper", "judged_envs.Knobs")
    assert run["reward"] == 2
    assert f"cannot repeat what callbacks did to the env with {name}," in run["notes"][0]


@pytest.mark.parametrize(("every", "curve"), [(32, [20, 20, 2]), (64, [20])])
def test_best_is_the_best_on_the_last_task(cli, every, curve):
    flags = ("--callback", "judged_envs.Swap(64)", "--eval-every", every)
    run = cli.train(*flags, env="judged_envs:Choice", steps=96)
    # The model of step 64 earned the most of all, on a task that has gone.
    assert [value for _, value in api.series(run["id"], CURVE)] == curve
    assert checkpoint_of(run, "best")["step"] == 96


def test_an_easy_start_does_not_meet_stop_at(cli):
    flags = ("--eval-every", 32, "--stop-at", "mean_reward>=4")
    assert lessons(cli, "method", *flags)["metrics"]["step_count"] == 64


def test_a_resume_goes_on_from_the_stage(cli):
    stopped = lessons(cli, "adding, stop_at=2", "--eval-every", 32, steps=128, status=130)
    assert cli.json("eval", "--from", stopped["id"])["reward"] == 6
    assert cli.json("resume", stopped["id"])["reward"] == 10


@pytest.mark.process
@pytest.mark.parametrize("flags", [["--subprocess"], ["--env-runners", 1]])
def test_envs_in_other_processes_are_followed(cli, flags):
    assert lessons(cli, "method", "--eval-every", 32, *flags)["reward"] == 6


@pytest.mark.process
def test_all_trials_are_scored_on_one_task(cli):
    search = ["tune", *quick(LEVEL)[1:], "--callback", "judged_envs.Lessons('by rate')"]
    search += ["--trials", 2, "--jobs", 1, "--space", "gamma=uniform(0.5,1)", "--seeds", 1]
    assert "scored on the env after set_level(" in cli.text("runs", "show", cli.json(*search)["id"])
    trials = [run for run in api.list_runs(type="learn") if "trial" in run.provenance]
    assert len({run.training_reward for run in trials}) == 2
    assert len({run.evaluation.protocol_id for run in trials}) == 1
    assert not any("score" in note for run in trials for note in run.notes)


def test_an_exported_script_plays_the_task(cli, capfd, monkeypatch):
    run = lessons(cli, "adding")
    cli.text("export", run["id"], "--format", "sb3", "-o", "plain")
    monkeypatch.chdir("plain")
    script = Path("README.md").read_text().partition("```python")[2].partition("```")[0]
    Path("load.py").write_text(script)
    runpy.run_path("load.py")
    assert "6.0" in capfd.readouterr().out


def test_compare_names_the_command_that_ranks_a_curriculum_beside_its_control(cli):
    run = lessons(cli, "method", "--env-arg", "length=2")
    control = cli.train("--env-arg", "level=3", env=LEVEL)
    shown = " ".join(cli.text("compare", run["id"], control["id"]).split())
    flags = shlex.split(shown.partition("eval --from RUN")[2])
    again = cli.json("eval", "--from", run["id"], "--episodes", 2, *flags)
    assert again["protocol_id"] == control["evaluation"]["protocol_id"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--callback", "judged_envs.Lessons('method')"],
        ["--env-arg", "level=2", "--eval-env-arg", "length=3", "--test-env-arg", "level=unset"],
        ["--eval-wrapper", "judged_envs.Paid(5)"],
    ],
)
def test_an_imported_model_card_keeps_the_env_of_its_score(cli, flags):
    run = cli.train(*flags, env=LEVEL)
    cli.text("export", run["id"], "--format", "sb3", "-o", "plain")
    cli.text("import", "plain", "--trust", "--store", "other")
    assert cli.json("eval", "--from", "last", "--store", "other")["reward"] == run["reward"] != 2


@pytest.mark.parametrize("flag", [["--env-call", "g=3"], ["--eval-wrapper", "judged_envs.Fragile"]])
def test_what_a_model_card_names_for_its_score_needs_trust(cli, flag):
    run = cli.train(*flag, env="Pendulum-v1", episodes=0)
    cli.text("export", run["id"], "--format", "sb3", "-o", "plain")
    assert flag[1] in cli.refusal("import", "plain", "--store", "other")
