"""Writes runs through MLflow's own client, into its experiment `agentctl`."""

import json
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from agentctl.agents.errors import describe, missing_extra
from agentctl.analysis.grouping.settings import flattened
from agentctl.errors import InputError
from agentctl.exchange.formats import mlflow_fields
from agentctl.exchange.formats.mlflow_import import DATABASE_NAME, OUR_ID_TAG, is_mlflow_database
from agentctl.store.db.connection import Store
from agentctl.store.records.bodies import MLFLOW_STATUSES
from agentctl.store.transfer.exports import export_runs
from agentctl.store.transfer.portable import PortableRun, RunExport
from agentctl.store.types import DISPENSABLE_FILE, Parts, short_id, stored_number

# Without this, MLflow reports on its use to its makers.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
try:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag
except ImportError:
    raise missing_extra("--format mlflow", "mlflow") from None

EXPERIMENT = "agentctl"
# Each is set once that part of a run is there, so an export that was cut short can go on.
FIGURES_TAG = "agentctl.record"
WEIGHTS_TAG = "agentctl.has_weights"
# The user's tags as of the last export. Tags that were added in MLflow are not ours to remove.
KEYS_TAG = "agentctl.tag_keys"
MAX_KEY_LENGTH, MAX_PARAM_LENGTH, MAX_TAG_LENGTH = 250, 6000, 8000
MAX_METRICS, MAX_PAIRS = 1000, 100


def write(store: Store, run_ids: Sequence[str], target: str, parts: Parts) -> str:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    uri, artifacts = _tracking_uris(target)
    try:
        client = MlflowClient(uri, uri)
        found = client.get_experiment_by_name(EXPERIMENT)
        experiment = (
            found.experiment_id if found else client.create_experiment(EXPERIMENT, artifacts)
        )
        theirs = {run.data.tags.get(OUR_ID_TAG): run for run in _runs_in(client, experiment)}
        runs = []
        for export in export_runs(store, run_ids, parts, only_intact=False):
            runs.append(run := export.run)
            if run.id not in theirs:
                started = int(run.created_at * 1000)
                theirs[run.id] = client.create_run(experiment, started, {OUR_ID_TAG: run.id})
            _write_results(client, theirs[run.id], export, store.run_folder(run.id))
        # MLflow picks the ids, so relations can be written only now.
        for run in runs:
            _write_labels(client, run, theirs)
    except InputError:
        raise
    # MLflow lets through the errors of whichever database or server is behind it.
    except Exception as error:
        raise InputError(f"MLflow could not take the runs at {uri}: {describe(error)}") from error
    return uri


def _tracking_uris(target: str) -> tuple[str, str | None]:
    """The tracking address, and where a new experiment keeps its artifacts."""
    if target.startswith(("http://", "https://")):
        # Its default is to keep trying for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        return target, None
    path = Path(target.removeprefix("sqlite:///")).expanduser().absolute()
    is_file = path.is_file() or path.suffix in (".db", ".sqlite", ".sqlite3")
    file = path if is_file else path / DATABASE_NAME
    if re.search(r"[?%]", str(file)):
        raise InputError(f"MLflow cannot open a path with ? or % in it, such as {file}.")
    if file.is_file() and file.stat().st_size and not is_mlflow_database(file):
        raise InputError(f"{file} exists, and is not an MLflow database. Name another file.")
    return f"sqlite:///{file}", (file.parent / "mlartifacts").as_uri()


def _runs_in(client: MlflowClient, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment])
    yield from page
    while page.token:
        page = client.search_runs([experiment], page_token=page.token)
        yield from page


def _write_results(client: MlflowClient, theirs: Any, export: RunExport, folder: Path) -> None:
    run, run_id = export.run, theirs.info.run_id
    if FIGURES_TAG not in theirs.data.tags:
        settings = _flat(run.source.get("settings") or run.spec)
        settings |= _flat({key: getattr(run, key) for key in ("env", "algo", "seed")})
        params = [Param(*pair) for pair in _fitted(settings, MAX_PARAM_LENGTH).items()]
        for batch in _batches(iter(params), MAX_PAIRS):
            client.log_batch(run_id, params=batch)
        for batch in _batches(_metrics(export), MAX_METRICS):
            client.log_batch(run_id, metrics=batch)
        client.set_tag(run_id, FIGURES_TAG, run.record_id)
    if run.files and WEIGHTS_TAG not in theirs.data.tags:
        folders = {saved.name: saved.folder for saved in run.checkpoints if saved.folder}
        for name, saved_in in folders.items():
            for path in map(PurePosixPath, run.files):
                if path.is_relative_to(saved_in) and path.name != DISPENSABLE_FILE:
                    # With several agents, each policy has a folder of its own.
                    place = _key(name) / path.parent.relative_to(saved_in)
                    client.log_artifact(run_id, str(folder / path), str(place))
        client.set_tag(run_id, WEIGHTS_TAG, "True")
    client.set_terminated(run_id, MLFLOW_STATUSES[run.status], int(run.ended_at * 1000))


def _metrics(export: RunExport) -> Iterator[Metric]:
    figures, started = export.figures(), int(export.run.created_at * 1000)
    for key, last in figures.last.items():
        # Times are not recorded. These keep the order, and make a second sending harmless.
        for index, (step, value) in enumerate(figures.points.get(key) or [last]):
            yield Metric(_key(key), stored_number(value), started + index, step)


def _write_labels(client: MlflowClient, run: PortableRun, theirs: Mapping[str, Any]) -> None:
    def their_id(run_id: str | None) -> str | None:
        return theirs[run_id].info.run_id if run_id and run_id in theirs else None

    own = _fitted(run.tags, MAX_TAG_LENGTH)
    described = {
        "run_type": run.type,
        "agent_identifier": run.agent_id,
        "environment_identifier": run.environment_id,
        "mlflow.user": run.provenance.get("user"),
        "mlflow.source.name": run.provenance.get("command"),
        "mlflow.source.git.commit": run.provenance.get("git_commit"),
        mlflow_fields.NAME_TAG: (run.name or f"{run.type} {short_id(run.id)}")[:MAX_KEY_LENGTH],
        mlflow_fields.OUTER_TAG: their_id(run.outer_run),
        mlflow_fields.MODEL_INPUT_TAG: their_id(run.model_input_run),
        KEYS_TAG: ",".join(own),
        OUR_ID_TAG: run.id,
    }
    tags = own | _fitted({key: value for key, value in described.items() if value}, MAX_TAG_LENGTH)
    run_id, before = theirs[run.id].info.run_id, theirs[run.id].data.tags
    changed = (RunTag(key, value) for key, value in tags.items() if before.get(key) != value)
    for batch in _batches(changed, MAX_PAIRS):
        client.log_batch(run_id, tags=batch)
    for key in before.keys() & before.get(KEYS_TAG, "").split(",") - tags.keys():
        client.delete_tag(run_id, key)


def _flat(table: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in flattened(table).items()
        if value is not None
    }


def _fitted(pairs: Mapping[str, str], max_length: int) -> dict[str, str]:
    for key in (key for key, value in pairs.items() if len(value) > max_length):
        warnings.warn(
            f"{key} is cut to the {max_length:,} characters that MLflow holds.", stacklevel=1
        )
    return {_key(key): value[:max_length] for key, value in pairs.items()}


def _key(text: str) -> str:
    """The text as a key that MLflow takes: one that could be a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", text)[:MAX_KEY_LENGTH].split("/")
    key = "/".join(re.sub(r"^\.+|^$", "_", part) for part in parts)[:MAX_KEY_LENGTH]
    if key != text:
        warnings.warn(f"MLflow does not take the key {text!r}, so it is {key!r}.", stacklevel=1)
    return key


def _batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(items, size)):
        yield batch
