"""Builds one environment from its recipe. Needs Gymnasium but not torch, so mistakes show fast."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    get_env_id,
    load_env_creator,
)

from agentctl.agents.envs.batches.base import Batch
from agentctl.agents.envs.batches.making import WIDTH_ARGUMENT, call_for_batch, is_likely_batch
from agentctl.agents.envs.batches.one_copy import OneCopy, Round
from agentctl.agents.envs.batches.sources import adapter_for
from agentctl.agents.envs.calls import apply_calls
from agentctl.agents.envs.monitors import Env, EpisodeMonitor, RawRewardMonitor
from agentctl.agents.envs.pettingzoo_ids import (
    HasSeveralAgents,
    PettingZooSpec,
)
from agentctl.agents.envs.registry import registered_spec, spec_to_make
from agentctl.agents.envs.state.module_state import module_state
from agentctl.agents.errors import SpecError, describe, did_you_mean, missing_extra
from agentctl.agents.specs.combinations import BATCH, WRAPPER, conflict
from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.specs.literals import Call, functions_in, parse_call
from agentctl.agents.specs.own_envs import OWN_ENVS
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.arguments import with_arrays
from agentctl.agents.user_code.imports import (
    call_with,
    failure_of,
    import_object,
    naming_secrets,
    with_functions,
)
from agentctl.agents.user_code.inputs import check_values
from agentctl.agents.user_code.reach import Reach

T = TypeVar("T")
_EXTRAS_BY_ENTRY_POINT = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


def canonical_wrapper(text: str) -> str:
    """The text with the wrapper's full path. Gymnasium's own can be given without their module."""
    call = parse_call(text)
    if call.name == "ActionMasker":
        call = replace(call, name="sb3_contrib.common.wrappers.ActionMasker")
    elif "." not in call.name and ":" not in call.name:
        if call.name not in gym.wrappers.__all__:
            hint = did_you_mean(call.name, gym.wrappers.__all__, "Name your own as module.Class.")
            raise SpecError(f"Gymnasium has no wrapper {call.name!r}.{hint}")
        call = replace(call, name=f"gymnasium.wrappers.{call.name}")
    call = naming_secrets(call, leading=1)
    return str(Call(call.name.replace(":", "."), call.args, dict(sorted(call.kwargs.items()))))


def make_env(
    recipe: EnvRecipe,
    monitor: Callable[[Env, RawRewardMonitor], EpisodeMonitor] = EpisodeMonitor,
    /,
    **extra_args: Any,
) -> EpisodeMonitor:
    """Returns the env with its wrappers and monitors. Of a batch, it returns one copy."""
    args = {**recipe.args, **reader_args(recipe, recipe.facts), **extra_args}
    bare = _make_bare_env(recipe, args)
    if isinstance(bare, OneCopy) and recipe.wrappers:
        bare.close()
        raise conflict(WRAPPER, BATCH)
    raw_monitor = RawRewardMonitor(bare)
    recipe.check_same_data(data_facts(raw_monitor))
    env: Env = raw_monitor
    for text in recipe.wrappers:
        env = wrap(env, parse_call(text), gym.Env, "Gymnasium")
    # A function may have picked their classes by name.
    module_state().follow(*map(type, layers_of(env)))
    check_values(recipe.inputs)
    apply_calls(recipe.calls, own_layers(env), batch_in(env))
    return monitor(env, raw_monitor)


def make_batch(recipe: EnvRecipe, n_envs: int, **extra_args: Any) -> Batch:
    """Returns the batch of a recipe that makes one. It has `n_envs` copies if it takes a width."""
    make = partial(call_for_batch, recipe, n_envs)
    batch = create(recipe.id, {**recipe.args, **extra_args}, make, vectorized=recipe.vectorized)
    if batch is None:
        raise SpecError(f"{recipe.id} no longer makes a batch of envs. Train anew.")
    module_state().follow(*map(type, batch.layers))
    check_values(recipe.inputs)
    apply_calls(recipe.calls, batch.layers, batch)
    return batch


def data_facts(env: Env) -> Mapping[str, Any]:
    """Returns what one of agentctl's own envs says of the data that it has read."""
    bare: Any = env.unwrapped
    return bare.data_facts() if getattr(bare.spec, "id", None) in OWN_ENVS else {}


def reader_args(recipe: EnvRecipe, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments for an env's earlier reader, if that is closer to `stored` facts."""
    if not (stored and (own := OWN_ENVS.get(recipe.id.rpartition(":")[2]))):
        return {}

    def agreement(**args: Any) -> list[bool]:
        try:
            facts = data_facts(_make_bare_env(recipe, {**recipe.args, **args}))
        except SpecError:
            facts = {}
        return [facts.get(part) == stored.get(part) for part in own.telling_facts]

    today = agreement()
    is_earlier = not all(today) and agreement(**own.earlier_reader) > today
    return dict(own.earlier_reader) if is_earlier else {}


def wrappers_of(env: Env) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """From the outermost inwards."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def code_of(recipe: EnvRecipe) -> Reach:
    """Returns the user's code that making the env can come to. Importing it may raise SpecError."""
    calls = [parse_call(text) for text in recipe.wrappers]
    with suppress(ImportError, AttributeError):
        creators = _creators(
            spec_to_make(recipe.id, vectorized=recipe.vectorized), [recipe.args, calls]
        )
        return Reach([*creators, *(import_object(call.name) for call in calls)])
    # Making the env will say what is missing.
    return Reach(())


def reach_of(layers: Sequence[Any]) -> Reach:
    """Returns the user's code in an env, its wrappers and the functions that those were given."""
    given = [value for layer in layers for value in vars(layer).values() if callable(value)]
    return Reach([*layers, given])


def layers_of(env: Env) -> list[Env]:
    """Returns the wrappers from the outermost inwards, and last the env or batch itself."""
    wrappers = list(wrappers_of(env))
    bare = wrappers[-1].env if wrappers else env
    return [*wrappers, *(bare.batch.layers if isinstance(bare, OneCopy) else [bare])]


def own_layers(env: Env) -> list[Env]:
    """Returns the layers but for agentctl's monitors, whose attributes would hide the env's."""
    monitors = EpisodeMonitor | RawRewardMonitor
    return [layer for layer in layers_of(env) if not isinstance(layer, monitors)]


def batch_in(env: Env) -> Batch | None:
    """Returns the batch of which the env is one copy, if it is."""
    bare = env.unwrapped
    return bare.batch if isinstance(bare, OneCopy) else None


def time_limit(env: Env) -> int | None:
    """The tightest of the env's own limit and those of its wrappers."""
    if batch := batch_in(env):
        return batch.time_limit
    limits = [layer for layer in wrappers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)]
    # Gymnasium has no getter.
    return min((limit._max_episode_steps for limit in limits), default=None)  # noqa: SLF001


def _make_bare_env(recipe: EnvRecipe, args: dict[str, Any]) -> Env:
    def make(spec: EnvSpec, arguments: dict[str, Any]) -> Env:
        if isinstance(spec, PettingZooSpec):
            raise HasSeveralAgents(recipe.id)
        is_likely = recipe.batch or (WIDTH_ARGUMENT not in arguments and is_likely_batch(spec))
        if is_likely and (batch := call_for_batch(recipe, 1, spec, arguments)):
            return OneCopy(Round(batch))
        try:
            env = gym.make(spec, **arguments)
        except TypeError as error:
            if "must inherit from the gymnasium" not in str(error):
                raise
            # What a function makes is known only once it has been called.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            made: Any = frame.f_locals.get("env")
            if not adapter_for(type(made)):
                if "pettingzoo" in sys.modules:
                    raise HasSeveralAgents(recipe.id) from None
                raise
        else:
            # An EnvPool passes for a single env.
            if not adapter_for(type(made := env.unwrapped)):
                return env
        made.close()
        batch = call_for_batch(recipe, 1, spec, arguments)
        assert batch
        return OneCopy(Round(batch))

    return create(recipe.id, args, make, vectorized=recipe.vectorized)


def create(
    env_id: str,
    args: dict[str, Any],
    make: Callable[[EnvSpec, dict[str, Any]], T],
    *,
    vectorized: bool = False,
) -> T:
    """Returns what `make` makes of the id's registration. If it fails, the error says why."""
    spec = spec_to_make(env_id, vectorized=vectorized)
    try:
        creators = _creators(spec, args)
        with module_state().making(*creators):
            given = Call(env_id, (), with_functions(args))
            return make(spec, with_arrays(next(iter(creators), None), given).kwargs)
    except SpecError:
        raise
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for prefix, extra in _EXTRAS_BY_ENTRY_POINT.items():
            if str(spec.entry_point).startswith(prefix):
                raise missing_extra(env_id, extra) from error
        raise SpecError(f"{env_id} needs a package that is missing: {error}") from error
    except Exception as error:
        raise SpecError(_explain_failure(env_id, spec, args, error)) from error


def _creators(spec: EnvSpec, args: Any) -> list[Any]:
    """Returns the class or function that makes an env, and the functions in its arguments."""
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        is_known = creator.partition(".")[0] in ENV_LIBRARIES
        creator = None if is_known else load_env_creator(creator)
    return [*filter(None, [creator]), *_functions_in(args)]


def _functions_in(arguments: Any) -> list[Any]:
    return [import_object(function.call.name) for function in functions_in(arguments)]


def _explain_failure(env_id: str, spec: EnvSpec, args: dict[str, Any], error: Exception) -> str:
    if "unexpected keyword argument" in str(error):
        entry_point = spec.entry_point
        creator = import_object(entry_point) if isinstance(entry_point, str) else entry_point
        known = [*inspect.signature(creator).parameters] if creator else []
        # `gymnasium.make` takes it for a single env, and a batch has to take it itself.
        is_single = not (isinstance(spec, PettingZooSpec) or is_likely_batch(spec))
        known += ["max_episode_steps"] if is_single and "max_episode_steps" not in args else []
        for key in args:
            if f"argument {key!r}" in str(error):
                hint = did_you_mean(key, known, f"It takes {', '.join(known)}.")
                return f"{env_id} takes no argument {key!r}.{hint}"
    newest = registered_spec(get_env_id(spec.namespace, spec.name, None))
    is_outdated = isinstance(error, ImportError) and newest and newest.id != spec.id
    if is_outdated and newest:
        return f"{env_id} can no longer be made. Use {newest.id}."
    # Gymnasium re-raises a TypeError with every argument appended.
    cause = error.__cause__ if isinstance(error.__cause__, TypeError) else error
    return f"Making {env_id} failed with {describe(cause)}"


def wrap(env: T, call: Call, kinds: type | tuple[type, ...], library: str) -> T:
    wrapper = import_object(call.name)
    if call.name.endswith(("AtariWrapper", "WarpFrame")) and not importlib.util.find_spec("cv2"):
        raise missing_extra(call.name.rpartition(".")[2], "atari")
    try:
        with module_state().making(wrapper, *_functions_in([call.args, call.kwargs])):
            wrapped: T = call_with(wrapper, call, env)
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(f"The wrapper {failure_of(str(call), error)}") from error
    if not isinstance(wrapped, kinds):
        raise SpecError(f"{call.name} is no {library} wrapper: it should take and return an env.")
    return wrapped
