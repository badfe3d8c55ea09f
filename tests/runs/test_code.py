"""A run keeps the user's own code, and every command says which version it means."""

import importlib
import json
import sys
import zipfile
from pathlib import Path

import gymnasium
import pytest
from gated_runs import in_full, learn_runs, unseeded
from helpers import sql
from own_project import edit, forget_project, make_project, set_bonus, write

from agentctl import api
from agentctl.agents.user_code import scope

pytestmark = pytest.mark.slow

MAZE = "maze:Maze"
FILES = ["maze.py", "parts/__init__.py", "parts/rules.py"]
SHAPING = """\
from agentctl.api import ObservationConnector

class Scale(ObservationConnector):
    def transform(self, observations):
        return observations * 2
"""


@pytest.fixture(autouse=True)
def project():
    make_project()
    yield
    forget_project()


@pytest.fixture
def train(cli):
    return lambda *flags, env=MAZE, **basics: cli.train(*flags, env=env, steps=32, **basics)


@pytest.fixture
def colleague(tmp_path_factory, monkeypatch):
    """Moves to an empty folder, and returns the one that was left."""

    def move():
        before = Path.cwd()
        forget_project()
        monkeypatch.chdir(tmp_path_factory.mktemp("colleague"))
        return before

    return move


def test_only_imported_files_are_kept_and_each_once(cli, store, train):
    first, second = train(), train("--seed", 1)
    assert list(first["code"]) == list(first["evaluation"]["code"]) == FILES
    assert sql(store, "SELECT count(*) FROM code_content") == [(3,)]
    record = cli.json("runs", "show", first["id"], "--record")["body"]
    assert record["results"]["code"] == first["code"]
    assert "maze.py, parts/__init__.py" in cli.text("runs", "show", first["id"])
    for run, left in ((first, 3), (second, 0)):
        cli.json("runs", "rm", run["id"], "--cascade")
        assert sql(store, "SELECT count(*) FROM code_content") == [(left,)]
    plain = train(env="CartPole-v1")
    assert (plain["code"], set(plain["spec"]["environment"])) == ({}, {"id", "args", "wrappers"})


def test_changed_env_code_is_another_env_and_a_comment_is_not(cli, train):
    old = train("--name", "old")
    write("parts/rules.py", '"""Rules."""\r\nBONUS = (10)  # ten\r\n')
    write("unused.py", "SECRET = 2\n")
    assert train("--seed", 1)["setting_id"] == old["setting_id"]
    set_bonus(5)
    new = train("--seed", 2, "--name", "new")
    assert [(row["n"], row["mean_reward"]) for row in cli.json("leaderboard")] == [(1, 5), (2, 10)]
    for text in (cli.text("leaderboard"), cli.text("compare", "old", "new")):
        assert "which counts as another env. See: agentctl runs diff" in text
        assert f"The newest env code ({new['spec']['environment']['code'][:8]})" in text
    cli.json("rerun", "old")
    assert cli.json("runs", "show", f"best:{MAZE}")["id"] == new["id"]


def test_a_file_that_is_gone_is_not_called_changed(cli, train):
    run = train()
    Path("parts/rules.py").unlink()
    said = cli.run("rerun", run["id"]).err
    assert "not found here: parts/rules.py. Using its stored code" in said
    assert "Changed" not in said


def test_eval_uses_todays_code_and_rerun_the_stored(cli, train):
    run = train("--name", "a")
    set_bonus(100)
    outcome = cli.run("eval", "--from", "a", "--json")
    today = json.loads(outcome.out)
    assert f"Changed since run {run['id'][:8]}: parts/rules.py." in outcome.err
    assert today["reward"] == 100
    assert today["code"]["parts/rules.py"] != run["code"]["parts/rules.py"]
    assert cli.json("runs", "show", "a")["reward"] == 10

    stored = cli.json("eval", "--from", "a", "--code", "stored", "--episodes", 2)
    assert (stored["reward"], stored["protocol_id"]) == (10, run["evaluation"]["protocol_id"])
    again = cli.json("rerun", "a")
    assert (again["code"], again["setting_id"]) == (run["code"], run["setting_id"])
    assert (again["rerun"]["same_weights"], again["reward"]) == (True, 10)
    changed = cli.json("rerun", "a", "--code", "current")
    assert (changed["reward"], list(changed["rerun"]["differences"])) == (100, ["parts/rules.py"])
    assert cli.json("train", "sb3", "--from", "a")["reward"] == 100
    assert cli.json("train", "sb3", "--from", "a", "--code", "stored")["reward"] == 10
    with pytest.warns(UserWarning, match="parts/rules.py"):
        api.load_policy("a")
    assert "stored" in cli.refusal("rerun", "a", "--code", "stord")
    assert "--from" in cli.refusal("train", "sb3", MAZE, "--code", "stored")


def test_changed_agent_code_is_another_setting_of_the_same_env(cli, train):
    write("shaping.py", SHAPING)
    first = train("--connector", "shaping.Scale", "--name", "a")
    edit("shaping.py", "* 2", "* 3")
    second = train("--connector", "shaping.Scale", "--name", "b")
    assert first["environment_id"] == second["environment_id"]
    assert first["setting_id"] != second["setting_id"]
    scored = cli.json("eval", "--from", "a", "--episodes", 2)
    assert {row["run"] for row in cli.json("leaderboard")} == {
        run["id"] for run in (first["evaluation"], second["evaluation"], scored)
    }
    assert [list(row["settings"]) for row in cli.json("compare", "a", "b")["rows"]] == [
        ["code"]
    ] * 2


def test_a_notebooks_modules_never_mix_with_stored_code(cli, train):
    train("--name", "a")
    set_bonus(100)
    train()
    maze, rules = sys.modules["maze"], sys.modules["parts.rules"]
    rules.BONUS = 7
    assert api.evaluate("a", code="stored").reward == 10
    assert (sys.modules["maze"], sys.modules["parts.rules"], rules.BONUS) == (maze, rules, 7)
    assert not any(isinstance(finder, scope.Scope) for finder in sys.meta_path)


def test_a_module_that_a_notebook_imported_before_an_edit_is_reloaded(train, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(scope, "_loaded_sources", {})
    edit("maze.py", "from parts import rules", "from parts.rules import BONUS")
    edit("maze.py", "rules.BONUS", "BONUS")
    maze = importlib.import_module("maze")
    gymnasium.register("OwnMaze-v0", maze.Maze)
    set_bonus(100)
    run = train(env="OwnMaze-v0")
    del gymnasium.registry["OwnMaze-v0"]
    assert (run["reward"], list(run["code"])) == (100, FILES)
    assert importlib.reload(maze) is maze


def test_a_failed_run_resumes_on_the_fix_and_another_on_its_own_code(cli, store, train):
    edit(
        "maze.py",
        "        return rules.BONUS",
        "        self.paid = getattr(self, 'paid', 0) + 1\n"
        "        assert self.paid < 60\n        return rules.BONUS",
    )
    failed = cli.train("--checkpoint-every", 32, env=MAZE, steps=96, status=1)
    edit("maze.py", "< 60", "< 5000")
    fixed = cli.json("resume", failed["id"])
    assert (fixed["status"], fixed["reward"]) == ("finished", 10)
    assert fixed["environment_id"] != failed["environment_id"]
    assert fixed["setting_id"] != failed["setting_id"]

    set_bonus(100)
    sql(store, f"UPDATE run SET status = 'interrupted' WHERE id = '{fixed['id']}'")
    resumed = cli.json("resume", fixed["id"])
    assert (resumed["reward"], resumed["setting_id"]) == (10, fixed["setting_id"])


@pytest.mark.parametrize("flags", [(), ("--subprocess", "--n-envs", 2, "--eval-episodes", 0)])
@pytest.mark.process
def test_a_module_that_turns_up_later_is_stored_and_hashed(cli, train, flags):
    edit("maze.py", "return rules.BONUS", "return __import__('la' + 'te').BONUS")
    write("late.py", "BONUS = 3\n")
    first = train(*flags)
    assert "late.py" in first["code"]
    forget_project()
    write("late.py", "BONUS = 44\n")
    again = cli.json("rerun", first["id"])
    assert again["rerun"]["same_rewards"] and again["code"] == first["code"]
    assert again["environment_id"] == first["environment_id"]
    today = cli.json(*unseeded(env=MAZE, steps=32), *flags, "--dry-run")["spec"]["environment"]
    assert list(today["inputs"]) == ["module late"]
    assert today["code"] != first["spec"]["environment"]["code"]


def test_include_and_exclude(cli, train, colleague):
    write("agentctl.toml", "[code]\ninclude = ['assets\\*.txt']\nexclude = ['keys.py']\n")
    write("assets/bonus.txt", "10\n")
    write("keys.py", "TOKEN = 'hunter2'\n")
    edit(
        "maze.py",
        "return rules.BONUS",
        "import keys\n        return float(open('assets/bonus.txt').read())",
    )
    run = train("--name", "a")
    assert list(run["code"]) == ["assets/bonus.txt", *FILES]
    assert train(env="CartPole-v1")["code"] == {}
    write("keys.py", "TOKEN = 'hunter3'\n")
    assert train()["environment_id"] == run["environment_id"]
    write("assets/bonus.txt", "20\n")
    assert train()["environment_id"] != run["environment_id"]
    assert cli.json("rerun", "a")["reward"] == 10
    cli.json("eval", "--from", "a", "--code", "stored", "--episodes", 1, "--trace", "steps.jsonl")
    assert Path("steps.jsonl").read_text()

    cli.json("export", "a", "-o", "a.zip")
    cli.json("import", colleague() / "a.zip")
    write("keys.py", "TOKEN = 'theirs'\n")
    again = cli.json("rerun", "a", "--trust")
    assert (again["reward"], again["code"]) == (10, run["code"])


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("include = ['../x']", "inside that folder"),
        ("include = [3]", "inside that folder"),
        ('include = ["assets\\table.txt"]', "single quotes"),
        ("includes = []", "no setting includes"),
        ("include = 'nothing/*'", "matches no file"),
        ("include = 'large.bin'", "more than 50,000,000 bytes"),
    ],
)
def test_a_mistake_in_the_code_table(cli, table, words):
    write("agentctl.toml", f"[code]\n{table}\n")
    with Path("large.bin").open("wb") as stream:
        stream.truncate(50_000_001)
    outcome = cli.run("train", "sb3", MAZE)
    assert (outcome.status, words in outcome.err) == (2, True), outcome.err
    assert not Path(".agentctl").exists()


def test_diff_and_checkout(cli, train):
    train("--name", "a")
    assert "No difference in: versions, code." in cli.text("runs", "diff", "a")
    set_bonus("100  # [bold]")
    edit("maze.py", "import numpy", "# Tidied.\nimport numpy")
    edit("parts/__init__.py", "", "from parts import unused\n")
    train("--name", "b", "--set", "gamma=0.5")
    between, today = cli.json("runs", "diff", "a", "b"), cli.json("runs", "diff", "a")
    assert between["settings"] == {"set.gamma": [0.99, 0.5]}
    for found in (between, today):
        assert [file["change"] for file in found["code"]] == [
            "reformatted",
            "changed",
            "changed",
            "added",
        ]
    assert "-BONUS = 10\n+BONUS = 100  # [bold]" in cli.text("runs", "diff", "a")

    assert "has another maze.py" in cli.refusal("runs", "checkout", "a", "-o", ".")
    assert "100" in Path("parts/rules.py").read_text()
    for _ in range(2):
        assert cli.json("runs", "checkout", "a", "-o", "old")["files"] == FILES
    assert Path("old/parts/rules.py").read_text() == "BONUS = 10\n"
    Path("linked").mkdir()
    Path("linked/parts").symlink_to(Path("old").absolute())
    cli.refusal("runs", "checkout", "a", "-o", "linked")
    assert not Path("linked/maze.py").exists()


def test_a_diff_takes_a_group_of_one_setting_as_its_lowest_seed(cli, train):
    for name, bonus, seeds in ("before", 10, (0, 1)), ("after", 100, (1, 0)):
        cli.json("runs", "new", name)
        set_bonus(bonus)
        for seed in seeds:
            train("--outer", name, "--seed", seed)
    found = cli.json("runs", "diff", "before", "after")
    assert (found["settings"], [file["path"] for file in found["code"]]) == ({}, ["parts/rules.py"])
    train("--outer", "after", "--set", "gamma=0.5")
    assert "not of one setting" in cli.refusal("runs", "diff", "before", "after")


def test_a_colleague_repeats_a_run_in_an_empty_folder_only_with_trust(cli, train, colleague):
    edit("maze.py", "class Maze", "open('imported', 'w').close()\nclass Maze")
    train("--name", "a")
    assert ", ".join(FILES) in cli.text("export", "a", "-o", "a.zip")
    assert cli.json("export", "a", "-o", "bare.zip", "--no-code")["code"] == []
    assert b"BONUS" not in b"".join(
        map(zipfile.ZipFile("bare.zip").read, zipfile.ZipFile("bare.zip").namelist())
    )
    theirs = colleague()
    cli.json("import", theirs / "bare.zip")
    assert "came without its code" in cli.refusal("rerun", "a", "--trust")
    assert len(cli.json("import", theirs / "a.zip")["updated"]) == 2
    for command in (["rerun", "a"], ["eval", "--from", "a", "--code", "stored"]):
        assert "--trust" in cli.refusal(*command)
    cli.json("runs", "diff", "a")
    assert "--code stored" in cli.refusal("eval", "--from", "a", "--trust")
    assert not Path("imported").exists()
    assert cli.json("rerun", "a", "--trust")["rerun"]["same_weights"]
    assert Path("imported").exists() and cli.json("doctor")["healthy"]


def test_stored_code_needs_trust_even_if_the_spec_names_none(cli, store, train):
    train("--name", "a", env="CartPole-v1")
    train()
    sql(store, "INSERT INTO code_file SELECT 1, path, sha256 FROM code_file WHERE run = 3")
    sql(store, "UPDATE run SET is_trusted = 0")
    assert "its code (maze.py" in cli.refusal("rerun", "a")


@pytest.mark.parametrize(
    "path",
    ["../x.py", "/x.py", "a/../../x.py", "a\\x.py", "C:x.py", ".git/config", "a//b", ".. /x"],
)
def test_a_path_cannot_leave_its_folder(path):
    from agentctl.store.transfer.portable import PortableRun

    run = {"id": "0" * 32, "type": "learn", "status": "lost", "created_at": 0, "ended_at": 0}
    assert PortableRun(**run, code={"a/.b/x.py": "0" * 64}).code
    with pytest.raises(ValueError, match="points outside its folder"):
        PortableRun(**run, code={path: "0" * 64})


def test_code_goes_through_a_server_also_after_the_run(cli, serve, train, colleague):
    train("--name", "a")
    url = serve("server", token="long-secret")
    publish = ["publish", "a", "--to", url, "--token", "long-secret"]
    assert cli.json(*publish, "--no-code")["code"] == []
    theirs = colleague()
    cli.json("pull", "a", "--from", url)
    assert "came without" in cli.refusal("runs", "checkout", "a", "-o", "x")
    assert cli.json(*publish, "--store", theirs / ".agentctl")["code"] == FILES
    cli.json("pull", "a", "--from", url, "--trust")
    assert cli.json("rerun", "a")["reward"] == 10


def test_the_doctor_finds_a_changed_file_and_a_bundle_restores_it(cli, store, train):
    run = train()
    cli.json("export", "last", "-o", "a.zip")
    sql(
        store,
        "UPDATE code_content SET content = CAST('BONUS = 1' AS BLOB) WHERE length(content) = 11",
    )
    assert run["id"] in cli.json("doctor", status=1)["altered_runs"]
    assert "has changed in the store" in cli.refusal("rerun", run["id"])
    cli.json("import", "a.zip")
    assert cli.json("doctor")["healthy"]


@pytest.mark.process
def test_a_queued_seed_runs_the_code_as_the_sweep_began_with_it(cli):
    # The first seed's training does the editing.
    editing = (
        "        if self.np_random_seed == 0:\n            open(%r, 'w').write('BONUS = 100')\n"
    )
    edit(
        "maze.py",
        "        self.steps += 1\n",
        "        self.steps += 1\n" + editing % str(Path("parts/rules.py").absolute()),
    )
    group = cli.json(*unseeded(env=MAZE, steps=32), "--seeds", 3, "--jobs", 1)
    assert Path("parts/rules.py").read_text() == "BONUS = 100"
    runs = [in_full(cli, run) for run in learn_runs(cli)]
    assert [(run["reward"], run["code"]) for run in runs] == [(10, group["code"])] * 3


@pytest.mark.process
def test_a_failed_experiment_goes_on_with_the_fix_and_keeps_its_finished_seeds(cli):
    edit(
        "maze.py",
        "        self.steps += 1\n",
        "        self.steps += 1\n        assert self.np_random_seed != 1\n",
    )
    group = cli.json(*unseeded(env=MAZE, steps=32), "--seeds", 2, "--jobs", 1, status=1)
    edit("maze.py", "!= 1", "!= 9")
    resumed = cli.json("resume", group["id"], "--jobs", 1)
    assert resumed["status"] == "finished" and resumed["code"] != group["code"]
    runs = [(run["seed"], run["status"]) for run in learn_runs(cli)]
    assert runs == [(0, "finished"), (1, "failed"), (1, "finished")]


def test_a_rerun_on_current_code_has_the_protocol_of_a_new_evaluation(cli, project):
    command = ["eval", "--baseline", "random", "--env", "maze:Maze", "--episodes", 2]
    old = cli.json(*command)
    edit("maze.py", "self.steps == 4", "self.steps == 5")
    forget_project()
    again = cli.json("rerun", old["id"], "--code", "current")
    assert again["protocol_id"] == cli.json(*command)["protocol_id"] != old["protocol_id"]
