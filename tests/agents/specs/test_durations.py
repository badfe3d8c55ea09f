"""Lengths of time, and where a time limit can come from."""

import math
from datetime import timedelta
from pathlib import Path

import pytest
from helpers import quick

from agentctl.agents.specs.durations import duration
from agentctl.config.file import find_config


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *{"90s": 90, "15m": 900, "2h": 7200, "1h30m": 5400, "1.5H": 5400, "1d 2h": 93_600}.items(),
        *{"2:00:00": 7200, "5:30": 330, "1-12": 129_600, "1-00:01:02": 86_462}.items(),
        (2.5, 2.5),
        (timedelta(minutes=1), 60),
    ],
)
def test_a_time_is_read_as_people_or_slurm_write_it(given, seconds):
    assert duration(given) == seconds


@pytest.mark.parametrize("text", ["30", "", "0s", "-5m", "30m1h", "1:99", "soon", "nan"])
def test_anything_else_is_refused(cli, text):
    assert "--max-time: expected a time" in cli.refusal(*quick(), "--max-time", text)


def test_the_flag_wins_over_the_variable_and_that_over_the_file(monkeypatch):
    assert find_config(Path.cwd()).deadline(None, 100) == math.inf
    Path("agentctl.toml").write_text('[train]\nmax-time = "1m"\n')
    config = find_config(Path.cwd())
    assert config.deadline(None, 100) == 160
    monkeypatch.setenv("AGENTCTL_MAX_TIME", "30s")
    assert (config.deadline(None, 100), config.deadline("5s", 100)) == (130, 105)
