"""Which files count as a run's code, and which copy of them it gets."""

import importlib
import zipfile
from pathlib import Path

import gymnasium
import pytest
from gated_runs import unseeded
from own_project import edit, forget_project, make_project, set_bonus, write

from agentctl import api

pytestmark = pytest.mark.slow

MAZE = "maze:Maze"
FILES = ["maze.py", "parts/__init__.py", "parts/rules.py"]
LATE_BONUS = "return __import__('importlib').import_module('late').BONUS"
REGISTER = """\
import gymnasium
gymnasium.register("OwnMaze-v0", entry_point="maze:Maze", max_episode_steps=7)
"""


@pytest.fixture(autouse=True)
def project():
    make_project()
    yield
    forget_project()
    gymnasium.registry.pop("OwnMaze-v0", None)


@pytest.fixture
def train(cli):
    return lambda *flags, env=MAZE, **basics: cli.train(*flags, env=env, steps=32, **basics)


def take_arguments():
    edit("maze.py", "(gym.Env):\n", "(gym.Env):\n    def __init__(self, **_): pass\n")


def test_a_files_name_in_an_argument_is_no_module(train):
    take_arguments()
    write("unused.py", "import sys, csv\nsys.path\nclass Hard: pass\nopen('ran', 'w').close()\n")
    assert list(train("--env-arg", "file=unused.csv")["code"]) == FILES
    assert not Path("ran").exists()
    assert "unused.py" in train("--env-arg", "task=unused.Hard")["code"]


def test_an_included_file_that_is_edited_in_training_does_not_reach_the_evaluation(train):
    write("agentctl.toml", "[code]\ninclude = ['bonus.txt']\n")
    write("bonus.txt", "10")
    edit("maze.py", "return rules.BONUS", "return float(open('bonus.txt').read())")
    write(
        "late.py",
        "from stable_baselines3.common.callbacks import BaseCallback\n"
        "class Edit(BaseCallback):\n"
        "    def _on_step(self): return True\n"
        "    def _on_training_end(self): open('bonus.txt', 'w').write('100')\n",
    )
    run = train("--callback", "late.Edit")
    assert run["reward"] == 10
    assert any(note.startswith("Edited during the run: bonus.txt") for note in run["notes"])


def test_exclude_takes_a_package_and_an_included_module_by_name(train):
    rules = "include = ['shaping', 'keys.xml']\nexclude = ['parts.secrets', 'shaping.b', 'keys']"
    write("agentctl.toml", f"[code]\n{rules}\n")
    for path in ("parts/secrets/__init__.py", "parts/secrets/aws.py", "keys.xml"):
        write(path, "")
    write("shaping/a.py", "")
    write("shaping/b.py", "")
    edit("maze.py", "import numpy", "import parts.secrets.aws\nimport numpy")
    assert list(train()["code"]) == ["keys.xml", *FILES, "shaping/a.py"]


def test_a_file_that_is_excluded_later_is_neither_run_nor_sent(cli, train):
    write("keys.py", "KEY = 1\n")
    edit("maze.py", "return rules.BONUS", "return keys.KEY")
    edit("maze.py", "import numpy", "import keys\nimport numpy")
    train("--name", "a")
    write("agentctl.toml", "[code]\nexclude = ['keys.py']\n")
    write("keys.py", "KEY = 22\n")
    forget_project()
    again = cli.json("rerun", "a")
    assert (again["reward"], list(again["code"])) == (22, FILES)
    assert "stored keys.py, which [code] exclude names" in cli.refusal("export", "a", "-o", "a.zip")
    assert "exclude names" in cli.refusal("publish", "a", "--to", "http://127.0.0.1:1")
    cli.json("export", "a", "-o", "a.zip", "--no-code")
    assert not [name for name in zipfile.ZipFile("a.zip").namelist() if name.startswith("code/")]
    cli.json("export", again["id"], "-o", "b.zip")
    Path("keys.py").unlink()
    forget_project()
    assert "which [code] exclude kept out" in cli.refusal("rerun", again["id"])


def test_a_wildcard_takes_no_hidden_file_and_no_store(train):
    write("agentctl.toml", "[code]\ninclude = ['data/*', 'data/.level']\n")
    for path in ("a.txt", ".env", ".level", ".git/config", "runs/agentctl.db", "runs/x/model.zip"):
        write(f"data/{path}", "")
    assert list(train()["code"]) == ["data/.level", "data/a.txt", *FILES]


def test_a_changed_module_that_was_not_hashed_does_not_replace_the_score(cli, train):
    write("late.py", "BONUS = 10\n")
    edit("maze.py", "return rules.BONUS", LATE_BONUS)
    run = train("--name", "a")
    same = cli.json("eval", "--from", "a", "--episodes", 2)
    assert same["environment_id"] == run["environment_id"]
    write("late.py", "BONUS = -500\n")
    forget_project()
    today = cli.json("eval", "--from", "a", "--episodes", 2)
    assert cli.json("rerun", today["id"])["environment_id"] == today["environment_id"]
    assert sorted(row["mean_reward"] for row in cli.json("leaderboard")) == [-500, 10]


@pytest.mark.process
def test_a_queued_seed_gets_a_late_module_as_it_was(cli):
    write("late.py", "BONUS = 10\n")
    edit("maze.py", "(gym.Env):\n", "(gym.Env):\n    def __init__(self): self.bonus()\n")
    late = str(Path("late.py").absolute())
    editing = f"if hasattr(self, 'seen'): open({late!r}, 'w').write('BONUS = 1000')"
    edit("maze.py", "return rules.BONUS", f"{editing}\n        self.seen = 1\n        {LATE_BONUS}")
    cli.json(*unseeded(env=MAZE, steps=32), "--seeds", 2, "--jobs", 1)
    assert Path("late.py").read_text() == "BONUS = 1000"
    assert [run["reward"] for run in cli.json("runs", "list", "--type", "learn")] == [10, 10]


def test_the_module_that_registers_an_id_is_env_code(cli, train, monkeypatch):
    def as_a_new_process():
        forget_project()
        del gymnasium.registry["OwnMaze-v0"]

    write("late.py", REGISTER)
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("late")
    run = train("--name", "a", env="OwnMaze-v0")
    assert list(run["code"]) == ["late.py", *FILES]
    edit("late.py", "=7", "=88")
    as_a_new_process()
    assert cli.json("eval", "--from", "a")["environment_id"] != run["environment_id"]
    as_a_new_process()
    assert cli.json("rerun", "a")["environment_id"] == run["environment_id"]


def test_the_arguments_of_an_id_that_a_notebook_registers_count(train):
    take_arguments()
    env_id = "CellMaze-v0"

    def identifier(size):
        gymnasium.register(env_id, entry_point=MAZE, kwargs={"size": size, "f": lambda: 0})
        try:
            return train(env=env_id, episodes=0)["environment_id"]
        finally:
            del gymnasium.registry[env_id]

    assert identifier(1) == identifier(1) != identifier(2)


def test_the_api_warns_of_changed_code(train):
    train("--name", "a")
    set_bonus(100)
    with pytest.warns(UserWarning, match="parts/rules.py. Today's code is used"):
        assert api.evaluate("a", episodes=1).reward == 100
