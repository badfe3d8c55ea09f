"""AgentOS's records: pages of its web API, pasted records, and registry files."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from agentctl.errors import InputError
from agentctl.exchange.formats import mlflow_fields
from agentctl.exchange.interface import ImportContext
from agentctl.exchange.validation import faults_as_input_errors
from agentctl.store.db.connection import Store
from agentctl.store.records.bodies import REFERENCE_PREFIX, Body, find_record
from agentctl.store.records.hashes import agentos_hash
from agentctl.store.records.secrets import WITHHELD_FROM
from agentctl.store.transfer.exports import export_runs
from agentctl.store.transfer.portable import Figures, PortableRun, RunExport
from agentctl.store.types import Parts, short_id
from agentctl.system.files import parse_json, parse_yaml, read_text, writing_whole

MAX_FILE_BYTES = 256 * 10**6
# A file is parsed only if one of these is near its start, which spares other tools' large logs.
_TOP_KEYS = (b"specs", b"aliases", b"results", b"identifier", b"body")
_HEAD_BYTES = 1 << 16
_NOT_TEXT = (b"PK", b"SQLite format")
_RUN_TYPES = ("Output", "AgentRun")
_COUNTS_NOTE = "AgentOS sums its training counts over the whole experiment, not along the chain."


def recognises(path: Path) -> bool:
    """Whether it holds a registry, a page or records, under any name: people paste them."""
    if not path.is_file():
        return False
    # Without its zeros, UTF-16 spells these keys as UTF-8 does.
    head = _head(path).replace(b"\0", b"")
    if head.startswith(_NOT_TEXT) or not any(key in head for key in _TOP_KEYS):
        return False
    try:
        document = _load(path)
    except InputError:
        return False
    items = document if isinstance(document, list) else [document]
    return _is_registry(document) or any(map(_holds_records, items))


def diagnose(file: Path, context: ImportContext) -> None:
    """Raises if it is neither JSON nor YAML, as happens to records that were pasted in part."""
    if not _head(file).startswith(_NOT_TEXT):
        _load(file)


def read(path: Path, context: ImportContext) -> list[RunExport]:
    document = _load(path)
    with faults_as_input_errors(path):
        bodies, names = _components(document, path, context)
        runs = {key: body for key, body in bodies.items() if body.get("type") in _RUN_TYPES}
        if others := len(bodies) - len(runs):
            context.notes.append(f"Left out: {others:,} of the records describe code, not runs.")
        ids = {key: _run_id(body, key) for key, body in runs.items()}
        # A run can have several records. The one that knows most stands for it.
        newest = {ids[key]: key for key in sorted(runs, key=lambda key: _completeness(runs[key]))}
        # References can use a name, or the run id of a record that is not in this file.
        ids |= {name: ids[key] for name, key in names.items() if key in ids}
        ids |= {_their_id(runs[key], key): ids[key] for key in runs}
        named = {key: name for name, key in names.items()}
        return [_run_export(key, runs[key], ids, named.get(key)) for key in newest.values()]


def write(store: Store, run_ids: Sequence[str], target: str, parts: Parts) -> str:
    file = Path(target).expanduser()
    registry = (_load(file) if file.exists() else None) or {"specs": {}}
    if not isinstance(registry, dict) or not isinstance(registry.get("specs"), dict):
        raise InputError(f"{file} exists, and is not an AgentOS registry. Name another file.")
    names = {}
    for run in (export.run for export in export_runs(store, run_ids, Parts(weights=False))):
        names[run.record_id or ""] = run
        own = run.record_id, run.provenance.get(WITHHELD_FROM)
        for identifier in filter(None, [run.outer_record, run.model_input_record, *own]):
            if identifier not in registry["specs"] and (body := find_record(store, identifier)):
                registry["specs"][agentos_hash(body)] = body
    aliases = {k: v for k, v in (registry.get("aliases") or {}).items() if v not in names}
    for identifier, run in names.items():
        if run.name:
            aliases[f"{run.name} {short_id(run.id)}" if run.name in aliases else run.name] = (
                identifier
            )
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    with writing_whole(file) as stream:
        content = registry | {"aliases": aliases}
        if file.suffix.lower() == ".json":
            stream.write(json.dumps(content, indent=1).encode())
        else:
            yaml.dump(content, stream, dumper, encoding="utf-8", sort_keys=False)
    return str(file)


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(_HEAD_BYTES)


def _is_registry(document: Any) -> bool:
    return isinstance(document, dict) and "specs" in document


def _is_page(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("results"), list)


def _is_record(item: Any) -> bool:
    return isinstance(item, dict) and {"identifier", "body"} <= item.keys()


def _holds_records(item: Any) -> bool:
    """Whether it is a record, or a page of them. An empty page counts, if it has its `count`."""
    if not _is_page(item):
        return _is_record(item)
    return any(map(_is_record, item["results"])) if item["results"] else "count" in item


def _load(file: Path) -> Any:
    text = read_text(file, MAX_FILE_BYTES)
    # YAML would read JSON's 1e-05 as text, and so change the identifier.
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
    return parse_json(text, file) if is_json else parse_yaml(text, file)


def _components(
    document: Any, path: Path, context: ImportContext
) -> tuple[dict[str, Body], dict[str, str]]:
    """Bodies by their checked identifiers, and identifiers by name."""
    is_registry = _is_registry(document)
    listed = (document["specs"] or {}).items() if is_registry else _records(document, path, context)
    aliases = (document.get("aliases") or {}) if is_registry else {}
    bodies, names = {}, {str(name): str(key) for name, key in aliases.items()}
    for key, body in ((str(key), body) for key, body in listed):
        if agentos_hash(body) != key:
            body = _with_empties_dropped(body)
        identifier = agentos_hash(body)
        if is_registry and not re.fullmatch(r"[0-9a-f]{40}", key):
            names[key] = identifier
        elif key != identifier:
            raise InputError(
                f"{path}: the record {key[:100]} does not match its identifier. It was edited, or "
                "saved by a tool that writes 4.0 as 4."
            )
        bodies[identifier] = body
    return bodies, names


def _records(document: Any, path: Path, context: ImportContext) -> Iterator[tuple[str, Body]]:
    for item in document if isinstance(document, list) else [document]:
        is_page = _is_page(item)
        if is_page and item is document and (item.get("next") or item.get("previous")):
            context.notes.append("This is one page of a longer list. Import the others too.")
        for record in item["results"] if is_page else [item]:
            if not _is_record(record):
                raise InputError(
                    f"{path} has an item that is no AgentOS record (with `identifier` and `body`)."
                )
            yield record["identifier"], record["body"]


def _with_empties_dropped(value: Any) -> Any:
    if isinstance(value, list):
        return [item for item in map(_with_empties_dropped, value) if item not in ({}, [])]
    if not isinstance(value, dict):
        return value
    items = ((key, _with_empties_dropped(item)) for key, item in value.items())
    return {key: item for key, item in items if item not in ({}, [])}


def _is_ours(body: Body) -> bool:
    return "sha256" in body and "facts" in body


def _their_id(body: Body, identifier: str) -> str:
    return str(body.get("info", {}).get("run_id") or identifier)


def _run_id(body: Body, identifier: str) -> str:
    """The id that a record's run gets here.

    The record of one of our runs is only its summary, and must not take the run's place.
    """
    return mlflow_fields.run_id_for(
        ("record " if _is_ours(body) else "") + _their_id(body, identifier)
    )


def _completeness(body: Body) -> tuple[int, int]:
    return _RUN_TYPES.index(body["type"]), body.get("info", {}).get("end_time") or 0


def _run_export(identifier: str, body: Body, ids: Mapping[str, str], name: str | None) -> RunExport:
    data = body.get("data", {})
    tags = {str(key): str(value) for key, value in data.get("tags", {}).items()}
    fields = mlflow_fields.tracked_fields(body.get("info", {}), tags)
    if _is_ours(body):
        fields |= {key: body["facts"].get(key) for key in ("env", "algo", "seed")}
        if fields["type"] == "group":
            fields |= {"status": "finished", "notes": []}
    elif body["type"] == "AgentRun":
        fields["notes"].append(_COUNTS_NOTE)
    if body["type"] == "Output":
        fields["type"] = "group"
    for relation, record, tag in (
        ("outer_run", "outer_record", mlflow_fields.OUTER_TAG),
        ("model_input_run", "model_input_record", mlflow_fields.MODEL_INPUT_TAG),
    ):
        fields[record] = (body.get(relation) or "").removeprefix(REFERENCE_PREFIX) or None
        found = ids.get(fields[record] or "") or ids.get(tags.get(tag, ""))
        fields[relation] = found or body.get(relation) or tags.get(tag)
    fields["name"] = name or fields["name"]
    original = {"copy_of": _their_id(body, "")} if _is_ours(body) else {}
    run = PortableRun(
        **fields,
        id=ids[identifier],
        record_id=identifier,
        source={"format": "agentos", "record": body, **original},
    )
    metrics = data.get("metrics", {})
    figures = Figures(last={key: mlflow_fields.point(0, float(metrics[key])) for key in metrics})
    return RunExport(run, lambda: figures)
