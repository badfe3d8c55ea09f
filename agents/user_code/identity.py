"""Works out which of the user's files a spec uses, and seals their hashes into it."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.options import own_options
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import Stored, identifier
from agentctl.agents.specs.training import Spec, TrainSpec
from agentctl.agents.user_code.imports import import_module
from agentctl.agents.user_code.locations import Location, distribution_versions
from agentctl.agents.user_code.scope import Scope, current_scope, entry_point_module
from agentctl.agents.user_code.snapshots import ANY_ENV, CodeRules
from agentctl.agents.user_code.syntax import fingerprint

Sealed = TypeVar("Sealed", bound=Spec)

_DOTTED_NAME = re.compile(r"(?<![\w./\\-])([^\W\d][\w.]*)[.:]([^\W\d]\w*)(?![\w./\\-])")
# What these envs import only as they are made.
_PACKAGES_BY_ENTRY_POINT = {
    "gymnasium.envs.box2d": "Box2D",
    "gymnasium.envs.mujoco": "mujoco",
    "agentctl.agents.table_summary": "duckdb",
}
# Hyperparameters abbreviate torch's modules to these.
_TORCH_MODULES = ("nn", "optim", "th")


def seal(spec: Sealed) -> Sealed:
    """The spec with the hashes of the code that it names. Installed code leaves it as it is."""
    scope = _scope()
    module = spec.environment.id.rpartition(":")[0]
    if module and module not in sys.modules:
        # It says which module the id is registered to.
        import_module(module)
    env_modules = _modules(scope, _env_names(spec.environment))
    includes = _includes(scope, spec.environment, env_modules)
    code = _hash(scope, env_modules, includes)
    sealed = replace(spec, environment=replace(spec.environment, code=code, files=includes))
    if spec.agent:
        code = _hash(scope, _modules(scope, _names(spec.agent)))
        sealed = replace(sealed, agent=replace(spec.agent, code=code))
    if isinstance(sealed, TrainSpec):
        sealed = replace(sealed, code=_hash(scope, _modules(scope, _names(spec))))
    return sealed


def seal_again(spec: TrainSpec) -> TrainSpec:
    """A stored spec with the hashes of the code that is about to go on with its plan.

    One from before code was stored stays as it is: part of its training had unknown code.
    """
    return seal(spec) if any(spec.code_hashes) else spec


def files_used(spec: Spec) -> dict[str, bytes]:
    """The spec's files, with those that its modules have imported in any way so far."""
    scope = _scope()
    scope.read_import_log()
    own, _ = scope.closure(_all_names(spec), late=True)
    paths = sorted(
        {*(location.path for location in own), *spec.environment.files} & scope.files.keys()
    )
    return {path: scope.files[path] for path in paths}


def package_versions(spec: Spec) -> dict[str, str]:
    """The versions of the installed distributions that the spec's env and settings come from."""
    names = _all_names(spec)
    names += (
        [ALGORITHMS[spec.agent.algo].path] if spec.agent and spec.agent.algo in ALGORITHMS else []
    )
    names += [
        package
        for prefix, package in _PACKAGES_BY_ENTRY_POINT.items()
        if any(name.startswith(prefix) for name in names)
    ]
    return distribution_versions(_scope().closure(names)[1])


def _scope() -> Scope:
    return current_scope() or Scope(CodeRules())


def _modules(scope: Scope, names: list[str]) -> list[Location]:
    """The own modules that these import. Code that edits `sys.path` has to run to show them."""
    own, _ = scope.closure(names)
    if not any(b"sys.path" in scope.files[location.path] for location in own):
        return own
    for name in names:
        if name not in sys.modules and scope.locate(name):
            import_module(name)
    return scope.closure(names)[0]


def _hash(scope: Scope, modules: list[Location], includes: tuple[str, ...] = ()) -> str | None:
    paths = {*(location.path for location in modules), *includes}
    return (
        identifier({path: fingerprint(path, scope.files[path]) for path in paths})
        if paths
        else None
    )


def _all_names(spec: Spec) -> list[str]:
    agent = _names(spec.agent) if spec.agent else []
    return [*_env_names(spec.environment), *agent, *_names(spec)]


def _env_names(env: EnvRecipe) -> list[str]:
    """The module that the id names, the one that it is registered to, and those of the rest."""
    module, _, name = env.id.rpartition(":")
    names = [module] if module else []
    registered = getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)
    if creator := getattr(registered, "entry_point", None):
        names.append(entry_point_module(creator))
    return [*names, *_names(env)]


def _names(part: Stored) -> list[str]:
    """The modules in any `module.Name` that the options of one part of a spec hold."""
    return [
        module
        for field, option in own_options(type(part)).items()
        if option.can_name_code
        for text in _texts(getattr(part, option.read_from or field))
        for module, name in _DOTTED_NAME.findall(text)
        if _could_define(module, name) and not (option.key == "set" and module in _TORCH_MODULES)
    ]


def _could_define(module: str, name: str) -> bool:
    """Tells `tasks.Hard` from the name of a file, such as `tasks.csv`."""
    if module in sys.modules:
        return hasattr(sys.modules[module], name)
    return not name.islower() or not Path(f"{module}.{name}").exists()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif not isinstance(value, int | float | None):
        yield str(value)


def _includes(scope: Scope, env: EnvRecipe, modules: list[Location]) -> tuple[str, ...]:
    """Reads the files that `include` gives this env, and returns their paths in a snapshot."""
    if scope.stored_paths:
        return env.files or scope.stored_includes
    rules = scope.rules
    if rules.folder is None:
        return ()
    files = _matches(rules, env.id)
    # An installed env reads none of the project's files, unless an argument leads it there.
    named = {Path(text).name for text in _texts(dict(env.args))}
    shared = _matches(rules, ANY_ENV)
    if modules or any(file.name in named for file in shared):
        files += shared
    # Beside its module, as it is today: `Path(__file__).parent` has to lead to it.
    roots = sorted({location.root for location in modules} | {rules.folder}, reverse=True)
    paths = set()
    for file in files:
        path = next(file.relative_to(root) for root in roots if file.is_relative_to(root))
        if not rules.excludes(path.as_posix(), file):
            scope.read(path.as_posix(), file)
            paths.add(path.as_posix())
    return tuple(sorted(paths))


def _matches(rules: CodeRules, env_id: str) -> list[Path]:
    assert rules.folder
    files = []
    for pattern in rules.include.get(env_id, ()):
        found = [
            file
            for match in rules.folder.glob(pattern)
            for file in (match.rglob("*") if match.is_dir() else [match])
            if file.is_file() and not _is_litter(file.relative_to(match))
        ]
        if not found:
            raise SpecError(
                f"agentctl.toml: [code] include has {pattern!r}, which matches no file."
            )
        files += found
    return files


def _is_litter(inside_folder: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in inside_folder.parts)
