"""Every view keeps a user's text as it is, and fits the terminal."""

import csv
import io

import pytest
from helpers import quick

from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter
from agentctl.views.progress.pool import PoolTable

AWKWARD = "[bold]x[/] :smile: '; DROP TABLE run; -- é日本"


def listed(cli, *flags):
    return [run["name"] for run in cli.json("runs", "list", *flags)]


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


@pytest.mark.slow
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


def test_a_line_break_in_a_message_is_a_line_break(cli, store, capfd):
    plan = cli.text(*quick(algo="trpo"), "--dry-run")
    assert "\n\nEngine stock: " in plan and "\\n" not in plan

    writer = RunWriter(store, RunFacts(type="learn"))
    writer.add_note("Skipped it.\nTry \x1b[2J.")
    writer.end("finished")
    shown = [line.split() for line in cli.text("runs", "show", "last").splitlines()]
    assert ["note", "Skipped", "it."] in shown and ["Try", "\\x1b[2J."] in shown

    PoolTable().remark("One.\nTwo \x1b[2J.")
    assert capfd.readouterr().err == "One.\nTwo \\x1b[2J.\n"
