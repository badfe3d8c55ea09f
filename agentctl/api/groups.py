"""A group that a program keeps open, logs to, and nests its runs in."""

import operator
import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from agentctl.errors import InputError
from agentctl.runs.workspace import nesting_in
from agentctl.store.db.connection import Store
from agentctl.store.types import short_id
from agentctl.store.write.writer import RunWriter

_LAST_STEP = 2**63 - 1  # SQLite's largest integer.


class OpenRun:
    """A group that is running, as `open_run` yields it."""

    def __init__(self, writer: RunWriter) -> None:
        self.id = writer.id
        self._writer = writer
        self._has_ended = False

    def log(self, values: Mapping[str, float], step: int = 0) -> None:
        """Adds a point to each of these metrics."""
        if self._has_ended:
            raise InputError(f"Run {short_id(self.id)} has ended. Log inside its `with` block.")
        # The writing happens later, on a thread, where one bad point would end the recording.
        for key in values:
            if not (isinstance(key, str) and key.strip() and key.isprintable()):
                raise InputError(f"A metric's key is one line of text, not {key!r}.")
        try:
            step, numbers = operator.index(step), {k: float(v) for k, v in values.items()}
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"log takes numbers, and a whole step: {error}.") from None
        if not 0 <= step <= _LAST_STEP:
            raise InputError(f"A step is from 0 to {_LAST_STEP:,}, not {step:,}.")
        self._writer.add_metrics(step, numbers)


@contextmanager
def running_group(store: Store, writer: RunWriter) -> Iterator[OpenRun]:
    """Ends the run as the block ends, and closes the store."""
    group, status, error = OpenRun(writer), "interrupted", None
    try:
        with nesting_in(store, writer.id):
            yield group
        status = "finished"
    except (Exception, SystemExit) as cause:
        is_clean_exit = isinstance(cause, SystemExit) and not cause.code
        status, error = ("finished", None) if is_clean_exit else ("failed", traceback.format_exc())
        raise
    finally:
        group._has_ended = True
        with closing(store):
            writer.end(status, error)
