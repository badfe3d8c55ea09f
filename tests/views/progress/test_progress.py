"""The progress of a run in this process."""

import os
import pty

import pytest
from helpers import quick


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
