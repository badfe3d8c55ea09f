"""Imports what the user names: their env, wrapper, connector or policy."""

import importlib
import os
import re
import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from agentctl.agents.errors import SpecError, describe, did_you_mean, missing_extra
from agentctl.agents.specs.literals import Call, Function
from agentctl.agents.user_code.arguments import (
    ARRAY_HINT,
    has_list,
    with_arrays,
    with_secrets_named,
)
from agentctl.agents.user_code.deferred import complete_imports
from agentctl.agents.user_code.locations import LIBRARIES, user_folders_first
from agentctl.agents.user_code.scope import current_scope, registering_again
from agentctl.secrets.placeholders import PLACEHOLDER
from agentctl.secrets.withholding import Withholder


def import_module(name: str) -> ModuleType:
    if name.partition(".")[0] not in (*LIBRARIES, "ale_py"):
        complete_imports()
    try:
        with user_folders_first():
            if scope := current_scope():
                scope.refresh(name)
            # Changing the warning filters would make warnings that were shown once show again.
            with nullcontext() if name in sys.modules else registering_again():
                return importlib.import_module(name)
    except SpecError:
        raise
    except ModuleNotFoundError as error:
        if error.name in ("pettingzoo", "mpe2"):
            raise missing_extra(name, "multiagent") from error
        if f"{name}.".startswith(f"{error.name}."):
            raise SpecError(
                f"No module named {name!r}. Run from the folder that holds it, or install it."
            ) from error
        raise SpecError(f"{name} imports {error.name!r}, which is not installed.") from error
    except SystemExit as error:
        raise SpecError(
            f"{name} exits when it is imported. Put its script under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise SpecError(f"Importing {name} failed with {describe(error)}") from error


def import_object(path: str) -> Any:
    """Imports `package.module.Name` or `package.module:Name`."""
    module_name, _, name = path.replace(":", ".").rpartition(".")
    if not module_name:
        raise SpecError(f"{path!r} needs its module too, as in my_module.{name}.")
    module = import_module(module_name)
    if not hasattr(module, name):
        raise SpecError(f"{module_name} has no {name!r}.{did_you_mean(name, dir(module))}")
    return getattr(module, name)


def with_functions(value: Any) -> Any:
    """A value with each `fn(...)` in it replaced by what it names, and each placeholder too."""
    if isinstance(value, str):
        return PLACEHOLDER.sub(_supplied_secret, value)
    if isinstance(value, Function):
        return _function(value)
    if isinstance(value, dict):
        return {key: with_functions(item) for key, item in value.items()}
    return type(value)(map(with_functions, value)) if type(value) in (list, tuple) else value


def failure_of(what: str, error: BaseException) -> str:
    """Says that a call which the user wrote has failed, without the secrets among its arguments."""
    withholder = Withholder()
    return f"{withholder.document(what)} failed with {withholder.known(describe(error))}"


def call_with(target: Any, call: Call, *leading: Any) -> Any:
    """Calls `target` with the arguments that a user wrote, after any `leading` ones."""
    given = Call(call.name, with_functions(call.args), with_functions(call.kwargs))
    given = with_arrays(target, given, len(leading))
    try:
        return target(*leading, *given.args, **given.kwargs)
    except (AssertionError, AttributeError, TypeError) as error:
        # As from `weight.shape`, or from a check with `isinstance`.
        if has_list(given) and re.search(r"'list'|(?i:array)", str(error)):
            raise SpecError(f"{failure_of(str(call), error)}\n{ARRAY_HINT}") from error
        raise


def naming_secrets(call: Call, leading: int = 0) -> Call:
    """The call of a wrapper or a callback, with any secret in it as a named argument."""
    call = Call(call.name, naming_secrets_in(call.args), naming_secrets_in(call.kwargs))
    return with_secrets_named(import_object(call.name), call, leading) if call.args else call


def naming_secrets_in(value: Any) -> Any:
    """A value in which each `fn(...)` has its secrets as named arguments."""
    if isinstance(value, Function):
        return Function(naming_secrets(value.call), value.is_factory)
    if isinstance(value, dict):
        return {key: naming_secrets_in(item) for key, item in value.items()}
    return type(value)(map(naming_secrets_in, value)) if type(value) in (list, tuple) else value


def _supplied_secret(found: re.Match[str]) -> str:
    if not (secret := os.environ.get(found[1])):
        raise SpecError(f"That needs a secret which is not in this store. Set {found[1]} to yours.")
    return secret


def _function(marker: Function) -> Any:
    found = import_object(marker.call.name)
    try:
        found = call_with(found, marker.call) if marker.is_factory else found
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(failure_of(str(marker), error)) from error
    if not (marker.is_factory or callable(found)):
        raise SpecError(f"{marker} is no function, but a {type(found).__name__}.")
    return found
