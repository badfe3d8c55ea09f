"""A run as plain data, on its way between stores or from another tool.

Building one checks it. Bundles hold these as JSON, so a change here is a new bundle version.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from agentctl.store.measures import decode_info
from agentctl.store.types import RUN_ID

MAX_NESTING = 50
# Windows cannot show a later time, and no run is from then.
_YEAR_3000 = 32_503_680_000
_FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"


def _shallow(value: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        inner = (
            container.values() if isinstance(container, dict) else container for container in level
        )
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return value
    raise ValueError(f"it is nested more than {MAX_NESTING} deep")


def _inside_its_folder(path: str) -> str:
    """A path that stays in whichever folder it is written to, on any system."""
    # Windows drops the dots and spaces at the end of a name, and Git runs what `.git` holds.
    is_plain = all(part.rstrip(". ").lower() not in ("", ".git") for part in path.split("/"))
    if not (is_plain and path.isprintable()) or "\\" in path or ":" in path:
        raise ValueError(f"the path {path[:100]!r} points outside its folder")
    return path


def _of_numbers(info: str) -> str:
    if not decode_info(info):
        raise ValueError("an episode's info is not an object of numbers")
    return info


RunId = Annotated[str, Field(pattern=f"^{RUN_ID}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Moment = Annotated[float, Field(ge=0, lt=_YEAR_3000)]
Line = Annotated[str, Field(max_length=10_000)]
Text = Annotated[str, Field(max_length=1_000_000)]
Document = Annotated[dict[str, Any], AfterValidator(_shallow)]
# NaN is None, as in the database.
Point = tuple[Whole, float | None]
# Periodic or not, index, step, reward, length, seed, and how it ended.
EpisodeData = tuple[bool, Whole, Whole, float | None, Whole, Whole | None, Line]
# Periodic or not, index, and the text of the `info` column.
EpisodeInfo = tuple[bool, Whole, Annotated[Text, AfterValidator(_of_numbers)]]


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class _Stepping(_Data):
    env_engine: Line
    compiled_step_share: float
    env_engine_reason: Text | None
    env_obstacle: dict[Line, Text | Whole | None] | None
    python_step_seconds: float | None


def _as_stepping(facts: dict[str, Any]) -> dict[str, Any]:
    return facts and _Stepping.model_validate(facts).model_dump()


class PortableCheckpoint(_Data):
    name: Line
    step: Whole
    # None if it is exported without its files.
    folder: Annotated[str, Field(pattern=rf"^checkpoints/{_FILE_NAME}$")] | None
    sha256: Sha256
    weights_sha256: Sha256 | None = None
    training_step_count: Whole
    training_episode_count: Whole


class PortableRun(_Data):
    """A run's facts, checkpoints and file hashes.

    The fields are the columns of `RunRow`, except that a parent is named even if absent.
    """

    id: RunId
    type: Literal["learn", "evaluate", "group"]
    status: Literal["finished", "failed", "interrupted", "lost"]
    created_at: Moment
    ended_at: Moment
    name: Line | None = None
    tags: dict[Line, Text] = {}
    env: Line | None = None
    algo: Line | None = None
    seed: Whole | None = None
    engine: Line | None = None
    outer_run: Line | None = None
    model_input_run: Line | None = None
    # That it is the evaluation which gives its model input a reward.
    is_final_evaluation: bool = False
    input_checkpoint: Line | None = None
    input_sha256: Sha256 | None = None
    agent_id: Line | None = None
    environment_id: Line | None = None
    setting_id: Sha256 | None = None
    protocol_id: Sha256 | None = None
    replicate: Line = ""
    prior_step_count: Whole = 0
    prior_episode_count: Whole = 0
    step_count: Whole = 0
    # Without `record_id`, the records are made on arrival. With it, they are checked.
    record_id: Line | None = None
    outer_record: Line | None = None
    model_input_record: Line | None = None
    error: Text | None = None
    notes: list[Text] = []
    source: Document = {}
    spec: Document = {}
    provenance: Document = {}
    timers: dict[Line, tuple[float, Whole]] = {}
    stepping: Annotated[dict[str, Any], AfterValidator(_as_stepping)] = {}
    checkpoints: list[PortableCheckpoint] = []
    # Each file's hash and size, by its path in the run's folder. A policy can have a subfolder.
    files: dict[
        Annotated[str, Field(pattern=rf"^checkpoints(/{_FILE_NAME}){{2,3}}$")],
        tuple[Sha256, Whole],
    ] = {}
    # The hash of each of the user's own files, by path. The contents may stay behind.
    code: dict[Annotated[Line, AfterValidator(_inside_its_folder)], Sha256] = {}
    # The role, the hash and the source run of each further input.
    inputs: list[tuple[Line, Sha256, RunId | None]] = []

    @property
    def copy_of(self) -> str | None:
        """The id of the original, if this is another tool's copy of one of our runs."""
        return self.source.get("copy_of")

    @model_validator(mode="after")
    def _has_its_files(self) -> Self:
        folders = {saved.folder for saved in self.checkpoints if saved.folder}
        if folders != {"/".join(path.split("/")[:2]) for path in self.files}:
            raise ValueError("its checkpoints and its files do not match")
        if len({saved.name for saved in self.checkpoints}) < len(self.checkpoints):
            raise ValueError("it has two checkpoints of one name")
        if len({used[:2] for used in self.inputs}) < len(self.inputs):
            raise ValueError("it lists an input twice")
        return self


class Figures(_Data):
    # Each metric's last point. A summary metric has no other.
    last: dict[Line, Point] = {}
    points: dict[Line, list[Point]] = {}
    episodes: list[EpisodeData] = []
    # For those episodes that have any. Bundles of version 1 lack the key.
    infos: list[EpisodeInfo] = []
    # Likewise for the columns `agents` and `seat`, from version 3 on.
    agents: list[EpisodeInfo] = []
    seats: list[tuple[bool, Whole, Line]] = []


@dataclass(frozen=True)
class RunExport:
    """A run with the means to fetch its bulk, so that only one run's is in memory at a time."""

    run: PortableRun
    figures: Callable[[], Figures]
    files: Mapping[str, Callable[[], IO[bytes]]] = field(default_factory=dict)
    # By hash, those contents of `run.code` that go along. Each gives None if it is not there.
    code: Mapping[str, Callable[[], bytes | None]] = field(default_factory=dict)
    # That all the code which its spec names was named by the user who imports it.
    is_trusted: bool = False
