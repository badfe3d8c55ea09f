"""Finds the modules that a spec names."""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.options import own_options
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import Stored
from agentctl.agents.specs.training import Spec
from agentctl.agents.user_code.registrations import modules_registering
from agentctl.agents.user_code.scope import ENTRY_POINTS, Scope, entry_point_module, env_registries

_DOTTED_NAME = re.compile(r"(?<![\w./\\-])([^\W\d][\w.]*)[.:]([^\W\d]\w*)(?![\w./\\-])")
# Hyperparameters abbreviate torch's modules to these.
_TORCH_MODULES = ("nn", "optim", "th")


def all_names(scope: Scope, spec: Spec) -> list[str]:
    agents = filter(None, [spec.agent, *(opponent.agent for opponent in spec.opponents)])
    of_agents = [name for agent in agents for name in named_modules(agent)]
    of_envs = [name for env in spec.envs for name in env_names(scope, env)]
    return [*of_envs, *of_agents, *named_modules(spec), *baseline_names(spec)]


def baseline_names(spec: Spec) -> list[str]:
    """The modules of an evaluation's own baseline, and of what its arguments name."""
    text = spec.own_baseline if isinstance(spec, EvalSpec) else None
    return [found[1] for found in _DOTTED_NAME.finditer(text or "") if _is_code(found, None)]


def env_names(scope: Scope, env: EnvRecipe) -> list[str]:
    """The modules that define and register the env, and those of its arguments and wrappers."""
    module = env.id.rpartition(":")[0]
    names = [module] if module else _registering_modules(scope, env.id)
    if creator := _creator(env.id, vectorized=env.vectorized):
        names.append(entry_point_module(creator))
    return [*names, *named_modules(env)]


def named_modules(part: Stored) -> list[str]:
    """The modules in any `module.Name` that the options of one part of a spec hold."""
    return [
        found[1]
        for field, option in own_options(type(part)).items()
        if option.can_name_code
        for text in texts_in(getattr(part, option.read_from or field))
        for found in _DOTTED_NAME.finditer(text)
        if _is_code(found, option.key)
    ]


def registration(scope: Scope, env_id: str) -> str | None:
    """The arguments of an id whose registration is in no module to hash, as in a notebook."""
    registered = _registered(env_id)
    if ":" in env_id or not _has_own_class(scope, env_id) or _registering_modules(scope, env_id):
        return None
    limit = getattr(registered, "max_episode_steps", getattr(registered, "max_cycles", None))
    arguments = [limit, sorted(registered.kwargs.items())]
    return json.dumps(arguments, default=_without_address, skipkeys=True)


def _without_address(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return value.tolist() if hasattr(value, "tolist") else re.sub(r" at 0x\w+", "", repr(value))


def _registered(env_id: str) -> Any:
    name = env_id.rpartition(":")[2]
    return next((registry[name] for registry in env_registries() if name in registry), None)


def _creator(env_id: str, *, vectorized: bool) -> Any:
    """Returns the entry point that an id's env is made from, or None for any other name."""
    single, batch = (getattr(_registered(env_id), name, None) for name in ENTRY_POINTS)
    return batch if vectorized else single or batch


def _has_own_class(scope: Scope, env_id: str) -> bool:
    creators = filter(None, (getattr(_registered(env_id), name, None) for name in ENTRY_POINTS))
    return any(scope.locate(entry_point_module(creator)) for creator in creators)


def _registering_modules(scope: Scope, env_id: str) -> list[str]:
    """Gymnasium does not note who registered an id, so this looks at the imported modules."""
    if env_id not in scope.registering_modules and _has_own_class(scope, env_id):
        scope.registering_modules[env_id] = modules_registering(env_id)
    return list(scope.registering_modules.get(env_id, ()))


def _is_code(found: re.Match[str], key: str | None) -> bool:
    """Tells `tasks.Hard` and `fn(tasks.hard)` from the name of a file, such as `tasks.csv`."""
    module, name, before = found[1], found[2], found.string[: found.start()].rstrip()
    if key == "set" and module in _TORCH_MODULES:
        return False
    if before.endswith("fn(") or (not before and key != "env_args"):
        return True
    is_class = name[0].isupper() and not name.isupper()
    return is_class and (module not in sys.modules or hasattr(sys.modules[module], name))


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif not isinstance(value, int | float | None):
        yield str(value)
