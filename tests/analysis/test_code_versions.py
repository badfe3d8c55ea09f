"""Rankings say which version of the user's code is behind each figure."""

import pytest
from own_project import edit, forget_project, make_project, set_bonus, write

from agentctl import api
from agentctl.store.read import queries

pytestmark = pytest.mark.slow

MAZE = "maze:Maze"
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


def line(*flags):
    short = "--steps 64 --set n_steps=16 --set batch_size=16 --set n_epochs=1 --eval-episodes 1"
    return "train", "sb3", MAZE, *short.split(), *flags


@pytest.mark.parametrize("recent", [1, 200])
def test_a_requeued_run_dates_its_code_from_its_start(cli, monkeypatch, recent):
    monkeypatch.setattr(queries, "_RECENT_RUNS", recent)
    cli.json(*line("--name", "old"))
    set_bonus(22)
    requeued = line("--name", "new", "--resume")
    cli.run(*requeued, "--max-time", "0.001s")
    set_bonus(333)
    new = cli.json(*requeued)
    assert new["model_input_run"]
    cli.json("rerun", "old")
    assert [row["mean_reward"] for row in cli.json("leaderboard")] == [22, 10]
    assert cli.json("runs", "show", f"best:{MAZE}")["id"] == new["id"]
    assert "started from" not in cli.text("leaderboard")


def test_pooled_copies_of_an_unhashed_module_get_a_note(cli):
    # Only with the seeds of real episodes, which planning does not play.
    late = "__import__('late').BONUS if self.np_random_seed else 0"
    edit("maze.py", "rules.BONUS", late)
    with api.open_run(name="arm"):
        pass
    for seed, text in enumerate(["BONUS = 1", "BONUS = 1  # The same.", "BONUS = 1000"]):
        assert seed < 2 or "late.py" not in cli.text("leaderboard")
        write("late.py", text)
        forget_project()
        cli.json(*line("--seed", seed, "--outer", "arm"))
    for text in (cli.text("leaderboard"), cli.text("compare", "arm")):
        assert "different copies of late.py" in text
        assert "[code] include" in text


def test_a_score_with_other_agent_code_is_explained(cli):
    write("shaping.py", SHAPING)
    run = cli.json(*line("--connector", "shaping.Scale"))
    assert "agent code" not in cli.text("leaderboard")
    edit("shaping.py", "* 2", "* 300")
    cli.json("eval", "--from", run["id"])
    text = cli.text("leaderboard")
    assert text.count("was scored with other agent code") == 1
    assert "different copies" not in text


@pytest.mark.parametrize("flags", [(), pytest.param(("--seeds", 1), marks=pytest.mark.process)])
def test_a_finished_name_says_that_its_code_has_changed(cli, flags):
    requeued = line("--name", "done", "--resume", *flags)
    cli.json(*requeued)
    assert "Changed" not in cli.run(*requeued).err
    set_bonus(333)
    said = " ".join(cli.run(*requeued).err.split())
    assert "parts/rules.py. To train today's code, use another --name." in said
    assert "Using its stored code" not in said
