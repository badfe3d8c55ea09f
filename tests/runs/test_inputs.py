"""What an env reads beside its code makes it another env when it changes."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest
from helpers import quick
from own_project import edit, forget_project, write

from agentctl import api
from agentctl.agents.user_code import file_hashes

pytestmark = pytest.mark.usefixtures("project")
MAZE, SHOP = "maze:Maze", "fault_envs:Shop"
IMPORTS = "import os, sqlite3\nfrom pathlib import Path\nimport gymnasium as gym"


def maze_with(bonus, top="", init="pass"):
    edit("maze.py", "import gymnasium as gym", IMPORTS)
    edit("maze.py", "class Maze(gym.Env):", f"{top}\nclass Maze(gym.Env):")
    edit(
        "maze.py", "    def reset(", f"    def __init__(self, **k):\n        {init}\n    def reset("
    )
    edit("maze.py", "rules.BONUS", bonus)


def baseline(cli, *flags, env=MAZE):
    return cli.json("eval", "--baseline", "random", "--env", env, "--episodes", 1, *flags)


def inputs_of(run):
    return list(run["spec"]["environment"].get("inputs", ()))


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ({"bonus": "self.b", "init": "self.b = np.loadtxt('days/1.txt')"}, "days/1.txt"),
        ({"bonus": "B", "top": "B = float((Path('days') / '1.txt').read_text())"}, "days/1.txt"),
        (
            {"bonus": "self.steps > 3 and float(open(f'days/{self.steps - 3}.txt').read())"},
            "days/*.txt",
        ),
        (
            {
                "bonus": "self.b",
                "init": "self.b = sum(np.loadtxt(f) for f in Path('days').iterdir())",
            },
            "days/*.txt",
        ),
    ],
    ids=["constructor", "import", "last step", "folder"],
)
def test_a_changed_file_makes_another_env(cli, code, name):
    maze_with(**code)
    write("days/1.txt", "5")
    first, same = baseline(cli), baseline(cli)
    write("days/1.txt", "7")
    changed = baseline(cli)
    assert inputs_of(first) == [f"file {name}"]
    assert (first["reward"], changed["reward"]) == (5, 7)
    assert first["protocol_id"] == same["protocol_id"] != changed["protocol_id"]
    assert list(cli.json("runs", "diff", first["id"], changed["id"])["inputs"]) == [f"file {name}"]


def test_old_and_new_data_are_not_pooled_and_each_command_names_the_change(cli, monkeypatch):
    write("prices.csv", "10")
    old = cli.train("--name", "old", env=SHOP)
    assert cli.json("rerun", "old")["setting_id"] == old["setting_id"]
    write("prices.csv", "1000")
    assert "file prices.csv" in cli.refusal("rerun", "old")
    assert "file prices.csv" in cli.text("runs", "diff", "old")
    assert "file prices.csv" in cli.run("eval", "--from", "old").err
    assert cli.json("rerun", "old", "--code", "current")["reward"] == 1000
    monkeypatch.setenv("SHOP_SCALE", "2")
    cli.train("--seed", 1, "--name", "scaled", env=SHOP)
    rows = [row for row in cli.json("leaderboard") if row["episode_count"] == 2]
    assert sorted((row["mean_reward"], row["n"]) for row in rows) == [(10, 1), (1000, 1), (2000, 1)]
    assert list(cli.json("runs", "diff", "old", "scaled")["inputs"]) == [
        "file prices.csv",
        "variable SHOP_SCALE",
    ]
    write("prices.csv", "10")
    assert "variable SHOP_SCALE" in cli.refusal("rerun", "old")


def test_a_resume_needs_the_data_that_the_run_began_with(cli):
    write("prices.csv", "10")
    stopped = cli.train("--wrapper", "resume_envs.Tripwire(at=[20])", env=SHOP, status=130)
    write("prices.csv", "11")
    assert "file prices.csv" in cli.refusal("resume", "last")
    assert cli.json("resume", "last", "--code", "current")["setting_id"] != stopped["setting_id"]


def test_data_that_changes_during_a_run_gives_its_score_to_the_new_env(cli):
    write("prices.csv", "10")
    write("shaping.py", EDITING)
    run = cli.train("--callback", "shaping.Edits", env=SHOP)
    assert "Changed during the run: file prices.csv" in run["notes"][-1]
    assert run["evaluation"]["environment_id"] == baseline(cli, env=SHOP)["environment_id"]
    assert run["evaluation"]["environment_id"] != run["environment_id"]


EDITING = """
from stable_baselines3.common.callbacks import BaseCallback
class Edits(BaseCallback):
    def _on_step(self):
        return open("prices.csv", "w").write("11")
"""


def test_an_argument_names_a_file_that_no_audit_event_shows(cli):
    write("arm.xml", "<arm/>")
    assert inputs_of(baseline(cli, "--env-arg", "model=arm.xml", env=maze_with("1") or MAZE)) == [
        "file arm.xml"
    ]


def test_outputs_secrets_and_the_machines_variables_are_no_inputs(cli, monkeypatch):
    reads = "[os.getenv(n) for n in ('BROKER_TOKEN', 'SLURM_JOB_ID')], open('.env').close()"
    maze_with("open(self.k['path'], 'a').write('.')", init=f"self.k = k; {reads}")
    for name in "trades.csv", "notes.txt", ".env":
        write(name, "x")
    monkeypatch.setenv("BROKER_TOKEN", "s3cr3t-8f2a91c4")
    run = baseline(cli, "--env-arg", "path=trades.csv", "--env-arg", "log_file=notes.txt")
    assert inputs_of(run) == []
    # Only the evaluation's own four steps have written.
    assert Path("trades.csv").read_text() == "x...."


def test_an_included_file_is_stored_and_no_input(cli):
    write("prices.csv", "10")
    write("agentctl.toml", '[code]\ninclude = ["prices.csv"]\n')
    assert inputs_of(cli.train(env=SHOP)) == ["variable SHOP_SCALE"]
    write("prices.csv", "11")
    assert cli.json("rerun", "last")["reward"] == 10


def test_another_version_of_an_installed_env_is_another_env(cli, monkeypatch, tmp_path_factory):
    site = tmp_path_factory.mktemp("venv") / "site-packages"
    write(site / "late.py", "from fault_envs import Plain\nclass Env(Plain): pass\n")
    metadata = site / "late-1.0.dist-info" / "METADATA"
    write(metadata, "Name: late\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(site)
    first = baseline(cli, env="late:Env")
    edit(metadata, "1.0", "1.1")
    second = baseline(cli, env="late:Env")
    assert first["protocol_id"] != second["protocol_id"]
    assert cli.json("runs", "diff", first["id"], second["id"])["inputs"] == {
        "package late": ["1.0", "1.1"]
    }


def test_a_large_file_is_read_again_only_when_it_has_changed(cli, monkeypatch):
    monkeypatch.setenv("AGENTCTL_CACHE_DIR", "cache")
    monkeypatch.setattr(file_hashes, "SETTLING_SECONDS", -1)
    reads, read = [], file_hashes._read
    monkeypatch.setattr(file_hashes, "_read", lambda files: reads.append(1) or read(files))
    write("prices.csv", "1" + " " * 5 * 2**20)
    first, second = baseline(cli, env=SHOP), baseline(cli, env=SHOP)
    assert (len(reads), first["protocol_id"]) == (1, second["protocol_id"])
    write("prices.csv", "2" + " " * 5 * 2**20)
    assert baseline(cli, env=SHOP)["protocol_id"] != first["protocol_id"]


def test_what_a_module_read_before_agentctl_was_called_counts(cli, monkeypatch):
    maze_with("B", top="PATH = 'prices.csv'\nRAW = np.loadtxt(PATH)\nB = float(RAW)")
    write("prices.csv", "10")
    by_command = baseline(cli)
    forget_project()
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("maze")
    run = api.evaluate(baseline="random", env=MAZE, episodes=1)
    assert run.protocol_id == by_command["protocol_id"]


def test_a_constant_that_was_set_in_memory_makes_another_env(cli):
    before = baseline(cli)
    sys.modules["parts.rules"].BONUS = 3
    patched = baseline(cli)
    assert (patched["reward"], inputs_of(patched)) == (3, ["value parts.rules.BONUS"])
    assert patched["protocol_id"] != before["protocol_id"]
    forget_project()
    assert "value parts.rules.BONUS" in cli.refusal("rerun", patched["id"])


@pytest.mark.parametrize(
    ("lines", "scores", "is_input"),
    [
        ("for PAY in (1, 2): play()", [1, 2], True),
        ("for PAY in np.linspace(1, 2, 2): play()", [1, 2], True),
        ("PAY = 1; play(); PAY = 2; play()", [1, 2], True),
        ("PAY = 1; play(); PAY += 1; play()", [1, 2], True),
        ("def go(pay):\n global PAY; PAY = pay; play()\ngo(1); go(2)", [1, 2], True),
        ("PAY = int(np.sqrt(4)); play()", [2], True),
        ("PAY = 2; print(PAY); play()", [2], False),
        ("ONE, _ = 1, 0; PAY = ONE * 2; play()", [2], False),
        ("PAY = 2\nfor real in (1, 2): play()", [2, 2], False),
    ],
)
def test_a_variable_that_a_script_rebinds_is_an_input(monkeypatch, lines, scores, is_input):
    runs = []

    def play():
        runs.append(api.evaluate(baseline="random", env="__main__:Env", episodes=1))

    source = (
        "import numpy as np, judged_envs\nclass Env(judged_envs.Level):\n"
        f" def step(self, a): return super().step(a)[0], PAY.real, True, False, {{}}\n{lines}"
    )
    write("study.py", source)
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    vars(main).update(__file__=str(Path("study.py").absolute()), play=play)
    exec(compile(source, main.__file__, "exec"), vars(main))  # noqa: S102
    assert [run.reward for run in runs] == scores
    assert len({run.protocol_id for run in runs}) == len(set(scores))
    assert ("value __main__.PAY" in runs[0].spec["environment"].get("inputs", ())) == is_input


def test_an_edit_to_a_class_in_a_notebook_makes_another_env(monkeypatch):
    def run_cell(pay):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        cell = (
            f"import fault_envs\nclass Env(fault_envs.Plain):\n def reward(self, a): return {pay}"
        )
        exec(cell, vars(main))  # noqa: S102
        return api.evaluate(baseline="random", env="__main__:Env", episodes=1).protocol_id

    assert run_cell(1) == run_cell(1) != run_cell(2)


@pytest.mark.parametrize("edited", ["maze.py", "rules.txt"])
def test_what_stored_code_writes_is_in_the_project(cli, edited):
    report = "Path(__file__).with_name('report.txt').write_text('done')"
    nested = "os.makedirs('out', exist_ok=True), Path('out/log.txt').write_text('log')"
    maze_with(f"len([{report}, {nested}])")
    write("rules.txt", "first")
    write("agentctl.toml", '[code]\ninclude = ["rules.txt"]\n')
    cli.json(*quick(MAZE))
    Path("report.txt").unlink()
    Path("out/log.txt").unlink()
    Path("out").rmdir()
    today = Path(edited).read_text() + "# A comment.\n"
    write(edited, today)
    cli.json("rerun", "last")
    assert (Path("report.txt").read_text(), Path("out/log.txt").read_text()) == ("done", "log")
    assert Path(edited).read_text() == today


def test_a_module_that_is_run_from_its_path_is_an_input_also_from_pythons_cache(cli, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    loading = "s = u.spec_from_file_location('x', 'tasks/a.py'); self.m = u.module_from_spec(s)"
    maze_with(
        "self.m.B",
        top="import importlib.util as u",
        init=f"{loading}; s.loader.exec_module(self.m)",
    )
    write("tasks/a.py", "B = 4")
    assert inputs_of(baseline(cli)) == inputs_of(baseline(cli)) == ["file tasks/a.py"]


def test_an_edit_to_a_module_without_a_pyc_is_noticed(cli, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module("maze")
    edit("maze.py", "rules.BONUS", "77")
    assert baseline(cli)["reward"] == 77


def test_an_installed_package_registers_its_well_known_ids(cli, monkeypatch, tmp_path_factory):
    site = tmp_path_factory.mktemp("venv") / "site-packages"
    registering = "gymnasium.register('MiniGrid-Empty-5x5-v0', 'fault_envs:Plain')"
    write(site / "minigrid.py", f"import gymnasium\n{registering}")
    monkeypatch.syspath_prepend(site)
    try:
        assert baseline(cli, env="MiniGrid-Empty-5x5-v0")["reward"] == 1
    finally:
        del sys.modules["minigrid"], gymnasium.registry["MiniGrid-Empty-5x5-v0"]


def test_a_file_whose_name_an_episode_works_out_stands_for_all_like_it(cli):
    maze_with("float(open(f\"data/{self.np_random.choice(['A', 'B'])}.csv\").read())")
    write("data/A.csv", "1"), write("data/B.csv", "1")
    assert inputs_of(baseline(cli)) == ["file data/*.csv"]


@pytest.mark.parametrize(
    "code",
    [
        {
            "bonus": "load('p.txt')",
            "top": "import functools\n@functools.cache\ndef load(name):\n"
            "    return float(open(name).read())",
        },
        {
            "bonus": "self.b",
            "init": "self.b = np.load('kept.npy') if os.path.exists('kept.npy') else "
            "np.loadtxt('p.txt'); np.save('kept.npy', self.b)",
        },
        {"bonus": "open('env.log', 'a').write('x') and float(open('p.txt').read())"},
    ],
    ids=["cache in memory", "cache on disk", "log before the read"],
)
def test_a_cache_or_a_log_does_not_hide_the_data(cli, code):
    maze_with(**code)
    write("p.txt", "5")
    assert inputs_of(baseline(cli)) == inputs_of(baseline(cli)) == ["file p.txt"]


@pytest.mark.parametrize(
    "code",
    [
        {"bonus": "open(self.trades, 'a').write('x')", "init": "self.trades = 'trades.csv'"},
        {
            "bonus": "self.db.execute('insert into e values (1)') and self.db.commit() or 1",
            "init": "self.db = sqlite3.connect('e.db'); self.db.execute('create table if not exists e(a)')",  # noqa: E501
        },
    ],
    ids=["file", "database"],
)
def test_what_episodes_write_is_no_input_of_the_next_run(cli, code):
    maze_with(**code)
    assert inputs_of(baseline(cli)) == inputs_of(baseline(cli)) == []


@pytest.mark.process
def test_an_env_may_fork_as_it_is_made(cli):
    maze_with("3", init="os.waitpid(os.fork() or os._exit(0), 0)")
    assert baseline(cli)["reward"] == 3


@pytest.mark.parametrize(
    ("file", "what"), [("a", "training env"), ("b", "validation and test env"), ("all", "env")]
)
def test_a_changed_file_is_said_to_change_the_envs_that_read_it(cli, file, what):
    maze_with("self.b", init="self.b = np.loadtxt(k['part'] + '.txt') + np.loadtxt('all.txt')")
    for name in ("a", "b", "all"):
        write(f"{name}.txt", "1")
    flags = "--env-arg", "part=a", "--eval-env-arg", "part=b", "--test-env-arg", "extra=1"
    run = cli.train(*flags, env=MAZE)
    write(f"{file}.txt", "20")
    assert f"That makes it another {what}." in cli.run("eval", "--from", run["id"]).err
