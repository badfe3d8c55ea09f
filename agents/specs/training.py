"""Frozen, JSON-safe requests to train and to evaluate. Imports nothing heavy.

Stored specs and their identifiers are made from these classes. Each lists in `ALWAYS_STORED` the
keys that it was first released with, and that list never changes. Any other field needs a default,
and is stored and hashed only when it has another value, so existing runs keep their identifiers.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, Self

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.literals import from_json_value, to_json_value

ENGINES = ("auto", "fast", "stock")
BASELINES = ("random", "greedy")
TABLE_SUMMARY = "agentctl/TableSummary-v0"
DEFAULT_EPISODES = 20
# Drawn training seeds stay below these ranges. Nothing is scored on the episodes that picked it.
EVALUATION_SEED = 1_000_000
PERIODIC_EVALUATION_SEED = 2_000_000
TUNING_SEED = 3_000_000
MAX_DRAWN_SEED = 900_000
STEP_CAP_WITHOUT_TIME_LIMIT = 10_000
MAX_DEFAULT_WIDTH = 32


def identifier(content: Any) -> str:
    """SHA-256 of canonical JSON: sorted keys, no spaces, and 3 for 3.0."""
    canonical = json.loads(json.dumps(to_json_value(content)), parse_float=_whole_or_float)
    text = json.dumps(canonical, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _whole_or_float(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def default_step_cap(time_limit: int | None) -> int:
    return time_limit or STEP_CAP_WITHOUT_TIME_LIMIT


def evaluation_width(episodes: int, requested: int | None) -> int:
    return max(1, min(episodes, requested or MAX_DEFAULT_WIDTH))


def refuse_unknown_keys(data: Mapping[str, Any], known: Iterable[str], prefix: str = "") -> None:
    """Raises if a stored spec has a key that is not `known`: ignoring it would run another job."""
    if unknown := sorted(data.keys() - set(known)):
        raise SpecError(
            f"The spec was written by a newer agentctl: this one does not know its key "
            f"{prefix + unknown[0][:100]!r}. Upgrade agentctl."
        )


@dataclass(frozen=True)
class _Stored:
    """A spec, or a part of one."""

    ALWAYS_STORED: ClassVar[tuple[str, ...]]

    def as_dict(self) -> dict[str, Any]:
        """The stored keys and their values, with each part as a dict of its own."""
        stored = {key: getattr(self, key) for key in self.ALWAYS_STORED}
        for each in fields(self):
            default = each.default if each.default_factory is MISSING else each.default_factory()
            if each.name not in stored and getattr(self, each.name) != default:
                stored[each.name] = getattr(self, each.name)
        return {
            key: value.as_dict() if isinstance(value, _Stored) else value
            for key, value in stored.items()
        }

    @classmethod
    def _arguments(cls, data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """The constructor's arguments, from what `as_dict` gave."""
        refuse_unknown_keys(data, (each.name for each in fields(cls)), prefix)
        return dict(data)


@dataclass(frozen=True)
class EnvRecipe(_Stored):
    ALWAYS_STORED = ("id", "args", "wrappers")

    id: str
    args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    # From an env that reads data. Its `data` has to stay the same; `derived` is for the record.
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def identifier(self) -> str:
        return identifier(self.identity)

    @property
    def identity(self) -> dict[str, Any]:
        return self.as_dict() | ({"facts": self.facts["data"]} if self.facts else {})

    def as_dict(self) -> dict[str, Any]:
        facts = {"facts": dict(self.facts)} if self.facts else {}
        return super().as_dict() | {"args": dict(self.args), "wrappers": [*self.wrappers], **facts}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        arguments = cls._arguments(data, "environment.")
        arguments.update(args=data["args"], wrappers=tuple(data["wrappers"]))
        return cls(**arguments)

    def check_same_data(self, facts: Mapping[str, Any]) -> None:
        if not (self.facts and facts):
            return
        before, now = self.facts["data"], facts["data"]
        changes = [
            _change(key, before.get(key), now.get(key))
            for key in {**before, **now}
            if before.get(key) != now.get(key)
        ]
        if changes:
            more = f" and {len(changes) - 4} more" if len(changes) > 4 else ""
            raise SpecError(
                f"The data has changed since that run, in: {', '.join(changes[:4])}{more}.\n"
                "Use the original data and settings, or train anew."
            )


def _change(key: str, before: Any, now: Any) -> str:
    if before is None or now is None:
        return f"{key} ({'new' if before is None else 'gone'})"
    return f"{key} ({before:,}, now {now:,})" if isinstance(before, int) else key


@dataclass(frozen=True)
class AgentRecipe(_Stored):
    ALWAYS_STORED = ("algo", "policy", "n_envs", "hyperparameters", "connectors")

    algo: str
    policy: str
    n_envs: int
    hyperparameters: Mapping[str, Any]
    connectors: tuple[str, ...] = ()

    @property
    def identifier(self) -> str:
        return identifier(self.as_dict())

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"connectors": list(self.connectors)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        arguments = cls._arguments(data, "agent.")
        arguments.update(connectors=tuple(data["connectors"]))
        return cls(**arguments)


@dataclass(frozen=True)
class ModelInput(_Stored):
    """The checkpoint that a job starts from, pinned by its hash."""

    ALWAYS_STORED = ("run", "checkpoint", "step", "sha256")

    run: str
    checkpoint: str
    step: int
    sha256: str

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**cls._arguments(data, "model_input."))


@dataclass(frozen=True)
class Protocol(_Stored):
    """Which episodes an evaluation plays, and how. Episode i is reset with `seed + i`."""

    ALWAYS_STORED = ("episodes", "seed", "deterministic", "max_steps")

    episodes: int
    seed: int
    deterministic: bool
    max_steps: int

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**cls._arguments(data, "protocol."))


@dataclass(frozen=True, kw_only=True)
class TrainSpec(_Stored):
    ALWAYS_STORED = (
        *("environment", "time_limit", "agent", "steps", "seed"),
        *("eval_every", "eval_episodes", "eval_max_steps", "eval_n_envs", "checkpoint_every"),
        *("subprocess", "engine", "device", "threads", "model_input", "resume", "env_gaps"),
    )

    environment: EnvRecipe
    # The env's own limit on an episode's steps, as found when the spec was made.
    time_limit: int | None
    agent: AgentRecipe
    steps: int
    # None only in a run that a user's own script made without one.
    seed: int | None
    eval_every: int
    eval_episodes: int
    eval_max_steps: int
    eval_n_envs: int
    checkpoint_every: int
    subprocess: bool
    engine: str
    device: str
    threads: int | str
    model_input: ModelInput | None = None
    # True: go on with the model input's plan. False: a new plan on its weights.
    resume: bool = False
    # What a user's own script did to its env that `environment` could not capture.
    env_gaps: Sequence[str] = ()

    @property
    def first_step(self) -> int:
        return self.model_input.step if self.model_input and self.resume else 0

    def evaluation(self, seed: int, model_input: ModelInput | None = None) -> "EvalSpec":
        """How this training evaluates its own model."""
        return EvalSpec(
            environment=self.environment,
            protocol=Protocol(self.eval_episodes, seed, True, self.eval_max_steps),
            n_envs=self.eval_n_envs,
            engine=self.engine,
            device=self.device,
            agent=self.agent,
            model_input=model_input,
        )

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_value(self.as_dict() | {"env_gaps": list(self.env_gaps)}))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**_parts_from_json(cls._arguments(data)))


@dataclass(frozen=True, kw_only=True)
class EvalSpec(_Stored):
    """Scores either `agent` with the weights of `model_input`, or a `baseline`."""

    ALWAYS_STORED = (
        *("environment", "protocol", "n_envs", "engine", "device"),
        *("agent", "model_input", "baseline"),
    )

    environment: EnvRecipe
    protocol: Protocol
    n_envs: int
    engine: str
    device: str
    agent: AgentRecipe | None = None
    model_input: ModelInput | None = None
    baseline: str | None = None

    @property
    def protocol_id(self) -> str:
        """Equal for evaluations that play the same episodes by the same rules."""
        return identifier([self.environment.identity, self.protocol.as_dict()])

    def to_json(self) -> dict[str, Any]:
        return dict(to_json_value(self.as_dict()))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        parts = _parts_from_json(cls._arguments(data))
        parts["protocol"] = Protocol.from_dict(parts["protocol"])
        return cls(**parts)


@dataclass(frozen=True)
class Placement(_Stored):
    """What `auto` came to mean for one job on one machine. Stored in a run's provenance."""

    ALWAYS_STORED = ("engine", "device", "threads", "engine_reason")

    engine: str
    device: str
    threads: int
    engine_reason: str | None = None


def _parts_from_json(data: Mapping[str, Any]) -> dict[str, Any]:
    parts: dict[str, Any] = from_json_value(dict(data))
    return parts | {
        "environment": EnvRecipe.from_dict(parts["environment"]),
        "agent": parts["agent"] and AgentRecipe.from_dict(parts["agent"]),
        "model_input": parts["model_input"] and ModelInput.from_dict(parts["model_input"]),
    }
