"""Finds what a callback's calls do to an env by way of the wrappers that only training has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from agentctl.agents.envs.calls import owner_of
from agentctl.agents.envs.factory import code_of, own_layers
from agentctl.agents.envs.probes.independence import as_bytes
from agentctl.agents.envs.probes.random_play import random_steps
from agentctl.agents.envs.state.generators import is_seedable
from agentctl.agents.jobs.judging.needed_calls import NotedCall, literal, needed_calls, noted
from agentctl.agents.jobs.judging.samples import SHORT_PLAY, State, differing, state_of, trial_env
from agentctl.agents.specs.env_calls import SET_ATTRIBUTE
from agentctl.agents.specs.literals import Call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.audit import Prevented
from agentctl.agents.user_code.reach import Reach

_PLAY = 20


class _View(NamedTuple):
    """The inner layers of an env, after a reset of the whole and then after its first steps."""

    at_reset: State
    after_steps: State
    # What would give another env each of the values that they then hold.
    assignments: dict[tuple[int, str], NotedCall]
    # What they give when they are played on their own.
    play: list[bytes | None]


def with_calls_beneath(
    training: EnvRecipe, shared: EnvRecipe, calls: Sequence[NotedCall], kept: Sequence[NotedCall]
) -> tuple[list[NotedCall], bool]:
    """Returns `kept` with assignments for what else `calls` do, and whether that is all of it.

    `shared` is the `training` env without its own wrappers, and `kept` the calls that it takes.
    """
    with trial_env(shared) as (env, _):
        depth = len(own_layers(env))
    whole, elsewhere = (_view(training, calls, depth, seed) for seed in (0, 1))
    before, again = (_view(training, kept, depth) for _ in range(2))
    at_reset = differing(whole.at_reset, before.at_reset)
    at_reset -= differing(before.at_reset, again.at_reset)
    changed = differing(whole.after_steps, before.after_steps)
    changed -= differing(before.after_steps, again.after_steps)
    # What a wrapper draws anew for each episode is no one task.
    fixed = changed - differing(whole.after_steps, elsewhere.after_steps)
    added = [whole.assignments[key] for key in sorted(fixed) if key in whole.assignments]
    found = needed_calls(shared, [*kept, *added])[0] if added else list(kept)
    without, now = _view(shared, kept, depth), _view(shared, found, depth)
    missed = at_reset & differing(whole.at_reset, now.at_reset)
    missed -= differing(without.at_reset, now.at_reset)
    is_unseen = again.play == before.play != whole.play != now.play == without.play
    return found, not (missed or is_unseen)


def _view(recipe: EnvRecipe, calls: Sequence[NotedCall], depth: int, seed: int = 0) -> _View:
    """Returns a view of the innermost `depth` layers of a new env that has had the calls."""
    recipe = replace(recipe, calls=(*recipe.calls, *(call.text for call in calls)))
    with trial_env(recipe, seed) as (env, _):
        layers, code = own_layers(env)[-depth:], code_of(recipe)
        play: list[Any] = []
        with suppress(Prevented):
            env.reset(seed=0)
            env.reset(seed=seed)
        at_reset = _values(layers, code)
        with suppress(Prevented):
            list(random_steps(env, SHORT_PLAY))
        after_steps, assignments = _values(layers, code), {}
        for place, name in (key for key in after_steps if key[0] >= 0):
            layer = layers[-1 - place]
            kind = "" if owner_of(name, layers) is layer else f"{type(layer).__name__}."
            with suppress(TypeError):
                call = Call(SET_ATTRIBUTE, (kind + name, literal(vars(layer)[name])))
                assignments[place, name] = noted(call)
        with suppress(Prevented):
            play.append(as_bytes(layers[0].reset(seed=0)[0]))
            play += [as_bytes(step[:4]) for step in random_steps(layers[0], _PLAY)]
        return _View(at_reset, after_steps, assignments, play)


def _values(layers: Sequence[Any], code: Reach) -> State:
    """Returns their state without generators, from which a wrapper can draw to no effect."""
    return {
        (place, name): value
        for (place, name), value in state_of(layers, code).items()
        if place < 0 or not is_seedable(vars(layers[-1 - place])[name])
    }
