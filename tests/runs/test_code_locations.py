"""The user's code is found wherever it lives: in another folder, a package or a script."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from own_project import edit, forget_project, make_project, set_bonus, write

from agentctl import api

pytestmark = pytest.mark.slow
MAZE = "maze:Maze"
FILES = ["maze.py", "parts/__init__.py", "parts/rules.py"]


@pytest.fixture(autouse=True)
def project():
    make_project()
    yield
    forget_project()


@pytest.fixture
def train(cli):
    return lambda *flags, env=MAZE, **basics: cli.train(*flags, env=env, steps=32, **basics)


@pytest.mark.parametrize("is_shadowing", [False, True])
def test_a_module_from_a_folder_that_the_env_puts_on_the_path(
    cli, train, tmp_path_factory, monkeypatch, is_shadowing
):
    common = tmp_path_factory.mktemp("common")
    write(common / "late.py", "EXTRA = 5\n")
    if is_shadowing:
        write("late.py", "EXTRA = -1\n")
    lines = f"import sys\nsys.path.insert(0, {str(common)!r})\nfrom late import EXTRA\n"
    write("parts/rules.py", f"{lines}BONUS = EXTRA\n")

    def as_a_new_process(*command):
        forget_project()
        monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(common)])
        return cli.json(*command)

    monkeypatch.setattr(sys, "path", list(sys.path))
    run = train("--name", "a")
    assert (run["reward"], "late.py" in run["code"]) == (5, True)
    assert as_a_new_process("eval", "--from", "a")["environment_id"] == run["environment_id"]
    assert not as_a_new_process("runs", "diff", "a")["code"]
    assert as_a_new_process("rerun", "a")["environment_id"] == run["environment_id"]
    write(common / "late.py", "EXTRA = 70\n")
    assert "+EXTRA = 70" in str(as_a_new_process("runs", "diff", "a")["code"])
    assert as_a_new_process("rerun", "a")["reward"] == 5
    today = as_a_new_process("eval", "--from", "a")
    assert (today["reward"], today["environment_id"] != run["environment_id"]) == (70, True)


def test_an_editable_install_is_own_and_an_installed_package_has_a_version(
    cli, train, tmp_path_factory, monkeypatch
):
    source, site = tmp_path_factory.mktemp("src"), tmp_path_factory.mktemp("site")
    shutil.move("parts", source)
    write(site / "keys/__init__.py", "")
    write(site / "Key_Ring-1.5.dist-info/METADATA", "Name: Key_Ring\nVersion: 1.5\n")
    write(site / "Key_Ring-1.5.dist-info/RECORD", "keys/__init__.py,,\n")
    for folder in (source, site):
        monkeypatch.syspath_prepend(folder)
    edit("maze.py", "import numpy", "import keys\nimport numpy")
    run = train()
    assert list(run["code"]) == FILES
    versions = run["provenance"]["versions"]
    assert (versions["key-ring"], "ale-py" in versions) == ("1.5", False)
    assert "box2d" in train(env="LunarLander-v3", episodes=0)["provenance"]["versions"]


def test_a_recorded_script_keeps_its_envs_code(cli, monkeypatch):
    from stable_baselines3 import PPO

    monkeypatch.syspath_prepend(Path.cwd())
    model = PPO(
        "MlpPolicy", importlib.import_module("maze").Maze(), n_steps=32, batch_size=32, seed=0
    )
    model.learn(32, callback=api.RecordingCallback("script"))
    assert list(cli.json("runs", "show", "script")["code"]) == FILES
    set_bonus(100)
    assert cli.json("rerun", "script")["rerun"]["same_rewards"]


SCRIPT = """\
import gymnasium, maze
from agentctl import api

class Hard(maze.Maze):
    LEVEL = 1

gymnasium.register("Hard-v0", entry_point=Hard)
api.train("Hard-v0", steps=32, set={"n_steps": 32, "batch_size": 32}, eval_episodes=0, name="a")
"""


@pytest.mark.process
def test_a_script_that_defines_the_env_is_compared_with_that_script(cli):
    write("study.py", SCRIPT)
    subprocess.run([sys.executable, "study.py"], check=True)
    assert "__main__.py" in cli.json("runs", "show", "a")["code"]
    assert not cli.json("runs", "diff", "a")["code"]
    assert "only the same script" in cli.refusal("rerun", "a")
    edit("study.py", "LEVEL = 1", "LEVEL = 2")
    assert "-    LEVEL = 1\n+    LEVEL = 2" in cli.text("runs", "diff", "a")
