"""What a job reports while it runs. Plain values, so they can cross between processes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Progress:
    """`done` and `total` count steps of the plan in training, and episodes in evaluation."""

    done: int
    total: int
    step_count: int
    recent_reward: float | None
    success_rate: float | None = None
    # In offline training, whose plan is made of updates: those of this job.
    update_count: int | None = None


@dataclass(frozen=True, slots=True)
class EpisodeEnded:
    step: int
    reward: float
    length: int
    seed: int | None
    ended_by: str
    periodic: bool = False
    info: Mapping[str, float] = field(default_factory=dict)
    agents: Mapping[str, float] = field(default_factory=dict)
    seat: str | None = None

    @classmethod
    def at(cls, step: int, episode: "Outcome", *, periodic: bool = False) -> "EpisodeEnded":
        rewards = {name: agent.reward for name, agent in episode.agents.items()}
        return cls(step, *episode[:4], periodic, episode.info, rewards, episode.seat)


@dataclass(frozen=True, slots=True)
class EpisodesEnded:
    """The training episodes that ended in one step of a batch, as a list for each field."""

    step: int
    rewards: Sequence[float]
    lengths: Sequence[int]
    ended_by: Sequence[str]


@dataclass(frozen=True, slots=True)
class MetricsReported:
    """`timers` has each timer's total seconds and call count since the job began."""

    step: int
    values: Mapping[str, float]
    timers: Mapping[str, tuple[float, int]]


@dataclass(frozen=True, slots=True)
class CheckpointSaved:
    """The counts are of this job's own training behind the weights."""

    names: tuple[str, ...]
    step: int
    step_count: int
    episode_count: int
    folder: Path
    sha256: str
    weights_sha256: str
    files: Mapping[str, tuple[str, int]]


@dataclass(frozen=True, slots=True)
class Notice:
    """Something the user should know, now and when they look at the run later."""

    text: str


@dataclass(frozen=True, slots=True)
class Waiting:
    """Why nothing seems to happen just now. It is shown, and not stored with the run."""

    text: str


@dataclass(frozen=True, slots=True)
class Warned:
    """A warning of Python's, from a job in another process. It is shown, and not stored."""

    text: str


@dataclass(frozen=True, slots=True)
class CodeUsed:
    """Files of the user's own that the job uses, and has not reported yet: contents by path."""

    files: Mapping[str, bytes]


@dataclass(frozen=True, slots=True)
class EnvsStepped:
    """What has stepped a training's envs so far, and why."""

    facts: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class StartedOver:
    """The training begins again, and its episodes, metrics and checkpoints so far are void."""


Episodes = EpisodeEnded | EpisodesEnded
Facts = CodeUsed | EnvsStepped | StartedOver
Remarks = Notice | Waiting | Warned
Event = Progress | Episodes | MetricsReported | CheckpointSaved | Facts | Remarks
Emit = Callable[[Event], None]
ShouldStop = Callable[[], bool]


class InfoGaps(NamedTuple):
    """Why an episode lacks keys that were asked for, and what its env offers instead."""

    # For each such key, the name of the type that it held. Empty if it held nothing.
    kinds: Mapping[str, str]
    numeric_keys: tuple[str, ...]


class AgentOutcome(NamedTuple):
    """One agent's part in an episode. `policy` is None if an opponent played it."""

    reward: float
    decisions: int
    policy: str | None


class Outcome(NamedTuple):
    reward: float
    length: int
    seed: int | None
    ended_by: str
    seconds: float
    # The numbers kept from the env's `info`, and `is_success` if its last step had that.
    info: Mapping[str, float] = {}
    info_gaps: InfoGaps | None = None
    agents: Mapping[str, AgentOutcome] = {}
    # In a two-player game against an opponent, the agent that the run's own model played.
    seat: str | None = None


class Outcomes(NamedTuple):
    """The episodes that ended in one step of a batch, as a list for each field."""

    rewards: list[float]
    lengths: list[int]
    ended_by: list[str]
    seconds: list[float]
    # The same episodes one by one, only if they have numbers from `info`.
    measured: Sequence[Outcome] = ()

    def at(self, place: int) -> Outcome:
        reward, length = self.rewards[place], self.lengths[place]
        return Outcome(reward, length, None, self.ended_by[place], self.seconds[place])
