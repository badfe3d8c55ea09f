"""The two consoles. No markup is read anywhere, so users' text stays text."""

import os
import re
import sys
import textwrap
from functools import partial
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.text import Text

# Piped output has no edge to fit, and a cut id or name would be of no use to the next program.
UNBOUNDED_WIDTH = 240
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class _SteadyConsole(Console):
    def on_broken_pipe(self) -> None:
        """Discards further output.

        Rich would exit. But a reader that has left must not end a run or change its status.
        """
        discard_output(self.file)


def discard_output(stream: IO[str]) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def stdout() -> Console:
    return _console(to_stderr=False)


def stderr() -> Console:
    return _console(to_stderr=True)


def visible(text: str) -> str:
    """Spells out control characters, which a terminal would otherwise obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def say(text: str, label: str = "", style: str = "") -> None:
    """A message on stderr. It breaks between words only, so that paths can be copied whole."""
    console = stderr()
    lines = visible_lines(f"{label}: {text}" if label else text).split("\n")
    if console.is_terminal:
        wrap = partial(textwrap.fill, break_long_words=False, break_on_hyphens=False)
        lines = [wrap(line, console.width) for line in lines]
    message = Text("\n".join(lines))
    message.stylize(style, 0, len(label) and len(label) + 1)
    console.print(message, soft_wrap=True)


def note(text: str) -> None:
    say(text, "note", "yellow")


def _console(*, to_stderr: bool) -> Console:
    stream = sys.stderr if to_stderr else sys.stdout
    has_edge = stream.isatty() or "COLUMNS" in os.environ
    return _SteadyConsole(
        stderr=to_stderr,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if has_edge else UNBOUNDED_WIDTH,
    )
