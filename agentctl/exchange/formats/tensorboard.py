"""Writes each run's metrics as a TensorBoard event file, in a folder of its own."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agentctl.agents.errors import missing_extra
from agentctl.errors import InputError
from agentctl.store.db.connection import Store
from agentctl.store.transfer.exports import export_runs
from agentctl.store.transfer.portable import RunExport
from agentctl.store.types import Parts, short_id, stored_number
from agentctl.system.files import writing_whole

try:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter
except ImportError:
    raise missing_extra("--format tensorboard", "tensorboard") from None

MAX_LABEL_LENGTH = 60


def write(store: Store, run_ids: Sequence[str], target: str, parts: Parts) -> str:
    root = Path(target).expanduser()
    if root.exists() and not root.is_dir():
        raise InputError(f"TensorBoard reads a folder, and {root} is a file.")
    earlier = {file.suffix[1:]: file for file in root.glob("*/events.out.tfevents.*")}
    for export in export_runs(store, run_ids, Parts(weights=False), only_intact=False):
        run, (first, *rest) = export.run, _events(export)
        if not rest:
            continue
        words = run.name or " ".join(filter(None, [run.type, run.algo, run.env]))
        label = re.sub(r"\W+", "-", words)[:MAX_LABEL_LENGTH].strip("-") or run.type
        file = root / f"{label}-{short_id(run.id)}" / f"events.out.tfevents.{run.id}"
        with writing_whole(file) as stream:
            records = RecordWriter(stream)
            for event in (first, *rest):
                records.write(event.SerializeToString())
            # A run that has been renamed must not show twice.
            if (old := earlier.get(run.id, file)) != file:
                old.unlink()
                if not any(old.parent.iterdir()):
                    old.parent.rmdir()
    return str(root)


def _events(export: RunExport) -> Iterator[Any]:
    """The run's metrics as events.

    Points have no time of their own, so all get that of the run's start.
    """
    figures, started = export.figures(), export.run.created_at
    yield Event(wall_time=started, file_version="brain.Event:2")
    events: dict[tuple[int, int], Any] = {}
    for key, last in figures.last.items():
        repeats: Counter[int] = Counter()
        for step, value in figures.points.get(key) or [last]:
            repeats[step] += 1
            event = events.setdefault((step, repeats[step]), Event(wall_time=started, step=step))
            event.summary.value.add(tag=key, simple_value=stored_number(value))
    yield from (events[position] for position in sorted(events))
