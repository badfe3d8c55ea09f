import csv
import io
import math
import os
import pty
import subprocess
import sys

import pytest
from helpers import TOY, each, folder_of, quick

from agentctl.store.types import RunFacts
from agentctl.store.write.edits import insert_run
from agentctl.store.write.writer import RunWriter

AWKWARD = "[bold]x[/] :smile: '; DROP TABLE run; -- é日本"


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
        **{"seed": 0, "ended_by": "terminated"},
    }
    assert cli.series(run)["mean_reward"] == [[64, 10]]


def test_json_stays_one_document_when_the_env_prints_or_the_input_is_bad(cli):
    outcome = cli.run(*quick(), "--env-arg", "chatty=true", "--json")
    assert "from Python" in outcome.err
    assert "from below Python" in outcome.err
    assert outcome.out.count("\n") == 1
    assert "Unknown environment" in cli.json("train", "sb3", "Nope-v0", status=2)["error"]
    assert "--nope" in cli.json("runs", "list", "--nope", status=2)["error"]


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


def test_a_learn_runs_reward_is_that_of_its_evaluation(cli):
    cli.train("--name", "capped", "--eval-max-steps", 3)
    cli.train("--name", "unscored", episodes=0)
    assert listed(cli, "--type", "learn", "--where", "mean_reward=3") == ["capped"]
    assert listed(cli, "--where", "mean_reward=10") == []
    assert listed(cli, "--where", "training_reward=10") == ["unscored", "capped"]
    assert "training_reward" in cli.text("runs", "list", "--sort", "training_reward")


def test_filters_and_limits(cli):
    cli.train("--name", "a", "--tag", "team=red", "--tag", "size=1", episodes=0)
    cli.train("--name", "b", "--tag", "team=red", algo="dqn", env="CartPole-v1", episodes=0)
    cli.train("--name", "c", "--env-arg", "fail_at=1", status=1)
    assert listed(cli, "--tag", "team=red") == ["b", "a"]
    assert listed(cli, "--tag", "team=red", "--tag", "size=1") == ["a"]
    assert listed(cli, "--algo", "DQN") == listed(cli, "--env", "CartPole-v1") == ["b"]
    assert listed(cli, "--status", "failed") == listed(cli, "--limit", 1) == ["c"]
    assert listed(cli, "--where", "train/clip_range>0") == ["a"]
    assert listed(cli, "--sort", "name") == ["a", "b", "c"]
    assert "2 more runs" in cli.text("runs", "list", "--limit", 1)
    assert "Did you mean CartPole-v1?" in cli.text("runs", "list", "--env", "cartpole-v1")


def test_the_tree_hangs_runs_by_outer_then_model_and_marks_the_other(cli, monkeypatch):
    group = cli.json("runs", "new", "study")
    parent = cli.train("--name", "parent", episodes=0)
    cli.json("train", "sb3", "--from", "parent", "--name", "loose")
    monkeypatch.setenv("AGENTCTL_OUTER_RUN", "study")
    cli.json("train", "sb3", "--from", "parent", "--name", "nested")

    def shape(*flags):
        roots = cli.json("runs", "tree", *flags)
        return {root["name"]: [child["name"] for child in root["children"]] for root in roots}

    assert shape() == {"study": ["nested"], "parent": ["loose"]}
    assert shape("--by", "outer") == {"study": ["nested"], "parent": [], "loose": []}
    assert shape("--by", "model") == {"study": [], "parent": ["loose", "nested"]}
    assert shape("parent") == {"parent": ["loose"]}
    lines = cli.text("runs", "tree").splitlines()
    assert [line[:3] for line in lines[1::2]] == ["└──", "└─▶"]
    assert f"+64 steps (128 in all)  finished  from {parent['id'][:8]}@final" in lines[1]
    assert f"in {group['id'][:8]}" in cli.text("runs", "tree", "--by", "model")


def test_a_deep_tree_and_an_absent_parent_display(cli, store):
    with store.writing() as session:
        top = insert_run(session, "f" * 32, RunFacts(type="group"))
        top.status, top.absent_outer_run, outer = "finished", "spec:abc", top.id
        for index in range(1200):
            row = insert_run(session, f"{index:032x}", RunFacts(type="group", outer_run=outer))
            row.status, outer = "finished", row.id
    assert "1,200 group runs" in cli.text("runs", "tree")
    lines = cli.text("runs", "tree", "--all").splitlines()
    assert len(lines) == 1201
    assert "in spec:abc (absent)" in lines[0]
    assert max(map(len, lines)) < 80
    assert cli.text("runs", "tree", "--json").count('"children"') == 1201
    assert "matches several runs" in cli.refusal("eval", "--from", "000")


def test_the_leaderboard_ranks_each_model_once_with_forks_and_their_cost(cli):
    basics = {"env": "toy_envs:Graded", "episodes": 20}
    parent = cli.train(**basics)
    child = cli.json("train", "sb3", "--from", parent["id"], "--steps", 32)
    cli.train(env="toy_envs:Graded", episodes=0)
    for _ in range(2):
        cli.json("eval", "--from", parent["id"])
        cli.json("eval", "--baseline", "random", "--env", "toy_envs:Graded")
    rows = cli.json("leaderboard", "toy_envs:Graded")
    costs = {row["model_input_run"]: row["training_step_count"] for row in rows}
    assert (len(rows), costs) == (3, {parent["id"]: 64, child["id"]: 96, None: 0})
    rewards = [row["mean_reward"] for row in rows]
    assert rewards == sorted(rewards, reverse=True)
    cli.json("eval", "--from", parent["id"], "--episodes", 3)
    assert [row["rank"] for row in cli.json("leaderboard")] == [1, 2, 3, 1]


def test_deleting_is_refused_with_dependants_and_a_cascade_can_be_previewed(cli):
    group = cli.json("runs", "new", "study")
    inside = cli.train("--outer", "study")
    fork = cli.json("train", "sb3", "--from", inside["id"], "--eval-episodes", 0)
    other = cli.train("--name", "other")
    assert inside["id"][:8] in cli.refusal("runs", "rm", "study")
    assert fork["id"][:8] in cli.refusal("runs", "rm", inside["id"])

    doomed = [group["id"], inside["id"], inside["evaluation"]["id"], fork["id"]]
    assert cli.json("runs", "rm", "study", "--cascade", "--dry-run") == {"would_delete": doomed}
    assert folder_of(inside).exists()
    assert cli.json("runs", "rm", "study", "--cascade") == {"deleted": doomed}
    assert not folder_of(inside).exists()
    cli.json("runs", "rm", other["evaluation"]["id"])
    (left,) = cli.json("runs", "list")
    assert (left["name"], left["evaluation"], left["reward"]) == ("other", None, None)
    assert len(cli.episodes(left)) == 6


def test_a_running_run_cannot_be_deleted(cli, store):
    writer = RunWriter(store, RunFacts(type="learn"))
    assert "Still running" in cli.refusal("runs", "rm", writer.id)
    writer.end("finished")


def test_tags_and_names_can_change(cli):
    cli.json("runs", "new", "old", "--tag", "a=1", "--tag", "b=2")
    run = cli.json("runs", "tag", "old", "a=3", "c=", "--remove", "b", "--name", "new")
    assert (run["name"], run["tags"]) == ("new", {"a": "3", "c": ""})
    assert "no tag 'zz'" in cli.refusal("runs", "tag", "new", "d=4", "--remove", "zz")
    assert cli.json("runs", "tag", "new", "--name", "")["name"] is None


def test_users_text_stays_text(cli):
    cli.train("--name", AWKWARD, "--tag", f"note={AWKWARD}\x1b[2J", episodes=1)
    cli.json("runs", "new", "=1+1")
    for command in (["runs", "list"], ["runs", "tree"], ["runs", "show", AWKWARD], ["leaderboard"]):
        text = cli.text(*command)
        assert AWKWARD in text
        assert "\x1b" not in text
    assert "[/]" in cli.refusal("runs", "show", "[/]")
    assert listed(cli, "--tag", f"note={AWKWARD}\x1b[2J") == [AWKWARD]
    rows = csv.DictReader(io.StringIO(cli.text("runs", "list", "--csv")))
    assert [row["name"] for row in rows] == ["'=1+1", "", AWKWARD]
    assert "matches '%'" in cli.refusal("runs", "show", "%")


def test_every_view_fits_80_columns_without_cutting_ids_or_rewards(cli, monkeypatch):
    labels = ["--name", "a rather long name for an experiment", "--tag", "purpose=" + "x" * 90]
    run = cli.train(*labels, "--env-arg", "pay=-1234.5", "--eval-every", 32)
    fork = cli.json("train", "sb3", "--from", run["id"], "--checkpoint", "best", *labels)
    monkeypatch.setenv("COLUMNS", "80")
    with_rewards = [
        ["runs", "list"],
        ["runs", "tree"],
        ["runs", "show", fork["id"]],
        ["leaderboard"],
    ]
    others = [["runs", "metrics", "last"], ["runs", "episodes", "last"], ["presets"], ["--help"]]
    others += [["presets", "CarRacing-v3"], ["train", "sb3", "ALE/Pong-v5", "--dry-run"]]
    for command in with_rewards + others:
        text = cli.text(*command)
        assert max(map(len, text.splitlines())) <= 80, text
        if command in with_rewards:
            assert "-12,345.0" in text
            assert fork["id"][:8] in text


def test_progress_is_plain_lines_off_a_terminal_and_live_on_one(cli):
    arguments = [*quick(steps=1500), "--env-arg", "sleep=0.001"]
    plain = cli.run(*arguments).err
    assert "1,504/1,500 steps" in plain
    assert "steps/s" in plain
    assert "recent reward 10.0" in plain
    assert "\x1b" not in plain

    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    process = cli.start(*arguments, stderr=terminal, env=environment)
    os.close(terminal)
    drawn = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, pytest.raises(OSError):
        while chunk := stream.read(4096):
            drawn += chunk
    assert process.wait() == 0
    assert drawn.count(b" left") > 1
    assert b"\x1b[2K" in drawn
    assert b"\x1b[38" not in drawn


@pytest.mark.parametrize(
    ("commands", "unwanted"),
    [
        (["--help", "--version", "train sb3 --help", "presets", "init"], "sqlmodel"),
        (
            ["runs list", "runs tree", "leaderboard", "runs new x", "runs tag x a=b", "runs rm x"]
            + [f"runs {view} last" for view in ("show", "episodes", "metrics")],
            "nothing else",
        ),
    ],
)
def test_read_commands_load_nothing_heavy(cli, commands, unwanted):
    cli.train()
    script = f"""
import sys
from agentctl.cli.main import main
assert [main(command.split()) for command in {commands!r}] == [0] * {len(commands)}
heavy = {{"torch", "gymnasium", "stable_baselines3", "numpy", {unwanted!r}}}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_shell_completes_commands_and_runs(cli):
    cli.json("runs", "new", "study")

    def complete(words):
        variables = {"_AGENTCTL_COMPLETE": "complete_bash", "COMP_WORDS": words}
        variables["COMP_CWORD"] = str(words.count(" "))
        return cli.start(env=os.environ | variables).communicate()[0].split()

    assert complete("agentctl lea") == ["leaderboard"]
    assert complete("agentctl eval --from stu") == ["study"]


def test_a_closed_pipe_is_no_error(cli, store):
    writer = RunWriter(store, RunFacts(type="learn"))
    for step in range(20_000):
        writer.add_episode(step, math.pi, 1, None, "terminated")
    writer.end("finished")
    process = cli.start("runs", "episodes", "last", "--csv")
    assert process.stdout.readline().startswith("index,")
    process.stdout.close()
    assert process.stderr.read() == ""


def test_a_name_wins_over_the_start_of_an_id_but_not_over_a_printed_id(cli):
    first = cli.json("runs", "new", "first")
    short = cli.json("runs", "new", first["id"][:2])
    cli.json("runs", "new", first["id"][:8])
    assert cli.json("runs", "show", first["id"][:2])["id"] == short["id"]
    assert cli.json("runs", "show", first["id"][:8])["id"] == first["id"]
