"""Runs the README's first commands in a terminal, and saves what it shows as terminal.svg."""

import io
import os
import pty
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

COMMANDS = ["train sb3 CartPole-v1", "eval --from last", "runs tree"]
WIDTH = 84
# Rich's own template fetches a font from another host.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def output_of(command, folder):
    """Its stdout. Progress goes to stderr."""
    ours, theirs = pty.openpty()
    variables = os.environ | {"COLUMNS": str(WIDTH), "TERM": "xterm-256color"}
    program = [sys.executable, "-m", "agentctl", *command.split()]
    subprocess.run(program, stdout=theirs, cwd=folder, env=variables, check=True)
    os.close(theirs)
    content = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            content += chunk
    return content.decode().replace("\r\n", "\n").rstrip("\n")


if __name__ == "__main__":
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    with tempfile.TemporaryDirectory() as scratch:
        for index, each in enumerate(COMMANDS):
            console.print(
                Text.assemble("\n" * bool(index), ("$ ", "cyan"), (f"agentctl {each}", "bold"))
            )
            console.print(Text.from_ansi(output_of(each, scratch)))
    target = str(Path(__file__).with_name("terminal.svg"))
    console.save_svg(target, title="agentctl", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")
