"""agentctl's own format: a zip of runs with all their data, and a manifest of hashes."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from pydantic import BaseModel

from agentctl import __version__
from agentctl.errors import InputError
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.validation import faults_as_input_errors
from agentctl.store.db.connection import Store
from agentctl.store.records.hashes import copy_and_hash
from agentctl.store.transfer.exports import export_runs
from agentctl.store.transfer.portable import Figures, PortableRun, RunExport, RunId
from agentctl.store.types import DISPENSABLE_FILE, STATE_FILE, Parts, short_id
from agentctl.system.files import parse_json, writing_whole

FORMAT = "agentctl-bundle"
# Version 2 added code and episodes' info, and version 3 inputs and several agents. From version 4
# on, a checkpoint can come without its state, and a spec without its secrets.
VERSION = 4
MANIFEST = "manifest.json"
MAX_DOCUMENT_BYTES = 256 * 10**6
# Beyond the size of one document, an archive may unpack to so many times its own size.
MAX_COMPRESSION = 100
# What file managers add when a bundle is unpacked and zipped again.
_FILE_MANAGER_ENTRIES = {"__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"}


class _Manifest(BaseModel):
    runs: list[RunId]
    # Each entry's SHA-256.
    files: dict[str, str]


def recognises(path: Path) -> bool:
    """Whether it is a zip whose manifest names this format."""
    if not _starts_as_zip(path):
        return False
    try:
        with (
            faults_as_input_errors(path),
            _damage_as_input_error(),
            zipfile.ZipFile(path) as archive,
        ):
            return _manifest_document(archive, _entries(archive)) is not None
    except InputError:
        return False


def diagnose(file: Path, context: ImportContext) -> None:
    """Raises for any zip: reading it tells whether it is damaged, or another kind of zip."""
    if _starts_as_zip(file):
        read(file, context)


def write(store: Store, run_ids: Sequence[str], target: str, parts: Parts) -> str:
    file = Path(target).expanduser()
    if file.exists() and not _is_replaceable(file):
        raise InputError(f"{file} exists, and is not a bundle. Name another file.")
    with writing_whole(file) as stream:
        pack(export_runs(store, run_ids, parts), stream)
    return str(file)


def pack(contents: Iterable[RunExport], stream: IO[bytes]) -> None:
    run_ids, hashes = [], {}
    with zipfile.ZipFile(stream, "w") as archive:
        for export in contents:
            run, folder = export.run, f"runs/{export.run.id}"
            run_ids.append(run.id)
            documents = {
                f"{folder}/run.json": json.dumps(run.model_dump()),
                f"{folder}/figures.json": export.figures().model_dump_json(),
            }
            for name, text in documents.items():
                hashes[name] = _add_document(archive, name, text.encode())
            for path, (sha256, _) in run.files.items():
                hashes[f"{folder}/{path}"] = sha256
                _add_file(archive, f"{folder}/{path}", export, path)
            for sha256, read_content in export.code.items():
                name = f"code/{sha256}"
                if name not in hashes and (content := read_content()) is not None:
                    hashes[name] = _add_document(archive, name, content)
        manifest = {"format": FORMAT, "version": VERSION, "written_by": f"agentctl {__version__}"}
        _add_document(
            archive, MANIFEST, json.dumps(manifest | {"runs": run_ids, "files": hashes}).encode()
        )


def read(path: Path, context: ImportContext) -> list[RunExport]:
    """The bundle's runs. Every hash has been checked by the time this returns."""
    with faults_as_input_errors(path), _damage_as_input_error():
        archive = context.resources.enter_context(zipfile.ZipFile(path))
        if all(entry.header_offset for entry in archive.infolist()):
            # Without its own end, the end of a model inside it is what has been found.
            raise zipfile.BadZipFile("its end is missing")
        entries = _entries(archive)
        unpacked = sum(entry.file_size for entry in entries.values())
        _check_size(unpacked, path, context)
        manifest = _read_manifest(archive, entries)
        if mismatched := entries.keys() ^ {MANIFEST, *manifest.files}:
            name = min(mismatched)
            problem = "is not in its manifest" if name in entries else "is missing"
            raise _altered(f"{name} {problem}")
        for name, sha256 in manifest.files.items():
            with archive.open(name) as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != sha256:  # type: ignore[call-overload]
                    raise _altered(f"{name} does not match its hash")
            if name.endswith((".zip", ".npz")):
                # Loading a model unpacks these in turn.
                with archive.open(name) as stream, zipfile.ZipFile(stream) as inner:
                    inside = sum(member.file_size for member in inner.infolist())
                unpacked += max(inside - entries[name].file_size, 0)
                _check_size(unpacked, path, context)
        return [_run_export(archive, run_id, manifest) for run_id in dict.fromkeys(manifest.runs)]


def _starts_as_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(2) == b"PK"


def _is_replaceable(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive, archive.open(MANIFEST) as manifest:
            return FORMAT.encode() in manifest.read(100)
    except (OSError, KeyError, zipfile.BadZipFile):
        return file.is_file() and not file.stat().st_size


def _add_document(archive: zipfile.ZipFile, name: str, content: bytes) -> str:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{name} would take more than {MAX_DOCUMENT_BYTES:,} bytes, the limit.")
    archive.writestr(_entry(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return hashlib.sha256(content).hexdigest()


def _add_file(archive: zipfile.ZipFile, name: str, export: RunExport, path: str) -> None:
    damaged = f"{path} of run {short_id(export.run.id)} {{}}. Restore it, or add --no-weights."
    try:
        source = export.files[path]()
    except OSError as error:
        raise InputError(damaged.format(f"cannot be read ({error.strerror})")) from None
    with source, archive.open(_entry(name), "w", force_zip64=True) as target:
        sha256 = copy_and_hash(source, target)
    if sha256 != export.run.files[path][0]:
        raise InputError(damaged.format("has changed since it was saved"))


def _entry(name: str) -> zipfile.ZipInfo:
    """A zip entry without a time of day, so that the same runs give the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


@contextmanager
def _damage_as_input_error() -> Iterator[None]:
    try:
        yield
    # zipfile raises RuntimeError for a password, and its subclass for an unknown compression.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"The bundle is cut short or damaged ({error}). Copy it again.") from None


def _altered(problem: str) -> InputError:
    return InputError(f"The bundle has been altered: {problem}.")


def _entries(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    entries = {}
    for entry in archive.infolist():
        name, as_on_windows = entry.filename, PureWindowsPath(entry.filename)
        is_link = entry.external_attr >> 28 == 0o12
        if as_on_windows.anchor or ".." in as_on_windows.parts or is_link:
            raise InputError(f"The bundle's entry {name!r} points outside its folder.")
        if name in entries:
            raise _altered(f"it has {name} twice")
        # Other methods unpack a whole chunk before its size can be checked.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _altered(f"{name} is compressed in another way than deflate")
        if not entry.is_dir() and _FILE_MANAGER_ENTRIES.isdisjoint(PurePosixPath(name).parts):
            entries[name] = entry
    return entries


def _check_size(unpacked: int, path: Path, context: ImportContext) -> None:
    if unpacked > context.max_size:
        raise InputError(
            f"The bundle unpacks to {unpacked:,} bytes, and the limit is {context.max_size:,}. "
            "--max-size sets it."
        )
    if unpacked > (limit := MAX_DOCUMENT_BYTES + MAX_COMPRESSION * path.stat().st_size):
        raise InputError(
            f"The bundle unpacks to {unpacked:,} bytes, and the limit for a file of its size is "
            f"{limit:,}."
        )


def _read_document(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    if size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{name} unpacks to more than {MAX_DOCUMENT_BYTES:,} bytes, the limit.")
    with archive.open(name) as stream:
        return stream.read(size)


def _manifest_document(
    archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]
) -> dict[str, Any] | None:
    """The archive's manifest as unchecked JSON, if it has one that names this format."""
    found = parse_json(_read_document(archive, MANIFEST), MANIFEST) if MANIFEST in entries else None
    return found if isinstance(found, dict) and found.get("format") == FORMAT else None


def _read_manifest(archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]) -> _Manifest:
    if (found := _manifest_document(archive, entries)) is None:
        raise InputError("That zip is not a bundle or an SB3 model. Unpack it, and import that.")
    if found["version"] > VERSION:
        raise InputError(
            f"The bundle has version {found['version']}, and this agentctl reads up to {VERSION}. "
            "Upgrade agentctl."
        )
    return _Manifest.model_validate(found)


def _run_export(archive: zipfile.ZipFile, run_id: str, manifest: _Manifest) -> RunExport:
    folder = f"runs/{run_id}"
    name = f"{folder}/run.json"
    with faults_as_input_errors(name):
        run = PortableRun.model_validate(parse_json(_read_document(archive, name), name))
    if run.id != run_id or not run.record_id:
        raise _altered(f"{name} is not the run that its folder names")
    for path, (sha256, size) in run.files.items():
        entry = f"{folder}/{path}"
        if manifest.files.get(entry) != sha256 or archive.getinfo(entry).file_size != size:
            raise _altered(f"{entry} is not the file that the run saved")
    for saved in (checkpoint for checkpoint in run.checkpoints if checkpoint.folder):
        # The record pins the checkpoint's manifest, and that pins each of its files.
        own = f"{saved.folder}/{MANIFEST}"
        listed = parse_json(_read_document(archive, f"{folder}/{own}"), own)["files"]
        expected = {f"{saved.folder}/{file}": sha256 for file, sha256 in listed.items()}
        expected[own] = saved.sha256
        present = {k: v for k, (v, _) in run.files.items() if k.startswith(f"{saved.folder}/")}
        for path, _ in sorted(expected.items() ^ present.items()):
            if path in present or not path.endswith((f"/{DISPENSABLE_FILE}", STATE_FILE)):
                raise _altered(f"{folder}/{path} is not the file that the run saved")
    files = {path: partial(archive.open, f"{folder}/{path}") for path in run.files}
    code = {}
    for path, sha256 in run.code.items():
        if (entry := f"code/{sha256}") in manifest.files:
            if manifest.files[entry] != sha256:
                raise _altered(f"{entry} is not the file {path} that the run used")
            code[sha256] = partial(_read_document, archive, entry)
    return RunExport(run, partial(_figures, archive, f"{folder}/figures.json"), files, code)


def _figures(archive: zipfile.ZipFile, name: str) -> Figures:
    with faults_as_input_errors(name), _damage_as_input_error():
        return Figures.model_validate_json(_read_document(archive, name))
