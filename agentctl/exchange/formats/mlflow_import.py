"""Reads MLflow's database and its `mlruns` folders directly, without MLflow."""

import math
import re
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agentctl.errors import InputError
from agentctl.exchange.formats import mlflow_fields
from agentctl.exchange.interface import ImportContext, own_file
from agentctl.exchange.validation import checked_export, faults_as_input_errors
from agentctl.store.db.sqlite import file_uri
from agentctl.store.transfer.portable import Figures, PortableRun, RunExport
from agentctl.system.files import parse_yaml, read_text

DATABASE_NAME = "mlflow.db"
OUR_ID_TAG = "agentctl.run_id"
MAX_METRIC_FILE_BYTES = 512 * 10**6
_TABLES = {"experiments", "runs", "tags", "params", "metrics"}
_STATUS_NAMES = dict(enumerate(["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"], start=1))
_PARAMS = {"env": ("env", "env_id", "env_name"), "algo": ("algo", "algorithm"), "seed": ("seed",)}

# Key, step, time and value.
Logged = tuple[str, int, int, float]


@dataclass(frozen=True)
class _MlflowRun:
    id: str
    experiment: str | None
    info: Mapping[str, Any]
    tags: Mapping[str, str]
    params: Mapping[str, str]
    has_metrics: bool
    metrics: Callable[[], Iterable[Logged]]


def recognises(path: Path) -> bool:
    """Whether it is a database with MLflow's tables, or a folder with `mlflow.db` or with runs."""
    if path.is_dir():
        return bool(_database(path) or next(_run_folders(path), None))
    try:
        return bool(_database(path)) and is_mlflow_database(path)
    except InputError:
        return False


def diagnose(file: Path, context: ImportContext) -> None:
    """Raises for a SQLite database that is damaged, or is another program's."""
    if _database(file):
        _require_mlflow_database(file)


def read(path: Path, context: ImportContext) -> list[RunExport]:
    with faults_as_input_errors(path):
        found: list[_MlflowRun] = []
        for folder in _run_folders(path):
            with context.leaving_out(folder):
                found += filter(None, [_from_folder(folder, context)])
        if database := _database(path):
            with _as_input_error(database):
                found += _from_database(database, context)
        active = {run.id: run for run in found if run.info.get("lifecycle_stage") != "deleted"}
        if deleted := len({run.id for run in found}) - len(active):
            context.notes.append(f"Left out: {deleted:,} deleted in MLflow.")
        if any(run.info.get("artifact_uri") for run in active.values()):
            context.notes.append("MLflow's artifacts were not copied. Each run notes their place.")
        outers = {run.tags.get(mlflow_fields.OUTER_TAG) for run in active.values()}
        exports = []
        for run in active.values():
            with context.leaving_out(f"MLflow's run {run.id}"):
                exports.append(checked_export(_run_export(run, is_outer=run.id in outers)))
        return exports


def _run_export(run: _MlflowRun, *, is_outer: bool) -> RunExport:
    fields = mlflow_fields.tracked_fields(run.info, run.tags)
    if is_outer and not run.has_metrics and "run_type" not in run.tags:
        fields["type"] = "group"
    if run.experiment and OUR_ID_TAG not in run.tags:
        fields["tags"].setdefault("experiment", run.experiment)
    for field, keys in _PARAMS.items():
        fields[field] = next((run.params[key] for key in keys if key in run.params), None)
    seed, algo = fields["seed"] or "", fields["algo"]
    fields["seed"] = int(seed) if seed.isdecimal() and len(seed) < 19 else None
    source = {"format": "mlflow", "settings": dict(run.params)}
    if OUR_ID_TAG in run.tags:
        source["copy_of"] = run.tags[OUR_ID_TAG]
    outer, trainer = (
        run.tags.get(tag) for tag in (mlflow_fields.OUTER_TAG, mlflow_fields.MODEL_INPUT_TAG)
    )
    with faults_as_input_errors(f"MLflow's run {run.id}"):
        portable = PortableRun(
            **fields | {"algo": algo and algo.lower()},
            id=mlflow_fields.run_id_for(run.id),
            outer_run=mlflow_fields.run_id_for(outer) if outer else None,
            model_input_run=mlflow_fields.run_id_for(trainer) if trainer else None,
            source=source,
        )
    return RunExport(portable, partial(_figures, run))


def _figures(run: _MlflowRun) -> Figures:
    points = defaultdict(list)
    with (
        faults_as_input_errors(f"the metrics of MLflow's run {run.id}"),
        _as_input_error("the database"),
    ):
        for key, step, _, value in sorted(run.metrics(), key=lambda point: point[:3]):
            # MLflow's database holds infinity as the largest number.
            is_infinite = abs(value) == sys.float_info.max
            points[key].append(
                mlflow_fields.point(step, value * math.inf if is_infinite else value)
            )
        return Figures(points=points)


@contextmanager
def _as_input_error(database: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {database}: {error}.") from None


def _database(path: Path) -> Path | None:
    file = path / DATABASE_NAME if path.is_dir() else path
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return file if stream.read(16) == b"SQLite format 3\0" else None


def is_mlflow_database(file: Path) -> bool:
    with _as_input_error(file), closing(_connect(file)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in tables} >= _TABLES


def _require_mlflow_database(file: Path) -> None:
    if not is_mlflow_database(file):
        raise InputError(f"{file} is a database, but not MLflow's.")


def _connect(file: Path) -> sqlite3.Connection:
    return sqlite3.connect(file_uri(file.absolute(), "mode=ro"), uri=True)


def _from_database(file: Path, context: ImportContext) -> list[_MlflowRun]:
    _require_mlflow_database(file)
    query = context.resources.enter_context(closing(_connect(file))).execute
    tags: defaultdict[str, dict[str, str]] = defaultdict(dict)
    params: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for pairs, table in ((tags, "tags"), (params, "params")):
        for run_id, key, value in query(f"SELECT run_uuid, key, value FROM {table}"):
            pairs[run_id][key] = value or ""
    measured = {run_id for (run_id,) in query("SELECT DISTINCT run_uuid FROM metrics")}
    experiments = dict(query("SELECT experiment_id, name FROM experiments").fetchall())

    def metrics(run_id: str) -> Iterator[Logged]:
        columns = "key, step, timestamp, value, is_nan"
        rows = query(f"SELECT {columns} FROM metrics WHERE run_uuid = ?", (run_id,))
        return ((key, step, at, math.nan if nan else value) for key, step, at, value, nan in rows)

    rows = query("SELECT * FROM runs")
    names = [column[0] for column in rows.description]
    return [
        _MlflowRun(
            run_id,
            experiments.get(info["experiment_id"]),
            info | {"run_name": info.get("name")},
            tags[run_id],
            params[run_id],
            run_id in measured,
            partial(metrics, run_id),
        )
        for info in (dict(zip(names, row, strict=True)) for row in rows.fetchall())
        for run_id in [info["run_uuid"]]
    ]


def _run_folders(path: Path) -> Iterator[Path]:
    """The run folders under `path`: a run, an experiment, `mlruns`, or the folder above that."""
    for pattern in ("", "*/", "*/*/", "mlruns/*/*/") if path.is_dir() else ():
        for meta in sorted(path.glob(f"{pattern}meta.yaml")):
            is_run = re.fullmatch(r"[0-9a-f]{32}", meta.parent.resolve().name)
            if is_run and ".trash" not in meta.relative_to(path).parts:
                yield meta.parent


def _from_folder(folder: Path, context: ImportContext) -> _MlflowRun | None:
    def files(kind: str) -> dict[str, Path]:
        """The run's files of one kind, by key. A key with slashes is a path."""
        found = (entry for entry in (folder / kind).rglob("*") if not entry.is_dir())
        return {
            file.relative_to(folder / kind).as_posix(): own_file(folder, file)
            for file in found
            if file.name != ".DS_Store" and not file.name.startswith("._")
        }

    def metrics() -> Iterator[Logged]:
        for key, file in files("metrics").items():
            lines = read_text(file, MAX_METRIC_FILE_BYTES).splitlines(keepends=True)
            for line in filter(str.strip, lines):
                try:
                    # The oldest files have no step, and the newest have more after it.
                    time, value, step, *_ = *line.split(), "0"
                    yield key, int(step), int(time), float(value)
                except ValueError:
                    if line.endswith("\n"):
                        raise InputError(f"{file} has a line that is no point: {line!r}") from None
                    context.notes.append(f"The last line of {file} was torn, and is left out.")

    def described(meta: Path) -> dict[str, Any]:
        found = parse_yaml(read_text(meta), meta) if meta.is_file() else None
        return found if isinstance(found, dict) else {}

    info = described(own_file(folder, folder / "meta.yaml"))
    # Datasets and their links have folders of the same shape.
    if not info.keys() & {"run_id", "run_uuid"}:
        if (folder / "metrics").is_dir():
            raise InputError(f"{folder / 'meta.yaml'} is damaged.")
        return None
    around = described(folder.resolve().parent / "meta.yaml")
    info["run_name"] = info.get("run_name") or info.get("name")
    return _MlflowRun(
        folder.resolve().name,
        str(around["name"]) if "name" in around else None,
        info | {"status": _STATUS_NAMES.get(info.get("status", 0), info.get("status"))},
        {key: read_text(file) for key, file in files("tags").items()},
        {key: read_text(file) for key, file in files("params").items()},
        bool(files("metrics")),
        metrics,
    )
