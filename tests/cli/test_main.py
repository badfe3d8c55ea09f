"""What holds for every command: its output, its imports and its completion."""

import math
import os
import subprocess
import sys

import pytest
from helpers import quick

from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter


def test_json_stays_one_document_when_the_env_prints_or_the_input_is_bad(cli):
    outcome = cli.run(*quick(), "--env-arg", "chatty=true", "--json")
    assert "from Python" in outcome.err
    assert "from below Python" in outcome.err
    assert outcome.out.count("\n") == 1
    assert "Unknown environment" in cli.json("train", "sb3", "Nope-v0", status=2)["error"]
    assert "--nope" in cli.json("runs", "list", "--nope", status=2)["error"]


@pytest.mark.process
def test_comparing_and_showing_groups_needs_numpy_but_no_rl_library(cli):
    cli.json("runs", "new", "all")
    cli.train("--outer", "all")
    script = """
import sys
from agentctl.cli.main import main
commands = ["compare all", "compare all --json", "runs show all", "runs plot all"]
assert [main(command.split()) for command in commands] == [0] * 4
assert not {"torch", "gymnasium", "numba"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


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
@pytest.mark.process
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


@pytest.mark.process
def test_the_shell_completes_commands_and_runs(cli):
    cli.json("runs", "new", "study")

    def complete(words):
        variables = {"_AGENTCTL_COMPLETE": "complete_bash", "COMP_WORDS": words}
        variables["COMP_CWORD"] = str(words.count(" "))
        return cli.start(env=os.environ | variables).communicate()[0].split()

    assert complete("agentctl lea") == ["leaderboard"]
    assert complete("agentctl eval --from stu") == ["study"]


@pytest.mark.process
def test_a_closed_pipe_is_no_error(cli, store):
    writer = RunWriter(store, RunFacts(type="learn"))
    for step in range(20_000):
        writer.add_episode(step, math.pi, 1, None, "terminated")
    writer.end("finished")
    process = cli.start("runs", "episodes", "last", "--csv")
    assert process.stdout.readline().startswith("index,")
    process.stdout.close()
    assert process.stderr.read() == ""
