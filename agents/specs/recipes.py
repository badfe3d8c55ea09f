"""The parts that trainings and evaluations share: the env, the agent and the model input."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from agentctl.agents.errors import SpecError, listed
from agentctl.agents.specs import parsers
from agentctl.agents.specs.algorithms import ALGORITHMS, TRAINABLE, algorithm_name
from agentctl.agents.specs.env_calls import env_call_texts
from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.specs.options import AGENT, ENVIRONMENT, MACHINE, Option
from agentctl.agents.specs.stored import Stored, identifier

ENGINES = ("auto", "fast", "stock")
TABLE_SUMMARY = "agentctl/TableSummary-v0"
# The connectors that make up SB3's VecNormalize.
SCALING = ("normalize", "scale_reward")
# Wrappers of those libraries that learn as they go, or draw from a global generator.
_REMEMBERING_WRAPPERS = (".NormalizeObservation", ".ActionNoiseWrapper")

EngineName = Annotated[
    str,
    Option(
        parsers.choice(*ENGINES),
        "NAME",
        "fast (compiled), stock (SB3's own code) or auto.",
        MACHINE,
    ),
]
DeviceName = Annotated[
    str,
    Option(
        parsers.text,
        "NAME",
        "auto, cpu, cuda or cuda:N.",
        MACHINE,
        is_setting=False,
        can_name_code=False,
    ),
]


@dataclass(frozen=True)
class EnvRecipe(Stored):
    """All that it takes to make an env."""

    ALWAYS_STORED = ("id", "args", "wrappers")

    id: str
    args: Annotated[
        Mapping[str, Any],
        Option(
            parsers.pairs,
            "K=V",
            "An argument for the env.",
            ENVIRONMENT,
            key="env_args",
            flag="--env-arg",
            is_repeatable=True,
        ),
    ] = field(default_factory=dict)
    wrappers: Annotated[
        tuple[str, ...],
        Option(
            parsers.texts,
            "CALL",
            "A wrapper, as 'pkg.Class(k=v)'.",
            ENVIRONMENT,
            flag="--wrapper",
            is_repeatable=True,
        ),
    ] = ()
    # Made after the wrappers. A curriculum's own follow those of the settings.
    calls: Annotated[
        tuple[str, ...],
        Option(
            env_call_texts,
            "CALL",
            "Done to each new env, as g=10 or 'set_level(3)'.",
            ENVIRONMENT,
            key="env_calls",
            flag="--env-call",
            is_repeatable=True,
        ),
    ] = ()
    vectorized: Annotated[
        bool,
        Option(
            parsers.switch,
            "",
            "Step the id's own batch of envs, in place of copies.",
            ENVIRONMENT,
            flag="--vectorized/--no-vectorized",
        ),
    ] = False
    # Whether it makes a batch of envs, as one object.
    batch: bool = False
    # From an env that reads data. Its `data` has to stay the same; `derived` is for the record.
    facts: Mapping[str, Any] = field(default_factory=dict)
    # The hash of the user's own code in it, and the paths of the other files that it reads.
    # An installed env has no hash, nor has a run from before code was stored.
    code: str | None = None
    files: tuple[str, ...] = ()
    # The names of a PettingZoo env's possible agents. A Gymnasium env has none.
    agents: tuple[str, ...] = ()
    # The hash or version of all else that it depends on, by a name such as `file prices.csv`.
    # `code` covers these too.
    inputs: Mapping[str, str] = field(default_factory=dict)
    # Whether the user's code was read to leave nothing of an episode after a reset.
    forgets: bool = False

    @property
    def is_well_known(self) -> bool:
        """Whether it is all from libraries in whose envs a seed is known to fix an episode."""
        package = self.id.rpartition(":")[0].partition(".")[0]
        return not (self.code or self.has_remembering_wrapper) and package in ("", *ENV_LIBRARIES)

    @property
    def has_remembering_wrapper(self) -> bool:
        return any(name in text for text in self.wrappers for name in _REMEMBERING_WRAPPERS)

    @property
    def as_named(self) -> "EnvRecipe":
        """What a user names of it, without what was found out about it."""
        return EnvRecipe(self.id, self.args, self.wrappers, self.calls)

    def without_code(self) -> Self:
        """The same env, whichever version of the user's code and data makes it."""
        return replace(self, code=None, files=(), inputs={}, forgets=False)

    @property
    def identifier(self) -> str:
        return identifier(self.identity)

    @property
    def identity(self) -> dict[str, Any]:
        """What the identifiers hash of it."""
        own = replace(self, forgets=False).as_dict()
        return own | ({"facts": self.facts["data"]} if self.facts else {})

    def check_same_data(self, facts: Mapping[str, Any]) -> None:
        """Raises if an env with these `facts` has read other data than this recipe's did."""
        if not (self.facts and facts):
            return
        before, now = self.facts["data"], facts["data"]
        changes = [
            _change(key, before.get(key), now.get(key))
            for key in {**before, **now}
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise SpecError(
                f"The data has changed since that run, in: {listed(changes, 4)}.\n"
                "Use the original data and settings, or train anew."
            )


def _change(key: str, before: Any, now: Any) -> str:
    if before is None or now is None:
        return f"{key} ({'new' if before is None else 'gone'})"
    return f"{key} ({before:,}, now {now:,})" if isinstance(before, int) else key


@dataclass(frozen=True)
class AgentRecipe(Stored):
    """All that it takes to build a model, but for its weights."""

    ALWAYS_STORED = ("algo", "policy", "n_envs", "hyperparameters", "connectors")

    algo: Annotated[
        str,
        Option(
            parsers.algorithm,
            "NAME",
            f"{', '.join(TRAINABLE)}; or a subclass, as module.Class. Default: ppo, or "
            "maskable_ppo for an env with masks.",
            AGENT,
            read_from="algo_name",
        ),
    ]
    policy: Annotated[
        str,
        Option(
            parsers.text,
            "NAME",
            "An SB3 policy, or module.Class. Default: by the observations.",
            AGENT,
        ),
    ]
    n_envs: Annotated[
        int,
        Option(
            parsers.env_count, "N", "Copies of the env. Default: the preset's, or 1.", ENVIRONMENT
        ),
    ]
    hyperparameters: Annotated[
        Mapping[str, Any],
        Option(
            parsers.hyperparameters,
            "K=V",
            "A hyperparameter, as gamma=0.98.",
            AGENT,
            key="set",
            is_repeatable=True,
        ),
    ]
    connectors: Annotated[
        tuple[str, ...],
        Option(
            parsers.texts,
            "CALL",
            "A step between env and model, as normalize or 'frame_stack(4)'.",
            AGENT,
            flag="--connector",
            is_repeatable=True,
        ),
    ] = ()
    # The hash of the user's own code in it.
    code: str | None = None
    # A subclass of `algo`, as `module.Class`.
    algo_class: str | None = None
    # Whether `normalize` turns whole numbers into floats, actions are rounded to their space's
    # type, and discrete spaces are counted from 0. It is set only where that makes a difference,
    # and a model keeps what it learnt with.
    converts_dtypes: bool = False
    # Whether it obeys masks, though its algorithm's own class does not. A model keeps this too.
    masked: bool = False

    @property
    def uses_masks(self) -> bool:
        """Whether the model takes the env's masks, in training and whenever it acts."""
        return self.masked or ALGORITHMS[self.algo].uses_masks

    @property
    def is_extended(self) -> bool:
        """Whether it uses what the algorithm's `extension` adds."""
        values = self.hyperparameters
        of_policy = {f"policy_kwargs.{k}": v for k, v in values.get("policy_kwargs", {}).items()}
        return self.masked or any(map({**values, **of_policy}.get, ALGORITHMS[self.algo].switches))

    @property
    def algo_name(self) -> str:
        """The algorithm as the user named it."""
        return self.algo_class or self.algo

    @property
    def identifier(self) -> str:
        return identifier(self.as_dict())

    def validate(self) -> None:
        """Raises if a recipe from elsewhere holds what no flag could have given."""
        if algorithm_name(self.algo) != self.algo:
            raise ValueError(f"{self.algo!r} is no algorithm's name")
        if not isinstance(self.hyperparameters["policy_kwargs"], dict):
            raise ValueError("policy_kwargs is no dict")
        if self.masked and not ALGORITHMS[self.algo].can_be_masked:
            raise ValueError(f"{self.algo} cannot be masked")
        validate_env_count(self.n_envs)


def validate_env_count(count: int) -> None:
    if not 1 <= count <= parsers.MAX_ENVS:
        raise ValueError(f"a run has 1 to {parsers.MAX_ENVS:,} envs")


@dataclass(frozen=True)
class ModelInput(Stored):
    """The checkpoint that a job starts from, pinned by its hash."""

    ALWAYS_STORED = ("run", "checkpoint", "step", "sha256")

    run: str
    checkpoint: str
    step: int
    sha256: str


@dataclass(frozen=True)
class Placement(Stored):
    """What `auto` came to mean for one job on one machine. Stored in a run's provenance."""

    ALWAYS_STORED = ("engine", "device", "threads", "engine_reason")

    engine: str
    device: str
    threads: int
    engine_reason: str | None = None
    # The version of the fast engine's kernels. Its runs from agentctl 0.1, in NumPy, have none.
    kernels: int | None = None


def kernels_name(version: int | None) -> str:
    """What did the arithmetic of a run on the fast engine, by its placement's `kernels`."""
    return "the NumPy engine of agentctl 0.1" if version is None else f"kernels version {version}"
