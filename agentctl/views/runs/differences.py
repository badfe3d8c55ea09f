"""What differs between two runs, or between a run and the working folder."""

from rich.text import Text

from agentctl.analysis.differences import Differences
from agentctl.store.types import short_id
from agentctl.views import formats
from agentctl.views.tables import Column, print_table
from agentctl.views.terminal import stdout, visible

_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_HASH_LENGTH = 64
_CHANGES = {"reformatted": "changed only in comments or formatting"}


def print_differences(found: Differences) -> None:
    console = stdout()
    sides = short_id(found.first), short_id(found.second) if found.second else "working folder"
    inputs = {name: tuple(map(_shortened, pair)) for name, pair in found.inputs.items()}
    tables = {"setting": found.settings, "version": found.versions, "input": inputs}
    for title, pairs in tables.items():
        if pairs:
            columns = [Column(name, shrink_to=20, fold=True) for name in (title, *sides)]
            rows = [
                [
                    key,
                    *(
                        formats.ABSENT if value is None else formats.setting(value)
                        for value in pair
                    ),
                ]
                for key, pair in pairs.items()
            ]
            print_table(console, columns, rows)
            console.print()
    for file in found.code:
        console.print(
            Text(visible(f"{file.path}: {_CHANGES.get(file.change, file.change)}"), "bold")
        )
        # The first two lines only name the file again.
        for line in file.diff.split("\n")[2:]:
            text = Text(visible(line.expandtabs(4)), _LINE_STYLES.get(line[:1], ""))
            console.print(text, soft_wrap=True)
        console.print()
    same = [name for name in ("settings", "versions", "code") if not getattr(found, name)]
    if not found.second:
        same.remove("settings")
    if same:
        console.print(Text(f"No difference in: {', '.join(same)}.", "dim"))
    for note in found.notes:
        console.print(Text(note, "dim"))


def _shortened(value: str | None) -> str | None:
    """Returns the start of a hash, and a version as it is."""
    return short_id(value) if value and len(value) == _HASH_LENGTH else value
