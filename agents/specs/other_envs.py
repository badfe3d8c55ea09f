"""How the envs that a training is judged on differ from the one that it learns in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from agentctl.agents.specs import parsers
from agentctl.agents.specs.options import OTHER_ENVS, Option
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import Stored

# The value that takes an argument away again, so that the env's default holds.
UNSET = "unset"
# The settings that name an env for evaluations.
EVALUATION_KEYS = ("eval_env_args", "eval_wrappers", "test_env_args")
Settings = Mapping[str, Any]


def _arguments(flag: str, help: str) -> Option:
    return Option(parsers.pairs, "K=V", help, OTHER_ENVS, flag=flag, is_repeatable=True)


def _wrappers(flag: str, help: str) -> Option:
    return Option(parsers.texts, "CALL", help, OTHER_ENVS, flag=flag, is_repeatable=True)


@dataclass(frozen=True)
class OtherEnvs(Stored):
    """A training's validation and test envs, with the options that they were made from."""

    ALWAYS_STORED = ()
    INHERITED_PARTS = ("validation", "test")

    # These are also the last wrappers of the training's own env.
    train_wrappers: Annotated[
        tuple[str, ...], _wrappers("--train-wrapper", "A wrapper for training only.")
    ] = ()
    eval_env_args: Annotated[
        Mapping[str, Any], _arguments("--eval-env-arg", "An argument for all evaluations.")
    ] = field(default_factory=dict)
    eval_wrappers: Annotated[
        tuple[str, ...], _wrappers("--eval-wrapper", "A wrapper for all evaluations.")
    ] = ()
    test_env_args: Annotated[
        Mapping[str, Any],
        replace(_arguments("--test-env-arg", "One more for the final score."), is_setting=False),
    ] = field(default_factory=dict)
    # The env of periodic evaluations and of a search's trials, if that is not the training's.
    validation: EnvRecipe | None = None
    # The env of the final evaluation, if that is yet another, and where it cuts episodes off.
    test: EnvRecipe | None = None
    test_max_steps: int | None = None
    # Whether the user chose the cap on episodes. Otherwise it follows each env's own limit.
    has_own_cap: bool = False

    @property
    def names_validation(self) -> bool:
        """Whether the user has said what evaluations play, beyond leaving wrappers out."""
        return bool(self.eval_env_args or self.eval_wrappers)

    def changed(self, change: Callable[[EnvRecipe], EnvRecipe]) -> Self:
        """Returns it with each of its envs put through a function."""
        validation, test = (env and change(env) for env in (self.validation, self.test))
        return replace(self, validation=validation, test=test)

    def without_test(self) -> Self:
        has_own_cap = self.has_own_cap and self.validation is not None
        return replace(
            self, test_env_args={}, test=None, test_max_steps=None, has_own_cap=has_own_cap
        )


def for_training(settings: Settings) -> Settings:
    """Returns a training's settings, with those of the env that it learns in as the env's."""
    wrappers = [*settings.get("wrappers", ()), *settings.get("train_wrappers", ())]
    return {**settings, "wrappers": wrappers}


def for_validation(settings: Settings) -> Settings:
    """Returns a training's settings, with those of its validation env as the env's."""
    wrappers = [*settings.get("wrappers", ()), *settings.get("eval_wrappers", ())]
    return {**_with_arguments(settings, "eval_env_args"), "wrappers": wrappers}


def for_test(settings: Settings) -> Settings:
    """Returns a training's settings, with those of its final evaluation's env as the env's."""
    return _with_arguments(for_validation(settings), "test_env_args")


def _with_arguments(settings: Settings, key: str) -> Settings:
    added = settings.get(key, {})
    arguments = {**settings.get("env_args", {}), **added}
    kept = {name: value for name, value in arguments.items() if added.get(name) != UNSET}
    return {**settings, "env_args": kept}
