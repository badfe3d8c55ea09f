"""Many evaluations in one command, and their table of setting by value."""

import csv
import json
import math
import signal
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from helpers import TOY, contents, quick
from judged_envs import fee, prices
from own_project import forget_project, set_bonus, write

from agentctl import api
from agentctl.analysis.progress import activity
from agentctl.experiments.executors import lazy
from agentctl.runs.workspace import open_workspace

# Each of its two steps pays `level`, so a score tells which env it is from.
LEVEL = "judged_envs:Level"
LEVELS = ["--grid", "env_args.level=3,1,2"]


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """However slow the machine is, this process plays all evaluations."""
    monkeypatch.setattr(lazy, "START_SECONDS", math.inf)


def seeds(cli, name, *flags, count=2, env=LEVEL, **basics):
    cli.text("runs", "new", name)
    own = [*flags, "--outer", name]
    return [cli.train(*own, "--seed", seed, env=env, **basics) for seed in range(count)]


def score(cli, source, *flags, **more):
    return cli.json("eval", "--from", source, "--episodes", 2, *flags, **more)


def table(cli, *arguments):
    """The scores of the seeds, by label and values."""
    entries = cli.json("compare", *arguments)["grid"]
    assert {entry["table"] for entry in entries} == {1}
    return {(entry["label"], *entry["values"].values()): entry["scores"] for entry in entries}


def inside(cli, group):
    return cli.json("runs", "list", "--outer", group["id"])


def test_a_study_gives_one_table_in_every_format(cli):
    seeds(cli, "robust", "--env-arg", "level=9")
    seeds(cli, "plain")
    usual = cli.json("compare", "robust", "plain")
    groups = [score(cli, name, *LEVELS)["id"] for name in ("robust", "plain")]
    rule = ["eval", "--baseline", "random", "--env", LEVEL, "--episodes", 2]
    cli.text(*rule, *LEVELS, "--name", "a&b")
    expected = {(name, str(n)): [2 * n] * 2 for name in ("robust", "plain") for n in (1, 2, 3)}
    assert table(cli, "robust", "plain") == table(cli, *groups) == expected
    assert api.compare("robust", "plain")["grid"] == cli.json("compare", "robust", "plain")["grid"]
    assert cli.json("compare", "robust", "plain")["rows"] == usual["rows"]

    names = "robust", "plain", "a&b"
    text = cli.text("compare", *names, "-o", "scores.svg")
    assert text.count("Evaluation reward") == 1 and "Mean reward against level" in text
    assert "level=1      level=2      level=3" in text and "--by none" in text
    assert all(word in Path("scores.svg").read_text() for word in ("robust", "a&amp;b", "level"))
    latex = cli.text("compare", *names, "--latex")
    assert latex.count(r"\begin{table}") == 1 and r"a\&b & 2.00 & 4.00 & 6.00 \\" in latex
    assert r"| a\&b | 2.00 | 4.00 | 6.00 |" in cli.text("compare", *names, "--markdown")
    rows = list(csv.DictReader(cli.text("compare", *names, "--csv").splitlines()))
    assert [(r["label"], r["env_args.level"], r["n"], r["mean"]) for r in rows[2:7:4]] == [
        ("robust", "3", "2", "6.0"),
        ("a&b", "1", "1", "2.0"),
    ]
    final = cli.text("compare", "robust", "plain", "--by", "none")
    assert "level=1" not in final and final.count("95% interval") == 2
    assert "They have: env_args.level" in cli.refusal("compare", "plain", "--by", "g")


def test_what_is_scored_already_is_skipped_and_still_counts(cli):
    first, _ = seeds(cli, "plain", "--env-arg", "level=1")
    alone = score(cli, first["id"], "--env-arg", "level=3")
    before = contents()
    assert score(cli, "plain", *LEVELS, "--dry-run")["run_count"] == 3
    assert contents() == before
    group = score(cli, "plain", *LEVELS)
    assert len(inside(cli, group)) == 3
    cells = cli.json("compare", group["id"])["grid"]
    assert [cell["n"] for cell in cells] == [2, 2, 2]
    assert (cells[0]["evaluations"][0], cells[2]["evaluations"][0]) == (
        first["evaluation"]["id"],
        alone["id"],
    )
    wider = score(cli, "last", "--grid", "env_args.level=3.0,4")
    assert len(inside(cli, wider)) == 1
    assert table(cli, "plain")["plain", "4"] == [8]
    assert "8.00 (1 of 2)" in cli.text("compare", "plain")

    nothing_new = score(cli, "plain")
    assert not inside(cli, nothing_new)
    (row,) = cli.json("compare", nothing_new["id"])["rows"]
    assert (row["label"], row["scores"]) == ("plain", [2, 2])
    # The same episodes, but with a measure that the earlier evaluations lack.
    assert len(inside(cli, score(cli, "plain", "--info", "cost"))) == 2

    cli.text("runs", "rm", alone["id"])
    after = cli.json("compare", group["id"])
    assert [cell["n"] for cell in after["grid"]] == [2, 2, 1]
    assert after["left_out"] == [{"run": first["id"], "reason": "not scored at every value"}]
    cli.text("runs", "rm", first["id"], "--cascade")
    assert table(cli, group["id"]) == {("plain", str(n)): [2 * n] for n in (1, 2, 3)}


def test_other_protocols_never_share_a_table(cli):
    seeds(cli, "short", count=1)
    seeds(cli, "long", "--env-arg", "length=3", count=1)
    early = score(cli, "short", *LEVELS, "--episodes", 1)
    assert [row["label"] for row in cli.json("compare", "short", "long")["rows"]] == [
        "short",
        "long",
    ]
    assert "add --by env_args.level" in cli.text("compare", "short", "long")
    assert "long is not scored over" in cli.refusal("compare", early["id"], "long", "--csv")
    for name in ("short", "long"):
        score(cli, name, *LEVELS)
    found = cli.json("compare", "short", "long")
    assert len({(entry["table"], entry["label"]) for entry in found["grid"]}) == 2
    assert {entry["table"] for entry in found["grid"]} == {1, 2}
    assert any(early["id"][:8] in note for note in found["notes"])


def test_every_checkpoint_is_scored_against_its_step(cli):
    keep = ["--eval-every", 32, "--keep-checkpoints"]
    stopping = ["--env-arg", "at=70"]
    stopped = cli.train(*keep, *stopping, env="toy_envs:Signalling", steps=128, status=130)
    cli.text("resume", stopped["id"])
    cli.text(*["eval", "--baseline", "random", "--env", "toy_envs:Signalling"], *stopping,
             "--episodes", 2, "--name", "rule")  # fmt: skip
    group = score(cli, "last", "--checkpoint", "all")
    scores = table(cli, group["id"], "rule")
    steps = ["32", "64", "96", "128", "best"]
    assert list(scores) == [(name, step) for name in ("ppo", "rule") for step in steps]
    assert table(cli, stopped["id"], "rule", "--by", "step") == scores
    played = {(r["model_input_run"], r["input_checkpoint"]) for r in inside(cli, group)}
    assert len(played) == 4 and (stopped["id"], "step-32") in played
    assert "against steps" in cli.text("compare", group["id"], "-o", "steps.png")
    assert "agentctl compare" in cli.refusal("runs", "plot", group["id"])


def test_several_keys_make_every_combination(cli):
    seeds(cli, "plain", "--eval-every", 32, count=1)
    grid = {"wrappers": ["none", "judged_envs.Paid(bonus=5)"], "env_args": {"level": range(2)}}
    group = api.evaluate("plain", grid=grid | {"checkpoint": ["best"]}, episodes=1)
    assert (group.type, group.status) == ("group", "finished")
    assert list(table(cli, group.id).values()) == [[0], [2], [10], [12]]
    cli.text("compare", group.id, "-o", "wrappers.svg")
    cli.text("compare", group.id, "--by", "level", "-o", "levels.svg")
    assert "level=1" in Path("wrappers.svg").read_text()
    assert "wrappers=none" in Path("levels.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid level=1,2", "An argument of the env is env_args.level."),
        ("--grid engine=fast,stock", "engine makes no other score"),
        ("--grid env_args.level=1,1.0", "are the same setting"),
        ("--grid env_args.level=1,2 --env-arg level=3", "both fixed by a flag and varied"),
        ("--grid checkpoint=best --checkpoint all", "both fixed by a flag and varied"),
        ("--grid env_args.api_token=first-key,other-key", "a secret is no setting"),
        ("--grid env_args.level=1,2 --video a.gif", "--video with many evaluations"),
        ("--grid env_args.level=1,2 --checkpoint best", "Add --from RUN"),
        ("--grid episodes=1,none", "With episodes=none: --episodes"),
        ("--grid env_args.levle=1", "With env_args.levle=1"),
    ],
)
def test_a_bad_grid_is_refused(cli, flags, message):
    refusal = cli.refusal("eval", "--baseline", "random", "--env", LEVEL, *flags.split())
    assert message in refusal and "first-key" not in refusal


def test_an_argument_that_a_wrapper_overwrites_is_no_result(cli):
    baseline = ["eval", "--baseline", "random", "--env", "Pendulum-v1"]
    flags = ["--wrapper", "judged_envs.RandomGravity", "--grid", "env_args.g=10,15"]
    assert "changes nothing" in cli.refusal(*baseline, *flags)


def test_each_value_has_the_protocol_of_a_command_of_its_own(cli, request):
    for cached in (prices, fee):
        request.addfinalizer(cached.cache_clear)
    for name, number in {"a.csv": 1, "b.csv": 2, "fee.txt": 0}.items():
        Path(name).write_text(str(number))
    baseline = ["eval", "--baseline", "random", "--env", "judged_envs:battery", "--episodes", 1]
    group = cli.json(*baseline, "--grid", "env_args.split=a,b")
    for run in inside(cli, group):
        read = cli.json("runs", "show", run["id"])["spec"]["environment"]["inputs"]
        assert "file fee.txt" in read and len(read) == 2


def test_a_group_that_was_stopped_is_resumed_on_its_own_code(cli, project):
    seeds(cli, "maze", env="maze:Maze")
    flags = ["eval", "--from", "maze", "--grid", "episodes=1,3"]
    group = cli.json(*flags, "--max-time", "0.001s", status=75)
    assert group["status"] == "interrupted" and not inside(cli, group)
    set_bonus(22)
    forget_project()
    assert "parts/rules.py" in cli.refusal("resume", "last", "--code", "current")
    assert cli.json("resume", "last")["status"] == "finished"
    assert table(cli, "maze") == {("maze", "1"): [10, 10], ("maze", "3"): [10, 10]}
    assert cli.json("rerun", group["id"])["rerun"]["same_rewards"] is True
    assert cli.json("rerun", group["id"], "--code", "current")["rerun"]["same_rewards"] is False
    assert not inside(cli, cli.json(*flags, "--code", "stored"))
    cli.text(*flags)
    assert table(cli, "maze")["maze", "3"] == [22, 22]


def test_ctrl_c_and_a_failure_leave_the_rest_to_do(cli):
    baseline = ["eval", "--baseline", "random", "--env", "toy_envs:Signalling", "--episodes", 1]
    stopping = ["--env-arg", "at=15", "--grid", "env_args.length=10,20,30"]
    group = cli.json(*baseline, *stopping, status=128 + signal.SIGINT)
    assert sorted(run["status"] for run in inside(cli, group)) == ["finished", "interrupted"]
    with open_workspace() as workspace:
        as_running = replace(api.get_run(group["id"]), status="running")
        (work,) = activity(workspace.store, [as_running]).underway
    assert (work.done, work.total, work.unit) == (1, 3, "evaluation")
    assert api.resume(group["id"]).status == "finished"
    assert list(table(cli, group["id"]).values()) == [[10], [20], [30]]

    failing = ["--env", TOY, "--grid", "env_args.fail_at=5,50"]
    group = cli.json(*baseline, *failing, status=1)
    found = cli.json("compare", group["id"])
    assert (group["status"], len(found["grid"])) == ("failed", 1)
    assert [left["reason"] for left in found["left_out"]] == ["evaluation failed"]


def test_a_bundle_has_the_skipped_scores_but_no_secret_and_needs_trust(cli):
    token = "sk-0123456789abcdef"
    seeds(cli, "plain", "--env-arg", f"api_token={token}", "--env-arg", "length=2", count=1)
    group = score(cli, "plain", "--grid", "env_args.length=2,3")
    expected = {("plain", str(n)): [n * len(token)] for n in (2, 3)}
    assert len(inside(cli, group)) == 1 and table(cli, group["id"]) == expected
    stopped = score(cli, "plain", "--grid", "env_args.length=4", "--max-time", "0.001s", status=75)
    assert token not in json.dumps([group, stopped])
    cli.text("export", group["id"], stopped["id"], "-o", "study.zip", "--with-flagged-code")
    there = ["--store", "there"]
    cli.text("import", "study.zip", *there)
    assert token not in str(contents("there"))
    assert table(cli, group["id"], *there) == table(cli, "plain", *there) == expected
    for command in (["eval", "--from", "plain"], ["rerun", group["id"]], ["resume", stopped["id"]]):
        assert "--trust" in cli.json(*command, *there, status=2)["error"]
    cli.text("resume", stopped["id"])
    assert table(cli, stopped["id"]) == {("plain", "4"): [4 * len(token)]}


def test_an_imported_score_is_played_again(cli):
    run = cli.train(env="CartPole-v1")
    cli.text("export", run["id"], "-o", "run.zip")
    cli.text("import", "run.zip", "--store", "there")
    flags = ["eval", "--from", run["id"], "--grid", "episodes=2", "--dry-run"]
    assert [cli.json(*flags, *more)["run_count"] for more in ([], ["--store", "there"])] == [0, 1]


def test_games_and_batches_have_grids_too(cli):
    cli.train("--name", "player", env="game_envs:Nim", algo="dqn")
    cli.train("--name", "batch", env="batch_envs:Walkers")
    for name, key, flag, values in [
        ("player", "opponents", "--opponent", ["random", "player"]),
        ("batch", "env_args.pays", "--env-arg", ["1", "2"]),
    ]:
        score(cli, name, "--grid", f"{key}={','.join(values)}")
        alone = (score(cli, name, flag, f"pays={v}" if name == "batch" else v) for v in values)
        assert list(table(cli, name).values()) == [[run["reward"]] for run in alone]


@pytest.mark.process
def test_a_sweep_and_a_winner_are_scored_on_workers_as_in_this_process(cli, monkeypatch):
    training = [word for word in quick("toy_envs:Graded")[1:] if word not in ("--seed", "0")]
    cli.text("sweep", *training, "--grid", "gamma=0.5,0.9", "--seeds", 2, "--name", "sweep")
    search = ["--trials", 2, "--space", "gamma=0.6,0.7", "--seeds", 1, "--name", "search"]
    cli.text("tune", *training, *search)
    grid = ["--grid", "env_args.length=3,4"]
    assert len(inside(cli, score(cli, "search", *grid))) == 2
    here = score(cli, "sweep", *grid)
    labels = {label for label, _ in table(cli, "sweep", "search")}
    assert labels == {"ppo, gamma=0.5", "ppo, gamma=0.9", "search"}

    monkeypatch.setattr(lazy, "START_SECONDS", -1)
    there = cli.json("rerun", here["id"])
    assert there["rerun"]["same_rewards"] and table(cli, there["id"]) == table(cli, here["id"])
    processes = [
        {api.get_run(run["id"]).provenance["worker_pid"] for run in inside(cli, group)}
        for group in (here, there)
    ]
    assert len(inside(cli, there)) == 8 and processes[0].isdisjoint(processes[1])


@pytest.mark.process
def test_a_scripts_models_are_scored_together(cli):
    lines = "from stable_baselines3 import A2C", "for seed in range(2):"
    learn = "    A2C('MlpPolicy', 'CartPole-v1', seed=seed).learn(10).learn(10)"
    Path("mine.py").write_text("\n".join([*lines, learn]))
    process = cli.start("run", "--name", "mine", "mine.py")
    assert process.wait(120) == 0
    assert len(inside(cli, cli.json("eval", "--from", "mine"))) == 2
    assert [row["n"] for row in cli.json("compare", "mine")["rows"]] == [2]


@pytest.mark.process
def test_the_pages_have_the_table_and_the_figure(cli, serve, browser):
    seeds(cli, "<b>plain")
    group = score(cli, "<b>plain", *LEVELS)
    url = serve()
    for page in (f"runs/{group['id']}", "compare?run=<b>plain"):
        browser.get(f"{url}/{page}")
        row = "<b>plain 2.00 ± 0.00 4.00 ± 0.00 6.00 ± 0.00"
        assert browser.texts("table.grid tr:has(td)") == [row]
        (line,) = browser.lines("#grids figure")
        assert (line["x"], line["y"]) == ([1, 2, 3], [2, 4, 6])
    (link,) = [a for a in browser.find("#scores .actions a") if a.text == "CSV"]
    served = httpx.get(link.get_property("href"), trust_env=False).text
    assert served.splitlines() == cli.text("compare", "<b>plain", "--csv").splitlines()


def test_each_reduction_of_a_key_has_its_own_row(cli):
    rule = ["eval", "--baseline", "random", "--env", "own_rules:Market", "--episodes", 1, "--grid"]
    cli.text(*rule, "seed=1,2", "--info", "price", "--name", "ends")
    cli.text(*rule, "seed=2,3", "--info", "price:sum", "--name", "sums")
    ends, sums = (table(cli, name, "--metric", "info/price") for name in ("ends", "sums"))
    assert table(cli, "ends", "sums", "--metric", "info/price") == ends | sums
    cli.text(*rule, "seed=1,3", "--name", "both")
    assert table(cli, "both", "--metric", "info/price") == {
        ("ends", "1"): ends["ends", "1"],
        ("sums", "3"): sums["sums", "3"],
    }


@pytest.mark.usefixtures("project")
def test_versions_of_code_are_numbered_by_age(cli):
    def write_connector(version):
        source = "from agentctl.api import ActionConnector\nclass Hands(ActionConnector):\n"
        write("hands.py", f"{source} def transform(self, actions): return actions + 0 * {version}")
        forget_project()
        return "hands.Hands"

    (model,) = seeds(cli, "plain", "--connector", write_connector(1), count=1)
    groups = [score(cli, model["id"], *LEVELS)["id"]]
    write_connector(22)
    groups.append(score(cli, model["id"], *LEVELS)["id"])
    forwards, backwards = (cli.json("compare", *ids)["grid"] for ids in (groups, groups[::-1]))
    assert [cell["label"][-6:] for cell in forwards[::3]] == ["code 1", "code 2"]
    assert [cell["label"][-6:] for cell in backwards[::3]] == ["code 2", "code 1"]


def test_an_episode_of_a_grid_is_labelled_with_its_values(cli):
    seeds(cli, "plain")
    plot = ["runs", "plot", score(cli, "plain", *LEVELS)["id"], "--episode", 0, "--each-seed"]
    labels = {policy["label"].partition(", ")[2] for policy in cli.json(*plot)["policies"]}
    assert labels == {f"level={level}, seed {seed}" for level in (1, 2, 3) for seed in (0, 1)}


def test_a_training_that_was_too_short_to_keep_a_checkpoint_says_so(cli):
    seeds(cli, "plain", "--keep-checkpoints", "--eval-every", 0, count=1)
    text = cli.run("eval", "--from", "plain", "--checkpoint", "all", "--episodes", 1).err
    assert "found no checkpoint" in text and "Only a training" not in text
