"""Writes docs/commands.md from the command line's own help. A test fails while the two differ."""

from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

import typer

from agentctl.cli.main import build_app

PAGE = Path(__file__).parents[1] / "commands.md"
OPENING = """# Commands

<!-- docs/site/write_commands.py writes this page. Edit the help in the source, and run that. -->

This page has every command, and describes each option once, as `--help-all` does.
[Using the command line](command-line.md) explains `RUN` and the exit statuses.
"""
# So many commands have to take an option for it to be described once, at the top.
SHARED_BY = 10
# A command with so many options gets a list for each heading, and later ones refer to it.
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


def entry(parameter):
    """Its first flag, and its line of a list."""
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    is_option = parameter.param_type_name == "option"
    shown = f"{flags} {parameter.metavar or ''}".strip() if is_option else parameter.metavar
    default = f" Default: {parameter.default}." if parameter.default else ""
    return shown.split()[0].rstrip(","), f"- `{shown}`: {parameter.help}{default}"


def link(name):
    return f"[`{name}`](#{name.replace(' ', '-')})"


def lines(entries):
    return "\n".join(line for _, line in entries)


def described(command, entries):
    """The paragraphs that describe these options, under the help page's headings if many."""
    headed = command.params if len(entries) >= LONG else ()
    headings = {entry(parameter): parameter.rich_help_panel for parameter in headed}
    for heading, section in groupby(entries, key=headings.get):
        if heading:
            yield f"### {heading}"
        yield lines(section)


def references(entries, places):
    """A sentence that names these options, and says where each is described."""
    by_place = defaultdict(list)
    for one in entries:
        by_place[places[one]].append(f"`{one[0]}`")
    clauses = (f"{', '.join(flags)} {place}" for place, flags in by_place.items())
    return f"It takes {'; '.join(clauses)}."


def page():
    found = dict(commands())
    entries = {name: list(map(entry, command.params)) for name, command in found.items()}
    counts = Counter(one for own in entries.values() for one in own)
    shared = [one for one, count in counts.items() if count >= SHARED_BY]
    places = dict.fromkeys(shared, "(shared)")
    parts, earlier = [OPENING.strip(), "## Shared options", lines(shared)], []
    for name, command in found.items():
        parts += [f"## `{name}`", command.help, "\n".join(["```", *command.examples, "```"])]
        own = entries[name]
        if base := next((other for other in earlier if {*entries[other]} <= {*own}), None):
            parts.append(f"It has every option of {link(base)}.")
            own = [one for one in own if one not in entries[base]]
        elif len(own) >= LONG:
            earlier.append(name)
        if known := [one for one in own if one in places]:
            parts.append(references(known, places))
        new = [one for one in own if one not in places]
        parts += described(command, new)
        places |= dict.fromkeys(new, f"as in {link(name)}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
