"""Reads an entry of an RL Zoo settings file as a layer of our settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.specs.algorithms import ALGORITHMS, check_trainable
from agentctl.agents.specs.literals import Call, parse_value
from agentctl.agents.specs.other_envs import UNSET
from agentctl.config import settings
from agentctl.config.settings import Layer, read_layer
from agentctl.errors import InputError
from agentctl.system.files import parse_yaml, read_text

# The Zoo names each file after its algorithm.
ALGORITHMS_BY_ZOO_NAME = {"ppo_lstm": "recurrent_ppo", **{name: name for name in ALGORITHMS}}
_RENAMED = {"n_timesteps": "steps", "policy": "policy", "n_envs": "n_envs"}
_REFUSED = {
    "model_class": "HER is no longer an algorithm. Use replay_buffer_class: HerReplayBuffer",
}
_CONNECTOR_KEYS = {"vec_env_wrapper", "normalize", "frame_stack"}


def _repeat_action(skip: int = 4) -> Call:
    return Call("RepeatAction", (), {"num_repeats": skip})


def _resize_observation(shape: list[int]) -> Call:
    return Call("ResizeObservation", (), {"shape": tuple(shape)})


# Equivalents in Gymnasium, so that these need no rl_zoo3.
_WRAPPERS: dict[str, Callable[..., Call]] = {
    "rl_zoo3.wrappers.FrameSkip": _repeat_action,
    "rl_zoo3.wrappers.YAMLCompatResizeObservation": _resize_observation,
}


def zoo_layer(file: Path, env_id: str, *, is_atari: bool, algo: str | None) -> Layer:
    """The env's entry in a Zoo file. Without `algo`, the file's name may name the algorithm."""
    if algo is None and file.stem in ALGORITHMS:
        check_trainable(file.stem)
    name, entry = _find_entry(file, _read_entries(file), env_id, is_atari)
    return entry_layer(f"{file.name} [{name}]", entry, ALGORITHMS_BY_ZOO_NAME.get(file.stem))


def entry_layer(source: str, entry: Mapping[str, Any], algo: str | None) -> Layer:
    try:
        values = _translate(entry)
    except (ValueError, SpecError) as error:
        raise InputError(f"{source}: {str(error).rstrip('.')}.") from None
    # What an entry leaves out is SB3's default in the Zoo, and must not become a preset's value.
    values |= {"preset": "none", "algo": algo}
    theirs = {ours: key for key, ours in _RENAMED.items()} | {
        "env_args": "env_kwargs",
        "eval_env_args": "eval_env_kwargs",
        "callbacks": "callback",
    }
    return read_layer(
        source,
        values,
        settings.TRAIN,
        lambda key: source if key == "set" else f"{source}: {theirs.get(key, key)}",
    )


def _read_entries(file: Path) -> Mapping[str, Any]:
    entries = parse_yaml(read_text(file), file)
    if not isinstance(entries, dict):
        raise InputError(f"{file} should map env ids to their settings, as the Zoo's files do.")
    return entries


def _find_entry(
    file: Path, entries: Mapping[str, Any], env_id: str, is_atari: bool
) -> tuple[str, Mapping[str, Any]]:
    registered_id = env_id.rpartition(":")[2]
    for name in (env_id, registered_id, "atari" if is_atari else "default"):
        if name in entries:
            if not isinstance(entries[name], dict):
                raise InputError(f"{file}: the entry {name} should hold `key: value` lines.")
            return name, entries[name]
    hint = did_you_mean(registered_id, map(str, entries))
    raise InputError(f"{file} has no entry for {registered_id}, and none to fall back on.{hint}")


def _translate(entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry in our terms. What it does not mention is None, and left to the layers below."""
    rest = {str(key): value for key, value in entry.items()}
    for key, reason in _REFUSED.items():
        if rest.pop(key, None):
            raise ValueError(f"{key}: {reason}")
    # It only says what the Zoo's own log files hold.
    rest.pop("monitor_kwargs", None)
    connectors = [
        *(
            connector
            for call in _calls(rest.pop("vec_env_wrapper", None))
            for connector in _as_connectors(call)
        ),
        *_scaling_connectors(rest.pop("normalize", False)),
        *_stacking_connectors(rest.pop("frame_stack", None)),
    ]
    wrappers = [str(_as_wrapper(call)) for call in _calls(rest.pop("env_wrapper", None))]
    callbacks = [str(_as_callback(call)) for call in _calls(rest.pop("callback", None))]
    env_args = _parsed(rest.pop("env_kwargs", None)) or None
    return {
        **{ours: rest.pop(theirs) for theirs, ours in _RENAMED.items() if theirs in rest},
        "wrappers": wrappers if "env_wrapper" in entry else None,
        "callbacks": callbacks or None,
        "connectors": connectors if entry.keys() & _CONNECTOR_KEYS else None,
        "env_args": env_args,
        "eval_env_args": evaluation_arguments(env_args, _parsed(rest.pop("eval_env_kwargs", None))),
        "set": rest or None,
    }


def evaluation_arguments(env_kwargs: Any, eval_env_kwargs: Any) -> Any:
    """Returns our `eval_env_args`. The Zoo's replace its `env_kwargs`, where ours add to them."""
    if not (isinstance(env_kwargs, Mapping) and isinstance(eval_env_kwargs, Mapping)):
        return eval_env_kwargs or None
    return dict.fromkeys(env_kwargs, UNSET) | dict(eval_env_kwargs) if eval_env_kwargs else None


def _parsed(value: Any) -> Any:
    return parse_value(value) if isinstance(value, str) else value


def _calls(value: Any) -> list[Call]:
    """A dotted name, or a list of names and of `{name: kwargs}`."""
    calls = []
    for item in value if isinstance(value, list) else [value] if value else []:
        if isinstance(item, dict) and len(item) != 1:
            raise ValueError(f"indent the arguments of {next(iter(item), 'a wrapper')} further")
        ((name, kwargs),) = item.items() if isinstance(item, dict) else [(item, None)]
        if not isinstance(kwargs, dict | None):
            raise ValueError(f"the arguments of {name} should be `key: value` lines")
        calls.append(Call(str(name), (), kwargs or {}))
    return calls


def _as_wrapper(call: Call) -> Call:
    if call.name in _WRAPPERS:
        try:
            return _WRAPPERS[call.name](**call.kwargs)
        except TypeError:
            raise ValueError(f"env_wrapper: {call} has the wrong arguments") from None
    # Gymnasium has since moved these between its modules.
    if call.name.startswith("gymnasium.wrappers."):
        return Call(call.name.rpartition(".")[2], (), call.kwargs)
    return call


def _as_callback(call: Call) -> Call:
    if call.name == "rl_zoo3.callbacks.ParallelTrainCallback":
        raise ValueError(f"callback: {call.name} trains in a thread, which no run could repeat")
    return call


def _as_connectors(call: Call) -> list[str]:
    name = call.name.rpartition(".")[2]
    if name == "VecFrameStack" and call.kwargs.keys() == {"n_stack"}:
        return _stacking_connectors(call.kwargs["n_stack"])
    if name == "VecNormalize":
        return _scaling_connectors(call.kwargs)
    if name == "VecMonitor":
        return []
    raise ValueError(f"vec_env_wrapper: agentctl has no connector that does what {call} does")


def _stacking_connectors(frames: Any) -> list[str]:
    return [f"frame_stack({_parsed(frames)!r})"] if frames else []


def _scaling_connectors(value: Any) -> list[str]:
    value = _parsed(value)
    if value is False or value is None:
        return []
    if not isinstance(value, bool | dict):
        raise ValueError(f"normalize should be true, false or a dict, not {value!r}")
    options = {} if isinstance(value, bool) else value
    if unknown := options.keys() - {"norm_obs", "norm_reward", "clip_obs", "clip_reward"}:
        raise ValueError(
            f"normalize: agentctl's connectors have nothing like {min(map(str, unknown))}"
        )
    return [
        f"{connector}(clip={_parsed(options[clip])!r})" if clip in options else connector
        for connector, switch, clip in (
            ("normalize", "norm_obs", "clip_obs"),
            ("scale_reward", "norm_reward", "clip_reward"),
        )
        if _parsed(options.get(switch, True))
    ]
