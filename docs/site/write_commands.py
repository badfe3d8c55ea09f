"""Writes docs/commands.md from the command line's own help. A test fails while the two differ."""

from collections import Counter
from itertools import groupby
from pathlib import Path

import typer

from agentctl.cli.main import build_app

PAGE = Path(__file__).parents[1] / "commands.md"
OPENING = """# Commands

<!-- docs/site/write_commands.py writes this page. Edit the help in the source, and run that. -->

This page has every command with its options, as `--help-all` shows them.
[Using the command line](command-line.md) explains `RUN`, the exit statuses and the defaults,
and the [glossary](glossary.md) the words.
"""
# So many commands have to take an option for it to be described once, at the top.
SHARED_BY = 10
# A command with so many options gets a table for each heading, and later ones refer to it.
LONG = 20


def commands(group=None, path=()):
    """Each command with the words that name it, in the order of the help page."""
    group = group or typer.main.get_command(build_app())
    for name in group.list_commands(None):
        command = group.commands[name]
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def row(parameter):
    """Its first flag, and its line of a table."""
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    is_option = parameter.param_type_name == "option"
    shown = f"{flags} {parameter.metavar or ''}".strip() if is_option else parameter.metavar
    default = f" Default: {parameter.default}." if parameter.default else ""
    return shown.split()[0].rstrip(","), f"| `{shown}` | {parameter.help}{default} |"


def table(rows, heading=None):
    header = f"| {heading or 'Option'} | Meaning |"
    return "\n".join([header, "|---|---|", *(line for _, line in rows)])


def page():
    found = dict(commands())
    rows = {name: list(map(row, command.params)) for name, command in found.items()}
    counts = Counter(one for own in rows.values() for one in own)
    shared = [one for one, count in counts.items() if count >= SHARED_BY and "--" in one[0]]
    parts, earlier = [OPENING.strip(), "## Options that many commands take", table(shared)], []
    for name, command in found.items():
        parts += [f"## `{name}`", command.help, "\n".join(["```", *command.examples, "```"])]
        own = rows[name]
        if base := next((other for other in earlier if {*rows[other]} <= {*own}), None):
            parts.append(f"It takes all that [`{base}`](#{base.replace(' ', '-')}) does, and:")
            own = [one for one in own if one not in rows[base]]
        elif len(own) >= LONG:
            earlier.append(name)
        if described := [one for one in own if one not in shared]:
            headed = command.params if len(described) >= LONG else ()
            by_panel = groupby(described, key={row(one): one.rich_help_panel for one in headed}.get)
            parts += [table(section, heading) for heading, section in by_panel]
        if flags := [f"`{flag}`" for flag, _ in (one for one in own if one in shared)]:
            parts.append(f"Of the shared options, it takes {', '.join(flags)}.")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
