"""Takes runs from elsewhere into the store: all of them, or none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import or_, text, update
from sqlalchemy.exc import IntegrityError
from sqlmodel import Session, col, select

from agentctl.store.db.connection import Store
from agentctl.store.db.tables import HAS_ABSENT_PARENT, CheckpointRow, RunRow
from agentctl.store.errors import StoreError
from agentctl.store.read.files import listed_files
from agentctl.store.read.lineage import dependant_ids
from agentctl.store.read.rows import among
from agentctl.store.records.bodies import REFERENCE_PREFIX, listed_code, seal_closing, seal_opening
from agentctl.store.records.secrets import WITHHELD_FROM
from agentctl.store.transfer.exports import Holding, Labels, holdings, holdings_in, labels_of
from agentctl.store.transfer.notes import notes_on_copies, notes_on_labels, notes_on_names
from agentctl.store.transfer.portable import Figures, PortableRun, RunExport
from agentctl.store.transfer.staging import Staging, staging
from agentctl.store.types import STATE_FILE, ImportResult, short_id
from agentctl.store.write.code import add_content, list_files
from agentctl.store.write.edits import replicate_of
from agentctl.store.write.summary import rank_by

RELATIONS = {"outer_run": "outer run", "model_input_run": "model input"}
_COLUMNS = set(PortableRun.model_fields) & set(RunRow.model_fields) - {*RELATIONS, "timers"}
# What the translation of another tool's run adds, once its model can be converted.
_TRANSLATED = (
    "spec",
    "notes",
    "engine",
    "agent_id",
    "environment_id",
    "setting_id",
    "input_sha256",
)


def receive(store: Store, exports: Sequence[RunExport], *, trust: bool) -> ImportResult:
    ids = [run_id for export in exports for run_id in (export.run.id, export.run.copy_of) if run_id]
    with staging(store) as staged:
        held = holdings(store, ids)
        staged.copy([export for export in exports if _brings_files(export.run, held)])
        try:
            with store.writing() as session, staged.rolled_back_on_failure():
                held = holdings_in(session, ids)
                for export in exports:
                    if export.run.id in held:
                        _list_state(session, export.run)
                listed = set(listed_files(store, session, among(RunRow.id, held)))
                result = _receive(session, _parents_first(exports, held), held, staged, trust)
        except StoreError:
            # The commit has failed. After any other error out here, it may have been made.
            staged.roll_back()
            raise
        restored = [export.run.id for export in exports if staged.restore(export, listed)]
        result.updated = list(dict.fromkeys([*result.updated, *restored]))
        sent = {export.run.id: Labels(export.run.name, export.run.tags) for export in exports}
        result.notes += notes_on_labels(sent, labels_of(store, result.skipped))
        return result


def trust_runs(session: Session, run_ids: Sequence[str]) -> None:
    session.exec(update(RunRow).where(among(RunRow.id, run_ids)).values(is_trusted=True))


def _receive(
    session: Session,
    exports: Iterator[RunExport],
    held: Mapping[str, Holding],
    staged: Staging,
    trust: bool,
) -> ImportResult:
    result, added = ImportResult(), []
    # Whether each content that has come so far was new to the store.
    is_new: dict[str, bool] = {}
    for export in exports:
        run = export.run
        if run.id in held:
            result.skipped.append(run.id)
            if run.id != run.copy_of:
                _catch_up(session, export, held, staged, result)
        else:
            _add(session, export, staged, trust)
            added.append(run)
        for sha256, read in export.code.items():
            if sha256 not in is_new and (content := read()) is not None:
                is_new[sha256] = add_content(session, sha256, content)
        has_gained = run.id in held and any(map(is_new.get, export.code))
        if has_gained and run.id not in result.updated:
            result.updated.append(run.id)
    if trust:
        trust_runs(session, result.skipped)
    result.imported = [run.id for run in added]
    result.notes += _link_absent_parents(session, set(result.imported))
    result.notes += notes_on_copies(session, result.imported)
    result.notes += notes_on_names(session, result.imported)
    for run in added:
        if run.is_final_evaluation and run.type == "evaluate":
            _score(session, run)
    return result


def _brings_files(run: PortableRun, held: Mapping[str, Holding]) -> bool:
    return bool(run.files) and not (run.id in held and held[run.id].checkpoint_count)


def _parents_first(
    exports: Sequence[RunExport], held: Mapping[str, Holding]
) -> Iterator[RunExport]:
    """The runs, each after its parents.

    Where parents form a cycle, one comes too late, and stays absent.
    """
    originals = {p.run.id: p.run.copy_of for p in exports if p.run.copy_of in held}
    waiting = {export.run.id: export for export in sorted(exports, key=lambda p: -p.run.created_at)}
    while waiting:
        path = [waiting.popitem()[1]]
        while path:
            run = path[-1].run
            if parent := waiting.pop(run.outer_run or "", waiting.get(run.model_input_run or "")):
                waiting.pop(parent.run.id, None)
                path.append(parent)
                continue
            names = {name: getattr(run, name) for name in ("id", *RELATIONS)}
            renamed = {name: originals[old] for name, old in names.items() if old in originals}
            yield replace(path.pop(), run=run.model_copy(update=renamed))


def _add(session: Session, export: RunExport, staged: Staging, trust: bool) -> None:
    run = export.run
    row = RunRow(
        **{name: getattr(run, name) for name in _COLUMNS},
        timers=dict(run.timers),
        heartbeat_at=run.ended_at,
        is_trusted=trust or export.is_trusted,
    )
    outer, trainer = (_find(session, getattr(run, relation)) for relation in RELATIONS)
    row.outer_run, row.absent_outer_run = (outer.id, None) if outer else (None, run.outer_run)
    row.model_input_run = trainer.id if trainer else None
    row.absent_model_input_run = None if trainer else run.model_input_run
    if not run.record_id:
        row.outer_record = outer.opening_id if outer else None
        row.model_input_record = trainer.record_id if trainer else None
        row.replicate = replicate_of(run.id, run.seed) if run.type == "learn" else ""
    seal_opening(row)
    session.add(row)
    session.flush()
    figures = export.figures()
    _insert(session, "tag", [(row.number, *pair) for pair in run.tags.items()])
    _add_figures(session, row, figures)
    _add_checkpoints(session, row, run, staged)
    list_files(session, row.number, run.code)
    _insert(session, "input", [(row.number, *used) for used in run.inputs])
    rank_by(row, figures.last.get("mean_reward", (0, None))[1])
    seal_closing(session, row)
    if run.record_id not in (None, row.record_id):
        raise StoreError(
            f"Run {short_id(run.id)} has been altered: its content does not match its identifier."
        )


def _find(session: Session, reference: str | None) -> RunRow | None:
    """The run with this id, or with a record of this identifier."""
    if not reference:
        return None
    identifier = reference.removeprefix(REFERENCE_PREFIX)
    columns = [RunRow.id] if identifier == reference else [RunRow.record_id, RunRow.opening_id]
    query = select(RunRow).where(or_(*(col(column) == identifier for column in columns)))
    return session.exec(query).first()


def _insert(session: Session, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Inserts rows that have all the table's columns, in their order."""
    if rows:
        places = ", ".join("?" * len(rows[0]))
        session.connection().exec_driver_sql(f"INSERT INTO {table} VALUES ({places})", list(rows))


def _add_figures(session: Session, row: RunRow, figures: Figures) -> None:
    last = {key: points[-1] for key, points in figures.points.items() if points} | figures.last
    _insert(session, "series", [(None, row.number, key, *point) for key, point in last.items()])
    numbers = session.connection().exec_driver_sql(
        "SELECT key, number FROM series WHERE run = ?", (row.number,)
    )
    for key, number in numbers.all():
        points = enumerate(figures.points.get(key, ()))
        _insert(session, "point", [(number, index, *point) for index, point in points])
    extras = [
        {(periodic, index): value for periodic, index, value in column}
        for column in (figures.infos, figures.agents, figures.seats)
    ]
    episodes = [
        (row.number, *episode, *(column.get(episode[:2]) for column in extras))
        for episode in figures.episodes
    ]
    try:
        _insert(session, "episode", episodes)
    except IntegrityError:
        raise StoreError(f"Run {short_id(row.id)} has two episodes of one index.") from None


def _add_checkpoints(session: Session, row: RunRow, run: PortableRun, staged: Staging) -> None:
    for saved in run.checkpoints:
        session.merge(CheckpointRow(run=row.number or 0, **saved.model_dump()))
    _insert(session, "artifact", [(row.number, path, *rest) for path, rest in run.files.items()])
    if run.files:
        staged.place(run.id)


def _catch_up(
    session: Session,
    export: RunExport,
    held: Mapping[str, Holding],
    staged: Staging,
    result: ImportResult,
) -> None:
    """Updates a run that is here already with its weights, translation or later end.

    Names and tags stay as they are here.
    """
    run = export.run
    row, name = _find(session, run.id), short_id(run.id)
    assert row
    if row.source and run.source:
        if _has_moved_on(row, run):
            result.notes.append(
                f"Run {name} has gone on or found its parent since it was imported. "
                f"To take that in, import it again after: agentctl runs rm {name}"
            )
            return
        if not held[run.id].checkpoint_count and (run.files or not run.record_id):
            # The user has vouched for the old spec at most.
            row.is_trusted = export.is_trusted or (row.is_trusted and row.spec == run.spec)
            for column in _TRANSLATED:
                setattr(row, column, getattr(run, column))
        elif run.spec and run.environment_id != row.environment_id:
            result.notes.append(
                f"Run {name} keeps the env that it was imported with. "
                f"To change that, import it again after: agentctl runs rm {name}"
            )
    elif _is_copy_without_secrets(row, run):
        return
    elif run.record_id != (row.record_id or run.record_id):
        raise StoreError(f"Run {name} differs from the run of that id in this store.")
    elif row.type == "group" and run.ended_at > held[run.id].ended_at:
        for column in ("status", "ended_at", "error", "notes"):
            setattr(row, column, getattr(run, column))
        # It may have gone on with other code, which no record pins and nobody here has vouched for.
        row.is_trusted &= run.code.items() <= listed_code(session, row.number).items()
        list_files(session, row.number, run.code)
        result.updated.append(run.id)
    if _brings_files(run, held) and (sealed := row.record_id):
        _add_checkpoints(session, row, run, staged)
        seal_closing(session, row)
        if row.record_id != sealed:
            raise StoreError(f"These are not the checkpoints that run {name} saved.")
        result.updated.append(run.id)


def _is_copy_without_secrets(row: RunRow, run: PortableRun) -> bool:
    """Whether one of the two is the other's copy, with another record for lack of its secrets."""
    pairs = (row.record_id, run.provenance), (run.record_id, row.provenance)
    return any(record and other.get(WITHHELD_FROM) == record for record, other in pairs)


def _list_state(session: Session, run: PortableRun) -> None:
    """Lists the state of each checkpoint that is here without it. Its manifest pins the file."""
    for saved in run.checkpoints:
        if facts := run.files.get(path := f"{saved.folder}/{STATE_FILE}"):
            session.connection().exec_driver_sql(
                "INSERT OR IGNORE INTO artifact SELECT number, ?, ?, ? FROM run JOIN checkpoint"
                " ON run = number WHERE id = ? AND folder = ? AND sha256 = ?",
                (path, *facts, run.id, saved.folder, saved.sha256),
            )


def _has_moved_on(row: RunRow, run: PortableRun) -> bool:
    """Whether another tool's run has gone on since it was imported.

    Its record has been made, and others may refer to that, so it cannot follow its source.
    """
    is_further = run.step_count > row.step_count or run.prior_step_count > row.prior_step_count
    return is_further or (row.status == "lost" and run.status != "lost")


def _score(session: Session, evaluation: PortableRun) -> None:
    trainer = _find(session, evaluation.model_input_run)
    if trainer and trainer.type == "learn":
        earlier = _find(session, trainer.evaluation_run)
        if not (earlier and earlier.status in ("running", "finished")):
            trainer.evaluation_run = evaluation.id


def _link_absent_parents(session: Session, new_ids: set[str]) -> list[str]:
    """Links any stored run to parents that have now arrived. Returns notes on the new runs."""
    notes = []
    for row in session.exec(select(RunRow).where(text(HAS_ABSENT_PARENT))).all():
        for relation, words in RELATIONS.items():
            reference = getattr(row, f"absent_{relation}")
            parent = _find(session, reference)
            if parent and parent.id not in (row.id, *dependant_ids(session, [row.id])):
                setattr(row, relation, parent.id)
                setattr(row, f"absent_{relation}", None)
            elif reference and row.id in new_ids:
                problem = "would form a cycle" if parent else "is not here"
                notes.append(f"The {words} of {short_id(row.id)}, {reference}, {problem}.")
    return notes
