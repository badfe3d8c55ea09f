"""Lets a subclass of an algorithm choose what it would in a plain script, and says what it chose.

A spec has every argument. Passing them all would defeat a `kwargs.setdefault` in the subclass.
"""

import inspect
import warnings
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from gymnasium import Space

from agentctl.agents.envs.gaps import is_storable, plain
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.envs.vector_envs import blank_envs
from agentctl.agents.sb3.hyperparameters import (
    SCHEDULED,
    algorithm_class,
    constructor_arguments,
    policy_class,
)
from agentctl.agents.specs.recipes import AgentRecipe

Spaces = tuple[Space[Any], Space[Any]]


class _BaseReached(BaseException):
    """Ends a trial of a constructor. It is no Exception, so that the subclass lets it through."""


def with_own_defaults(
    agent: AgentRecipe, given: Mapping[str, Any], spaces: Spaces
) -> dict[str, Any]:
    """The hyperparameters, with what the subclass sets itself wherever `given` is silent."""
    arguments = constructor_arguments(agent.hyperparameters, spaces[1])
    open_names = _passed_on(agent) - given.keys()
    reached = _reaching_base(agent, _without(arguments, open_names), spaces)
    chosen = {name: _as_in_spec(reached[name]) for name in open_names & reached.keys()}
    return {**agent.hyperparameters} | {
        name: value for name, value in chosen.items() if value is not None and is_storable(value)
    }


def arguments_to_pass(
    agent: AgentRecipe, arguments: Mapping[str, Any], spaces: Spaces
) -> dict[str, Any]:
    """The arguments, less those that the subclass comes to by itself."""
    names, defaults = _passed_on(agent), _signature(algorithm_class(agent.algo))
    own = names & _reaching_base(agent, _without(arguments, names), spaces).keys()
    reached = _reaching_base(agent, _without(arguments, own), spaces) if own else {}

    def is_left_to_it(name: str) -> bool:
        value, recorded = _as_in_spec(reached[name]), agent.hyperparameters[name]
        if is_storable(value):
            return bool(value == _as_in_spec(recorded))
        # No spec can hold it, so the spec has SB3's default in its place.
        return name in defaults and (recorded or None) == (defaults[name].default or None)

    return _without(arguments, set(filter(is_left_to_it, own & reached.keys())))


def subclass_notices(agent: AgentRecipe, model: Any) -> list[str]:
    """Says where a subclass's model is not what the spec, or an evaluation, takes it for."""
    if not agent.algo_class:
        return []
    notices, base = [], algorithm_class(agent.algo)
    differences = [
        difference
        for name, recorded in agent.hyperparameters.items()
        if name in _signature(base) and (difference := _difference(name, recorded, model))
    ]
    if differences:
        notices.append(
            f"{agent.algo_class} trains with other values than the spec has: "
            f"{'; '.join(differences)}."
        )
    if type(model).predict is not algorithm_class(agent.algo, is_extended=agent.masked).predict:
        notices.append(
            f"Evaluations and load_policy act with the policy alone, and never call "
            f"{agent.algo_class}.predict. Move that logic into a policy's _predict (--policy "
            "module.Class), or into a connector."
        )
    return notices


def _difference(name: str, recorded: Any, model: Any) -> str | None:
    actual = plain(getattr(model, name, recorded))
    if name in SCHEDULED and callable(actual) and isinstance(recorded, int | float):
        first, last = float(actual(1.0)), float(actual(0.0))
        actual = first if first == last else "a schedule"
    elif not all(isinstance(value, int | float | None) for value in (actual, recorded)):
        return None
    return None if actual == recorded else f"{name} is {actual}, not {recorded}"


def _reaching_base(
    agent: AgentRecipe, arguments: Mapping[str, Any], spaces: Spaces
) -> dict[str, Any]:
    """What the subclass hands to the algorithm's own constructor, which is not run."""
    subclass, base = algorithm_class(agent.algo_name), algorithm_class(agent.algo)
    original, reached = base.__init__, {}

    def intercept(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(self) is not subclass:
            return original(self, *args, **kwargs)
        reached.update(inspect.signature(original).bind(self, *args, **kwargs).arguments)
        raise _BaseReached

    envs = blank_envs(*spaces, agent.n_envs)
    policy = policy_class(agent.algo_name, agent.policy)
    base.__init__ = intercept
    try:
        # A constructor that fails here gets every argument, and reports a true fault then.
        quiet = warnings.catch_warnings(action="ignore")
        with separate_randomness(0), quiet, suppress(_BaseReached, Exception):
            subclass(policy, envs, **deepcopy(dict(arguments)))
    finally:
        base.__init__ = original
    return reached


def _passed_on(agent: AgentRecipe) -> set[str]:
    """The algorithm's hyperparameters that reach it through the subclass's `**kwargs`."""
    base, lineage = algorithm_class(agent.algo), algorithm_class(agent.algo_name).__mro__
    own = [owner for owner in lineage[: lineage.index(base)] if "__init__" in vars(owner)]
    named = {name for owner in own for name in _signature(owner)}
    return (_signature(base).keys() & agent.hyperparameters.keys()) - named


def _signature(owner: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(owner.__init__).parameters


def _without(arguments: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}


def _as_in_spec(value: Any) -> Any:
    return list(plain(value)) if isinstance(value, tuple) else plain(value)
