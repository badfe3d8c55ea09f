"""A request to evaluate."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from agentctl.agents.specs import parsers, runners
from agentctl.agents.specs.baselines import BUILT_IN_BASELINES, baseline_call
from agentctl.agents.specs.env_calls import env_call_texts
from agentctl.agents.specs.info_keys import InfoKeys, validate_info
from agentctl.agents.specs.multi_agent import Opponents, validate_opponents
from agentctl.agents.specs.options import ENVIRONMENT, Option
from agentctl.agents.specs.recipes import (
    AgentRecipe,
    DeviceName,
    EngineName,
    EnvRecipe,
    ModelInput,
    validate_env_count,
)
from agentctl.agents.specs.stored import JobSpec, Stored, identifier

DEFAULT_EPISODES = 20
# Drawn training seeds stay below these ranges. Nothing is scored on the episodes that picked it.
EVALUATION_SEED = 1_000_000
PERIODIC_EVALUATION_SEED = 2_000_000
TUNING_SEED = 3_000_000
USUAL_SEEDS = (EVALUATION_SEED, PERIODIC_EVALUATION_SEED, TUNING_SEED)
# No model is scored on the episodes that it may have learnt from.
DATASET_SEED = 4_000_000
SEED_OFFSET_STEP = 10_000_000
STEP_CAP_WITHOUT_TIME_LIMIT = 10_000
MAX_DEFAULT_WIDTH = 32
# What an evaluation's env can be to the training of its model.
VALIDATION, TEST, CURRICULUM = "validation", "test", "curriculum"


def default_step_cap(time_limit: int | None) -> int:
    return time_limit or STEP_CAP_WITHOUT_TIME_LIMIT


def for_dataset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags of an evaluation that writes a dataset, with the base seed for those."""
    return {**flags, "seed": DATASET_SEED if flags.get("seed") is None else flags["seed"]}


def offset_avoiding(seeds: Iterable[int]) -> int:
    """Returns what to add to the usual base seeds, so that no evaluation plays one of these."""
    span = range(min(USUAL_SEEDS), DATASET_SEED)
    taken = {seed // SEED_OFFSET_STEP for seed in seeds if seed % SEED_OFFSET_STEP in span}
    return min(set(range(len(taken) + 1)) - taken) * SEED_OFFSET_STEP


def evaluation_width(episodes: int, requested: int | None) -> int:
    """How many episodes are played side by side."""
    return max(1, min(episodes, requested or MAX_DEFAULT_WIDTH))


@dataclass(frozen=True)
class Protocol(Stored):
    """Which episodes an evaluation plays, and how. Episode i is reset with `seed + i`.

    In version 2, the episodes are those that one copy of the env plays in a row. Version 1 gave
    each a fresh copy, which comes to the same for an env that is sure to forget, so those keep it.
    """

    ALWAYS_STORED = ("episodes", "seed", "deterministic", "max_steps")

    episodes: Annotated[
        int,
        Option(
            parsers.count(1, parsers.MAX_EPISODES),
            "N",
            f"How many episodes to play. Default: {DEFAULT_EPISODES}.",
        ),
    ]
    seed: Annotated[
        int,
        Option(
            parsers.seed,
            "BASE",
            "Episode i gets seed BASE + i. Default: 1000000; for a dataset, 4000000.",
        ),
    ]
    deterministic: Annotated[
        bool,
        Option(
            parsers.switch,
            "",
            "Sample actions, or take the likeliest, as by default.",
            key="stochastic",
            flag="--stochastic/--deterministic",
        ),
    ]
    max_steps: Annotated[
        int,
        Option(
            parsers.count(1), "N", "Cut episodes off here. Default: the env's limit, or 10,000."
        ),
    ]
    version: int = 1


@dataclass(frozen=True, kw_only=True)
class EvalSpec(JobSpec):
    """Scores either `agent` with the weights of `model_input`, or a `baseline`."""

    RUN_TYPE = "evaluate"
    ALWAYS_STORED = (
        *("environment", "protocol", "n_envs", "engine", "device"),
        *("agent", "model_input", "baseline"),
    )
    INHERITED_PARTS = ("agent",)

    protocol: Protocol
    environment: EnvRecipe
    n_envs: Annotated[
        int,
        Option(
            parsers.env_count,
            "N",
            "The most episodes to play side by side. Default: 32.",
            ENVIRONMENT,
        ),
    ]
    info: InfoKeys = ()
    engine: EngineName = "auto"
    device: DeviceName = "auto"
    agent: AgentRecipe | None = None
    model_input: ModelInput | None = None
    baseline: str | None = None
    opponents: Opponents = ()
    env_runners: runners.RunnerCount = 0
    env_timeout: runners.EnvTimeout = 0.0
    max_restarts: runners.MaxRestarts = runners.DEFAULT_MAX_RESTARTS
    restart_on_error: runners.RestartOnError = False
    # VALIDATION, TEST or CURRICULUM, or else empty. It is for the reader, and in no identifier.
    env_role: str = ""
    # The hash of the user's code behind the baseline, and of what that reads.
    baseline_code: str | None = None
    # The hash of each file and environment variable that the baseline reads, by its name.
    baseline_inputs: Mapping[str, str] = field(default_factory=dict)
    # Where the baseline lives in a module of the env: the hash of the env's code, and that of the
    # earlier version which it counts as, since the two differ in nothing that the env uses.
    equal_env_codes: tuple[str, ...] = ()

    @property
    def own_baseline(self) -> str | None:
        """The baseline, if it is a function or a class of the user's."""
        return None if self.baseline in BUILT_IN_BASELINES else self.baseline

    @property
    def envs(self) -> list[EnvRecipe]:
        return [self.environment]

    def with_envs(self, change: Callable[[EnvRecipe], EnvRecipe]) -> Self:
        return replace(self, environment=change(self.environment))

    def after_curriculum(self, calls: Iterable[str]) -> Self:
        """Returns it on the task that a curriculum's calls make of its env."""
        if not (calls := tuple(calls)):
            return self
        environment = replace(self.environment, calls=(*self.environment.calls, *calls))
        return replace(self, environment=environment, env_role=CURRICULUM)

    @property
    def runner_flag(self) -> str:
        return "--env-runners" if self.env_runners else ""

    @property
    def opponent_texts(self) -> list[str]:
        return [str(opponent) for opponent in self.opponents]

    @property
    def protocol_id(self) -> str:
        """Equal for evaluations that play the same episodes by the same rules."""
        opponents = sorted(opponent.identity for opponent in self.opponents)
        return identifier([self.environment.identity, self.protocol.as_dict(), *opponents])

    def as_played_today(self) -> Self:
        """The spec with the version of the protocol that an evaluation of its env now has."""
        version = 1 if self.environment.is_well_known or self.environment.forgets else 2
        return replace(self, protocol=replace(self.protocol, version=version))

    def validate(self) -> None:
        """Raises if a spec from elsewhere holds what no flag could have given."""
        if self.agent:
            self.agent.validate()
        if self.baseline:
            baseline_call(self.baseline)
        validate_env_count(self.n_envs)
        env_call_texts(self.environment.calls)
        validate_info(self.info)
        runners.validate_runners(self.env_runners, self.n_envs, self.env_timeout)
        validate_opponents(self.opponents)
