"""The progress of a run in this process."""

import os
import pty

import pytest
from helpers import quick

from agentctl.agents.events import Progress
from agentctl.views.progress.single import MIN_GAP_SECONDS, Meter


@pytest.mark.process
def test_progress_is_plain_lines_off_a_terminal_and_live_on_one(cli):
    arguments = [*quick(steps=1500), "--env-arg", "sleep=0.001"]
    plain = cli.run(*arguments).err
    assert "1,504/1,500 steps" in plain
    assert "steps/s" in plain
    assert "recent reward 10.0" in plain
    assert "\x1b" not in plain

    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    process = cli.start(*arguments, stderr=terminal, env=environment)
    os.close(terminal)
    drawn = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, pytest.raises(OSError):
        while chunk := stream.read(4096):
            drawn += chunk
    assert process.wait() == 0
    assert drawn.count(b" left") > 1
    assert b"\x1b[2K" in drawn
    assert b"\x1b[38" not in drawn


def test_the_last_line_has_the_last_step_though_an_earlier_one_was_past_the_plan(capfd):
    meter = Meter(is_training=True, elapsed=MIN_GAP_SECONDS)
    for step in (1501, 1504):
        meter.take_and_print(Progress(step, 1500, step, 10.0))
    meter.print_last()
    meter.print_last()
    lines = capfd.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines] == ["1,501/1,500", "1,504/1,500"]
