"""Works out which of the user's files a spec uses, and seals their hashes into it."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import identifier
from agentctl.agents.specs.training import Spec, TrainSpec, all_inputs, files_of_envs
from agentctl.agents.user_code.imports import import_module, import_object
from agentctl.agents.user_code.includes import read_includes
from agentctl.agents.user_code.inputs import as_read, changed_inputs, without_files
from agentctl.agents.user_code.locations import Location, distribution_versions
from agentctl.agents.user_code.mentions import in_memory
from agentctl.agents.user_code.names import (
    all_names,
    baseline_names,
    env_names,
    named_modules,
    registration,
)
from agentctl.agents.user_code.reach import Reach
from agentctl.agents.user_code.scope import Scope, current_scope
from agentctl.agents.user_code.snapshots import CodeRules, todays_files
from agentctl.agents.user_code.syntax import fingerprint
from agentctl.agents.user_code.unused import used_code

Sealed = TypeVar("Sealed", bound=Spec)

# What these envs import only as they are made.
_PACKAGES_BY_ENTRY_POINT = {
    "gymnasium.envs.box2d": "Box2D",
    "gymnasium.envs.mujoco": "mujoco",
    "agentctl.agents.table_summary": "duckdb",
}


def seal(spec: Sealed) -> Sealed:
    """The spec with the hashes of the code that it names. Installed code leaves it as it is."""
    scope = _scope()
    module = spec.environment.id.rpartition(":")[0]
    if module and module not in sys.modules:
        # It says which module the id is registered to.
        import_module(module)
    equal_codes = spec.equal_env_codes if isinstance(spec, EvalSpec) else ()
    sealed = cast(Sealed, spec.with_envs(partial(_sealed_env, scope, equal_codes)))
    if isinstance(sealed, EvalSpec) and sealed.own_baseline:
        sealed = replace(sealed, baseline_inputs=as_read(sealed.baseline_inputs))
        sealed = replace(sealed, baseline_code=_baseline_hash(scope, sealed))
    if spec.agent:
        code = _hash(scope, _modules(scope, named_modules(spec.agent)))
        sealed = replace(sealed, agent=replace(spec.agent, code=code))
    if isinstance(sealed, TrainSpec):
        sealed = replace(sealed, code=_hash(scope, _modules(scope, named_modules(spec))))
    # Reads the modules that have turned up so far, so that queued runs get these copies too.
    scope.closure(all_names(scope, spec), late=True)
    return _as_played_today(sealed)


def _sealed_env(scope: Scope, equal_codes: Sequence[str], env: EnvRecipe) -> EnvRecipe:
    modules = _modules(scope, env_names(scope, env))
    includes = read_includes(scope, env, modules)
    code = _hash(scope, modules, includes)
    if code and (registered := registration(scope, env.id)):
        code = identifier([code, registered])
    # An included file is stored, and so is code rather than an input.
    inputs = as_read(without_files(env.inputs, includes))
    code = _with_inputs(code, inputs)
    equal = equal_codes if code in equal_codes else [code]
    sealed = replace(env, code=equal[-1], files=includes, inputs=inputs)
    # Whether it forgets may have been read in other code.
    return sealed if env.code in (None, *equal) else replace(sealed, forgets=False)


def _baseline_hash(scope: Scope, spec: EvalSpec) -> str | None:
    """Returns the hash of a baseline's modules, its inputs and what it has only in memory."""
    code = _hash(scope, _modules(scope, baseline_names(spec)))
    target = import_object(parse_call(spec.baseline or "").name)
    return _with_inputs(code, {**spec.baseline_inputs, **in_memory(Reach([target]))})


def holds_baseline(spec: EvalSpec) -> bool:
    """Whether a module of the env also defines the user's baseline."""
    scope = _scope()
    of_env = {location.name for location in _modules(scope, env_names(scope, spec.environment))}
    return not of_env.isdisjoint(baseline_names(spec))


def is_same_env(env: EnvRecipe, earlier: EnvRecipe, files: Mapping[str, bytes]) -> bool:
    """Whether an env differs from an `earlier` one with these `files` only in unused code."""
    scope = _scope()
    paths = [location.path for location in _modules(scope, env_names(scope, env))]
    is_alike = replace(env, code=earlier.code).identifier == earlier.identifier
    if not is_alike or registration(scope, env.id) or {*paths, *env.files} - files.keys():
        return False
    if any(files[path] != scope.files[path] for path in env.files):
        return False
    texts = [env.id, repr(env.args), *env.wrappers, *env.calls]
    now, then = (
        used_code({path: each[path] for path in paths}, texts) for each in (scope.files, files)
    )
    return now is not None and now == then


def with_todays_inputs(spec: Sealed) -> Sealed:
    """The spec of a run that starts now, whose data may have changed since it was planned."""
    return seal(spec) if changed_inputs(all_inputs(spec)) else spec


def count_late_changes(spec: Sealed, trained: TrainSpec, changed: Collection[str]) -> Sealed:
    """Makes an evaluation's env another if a file has changed that the training did not hash."""
    scope, env = _scope(), spec.environment
    if scope.stored_paths or env.code != trained.final_env.code:
        return spec
    hashed = {location.path for location in scope.closure(all_names(scope, trained))[0]}
    late = todays_files(set(changed) - hashed - set(files_of_envs(trained)), scope.rules)
    for path, file in late.items():
        scope.read(path, file)
    if not late:
        return spec
    files = tuple(sorted({*env.files, *late}))
    code = _hash(scope, _modules(scope, env_names(scope, env)), files)
    changed_env = replace(env, code=_with_inputs(code, env.inputs), files=files, forgets=False)
    return _as_played_today(replace(spec, environment=changed_env))


def seal_again(spec: TrainSpec) -> TrainSpec:
    """A stored spec with the hashes of the code that is about to go on with its plan.

    One from before code was stored stays as it is: part of its training had unknown code.
    """
    return seal(spec) if any(spec.code_hashes) or spec.final_env.code else spec


def files_used(spec: Spec) -> dict[str, bytes]:
    """The spec's files, with those that its modules have imported in any way so far."""
    scope = _scope()
    scope.read_import_log()
    own, _ = scope.closure(all_names(scope, spec), late=True)
    paths = sorted(
        {*(location.path for location in own), *files_of_envs(spec)} & scope.files.keys()
    )
    return {path: scope.files[path] for path in paths}


def modules_named(spec: Spec) -> list[str]:
    """The modules that the spec's env and settings name, whether the user's own or installed."""
    return all_names(_scope(), spec)


def package_versions(spec: Spec) -> dict[str, str]:
    """The versions of the installed distributions that the spec's env and settings come from."""
    scope = _scope()
    names = all_names(scope, spec)
    names += (
        [ALGORITHMS[spec.agent.algo].path] if spec.agent and spec.agent.algo in ALGORITHMS else []
    )
    names += ["pettingzoo"] if spec.environment.agents else []
    names += [
        package
        for prefix, package in _PACKAGES_BY_ENTRY_POINT.items()
        if any(name.startswith(prefix) for name in names)
    ]
    return distribution_versions(scope.closure(names)[1])


def _with_inputs(code: str | None, inputs: Mapping[str, str]) -> str | None:
    return identifier([code, inputs]) if inputs else code


def _as_played_today(spec: Sealed) -> Sealed:
    return spec.as_played_today() if isinstance(spec, EvalSpec) else spec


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
