"""Turns text such as `frame_stack(4)` or `my_module.MyConnector(k=1)` into a connector."""

import inspect
from typing import cast

from agentctl.agents.connectors.actions import ClipActions, RescaleActions
from agentctl.agents.connectors.base import (
    ActionConnector,
    Connector,
    ObservationConnector,
    RewardConnector,
)
from agentctl.agents.connectors.observations import (
    Flatten,
    FrameStack,
    PrevActionReward,
    TimeFeature,
)
from agentctl.agents.connectors.rewards import ClipReward, CountCuriosity
from agentctl.agents.connectors.scaling import Normalize, ScaleReward
from agentctl.agents.errors import SpecError, did_you_mean, unknown_choice
from agentctl.agents.specs.literals import Call, parse_call
from agentctl.agents.specs.typecheck import checked
from agentctl.agents.user_code.imports import call_with, import_object

BUILT_IN: dict[str, type[Connector]] = {
    "normalize": Normalize,
    "frame_stack": FrameStack,
    "flatten": Flatten,
    "prev_action_reward": PrevActionReward,
    "time_feature": TimeFeature,
    "clip_actions": ClipActions,
    "rescale_actions": RescaleActions,
    "scale_reward": ScaleReward,
    "clip_reward": ClipReward,
    "count_curiosity": CountCuriosity,
}
KINDS = (ObservationConnector, ActionConnector, RewardConnector)


def canonical_connector(text: str) -> str:
    """The text with arguments by name and no defaults, so that equal connectors are equal text."""
    call = parse_call(text)
    name = call.name.replace(":", ".")
    signature = inspect.signature(_connector_class(name))
    known = signature.parameters
    takes_any = any(
        parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        for parameter in known.values()
    )
    if takes_any:
        return str(Call(name, call.args, dict(sorted(call.kwargs.items()))))
    if unknown := [key for key in call.kwargs if key not in known]:
        key = unknown[0]
        hint = did_you_mean(key, known, f"It takes {', '.join(known) or 'none'}.")
        raise SpecError(f"The connector {name} has no argument {key!r}.{hint}")
    try:
        given = signature.bind(*call.args, **call.kwargs).arguments
    except TypeError as error:
        raise SpecError(f"The connector {name}({', '.join(known)}): {error}.") from None
    arguments = {k: checked(f"{name}'s {k}", v, known[k].annotation) for k, v in given.items()}
    return str(Call(name, (), {k: v for k, v in arguments.items() if v != known[k].default}))


def make_connector(call: Call) -> Connector:
    return cast(Connector, call_with(_connector_class(call.name), call))


def _connector_class(name: str) -> type[Connector]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if "." not in name:
        raise unknown_choice("connector", name, BUILT_IN)
    connector_class = import_object(name)
    if not (isinstance(connector_class, type) and issubclass(connector_class, KINDS)):
        kinds = ", ".join(kind.__name__ for kind in KINDS)
        raise SpecError(f"{name} is no connector. Derive it from one of agentctl.api's {kinds}.")
    return connector_class
