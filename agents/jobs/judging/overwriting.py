"""Refuses an env's argument that changes nothing, because a wrapper or a call overwrites it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.factory import code_of
from agentctl.agents.envs.state.random_state import no_entropy
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.judging.samples import SHORT_PLAY, Sample, differing, sample_of
from agentctl.agents.specs.allowlist import unlisted_wrappers
from agentctl.agents.specs.evaluation import DEFAULT_EPISODES
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.audit import Prevented, preventing_effects
from agentctl.agents.user_code.imports import import_object
from agentctl.agents.user_code.mentions import names_in
from agentctl.agents.user_code.reach import Reach
from agentctl.secrets.names import is_secret

_WAYS_IN = frozenset({"unwrapped", "get_wrapper_attr", "set_wrapper_attr"})


def check_arguments(
    env: EnvRecipe, keys: Collection[str], flag: str, fix: str, before: Mapping[str, Any] = {}
) -> None:
    """Raises if one of these arguments is overwritten. `before` has their values without `flag`."""
    for key in keys:
        if culprit := overwriter_of(env, key, before):
            raise SpecError(
                f"{flag} {key}={env.args[key]} changes nothing, since {culprit} overwrites it. "
                + (fix if culprit in env.wrappers else "Add --env-call none.")
            )


def overwriter_of(env: EnvRecipe, key: str, before: Mapping[str, Any] = {}) -> str | None:
    """Returns the wrapper or the call that hides the effect of an argument, if one does."""
    # The wrappers of the allowlist set nothing in the env.
    if not (unlisted_wrappers(env.wrappers) or env.calls) or key not in env.args:
        return None
    code = code_of(env)
    # A second copy of a simulator could disturb the first.
    if code.hidden or is_secret(key, env.args[key]):
        return None
    # A step can be slow, so none is taken for a wrapper that has no way to the env but `reset`.
    reaches_in = any(names_in(function) & _WAYS_IN for function in _code_of_wrappers(env).functions)
    for args in _other_arguments(env.args, key, before):
        # A value that the user did not choose may be none that the env takes, or name a port.
        with suppress(Exception, Prevented), preventing_effects(code.is_own_module), no_entropy():
            if (is_lost := _is_lost(env, args, SHORT_PLAY if reaches_in else 0)) is not None:
                is_void = is_lost and _is_alike(env, args, DEFAULT_EPISODES)
                return _first_to_hide(env, args) if is_void else None
    return None


def _code_of_wrappers(env: EnvRecipe) -> Reach:
    return Reach([import_object(parse_call(text).name) for text in env.wrappers])


def _other_arguments(
    args: Mapping[str, Any], key: str, before: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yields the arguments as they would be without this one, and then with another number."""
    value, rest = args[key], {name: item for name, item in args.items() if name != key}
    yield rest | {key: before[key]} if key in before else rest
    if isinstance(value, bool):
        yield rest | {key: not value}
    elif isinstance(value, int | float):
        yield rest | {key: value + 1}


def _is_alike(env: EnvRecipe, args: Mapping[str, Any], episodes: int) -> bool:
    """Whether the env plays the same with other arguments. A game has only its state to show."""
    first, second = _samples(env, args, episodes=episodes)
    if first.play:
        return first.play == second.play
    return all(place for place, _ in differing(first.state, second.state))


def _is_lost(env: EnvRecipe, args: Mapping[str, Any], steps: int) -> bool | None:
    """Whether the difference that other arguments make in the bare env is gone in the whole one.

    None if they make none.
    """
    bare = replace(env, wrappers=(), calls=())
    (own, other), again = _samples(bare, args, steps=steps), sample_of(bare, steps=steps)
    marks = differing(own.state, other.state) - differing(own.state, again.state)
    plays_otherwise = again.play == own.play != other.play
    if not (marks or plays_otherwise):
        return None
    lost = marks - differing(*(each.last_state for each in _samples(env, args, steps=steps)))
    # If all its marks are still there, a wrapper has at most kept random play from its effect.
    return bool(lost or not marks) if plays_otherwise else lost == marks


def _samples(env: EnvRecipe, args: Mapping[str, Any], **length: int) -> list[Sample]:
    return [sample_of(each, **length) for each in (env, replace(env, args=args))]


def _first_to_hide(env: EnvRecipe, args: Mapping[str, Any]) -> str:
    wrappers, calls = env.wrappers, env.calls
    steps = [replace(env, wrappers=wrappers[: n + 1], calls=()) for n in range(len(wrappers))]
    steps += [replace(env, calls=calls[: n + 1]) for n in range(len(calls))]
    pairs = zip((*wrappers, *calls), steps, strict=True)
    return next(text for text, part in pairs if _is_alike(part, args, 1))
