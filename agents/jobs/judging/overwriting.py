"""Refuses an env's argument that changes nothing, because a wrapper or a call overwrites it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.factory import code_of
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.judging.samples import sample_of
from agentctl.agents.specs.allowlist import unlisted_wrappers
from agentctl.agents.specs.evaluation import DEFAULT_EPISODES
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.audit import Prevented, preventing_effects
from agentctl.secrets.names import is_secret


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
    for args in _other_arguments(env.args, key, before):
        # A value that the user did not choose may be none that the env takes, or name a port.
        with suppress(Exception, Prevented), preventing_effects(code.is_own_module):
            bare = replace(env, wrappers=(), calls=())
            if not _is_alike(env, args, 1):
                return None
            if _shows_in(bare, env, args):
                return _first_to_hide(env, args) if _is_alike(env, args, DEFAULT_EPISODES) else None
    return None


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
    first, second = (sample_of(each, episodes) for each in (env, replace(env, args=args)))
    return first.play == second.play if first.play else first.bare_state == second.bare_state


def _shows_in(bare: EnvRecipe, whole: EnvRecipe, args: Mapping[str, Any]) -> bool:
    """Whether other arguments make a difference in the bare env that is gone in the whole one."""
    own, other = sample_of(bare), sample_of(replace(bare, args=args))
    if own.play != other.play:
        return own.play == sample_of(bare).play
    wrapped = [sample_of(each).bare_state for each in (whole, replace(whole, args=args))]
    return own.bare_state != other.bare_state and wrapped[0] == wrapped[1]


def _first_to_hide(env: EnvRecipe, args: Mapping[str, Any]) -> str:
    wrappers, calls = env.wrappers, env.calls
    steps = [replace(env, wrappers=wrappers[: n + 1], calls=()) for n in range(len(wrappers))]
    steps += [replace(env, calls=calls[: n + 1]) for n in range(len(calls))]
    pairs = zip((*wrappers, *calls), steps, strict=True)
    return next(text for text, part in pairs if _is_alike(part, args, 1))
