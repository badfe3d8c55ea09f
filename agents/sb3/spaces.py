"""Which spaces an algorithm can take, which policy suits them, and whether two of them match."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs import layouts
from agentctl.agents.errors import SpecError
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.recipes import AgentRecipe

# The three convolutions of SB3's CNN leave nothing of a smaller image.
MIN_CNN_IMAGE_SIZE = 36
_FLATTEN = "--connector flatten"


def check_spaces(
    algo: str, env_id: str, pipelines: Pipelines, others: Iterable[str] = ALGORITHMS
) -> None:
    """Raises unless the algorithm takes the spaces in which the pipelines end.

    `others` are the algorithms that the message may suggest.
    """
    _check_observations(env_id, pipelines.observation_space)
    actions = pipelines.action_space
    own_wrapper = "in an ActionWrapper of your own, and add that with --wrapper."
    if isinstance(actions, spaces.Box) and not actions.is_bounded():
        raise SpecError(
            f"SB3 needs finite action bounds, and {env_id} has none. Give it some {own_wrapper}"
        )
    if np.any(getattr(actions, "start", 0)):
        raise SpecError(
            f"SB3 needs discrete spaces to start at 0, but {env_id} has {actions} actions. "
            f"Shift them {own_wrapper}"
        )
    actions = pipelines.mixed.context.action_space if pipelines.mixed else actions
    if not _fits(algo, actions):
        fitting = [name for name in others if _fits(name, actions) and not ALGORITHMS[name].extra]
        fix = (
            f"Try --algo {', '.join(fitting)}."
            if fitting
            else f"No SB3 algorithm takes them. Make them from an array {own_wrapper}"
        )
        needed = " or ".join(ALGORITHMS[algo].action_spaces)
        has = f"a {type(actions).__name__} of them" if pipelines.mixed else describe(actions)
        raise SpecError(f"{algo} needs {needed} actions, but {env_id} has {has}. {fix}")


def has_own_network(agent: AgentRecipe) -> bool:
    """Whether a policy or a features extractor that was named by its class takes the inputs."""
    has_own_extractor = "features_extractor_class" in agent.hyperparameters["policy_kwargs"]
    return has_own_extractor or "." in agent.policy or ":" in agent.policy


def check_policy(agent: AgentRecipe, env_id: str, observations: Space[Any]) -> None:
    """Raises if SB3's own network of that name cannot take the observations."""
    if has_own_network(agent):
        return
    suitable = choose_policy(agent.algo, observations)
    # Any image can be flattened for an MLP. Otherwise only the suitable kind works.
    flat = suitable.replace("Cnn", "Mlp")
    if agent.policy not in (suitable, flat, flat.replace("Mlp", "Linear")):
        raise SpecError(
            f"{agent.policy} does not fit the observations here. Use --policy {suitable}."
        )
    for key, part in layouts.parts_of(observations).items():
        if problem := _entry_problem(key, part):
            raise SpecError(f"SB3 cannot take {key!r} of {env_id}: {problem}. Add {_FLATTEN}.")


def choose_policy(algo: str, observations: Space[Any]) -> str:
    if isinstance(observations, spaces.Dict):
        kind = "MultiInput"
    elif is_image_space(observations) and not _is_small(observations):
        kind = "Cnn"
    else:
        kind = "Mlp"
    return f"{kind}{ALGORITHMS[algo].policy_infix}Policy"


def describe(space: Space[Any]) -> str:
    """A space as text, with all that shapes a network. Observation bounds do not."""
    if isinstance(space, spaces.Dict):
        return "Dict(" + ", ".join(f"{key}: {describe(part)}" for key, part in space.items()) + ")"
    if isinstance(space, spaces.Box):
        return f"{'Image' if is_image_space(space) else 'Box'}{list(space.shape)}"
    return str(space)


def describe_both(observations: Space[Any], actions: Space[Any]) -> dict[str, str]:
    bounds = ""
    if isinstance(actions, spaces.Box):
        bounds = f" from {actions.low.min():g} to {actions.high.max():g}"
    return {"observations": describe(observations), "actions": describe(actions) + bounds}


def check_same_spaces(
    trained_on: dict[str, str], env_id: str, observations: Space[Any], actions: Space[Any]
) -> None:
    for what, now in describe_both(observations, actions).items():
        if trained_on[what] != now:
            raise SpecError(
                f"The model was trained on {trained_on[what]} {what}, but here {env_id} has {now}. "
                "Keep the env, wrappers and connectors that shape them, and the order of any keys."
            )


def fit_to_model(pipelines: Pipelines, trained_on: dict[str, str], env_id: str) -> None:
    """Makes the pipelines end in the spaces that a model was trained on, or raises."""
    # agentctl 0.1 gave such a Box no axis, and its statistics and buffers are shaped that way.
    if "Box[]" in trained_on["observations"]:
        pipelines.keep_scalar_observations()
    check_same_spaces(trained_on, env_id, pipelines.observation_space, pipelines.action_space)


def _check_observations(env_id: str, space: Space[Any]) -> None:
    refusal = f"SB3 cannot take the observations of {env_id}"
    for path, leaf in layouts.leaves(space):
        if not isinstance(leaf, layouts.ARRAY_SPACES):
            what = f"{path} is" if path else "they hold"
            raise SpecError(
                f"{refusal}: {what} a {type(leaf).__name__}. {_advice_on_arrays(space)}"
            )
    parts = list(layouts.parts_of(space).values())
    if isinstance(space, spaces.Tuple) or any(map(layouts.parts_of, parts)):
        what = "a Tuple" if isinstance(space, spaces.Tuple) else "nested"
        raise SpecError(f"{refusal}: they are {what}. Add {_FLATTEN}.")
    for part in parts or [space]:
        if np.any(getattr(part, "start", 0)):
            raise SpecError(
                f"SB3 needs discrete spaces to start at 0, but {env_id} has {part}. Add {_FLATTEN}."
            )


def _advice_on_arrays(space: Space[Any]) -> str:
    """Returns advice on training with observations of which a part is no array."""
    wrapper = layouts.filtering_wrapper(space)
    if not wrapper:
        if layouts.is_flattenable(space):
            return f"Add {_FLATTEN}."
        return "Encode them as arrays in a wrapper of your own, and add that with --wrapper."
    needs_flattening = isinstance(space, spaces.Tuple) or any(
        layouts.parts_of(part) or _entry_problem(key, part)
        for key, part in layouts.parts_of(space).items()
        if layouts.holds_only_arrays(part)
    )
    flags = f"{wrapper} {_FLATTEN}" if needs_flattening else wrapper
    return f"To train without it, add {flags}"


def _entry_problem(key: Any, part: Space[Any]) -> str | None:
    """Why SB3's CombinedExtractor cannot take this entry of a Dict."""
    if is_image_space(part) and _is_small(part):
        return f"its CNN needs images of {MIN_CNN_IMAGE_SIZE} pixels a side"
    try:
        nn.ModuleDict({key: nn.Identity()})
    except (KeyError, TypeError):
        return "torch takes no layer of that name"
    return None


def _is_small(image: Space[Any]) -> bool:
    return sorted(image.shape or ())[1] < MIN_CNN_IMAGE_SIZE


def _fits(algo: str, actions: Space[Any]) -> bool:
    kinds = tuple(getattr(spaces, name) for name in ALGORITHMS[algo].action_spaces)
    return isinstance(actions, kinds) and layouts.holds_only_arrays(actions)
