"""Reads the algorithm, settings and spaces in the `data` of SB3's zip, without running a pickle."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from agentctl.agents.connectors.scaling import WHOLE
from agentctl.agents.envs.gaps import class_path
from agentctl.agents.errors import SpecError
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.hyperparameters import (
    SCHEDULED,
    algorithm_class,
    resolve_hyperparameters,
)
from agentctl.agents.sb3.model_settings import as_they_were_given, noise_settings
from agentctl.agents.sb3.plain.inert_pickle import (
    Record,
    as_array,
    as_dict,
    as_plain,
    attributes,
    read_inert,
)
from agentctl.agents.specs.algorithms import ALGORITHMS, STANDALONE

UNREADABLE = "<unreadable>"
_SERIALIZED = ":serialized:"
_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
# An attribute that each algorithm has, and none of those below it. A zip does not name its class.
_MARKS = {
    "n_delta": "ars",
    "cg_max_steps": "trpo",
    internals.SAVED_LSTM_STATES: "recurrent_ppo",
    "clip_range": "ppo",
    "gae_lambda": "a2c",
    "n_quantiles": "qrdqn",
    "exploration_fraction": "dqn",
    "top_quantiles_to_drop_per_net": "tqc",
    "target_entropy": "sac",
    "policy_delay": "td3",
}
# Attributes that are named otherwise than the argument that they keep.
_RENAMED = {"delta_std_schedule": "delta_std"}
# What SB3 adds to policy_kwargs itself, or what only its older versions took.
_NOT_POLICY_KWARGS = ("use_sde", "device")
_RETIRED_HER_KWARGS = ("online_sampling", "max_episode_length")
# A policy of `standalone/`, in a checkpoint or an export. The recipe has the name of SB3's own.
_STANDALONE_POLICY = re.compile(
    rf"(?:{re.escape(STANDALONE)}\.)?(?:double_dqn|maskable_recurrent|mixed_actions)\."
    r"(?P<kind>Dueling|Maskable|Mixed)(?P<inputs>Cnn|MultiInput|)(?P<lstm>Lstm|)Policy"
)
# What a policy for mixed actions is told, which follows from the env.
_LAYOUT = ("choices", "n_bits")


class PlainSettings:
    """The settings of a model that plain SB3 saved, read without running its pickles.

    `data` is the JSON of that name in a zip. Beside each pickle, it has a few plain facts.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data = {_RENAMED.get(name, name): value for name, value in data.items()}
        # What could not be read, by name, and what stands in for it.
        self.gaps: dict[str, str] = {}

    @property
    def algo(self) -> str:
        module = str(self._data.get("policy_class", {}).get("__module__"))
        algo = next((name for mark, name in _MARKS.items() if mark in self._data), None)
        if algo == "sac" and "policy_delay" in self._data:
            algo = "crossq"
        if algo is None:
            raise SpecError("Its algorithm is not known. If it has a base in SB3, name it: --algo.")
        if self._standalone("lstm"):
            return "recurrent_ppo"
        for kind in ("maskable", "recurrent"):
            if algo == "ppo" and module.startswith(f"sb3_contrib.common.{kind}."):
                return f"{kind}_ppo"
        smoothing = self._data.get("policy_delay"), self._data.get("target_noise_clip")
        return "ddpg" if smoothing == (1, 0) else algo

    @property
    def is_masked(self) -> bool:
        """Whether it obeys masks, though its algorithm's own class does not."""
        return self._standalone("kind") == "Maskable"

    @property
    def is_off_policy(self) -> bool:
        return "learning_starts" in self._data

    @property
    def was_normalized(self) -> bool | None:
        """Whether it trained under a VecNormalize. An off-policy model need not tell."""
        if not self._data.get(internals.SAVED_LAST_OBS):
            return None
        if not self.is_off_policy:
            return self._data.get(internals.SAVED_LAST_RAW_OBS) is not None
        # Without one, these are two observations of the env, one step apart.
        (seen, raw), space = self.last_observations(), self.spaces()[0]
        for key in seen.keys() & raw.keys():
            part = space.get(key) if isinstance(space, spaces.Dict) else space
            if isinstance(part, spaces.Box) and _is_scaled(seen[key], raw[key], part):
                return True
        return None

    def last_observations(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The last batch as the network saw it, and the last that it kept from the env."""
        with suppress(*_FAULTS):
            seen, raw = map(self._value, (internals.SAVED_LAST_OBS, internals.SAVED_LAST_RAW_OBS))
            return batch_of(seen), batch_of(raw)
        return {}, {}

    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        """Returns the observation space and the action space, as the network has them."""
        try:
            return _space(self._value("observation_space")), _space(self._value("action_space"))
        except _FAULTS as error:
            raise SpecError(f"The model's spaces cannot be read: {error}.") from None

    def policy(self, algo: str) -> str:
        if self._standalone("kind"):
            return f"{self._standalone('inputs') or 'Mlp'}{self._standalone('lstm')}Policy"
        path = self._class_path("policy_class")
        # An export has the file beside its zip.
        path = f"{STANDALONE}.{path}" if path == "grid_cnn.GridCnnPolicy" else path
        aliases = algorithm_class(algo).policy_aliases
        return next((name for name, kind in aliases.items() if class_path(kind) == path), path)

    def hyperparameters(self, algo: str) -> dict[str, Any]:
        """Returns the hyperparameters that the zip holds, under today's names."""
        # Not the model's own policy, whose name nobody has vouched for yet.
        any_policy = next(iter(algorithm_class(algo).policy_aliases))
        known, found = resolve_hyperparameters(algo, any_policy, {}), {}
        switches = ALGORITHMS[algo].switches if algo in ALGORITHMS else ()
        for name in [name for name in (*known, *switches) if name in self._data]:
            try:
                found[name] = self._setting(name)
            except _FAULTS:
                self.gaps[name] = f"SB3's default, {known.get(name)}"
        found["policy_kwargs"] = _todays_network(found.get("policy_kwargs") or {})
        for name in _LAYOUT if self._standalone("kind") == "Mixed" else ():
            found["policy_kwargs"].pop(name, None)
        found = as_they_were_given(found, known)
        if (episodes := self._data.get("n_episodes_rollout", -1)) > 0:
            found["train_freq"] = [episodes, "episode"]
        for name in _RETIRED_HER_KWARGS:
            (found.get("replay_buffer_kwargs") or {}).pop(name, None)
        if found.get("optimize_memory_usage"):
            found["replay_buffer_kwargs"] = {"handle_timeout_termination": False}
        return found | (self._noise() if "noise_type" in known else {})

    def pickle_of(self, name: str) -> str:
        value = self._data.get(name)
        return str(value.get(_SERIALIZED) if isinstance(value, dict) else value)

    def _standalone(self, group: str) -> str:
        """Returns a part of the name of its policy's class, if that is one of ours."""
        with suppress(SpecError):
            if match := _STANDALONE_POLICY.fullmatch(self._class_path("policy_class")):
                return match[group]
        return ""

    def _value(self, name: str) -> Any:
        value = self._data[name]
        if isinstance(value, dict) and _SERIALIZED in value:
            return read_inert(base64.b64decode(value[_SERIALIZED]))
        return value

    def _class_path(self, name: str) -> str:
        try:
            path = _own_class(value := self._value(name)) or as_plain(value)
        except _FAULTS:
            path = None
        if not isinstance(path, str):
            raise SpecError(f"Its {name} cannot be read.")
        return path

    def _setting(self, name: str) -> Any:
        value = self._value(name)
        if name == "policy_kwargs":
            kept = {key: item for key, item in value.items() if key not in _NOT_POLICY_KWARGS}
            if kept.get("sde_net_arch") is None:
                kept.pop("sde_net_arch", None)
            return {key: _policy_argument(item) for key, item in kept.items()}
        if isinstance(value, Record) and value.name == "TrainFreq":
            count, unit = value.arguments or []
            unit = as_plain(unit.arguments[-1]).lower()
            return as_plain(count) if unit == "step" else [as_plain(count), unit]
        if name == "delta_std":
            return float(_schedule(value))
        return _schedule(value) if name in SCHEDULED else as_plain(value)

    def _noise(self) -> dict[str, Any]:
        """The settings `noise_type` and `noise_std`, if those two can describe its action noise."""
        if not self._data.get("action_noise"):
            return {}
        with suppress(*_FAULTS):
            noise = self._value("action_noise")
            noise = attributes(noise).get(internals.SAVED_BASE_NOISE, noise)
            mean, std = (
                as_array(attributes(noise)[name]) for name in internals.SAVED_NOISE_MOMENTS
            )
            if settings := noise_settings(noise.name, mean, std):
                return settings
        self.gaps["action_noise"] = "none"
        return {}


def batch_of(value: Any) -> dict[str, np.ndarray]:
    """The arrays of a pickled batch of observations, by their keys. Empty if it is none."""
    with suppress(*_FAULTS):
        is_dict = isinstance(value, dict) or value.items
        parts = as_dict(value) if is_dict else {WHOLE: value}
        arrays = {key: as_array(part) for key, part in parts.items()}
        return {key: array for key, array in arrays.items() if array.size and array.ndim}
    return {}


def _is_scaled(seen: np.ndarray, raw: np.ndarray, space: spaces.Box) -> bool:
    """Whether `seen` cannot have come from the env that gave `raw`."""
    if seen.shape != raw.shape or seen.shape[1:] != space.shape:
        return False
    is_seen_inside, is_raw_inside = (
        bool(((space.low <= batch) & (batch <= space.high)).all()) for batch in (seen, raw)
    )
    return seen.dtype != raw.dtype or (is_raw_inside and not is_seen_inside)


def _own_class(value: Any) -> str | None:
    """The name of a class that a script defined itself, and whose code is in the pickle."""
    if isinstance(value, Record) and value.name == "_make_skeleton_class":
        return f"__main__.{as_plain((value.arguments or [])[1])}"
    return None


def _policy_argument(value: Any) -> Any:
    try:
        return _own_class(value) or as_plain(value)
    except ValueError:
        # Left out, it would give another network that the weights might still fit.
        return UNREADABLE


def _schedule(value: Any) -> Any:
    """A number, or a linear schedule as its text. Raises for any other function."""
    # The wrappers that SB3 puts around a schedule, today and before 2.6.
    for wrapper in ("FloatSchedule", "get_schedule_fn.<locals>.<lambda>"):
        if _schedule_name(value) == wrapper:
            value = attributes(value).get("value_schedule") or _enclosed(value)
    saved = attributes(value)
    match _schedule_name(value):
        case "ConstantSchedule":
            value = saved["val"]
        case "constant_fn.<locals>.func":
            value = _enclosed(value)
        case "LinearSchedule" if (saved["end"], saved["end_fraction"]) == (0, 1):
            return f"lin_{float(as_array(saved['start']))!r}"
        case "SimpleLinearSchedule":
            return f"lin_{float(as_array(saved['initial_value']))!r}"
    return None if value is None else float(as_array(value))


def _schedule_name(value: Any) -> Any:
    return attributes(value).get("__qualname__", value.name) if isinstance(value, Record) else None


def _enclosed(function: Record) -> Any:
    (cell,) = attributes(function)["__closure__"]
    return cell.arguments[0]


def _todays_network(given: dict[str, Any]) -> dict[str, Any]:
    """Returns `policy_kwargs` with `net_arch` in today's form.

    Before SB3 1.8, `net_arch` listed shared layers, and then perhaps a dict of the branches.
    """
    layers = given.get("net_arch")
    if isinstance(layers, list) and layers and isinstance(layers[-1], dict):
        *shared, branches = layers
        given["net_arch"] = {name: [*shared, *branches.get(name, [])] for name in ("pi", "vf")}
    return given


def _space(record: Record) -> Space[Any]:
    saved = attributes(record)
    match record.name:
        case "Box":
            low, high = as_array(saved["low"]), as_array(saved["high"])
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(as_array(saved["n"])))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(as_array(saved["nvec"]))
        case "MultiBinary":
            return spaces.MultiBinary(as_plain(saved["n"]))
        case "Dict":
            parts = as_dict(saved["spaces"]).items()
            if all(part.name != "Dict" for _, part in parts):
                return spaces.Dict([(key, _space(part)) for key, part in parts])
    raise ValueError(f"one is a {record.name}")
