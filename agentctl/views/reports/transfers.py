"""What a transfer has moved."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from agentctl.exchange.interface import LeftOut
from agentctl.store.types import ExportResult, ImportResult
from agentctl.views import formats
from agentctl.views.documents import print_json
from agentctl.views.terminal import note, say, visible


def print_export(result: ExportResult, as_json: bool) -> None:
    print_notes(result.notes)
    if as_json:
        print_json(asdict(result))
        return
    print(visible(wrote(formats.counted(len(result.exported), "run"), result.path)))
    _print_code(result.code)


def wrote(what: str, place: str) -> str:
    """The sentence for an export, with the size of a file."""
    size = f" ({formats.size(Path(place).stat().st_size)})" if Path(place).is_file() else ""
    return f"Wrote {what} to {place}{size}."


def print_import_result(
    result: ImportResult,
    verb: str,
    where: str,
    as_json: bool,
    code: Sequence[str] | None = None,
    *,
    left_out: Sequence[LeftOut] | None = None,
    next_command: str = "runs tree",
) -> None:
    """Prints what arrived. `code` has the source files that were sent, if this side sent them."""
    print_notes(result.notes)
    for failure in left_out or ():
        is_named = failure.path in failure.reason
        say(failure.reason if is_named else f"{failure.path}: {failure.reason}", "left out", "red")
    if as_json:
        document = asdict(result) | ({} if code is None else {"code": code})
        if left_out is not None:
            document["left_out"] = [asdict(failure) for failure in left_out]
        print_json(document)
        return
    sentences = [f"{verb} {formats.counted(len(result.imported), 'run')}."]
    if count := len(result.skipped):
        sentences.append(f"{count:,} {'was' if count == 1 else 'were'} {where} already.")
    if count := len(result.updated):
        sentences.append(f"Of those, {count:,} gained weights, code, state or a later end.")
    if left_out:
        sentences.append(f"{len(left_out):,} could not be read.")
    print(" ".join(sentences))
    _print_code(code or ())
    if result.imported and where == "here":
        print(f"Next: agentctl {next_command}")


def print_address(url: str, store_folder: Path, takes_uploads: bool, as_json: bool) -> None:
    if as_json:
        print_json({"url": url, "read_only": not takes_uploads})
    uploads = "Uploads need the token." if takes_uploads else "It is read-only."
    say(f"Serving {store_folder} at {url}\n{uploads} Ctrl-C stops it.")


def _print_code(paths: Sequence[str]) -> None:
    if paths:
        print(visible(f"With your source files: {', '.join(paths)}. --no-code leaves them out."))


def print_notes(notes: Sequence[str]) -> None:
    for text in notes:
        note(text)
