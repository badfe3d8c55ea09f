"""A function or a class of the user's as a baseline, which gets what its parameters ask for."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from gymnasium import Space

from agentctl.agents.engines.actors import episode_generator
from agentctl.agents.envs.state.module_state import hold, module_state
from agentctl.agents.envs.state.random_state import OwnGenerators
from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.jobs.baselines.actions import as_action
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.literals import Call, parse_call
from agentctl.agents.user_code.arguments import with_arrays
from agentctl.agents.user_code.imports import import_object, with_functions
from agentctl.agents.user_code.mentions import names_in
from agentctl.agents.user_code.reach import Reach

ENV, _OBSERVATION = "env", "observation"
# A parameter with one of these names gets that, at any place in the signature.
OFFERED = (ENV, "info", MASKS, "agent", "rng")
# Names in code that may draw from a global generator. Keeping those apart takes 0.2 ms a step.
_DRAWS = re.compile(r"rand|sample|choice|shuffle|uniform|normal|gauss|rvs|predict")
# Takes an observation and what is offered at that step, and returns the action.
Decide = Callable[[Any, Mapping[str, Any]], Any]


class Rule:
    """The baseline that a spec names. Building it checks that it can be called."""

    def __init__(self, text: str) -> None:
        call = parse_call(text)
        self.name, self._target = call.name, import_object(call.name)
        if not callable(self._target):
            raise SpecError(f"{self.name} is no function or class, so it cannot be a baseline.")
        if call.args:
            raise SpecError(f"Give the arguments of {self.name} by name, as in {self.name}(k=v).")
        written = Call(call.name, (), with_functions(call.kwargs))
        self._arguments = with_arrays(self._target, written).kwargs
        self._asked = self._read_signatures()
        self.takes_env = any(ENV in names for names in self._asked.values())
        reach = Reach([self._target, self._arguments])
        names = (name for function in reach.functions for name in names_in(function))
        self._may_draw = bool(reach.hidden) or any(map(_DRAWS.search, names))
        module_state().follow(self._target, is_env=False)
        self._variables = [hold(variable, reach) for variable in reach.variables()]

    def has_shared_state(self, *, in_generators: bool = True) -> bool:
        """Whether a variable of its modules has changed, which outlasts an episode."""
        return any(held.has_changed(in_generators=in_generators) for held in self._variables)

    def begin(self, seed: int, space: Space[Any], place: int = 0) -> Decide:
        """Returns what decides through one episode. `place` is the agent's among several."""
        rng = episode_generator(seed).spawn(place + 1)[place]
        own_seed = int(rng.integers(2**32))
        generators = OwnGenerators(own_seed) if self._may_draw else nullcontext()
        act: Callable[..., Any] | None = None

        def decide(observation: Any, offered: Mapping[str, Any]) -> Any:
            nonlocal act
            offered = {**offered, "rng": rng, _OBSERVATION: observation}
            with generators:
                act = act or self._start(offered)
                leading = () if _OBSERVATION in self._asked["act"].values() else (observation,)
                action = act(*leading, **self._given("act", offered))
            return as_action(action, space, self.name)

        return decide

    def _start(self, offered: Mapping[str, Any]) -> Callable[..., Any]:
        if not isinstance(self._target, type):
            return partial(self._target, **self._arguments)
        player = self._target(**self._arguments, **self._given("__init__", offered))
        if "reset" in self._asked:
            player.reset(**self._given("reset", offered))
        act: Callable[..., Any] = getattr(player, "act", player)
        return act

    def _given(self, method: str, offered: Mapping[str, Any]) -> dict[str, Any]:
        return {name: offered[what] for name, what in self._asked[method].items()}

    def _read_signatures(self) -> dict[str, dict[str, str]]:
        """Returns what each of its calls asks for. A function has only that of `act`."""
        target = self._target
        if not isinstance(target, type):
            return {"act": _asked_by(target, self.name, self._arguments, observes=True)}
        acting = next((name for name in ("act", "__call__") if name in dir(target)), None)
        if acting is None:
            raise SpecError(f"{self.name} needs a method act(self, observation) to be a baseline.")
        asked = {"__init__": _asked_by(target, self.name, self._arguments, observes=False)}
        for role, name in (("act", acting), ("reset", "reset")):
            if name in dir(target):
                method = getattr(target, name)
                # Any object will do for `self`, since only the signature is read.
                is_plain = inspect.isfunction(inspect.getattr_static(target, name))
                bound = partial(method, None) if is_plain else method
                asked[role] = _asked_by(bound, f"{self.name}.{name}", {}, observes=role == "act")
        return asked


def _asked_by(
    function: Callable[..., Any], name: str, arguments: Mapping[str, Any], *, observes: bool
) -> dict[str, str]:
    """Returns what a function gets by name, by its parameter. Raises if it cannot be called."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        # What is compiled may have none.
        return {}
    names = list(signature.parameters)
    asked = {key: key for key in names if key in OFFERED and key not in arguments}
    leading = []
    if observes:
        if (first := next((key for key in names if key not in OFFERED), None)) is None:
            raise SpecError(f"A parameter of {name} has to take the observation.")
        if first == names[0]:
            leading = [_OBSERVATION]
        else:
            # As in Gymnasium's own `heuristic(env, s)`.
            asked[first] = _OBSERVATION
    try:
        signature.bind(*leading, **{**arguments, **asked})
    except TypeError as error:
        unknown = next((key for key in arguments if key not in names), None)
        hint = f" It can ask for {', '.join(OFFERED)}. Give others as 'module.name(k=v)'."
        hint = did_you_mean(unknown, names) if unknown else hint
        raise SpecError(f"Cannot call {name}: {error}.{hint}") from None
    return asked
