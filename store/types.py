"""The values that go into the store and come out of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

SHORT_ID_LENGTH = 8
RUN_ID = "[0-9a-f]{32}"
# The file that can be deleted from a checkpoint to free space.
DISPENSABLE_FILE = "replay_buffer.npz"
# The one that holds the attributes of envs, callbacks and modules, and so whatever those keep.
STATE_FILE = "resume.json"
# The role of an input that is a checkpoint of its source run.
OPPONENT = "opponent"
# That of one that is a dataset, which its source run wrote.
DATASET = "dataset"
# That of an earlier evaluation, which a group of evaluations counts as its own.
SCORE = "score"
RUN_TYPES = ("learn", "evaluate", "group")
STATUSES = ("running", "finished", "failed", "interrupted", "lost")
COUNT_METRICS = ("episode_count", "step_count", "training_step_count", "training_episode_count")
REWARD_METRICS = ("mean_reward", "std_reward", "median_reward", "min_reward", "max_reward")
# How far an offline run has come, which takes no steps.
OFFLINE_UPDATES = "learners/dataset_num_iters_trained_lifetime"
# What a script has measured with `evaluate_policy`, under the keys that EvalCallback logs.
SCRIPT_REWARD = "eval/mean_reward"
SCRIPT_METRICS = (SCRIPT_REWARD, "eval/std_reward", "eval/episode_count")
# Of a script's outer run.
EXIT_STATUS = "exit_status"
SUMMARY_METRICS = (*COUNT_METRICS, *REWARD_METRICS)


def stored_number(value: float | None) -> float:
    """The number that a column holds. SQLite stores NaN as NULL."""
    return math.nan if value is None else value


def short_id(run_id: str) -> str:
    return run_id[:SHORT_ID_LENGTH]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int
    path: Path
    sha256: str
    training_step_count: int
    training_episode_count: int
    weights_sha256: str | None = None


class Artifact(NamedTuple):
    path: Path
    sha256: str
    size: int


@dataclass(frozen=True)
class Episode:
    index: int
    step: int
    reward: float
    length: int
    seed: int | None
    ended_by: str
    # The numbers kept from the env's `info`, and `is_success` if the last step had that.
    info: Mapping[str, float] = field(default_factory=dict, hash=False)
    # With several agents, each one's reward.
    agents: Mapping[str, float] = field(default_factory=dict, hash=False)
    # In a two-player game against an opponent, the agent that the run's own model played.
    seat: str | None = None


class Input(NamedTuple):
    """What a run used beside its model input. `source_run` made it, and may not be here."""

    role: str
    sha256: str
    source_run: str | None


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """What is known about a run when it starts."""

    type: str
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    env: str | None = None
    algo: str | None = None
    seed: int | None = None
    engine: str | None = None
    outer_run: str | None = None
    model_input_run: str | None = None
    input_checkpoint: str | None = None
    input_sha256: str | None = None
    inputs: tuple[Input, ...] = ()
    agent_id: str | None = None
    environment_id: str | None = None
    setting_id: str | None = None
    protocol_id: str | None = None
    spec: Mapping[str, Any] = field(default_factory=dict, repr=False)
    provenance: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class Run(RunFacts):
    """A run as it was at the moment it was read."""

    id: str
    status: str
    created_at: float
    ended_at: float | None
    absent_outer_run: str | None
    absent_model_input_run: str | None
    replicate: str
    record_id: str | None
    is_trusted: bool
    source: Mapping[str, Any] = field(repr=False)
    # The training behind the model input.
    prior_step_count: int
    error: str | None
    notes: tuple[str, ...]
    metrics: Mapping[str, float] = field(repr=False)
    timers: Mapping[str, Any] = field(repr=False)
    # What has stepped a training's envs, and why.
    stepping: Mapping[str, Any] = field(repr=False, default_factory=dict)
    checkpoints: tuple[Checkpoint, ...] = field(repr=False)
    # Those whose files did not come along when the run was imported.
    absent_checkpoints: tuple[Checkpoint, ...] = field(repr=False)
    # The SHA-256 of each of the user's own files that it used, by path.
    code: Mapping[str, str] = field(repr=False, default_factory=dict)
    evaluation: "Run | None" = field(repr=False)
    # That of its checkpoint `best`, if the final one is on a test env.
    best_evaluation: "Run | None" = field(repr=False, default=None)

    @property
    def short_id(self) -> str:
        return short_id(self.id)

    @property
    def env_engine(self) -> str | None:
        """`compiled` if machine code has taken any of a training's steps, or else `python`."""
        return self.stepping.get("env_engine")

    @property
    def scored_run(self) -> "Run | None":
        """The finished evaluation that gives this run its reward: itself, or its final one."""
        run = self if self.type == "evaluate" else self.evaluation
        return run if run and run.status == "finished" else None

    @property
    def reward(self) -> float | None:
        """The mean reward in evaluation. Never a training reward."""
        return self.scored_run.metrics.get("mean_reward") if self.scored_run else None

    @property
    def training_reward(self) -> float | None:
        """The mean reward of a learn run's training episodes."""
        return self.metrics.get("mean_reward") if self.type == "learn" else None

    @property
    def was_stopped_in_setup(self) -> bool:
        """Whether it was still compiling, and so had not yet drawn its first weights."""
        return (self.status, self.engine) == ("interrupted", "fast") and not self.checkpoints

    def checkpoint(self, name: str) -> Checkpoint | None:
        return next((saved for saved in self.checkpoints if saved.name == name), None)


@dataclass(frozen=True)
class Node:
    run: Run
    children: list["Node"] = field(default_factory=list)


@dataclass(frozen=True)
class Board:
    """One env under one protocol."""

    env: str
    # Any evaluation under the protocol, to describe it by.
    example: Run
    # The best settings in order, each as one evaluation per training seed, the best first.
    entries: list[list[Run]]
    ranked_count: int
    # Of those, the ones that are no baseline.
    model_count: int
    unfinished_count: int
    non_finite_count: int
    # The seeds whose evaluations lack the metric that the board is ranked by.
    unmeasured_count: int = 0


# Beyond this, means and axes would overflow, so a value counts as infinite.
MAX_DRAWN_VALUE = 1e300
Series = list[tuple[int, float]]


@dataclass(frozen=True)
class Parts:
    """What goes along with a run that leaves its store."""

    weights: bool = True
    code: bool = True
    # Each checkpoint's STATE_FILE.
    state: bool = False
    # Source files that seem to hold a secret.
    flagged_code: bool = False


@dataclass
class ImportResult:
    """What an import did, as run ids.

    `updated` are those of `skipped` that gained files or a later end.
    """

    imported: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ExportResult:
    """The ids of the runs that were written, where they are, and the source files with them."""

    exported: list[str]
    path: str
    notes: list[str]
    code: list[str]
