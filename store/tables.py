"""The schema.

SQLite turns NaN into NULL, so in `value` and `reward` columns NULL means NaN, on purpose.
A figure that does not exist has no row.
"""

from typing import Any

from sqlalchemy import JSON, Index
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

SCHEMA_VERSION = 1


class Table(SQLModel, registry=registry()):
    """Has its own registry, so our tables stay apart from a host program's SQLModel tables."""


class RunRow(Table, table=True):
    __tablename__ = "run"
    __table_args__ = (
        Index("run_by_parents", "outer_run", "model_input_run", "created_at"),
        Index("run_by_rank", "protocol_id", "reward"),
        Index("run_by_env", "env", "protocol_id"),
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
    # A finished evaluation's mean reward, if finite. Repeated here so that an index can rank it.
    reward: float | None = None

    # The training behind the model input, copied from its checkpoint: no query walks the chain.
    prior_step_count: int = 0
    prior_episode_count: int = 0
    step_count: int = 0

    error: str | None = None
    spec: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    provenance: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    notes: list[str] = Field(default_factory=list, sa_type=JSON)
    timers: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)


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


class CheckpointRow(Table, table=True):
    __tablename__ = "checkpoint"

    run: int = _run_key()
    name: str = Field(primary_key=True)
    step: int
    folder: str
    sha256: str
    training_step_count: int
    training_episode_count: int


class ArtifactRow(Table, table=True):
    """A file of a run. Paths are relative to the run's folder, so the store can be moved."""

    __tablename__ = "artifact"

    run: int = _run_key()
    path: str = Field(primary_key=True)
    sha256: str
    size: int
