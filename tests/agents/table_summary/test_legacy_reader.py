"""A run whose table the first reader has read still finds that table unchanged."""

import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
from helpers import quick

from agentctl.agents.specs.recipes import TABLE_SUMMARY
from agentctl.agents.specs.stored import identifier
from agentctl.agents.table_summary.env import TableSummary

ROWS = [(n % 7, n * 3 % 11, "✓✗"[n % 2], f"2024-03-{n % 28 + 1:02} 10:00:00+02") for n in range(60)]
# Each table with the hash of the facts that agentctl 0.1 stored for it.
TABLES = {
    "garbled": (
        "a,b,mark\n" + "".join(f"{a},{b},{mark}\n" for a, b, mark, _ in ROWS),
        "25946e993833",
    ),
    "total": (
        "k,a,b\n" + "".join(f"x,{a},{b}\n" for a, b, *_ in ROWS) + "Total,174,298\n",
        "2a355dd9a675",
    ),
    "fence": (
        "```\nk,a\n" + "".join(f"v{b % 3},{a}\n" for a, b, *_ in ROWS) + "```\n",
        "1fc8262057a7",
    ),
    "quotes": (
        '"a", "b, c"\n' + "".join(f"{a}, {b}, {a % 2}\n" for a, b, *_ in ROWS),
        "8b165ee40996",
    ),
    "offsets": ("a,at\n" + "".join(f"{a},{at}\n" for a, *_, at in ROWS), "e02777d17300"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_the_legacy_reader_gives_the_facts_that_were_stored(name):
    text, stored = TABLES[name]
    Path("t.csv").write_text(text, "utf-8")
    assert identifier(TableSummary("t.csv", legacy_reader=True).data_facts())[:12] == stored


@pytest.mark.slow
@pytest.mark.parametrize("name", ["garbled", "total"])
def test_a_run_of_the_first_reader_can_be_scored_repeated_resumed_and_continued(
    cli, monkeypatch, name
):
    text, stored = TABLES[name]
    Path("t.csv").write_text(text, "utf-8")
    line = [*quick(TABLE_SUMMARY), "--env-arg", "table=t.csv", "--env-arg", "steps=4"]
    named = [*line, "--name", "old", "--resume"]
    with monkeypatch.context() as first_release:
        first_release.setitem(gym.spec(TABLE_SUMMARY).kwargs, "legacy_reader", True)
        old = cli.json(*named)
        # Each step of the env takes 1,000 seconds, so time runs out in the middle.
        steps, step = [], TableSummary.step
        first_release.setattr(TableSummary, "step", lambda *args: steps.append(1) or step(*args))
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000 * len(steps))
        first_release.setattr("agentctl.system.signals.time", clock)
        stopped = cli.json(*line, "--steps", 128, "--max-time", "40000s", status=75)
    recipe = old["spec"]["environment"]
    assert identifier(recipe["facts"])[:12] == stored
    assert recipe["args"] == {"table": "t.csv", "steps": 4}

    scored = cli.json("eval", "--from", old["id"], "--episodes", 2)
    assert scored["reward"] == old["reward"]
    assert scored["protocol_id"] == old["evaluation"]["protocol_id"]
    assert cli.run("rerun", old["id"]).status == 0
    assert cli.json("resume", stopped["id"])["status"] == "finished"
    assert cli.json(*named)["id"] == old["id"]
    child = cli.json("train", "sb3", "--from", old["id"])
    assert child["spec"]["environment"] == recipe
    assert cli.json(*line)["spec"]["environment"]["facts"]["data"] != recipe["facts"]["data"]

    Path("t.csv").write_text(text.replace("0,0", "1,0", 1), "utf-8")
    assert "The data has changed" in cli.refusal("eval", "--from", old["id"])
    assert "The data has changed" in cli.refusal(*named)
