"""Writes a running run in batches, from a thread, so that a locked store never stalls a job."""

import shutil
import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from sqlmodel import Session, col, delete

from agentctl.store.db.connection import BUSY_TIMEOUT_SECONDS, Store
from agentctl.store.db.tables import EpisodeRow, RunRow, SeriesRow
from agentctl.store.errors import StoreBusyError, StoreError
from agentctl.store.measures import encode_info
from agentctl.store.read.rows import run_row
from agentctl.store.records.secrets import withheld_messages
from agentctl.store.types import Artifact, Checkpoint, RunFacts
from agentctl.store.write.checkpoints import register_checkpoint, sync_checkpoint, unlist_all
from agentctl.store.write.code import add_code
from agentctl.store.write.edits import insert_run, new_run_id
from agentctl.store.write.liveness import folder_lock
from agentctl.store.write.summary import ON_KNOWN_SERIES, end_run, write_counts

FLUSH_SECONDS = 1.0
# A large import holds the store for minutes, which must not cost a run its final weights.
LAST_FLUSH_SECONDS = 3600.0
# Of one statement. Any build of SQLite takes so many.
_MAX_PARAMETERS = 999
_EPISODE_COLUMNS = (
    *("run", "periodic", "position", "step"),
    *("reward", "length", "seed", "ended_by", "info", "agents", "seat"),
)
Item = TypeVar("Item")


class RunWriter:
    """Creates a run and takes its data until `end`. The `add_*` methods only queue."""

    def __init__(
        self,
        store: Store,
        facts: RunFacts,
        *,
        scores_run: str | None = None,
        run_id: str | None = None,
    ) -> None:
        """`scores_run` is the learn run whose final evaluation this is."""
        self.id = run_id or new_run_id()
        self.folder = store.run_folder(self.id)
        self.step_count = 0
        self.timers: Mapping[str, Any] = {}
        self.stepping: Mapping[str, Any] = {}
        self._store = store
        self._reports: deque[tuple[int, Mapping[str, float]]] = deque()
        # Each item has the fields of one episode, or of several in a row.
        self._episodes: deque[Sequence[Any]] = deque()
        self._checkpoints: deque[tuple[Checkpoint, Sequence[Artifact]]] = deque()
        self._code: deque[Mapping[str, bytes]] = deque()
        self._notes: list[str] = []
        self._episode_counts = {False: 0, True: 0}
        self._report_count = 0
        self._failure: Exception | None = None
        self._ending = False
        self._wake, self._flushing = threading.Event(), threading.Lock()

        store.create()
        store.check_room()
        self._lock = folder_lock(self.folder)
        try:
            # The lock comes first, or a reader could see a running run that nobody holds.
            with store.translating_errors():
                self.folder.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
            with store.writing() as session:
                row = insert_run(session, self.id, facts)
                if scores_run:
                    run_row(session, scores_run).evaluation_run = self.id
        except BaseException:
            self._lock.release()
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        self._number = row.number
        self.prior_step_count = row.prior_step_count
        self.prior_episode_count = row.prior_episode_count
        self._thread = threading.Thread(target=self._keep_flushing, daemon=True)
        self._thread.start()

    def add_metrics(self, step: int, values: Mapping[str, float]) -> None:
        self._reports.append((int(step), values))

    def add_episode(
        self,
        step: int,
        reward: float,
        length: int,
        seed: int | None,
        ended_by: str,
        *,
        periodic: bool = False,
        info: Mapping[str, float] | None = None,
        agents: Mapping[str, float] | None = None,
        seat: str | None = None,
    ) -> None:
        position = self._episode_counts[periodic]
        self._episode_counts[periodic] += 1
        # sqlite3 would store NumPy's numbers as BLOBs.
        numbers = int(step), float(reward), int(length), None if seed is None else int(seed)
        texts = ended_by, encode_info(info), encode_info(agents), seat
        self._episodes.append((self._number, periodic, position, *numbers, *texts))

    def add_episodes(
        self, step: int, rewards: Sequence[float], lengths: Sequence[int], ended_by: Sequence[str]
    ) -> None:
        """Queues training episodes that ended at one step. The numbers are Python's own."""
        first, count = self._episode_counts[False], len(rewards)
        self._episode_counts[False] += count
        fields: list[Any] = [self._number, 0, 0, int(step), *[None] * 7] * count
        width = len(_EPISODE_COLUMNS)
        fields[2::width] = range(first, first + count)
        fields[4::width], fields[5::width], fields[7::width] = rewards, lengths, ended_by
        self._episodes.append(fields)

    def add_checkpoint(self, checkpoint: Checkpoint, artifacts: Sequence[Artifact]) -> None:
        """Queues a checkpoint, which takes the place of any of the same name."""
        self._checkpoints.append((checkpoint, artifacts))
        self._wake.set()

    def add_code(self, files: Mapping[str, bytes]) -> None:
        """Adds files of the user's own, by path, in place of any of the same path."""
        if files:
            self._code.append(files)
            self._wake.set()

    def add_note(self, text: str) -> None:
        self._notes.append(text)

    def start_over(self) -> None:
        """Forgets the run's episodes, metrics and checkpoints."""
        with self._flushing:
            self._flush(LAST_FLUSH_SECONDS)
            with self._store.writing(LAST_FLUSH_SECONDS) as session:
                for table in EpisodeRow, SeriesRow:
                    session.exec(delete(table).where(col(table.run) == self._number))
                unlisted = unlist_all(session, run_row(session, self.id), self.folder)
            self._episode_counts, self._report_count = {False: 0, True: 0}, 0
            self.step_count = 0
        _remove(unlisted)

    def check(self) -> None:
        """Raises what stopped the writing, so that a job does not go on unrecorded."""
        if self._failure:
            raise self._failure

    def end(self, status: str, error: str | None = None) -> None:
        self._ending = True
        self._wake.set()
        self._thread.join()
        # SQLite takes only valid Unicode, and a traceback can name a file that is not.
        error = error and error.encode(errors="backslashreplace").decode()
        try:
            self._flush_last(status, error)
        finally:
            self._lock.release()
        Path(self._lock.lock_file).unlink(missing_ok=True)

    def _flush_last(self, status: str, error: str | None) -> None:
        with suppress(StoreError):
            self._store.check_room()
        try:
            self._flush(LAST_FLUSH_SECONDS, status, error)
        except StoreBusyError:
            raise
        except StoreError as failure:
            # There may still be room for a true status, and for the weights that are on disk.
            self._reports.clear()
            self._episodes.clear()
            try:
                self._synced_checkpoints()
            except StoreError:
                self._checkpoints.clear()
            error = f"{error or ''}Its last data could not be stored. {failure}"
            self._flush(LAST_FLUSH_SECONDS, "failed", error)

    def _keep_flushing(self) -> None:
        while True:
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()
            if self._ending:
                return
            try:
                self._store.check_room()
                with self._flushing:
                    self._flush(BUSY_TIMEOUT_SECONDS)
            except StoreBusyError:
                continue
            except Exception as failure:
                self._failure = failure
                return

    def _flush(
        self, patience: float, last_status: str | None = None, error: str | None = None
    ) -> None:
        """Writes what is queued, and ends the run if given its last status.

        Data leaves the queues only after its commit, so a retry loses and doubles nothing.
        """
        # Checkpoints first, so that none is stored without all that came before it.
        checkpoints = self._synced_checkpoints()
        with self._store.writing(patience) as session:
            reports, episodes = _peek(self._reports), _peek(self._episodes)
            # After the checkpoints, so that none is listed ahead of the code behind it.
            code = _peek(self._code)
            for files in code:
                add_code(session, self._number, files)
            row = run_row(session, self.id)
            row.heartbeat_at, row.step_count = time.time(), int(self.step_count)
            if row.status == "lost":
                # Another host took a long pause for death.
                row.status, row.ended_at, row.record_id = "running", None, None
            if len(row.notes) < len(self._notes):
                row.notes = withheld_messages(row, list(self._notes))
            row.timers, row.stepping = dict(self.timers), dict(self.stepping)
            self._write_reports(session, reports)
            _insert(session, "episode", _EPISODE_COLUMNS, list(chain.from_iterable(episodes)))
            replaced = [
                register_checkpoint(session, row, self.folder, *saved) for saved in checkpoints
            ]
            self._write_summary(session, row, last_status, error)
        self._report_count += len(reports)
        _drop(self._reports, reports)
        _drop(self._episodes, episodes)
        _drop(self._checkpoints, checkpoints)
        _drop(self._code, code)
        _remove(replaced)

    def _synced_checkpoints(self) -> list[tuple[Checkpoint, Sequence[Artifact]]]:
        checkpoints = _peek(self._checkpoints)
        with self._store.translating_errors():
            for saved in checkpoints:
                sync_checkpoint(*saved)
        return checkpoints

    def _write_summary(
        self, session: Session, row: RunRow, last_status: str | None, error: str | None
    ) -> None:
        if last_status:
            row.error = error and withheld_messages(row, [error])[0]
            end_run(session, row, last_status, row.heartbeat_at)
        elif row.type != "group":
            write_counts(session, row, self._episode_counts[False])

    def _write_reports(
        self, session: Session, reports: Sequence[tuple[int, Mapping[str, float]]]
    ) -> None:
        # By key, which is also the order in which SQLite keeps the points.
        points: defaultdict[str, list[float]] = defaultdict(list)
        for position, (step, values) in enumerate(reports, self._report_count):
            for key, value in values.items():
                # The 0 stands for the number of the series.
                points[key] += 0, position, step, float(value)
        if not points:
            return
        last = [field for key, own in points.items() for field in (self._number, key, *own[-2:])]
        _insert(session, "series", ("run", "key", "step", "value"), last, ON_KNOWN_SERIES)
        series = session.connection().exec_driver_sql(
            "SELECT key, number FROM series WHERE run = ?", (self._number,)
        )
        fields = []
        for key, number in series.all():
            if own := points.get(key):
                own[::4] = [number] * (len(own) // 4)
                fields += own
        _insert(session, "point", ("series", "position", "step", "value"), fields)


def _insert(
    session: Session, table: str, columns: Sequence[str], fields: list[Any], ending: str = ""
) -> None:
    """Inserts the rows whose fields follow each other in one list, many with each statement.

    `executemany` hands the interpreter's lock back and forth for every row, which slows the job.
    """
    width = len(columns)
    row, batch = f"({', '.join('?' * width)})", _MAX_PARAMETERS // width * width
    for start in range(0, len(fields), batch):
        part = tuple(fields[start : start + batch])
        rows = ", ".join([row] * (len(part) // width))
        session.connection().exec_driver_sql(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES {rows}{ending}", part
        )


def _remove(folders: Sequence[Path | None]) -> None:
    for folder in filter(None, folders):
        shutil.rmtree(folder, ignore_errors=True)


def _peek(queue: deque[Item]) -> list[Item]:
    # `copy` is atomic; iterating would fail if the job appended meanwhile.
    return list(queue.copy())


def _drop(queue: deque[Item], written: Sequence[Item]) -> None:
    for _ in written:
        queue.popleft()
