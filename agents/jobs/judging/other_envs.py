"""Works out a training's validation and test envs, and refuses those that cannot judge it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from agentctl.agents.envs.factory import canonical_wrapper
from agentctl.agents.errors import SpecError
from agentctl.agents.jobs.key_order import check_same_order
from agentctl.agents.jobs.survey import Survey, survey_environment
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.combinations import NORMALIZING_ENV, TRAINING, conflict
from agentctl.agents.specs.evaluation import default_step_cap
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.options import from_settings, options_of
from agentctl.agents.specs.other_envs import OtherEnvs, for_test, for_training, for_validation
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.imports import naming_secrets_in

Settings = Mapping[str, Any]
Training = TypeVar("Training", bound=TrainSpec)


def with_other_envs(spec: Training, settings: Settings) -> Training:
    """Returns the spec with the envs that the settings name for its evaluations."""
    options = options_of(OtherEnvs)
    if not (given := {key: options[key].flag for key in options if settings.get(key)}):
        return spec
    if spec.environment.id == NO_ENV:
        raise SpecError(f"{next(iter(given.values()))} needs an env. Name one with --env.")
    canonical = {
        key: naming_secrets_in(dict(value))
        if isinstance(value := settings[key], Mapping)
        else list(map(canonical_wrapper, value))
        for key in given
    }
    others = replace(from_settings(OtherEnvs, canonical), has_own_cap="eval_max_steps" in settings)
    cap = spec.eval_max_steps
    if flags := [flag for key, flag in given.items() if key != "test_env_args"]:
        found = _checked(spec, settings, for_validation(settings), " and ".join(flags))
        others = replace(others, validation=found.recipe)
        cap = settings.get("eval_max_steps", default_step_cap(found.time_limit))
    if others.test_env_args:
        found = _checked(spec, settings, for_test(settings), given["test_env_args"])
        test_cap = settings.get("eval_max_steps", default_step_cap(found.time_limit))
        others = replace(others, test=found.recipe, test_max_steps=test_cap)
    return replace(spec, other_envs=others, eval_max_steps=cap)


def _checked(spec: TrainSpec, settings: Settings, of_env: Settings, flags: str) -> Survey:
    """Returns what an env is found to be. Raises unless the training's model can play it."""
    own = survey_environment(spec.environment.id, for_training(settings))
    try:
        other = survey_environment(spec.environment.id, of_env, is_beside=True)
        own.recipe.check_same_data(other.recipe.facts)
        _check_same_spaces(own, other)
        check_same_order(spec, other.recipe)
        if other.normalizes:
            raise conflict(NORMALIZING_ENV, TRAINING)
        if spec.agent.uses_masks and own.has_masks and not other.has_masks:
            raise SpecError(f"{spec.agent.algo} needs {MASKS}(), and evaluations would lack it.")
    except SpecError as error:
        raise SpecError(f"With {flags}: {error}") from error.__cause__
    return other


def _check_same_spaces(own: Survey, other: Survey) -> None:
    # This brings in torch, which takes seconds.
    from agentctl.agents.sb3.spaces import describe_both

    fix = "One model has to play both."
    if own.recipe.agents != other.recipe.agents:
        names = (", ".join(found.recipe.agents) or "one agent" for found in (own, other))
        raise SpecError("Training has {}, and evaluations would have {}. ".format(*names) + fix)
    for agent, spaces in own.spaces.items():
        theirs = describe_both(*other.spaces[agent])
        for what, text in describe_both(*spaces).items():
            if text != theirs[what]:
                whose = f" for {agent}" if agent else ""
                raise SpecError(
                    f"Training has {text} {what}{whose}, and evaluations would have "
                    f"{theirs[what]}. {fix}"
                )
