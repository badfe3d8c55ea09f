"""What a search may try for each setting, as text: log(A, B), uniform(A, B), int(A, B) or A,B,C."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from agentctl.agents.specs.literals import parse_call
from agentctl.errors import InputError
from agentctl.experiments import grids

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_SHARED = {"learning_rate": "log(1e-4, 3e-3)", "gamma": "0.9,0.95,0.98,0.99,0.995,0.999"}
_ON_POLICY = _SHARED | {"gae_lambda": "0.8,0.9,0.95,0.98,1.0"}
_PPO = _ON_POLICY | {
    "n_steps": "128,256,512,1024,2048",
    "batch_size": "32,64,128",
    "n_epochs": "4,10,20",
    "clip_range": "0.1,0.2,0.3",
    "ent_coef": "log(1e-6, 0.05)",
}
_DQN = _SHARED | {
    "batch_size": "32,64,128",
    "target_update_interval": "10,250,1000,10000",
    "exploration_fraction": "uniform(0.05, 0.5)",
    "exploration_final_eps": "uniform(0.01, 0.15)",
}
_ACTOR_CRITIC = _SHARED | {"batch_size": "64,128,256", "tau": "0.001,0.005,0.01,0.02"}
_CLONING = {"learning_rate": "log(1e-4, 1e-2)", "batch_size": "64,256,1024"}
BUILT_IN = {
    "bc": _CLONING,
    "marwil": _CLONING | {"beta": "log(0.25, 8)", "gamma": _SHARED["gamma"]},
    "td3_bc": _SHARED | {"alpha": "log(0.5, 40)"},
    **dict.fromkeys(("ppo", "maskable_ppo", "recurrent_ppo"), _PPO),
    **dict.fromkeys(("dqn", "qrdqn"), _DQN),
    **dict.fromkeys(("sac", "tqc", "td3", "ddpg"), _ACTOR_CRITIC),
    "crossq": _SHARED | {"batch_size": _ACTOR_CRITIC["batch_size"]},
    "a2c": _ON_POLICY | {"n_steps": "5,8,16,32,64", "ent_coef": "log(1e-6, 0.05)"},
    "trpo": _ON_POLICY | {"n_steps": "256,512,1024,2048", "target_kl": "log(0.002, 0.05)"},
}


class Range(NamedTuple):
    kind: str
    low: float
    high: float


Space = Mapping[str, Range | list[str]]


def read_space(pairs: Iterable[tuple[str, Any]]) -> Space:
    space = {key: _dimension(key, given) for key, given in grids.keyed(pairs).items()}
    if fixed := [key for key in space if key in ("env", "algo") or key.startswith("eval_")]:
        raise InputError(f"A search keeps {fixed[0]} fixed. Use a sweep to vary it.")
    return space


def _dimension(key: str, given: Any) -> Range | list[str]:
    if not (isinstance(given, str) and re.match(r"\s*(log|uniform|int)\s*\(", given)):
        return list(dict.fromkeys(grids.read_values(key, given)))
    call = parse_call(given)
    kinds = (int,) if call.name == "int" else (int, float)
    are_numbers = all(type(bound) in kinds and math.isfinite(bound) for bound in call.args)
    if call.kwargs or len(call.args) != 2 or not are_numbers or call.args[0] >= call.args[1]:
        raise InputError(f"{key}: write a range as {call.name}(LOW, HIGH), not {given.strip()}.")
    if call.name == "log" and call.args[0] <= 0:
        raise InputError(f"{key}: a log range has to start above 0.")
    return Range(call.name, *call.args)


def extremes(dimension: Range | list[str]) -> list[str]:
    if isinstance(dimension, Range):
        return [repr(dimension.low), repr(dimension.high)]
    return dimension


def distribution(dimension: Range | list[str]) -> "BaseDistribution":
    """Returns it as Optuna has it, which has to be installed."""
    from optuna import distributions as kinds

    if not isinstance(dimension, Range):
        return kinds.CategoricalDistribution(dimension)
    if dimension.kind == "int":
        return kinds.IntDistribution(int(dimension.low), int(dimension.high))
    return kinds.FloatDistribution(dimension.low, dimension.high, log=dimension.kind == "log")
