"""What a transfer has moved."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from agentctl.store.types import ImportResult
from agentctl.views import formats
from agentctl.views.documents import print_json
from agentctl.views.terminal import say, visible


def print_export(run_ids: Sequence[str], place: str, notes: Sequence[str], as_json: bool) -> None:
    _print_notes(notes)
    if as_json:
        print_json({"exported": run_ids, "path": place, "notes": notes})
        return
    size = f" ({formats.size(Path(place).stat().st_size)})" if Path(place).is_file() else ""
    print(visible(f"Wrote {formats.counted(len(run_ids), 'run')} to {place}{size}."))


def print_import_result(result: ImportResult, verb: str, where: str, as_json: bool) -> None:
    _print_notes(result.notes)
    if as_json:
        print_json(asdict(result))
        return
    sentences = [f"{verb} {formats.counted(len(result.imported), 'run')}."]
    if count := len(result.skipped):
        sentences.append(f"{count:,} {'was' if count == 1 else 'were'} {where} already.")
    if count := len(result.updated):
        sentences.append(f"Of those, {count:,} gained weights or a later end.")
    print(" ".join(sentences))
    if result.imported and where == "here":
        print("Next: agentctl runs tree")


def print_address(url: str, store_folder: Path, takes_uploads: bool, as_json: bool) -> None:
    if as_json:
        print_json({"url": url, "read_only": not takes_uploads})
    uploads = "Uploads need the token." if takes_uploads else "It is read-only."
    say(f"Serving {store_folder} at {url}\n{uploads} Ctrl-C stops it.")


def _print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(note, "note", "yellow")
