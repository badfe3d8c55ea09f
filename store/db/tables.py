"""The schema. A change here needs a step in `migrations.py`.

SQLite turns NaN into NULL, so in `value` and `reward` columns NULL means NaN, on purpose.
A figure that does not exist has no row.
"""

from typing import Any

from sqlalchemy import JSON, Index, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

HAS_ABSENT_PARENT = "absent_outer_run IS NOT NULL OR absent_model_input_run IS NOT NULL"
JSON_COLUMNS = {
    **dict.fromkeys(("spec", "whole_spec", "provenance", "timers", "source", "stepping"), dict),
    "notes": list,
}


class Table(SQLModel, registry=registry()):
    """The base of our tables.

    It has its own registry, so they stay apart from a host program's SQLModel tables.
    """


class RunRow(Table, table=True):
    __tablename__ = "run"
    __table_args__ = (
        Index("run_by_parents", "outer_run", "model_input_run", "created_at"),
        # These two hold all that a leaderboard reads of the runs that it does not show.
        Index("run_by_env", "env", "protocol_id"),
        Index(
            "run_by_rank",
            "protocol_id",
            "setting_id",
            "replicate",
            "status",
            "created_at",
            "reward",
            "prior_step_count",
            sqlite_where=text("protocol_id IS NOT NULL"),
        ),
        Index("run_with_absent_parent", "id", sqlite_where=text(HAS_ABSENT_PARENT)),
    )

    # The bulky tables refer to this small key instead of the 32-digit id.
    number: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    name: str | None = Field(default=None, index=True)
    type: str
    status: str = Field(index=True)
    created_at: float = Field(index=True)
    heartbeat_at: float
    ended_at: float | None = None

    env: str | None = None
    algo: str | None = None
    seed: int | None = None
    engine: str | None = None

    outer_run: str | None = Field(default=None, foreign_key="run.id")
    model_input_run: str | None = Field(default=None, foreign_key="run.id", index=True)
    input_checkpoint: str | None = None
    input_sha256: str | None = None
    # A run from elsewhere can name parents that are not here, which a foreign key cannot hold.
    absent_outer_run: str | None = None
    absent_model_input_run: str | None = None
    evaluation_run: str | None = Field(
        default=None, foreign_key="run.id", index=True, ondelete="SET NULL"
    )

    agent_id: str | None = None
    environment_id: str | None = None
    setting_id: str | None = None
    protocol_id: str | None = None
    # Runs of one setting that share this are one sample: the training seed, or else the learn
    # run's id. An evaluation has that of its model.
    replicate: str = ""
    # A finished evaluation's mean reward, if finite. Repeated here so that an index can rank it.
    reward: float | None = None

    # The training behind the model input, copied from its checkpoint: no query walks the chain.
    prior_step_count: int = 0
    prior_episode_count: int = 0
    step_count: int = 0

    # Record identifiers: its own two, and those by which it refers to its parents.
    opening_id: str = Field(default="", index=True)
    record_id: str | None = Field(default=None, index=True)
    outer_record: str | None = None
    model_input_record: str | None = None
    figures_sha256: str | None = None
    # False for an imported run, until the user vouches for the names in its spec.
    is_trusted: bool = True
    error: str | None = None
    # For a run that another tool made: its `format`, and its settings as they were written.
    source: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    spec: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    # The spec with its secrets, if it has any. No record covers it, and it never leaves the store.
    whole_spec: dict[str, Any] = Field(
        default_factory=dict, sa_type=JSON, sa_column_kwargs={"server_default": "{}"}
    )
    provenance: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    notes: list[str] = Field(default_factory=list, sa_type=JSON)
    timers: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    # What has stepped its envs. That shows only as it runs, so no record covers it.
    stepping: dict[str, Any] = Field(
        default_factory=dict, sa_type=JSON, sa_column_kwargs={"server_default": "{}"}
    )


def _run_key() -> Any:
    return Field(foreign_key="run.number", primary_key=True, ondelete="CASCADE")


class TagRow(Table, table=True):
    __tablename__ = "tag"
    __table_args__ = (Index("tag_by_text", "key", "value"), {"sqlite_with_rowid": False})

    run: int = _run_key()
    key: str = Field(primary_key=True)
    value: str


class SeriesRow(Table, table=True):
    """One metric of one run, with its last point. A summary metric has that point alone."""

    __tablename__ = "series"
    __table_args__ = (Index("series_by_run", "run", "key", unique=True),)

    number: int | None = Field(default=None, primary_key=True)
    run: int = Field(foreign_key="run.number", ondelete="CASCADE")
    key: str
    step: int
    value: float | None


class PointRow(Table, table=True):
    __tablename__ = "point"
    __table_args__ = ({"sqlite_with_rowid": False},)

    series: int = Field(foreign_key="series.number", primary_key=True, ondelete="CASCADE")
    position: int = Field(primary_key=True)
    step: int
    value: float | None


class EpisodeRow(Table, table=True):
    __tablename__ = "episode"
    __table_args__ = ({"sqlite_with_rowid": False},)

    run: int = _run_key()
    periodic: bool = Field(primary_key=True)
    position: int = Field(primary_key=True)
    step: int
    reward: float | None
    length: int
    seed: int | None
    ended_by: str
    # The numbers that the run took from the env's `info`, as a JSON object. NULL if none.
    info: str | None = None
    # With several agents: each one's reward, as a JSON object.
    agents: str | None = None
    # In a two-player game against an opponent: the agent that the run's own model played.
    seat: str | None = None


class InputRow(Table, table=True):
    """What a run used beside its model input, such as an opponent, pinned by its hash."""

    __tablename__ = "input"
    __table_args__ = (Index("input_by_source", "source_run"), {"sqlite_with_rowid": False})

    run: int = _run_key()
    role: str = Field(primary_key=True)
    sha256: str = Field(primary_key=True)
    # The run that made it. Not a foreign key: a run can be imported without that one.
    source_run: str | None = None


class CheckpointRow(Table, table=True):
    __tablename__ = "checkpoint"

    run: int = _run_key()
    name: str = Field(primary_key=True)
    step: int
    # None if the run was imported without its weights.
    folder: str | None
    sha256: str
    # Of the policy's tensors alone. Unlike the files, they hold no time of day.
    weights_sha256: str | None
    training_step_count: int
    training_episode_count: int


class ArtifactRow(Table, table=True):
    """A file of a run. Paths are relative to the run's folder, so the store can be moved."""

    __tablename__ = "artifact"

    run: int = _run_key()
    path: str = Field(primary_key=True)
    sha256: str
    size: int


class CodeFileRow(Table, table=True):
    """One of the user's own files that a run used."""

    __tablename__ = "code_file"
    __table_args__ = (Index("code_file_by_hash", "sha256"), {"sqlite_with_rowid": False})

    run: int = _run_key()
    path: str = Field(primary_key=True)
    # Not a foreign key: a run can be imported without the contents.
    sha256: str


class CodeContentRow(Table, table=True):
    """The content of such a file, which all runs that used it share."""

    __tablename__ = "code_content"

    sha256: str = Field(primary_key=True)
    content: bytes


class ClaimRow(Table, table=True):
    """Work that a process has reserved. It goes when the process is done."""

    __tablename__ = "claim"

    id: str = Field(primary_key=True)
    # A group's id, or a text of the claimant's choice.
    subject: str
    # Which of the subject's runs. NULL stands for all of them.
    part: int | None = None
    host: str
    heartbeat_at: float
