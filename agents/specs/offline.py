"""A request to learn from datasets, without stepping an env."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from agentctl.agents.errors import unknown_choice
from agentctl.agents.specs import parsers, runners
from agentctl.agents.specs.algorithms import OFFLINE_ALGORITHMS
from agentctl.agents.specs.options import AGENT, EVALUATION, Option
from agentctl.agents.specs.stored import Stored
from agentctl.agents.specs.training import TrainSpec

# The id of the env of a run that has none.
NO_ENV = "none"
VALIDATION_LOSS = "validation_loss"
DEFAULT_HOLDOUT = 0.1

_CLONING = {"learning_rate": "lin_3e-3", "batch_size": 256, "gamma": 0.99, "ent_coef": 0.0}
# The arguments of PPO or TD3 that each algorithm uses, with its defaults.
SB3_SETTINGS: dict[str, dict[str, Any]] = {
    "bc": _CLONING,
    "marwil": _CLONING,
    "td3_bc": {
        **{"learning_rate": 3e-4, "batch_size": 256, "gamma": 0.99, "tau": 0.005},
        **{"policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5},
    },
}
# A clone of a deterministic teacher would never try another action, and so be slow to fine-tune.
_EXPLORATION = {"min_std": 0.1, "label_smoothing": 0.3}
# Those that SB3 does not have. Each is a number, and not below 0.
OWN_SETTINGS = {
    "bc": _EXPLORATION,
    "marwil": {**_EXPLORATION, "beta": 1.0, "max_weight": 20.0},
    "td3_bc": {"alpha": 2.5},
}


@dataclass(frozen=True)
class Dataset(Stored):
    """A Minari dataset, pinned by the hash of its content."""

    ALWAYS_STORED = ("name", "path", "sha256", "episodes", "steps", "source_run")

    # As it was typed, and where that was.
    name: str
    path: str
    sha256: str
    episodes: int
    steps: int
    # The evaluation that wrote it.
    source_run: str | None

    def __str__(self) -> str:
        return f"{self.name}@{self.sha256[:8]}"


def offline_algorithm(value: Any) -> str:
    name = parsers.text(value).lower().replace("-", "_").replace("+", "_")
    if name not in OFFLINE_ALGORITHMS:
        raise unknown_choice("offline algorithm", value, OFFLINE_ALGORITHMS)
    return name


def dataset_names(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [parsers.text(os.fspath(v) if isinstance(v, os.PathLike) else v) for v in items]


def holdout_share(value: Any) -> float:
    if (share := parsers.share(value)) == 1:
        raise ValueError("that leaves no episode to learn from")
    return share


@dataclass(frozen=True, kw_only=True)
class OfflineSpec(TrainSpec):
    """`agent` is the PPO or TD3 model that comes of it. A step of its plan is a gradient update.

    A further kind that learns from datasets derives from this.
    """

    KIND = "offline"
    ALWAYS_STORED = (*TrainSpec.ALWAYS_STORED, "datasets", "algo", "own_settings", "holdout")
    UNUSED_OPTIONS = (
        *("policy", "n_envs", "callbacks", "replay", "subprocess", "train_wrappers"),
        *("policy_map", "opponents", "past_opponents"),
        *(*runners.KEYS, "overlap", "normalize_every", "env_engine"),
    )
    OWN_ALGORITHMS = OFFLINE_ALGORITHMS
    STEP_UNIT = "update"

    steps: Annotated[int, Option(parsers.count(1), "N", "How many gradient updates, as 20k.")]
    datasets: Annotated[
        tuple[Dataset, ...],
        Option(
            dataset_names,
            "DATASET...",
            "Folders, or ids of local Minari datasets.",
            is_repeatable=True,
            can_name_code=False,
            read_from="dataset_texts",
        ),
    ]
    algo: Annotated[
        str, Option(offline_algorithm, "NAME", "bc, marwil or td3_bc. Default: bc.", AGENT)
    ]
    own_settings: Annotated[
        Mapping[str, float],
        Option(
            parsers.hyperparameters,
            "K=V",
            "A hyperparameter, as batch_size=64.",
            AGENT,
            key="set",
            is_repeatable=True,
            read_from="hyperparameters",
        ),
    ] = field(default_factory=dict)
    holdout: Annotated[
        float,
        Option(
            holdout_share,
            "SHARE",
            "Episodes held out for the validation loss. Default: 0.1.",
            EVALUATION,
        ),
    ] = DEFAULT_HOLDOUT

    @classmethod
    def default_algo(cls, env_id: str) -> str:
        return "bc"

    @property
    def algo_name(self) -> str:
        return self.algo

    @property
    def hyperparameters(self) -> dict[str, Any]:
        used = [*SB3_SETTINGS[self.algo], "policy_kwargs"]
        # It is listed only if it is on, as it is after a parent with gSDE.
        used += ["use_sde"] if self.agent.hyperparameters.get("use_sde") else []
        return {name: self.agent.hyperparameters[name] for name in used} | dict(self.own_settings)

    @property
    def dataset_texts(self) -> list[str]:
        return list(map(str, self.datasets))

    @property
    def pinned(self) -> dict[str, Any]:
        return {str(dataset): dataset for dataset in self.datasets}

    @property
    def logged_steps(self) -> int:
        return sum(dataset.steps for dataset in self.datasets)

    @property
    def held_out_episodes(self) -> int:
        count = sum(dataset.episodes for dataset in self.datasets)
        return min(max(round(self.holdout * count), 1), count - 1) if self.holdout else 0

    @property
    def own_score_keys(self) -> list[str]:
        return [VALIDATION_LOSS] if self.held_out_episodes else []

    @property
    def later_setting(self) -> dict[str, Any]:
        """Where a dataset lies, and what it is called, make no other setting."""
        own = {key: getattr(self, key) for key in ("algo", "own_settings", "holdout")}
        return super().later_setting | own | {"datasets": [d.sha256 for d in self.datasets]}

    def validate(self) -> None:
        super().validate()
        if self.OWN_ALGORITHMS.get(self.algo) != self.agent.algo:
            raise ValueError(f"{self.algo!r} makes no {self.agent.algo} model")
        has_all = self.own_settings.keys() == OWN_SETTINGS[self.algo].keys()
        if not (self.datasets and has_all and self.hyperparameters):
            raise ValueError("it lacks its datasets or settings")
        holdout_share(self.holdout)
