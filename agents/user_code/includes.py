"""Finds the files that `[code] include` gives an env."""

from pathlib import Path

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code.locations import Location
from agentctl.agents.user_code.names import texts_in
from agentctl.agents.user_code.scope import Scope
from agentctl.agents.user_code.snapshots import ANY_ENV, CodeRules


def read_includes(scope: Scope, env: EnvRecipe, modules: list[Location]) -> tuple[str, ...]:
    """Reads the files that `include` gives this env, and returns their paths in a snapshot."""
    if scope.stored_paths:
        return env.files or scope.stored_includes
    rules = scope.rules
    if rules.folder is None:
        return ()
    files = _matches(rules, env.id)
    # An installed env reads none of the project's files, unless an argument leads it there.
    named = {Path(text).name for text in texts_in(dict(env.args))}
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
            if file.is_file() and not _is_litter(file, rules.folder, pattern)
        ]
        if not found:
            raise SpecError(
                f"agentctl.toml: [code] include has {pattern!r}, which matches no file."
            )
        files += found
    return files


def _is_litter(file: Path, folder: Path, pattern: str) -> bool:
    """Whether it is in a store or a repository, or hidden and not named outright."""
    inside, named = file.relative_to(folder), set(pattern.split("/")) - {".git"}
    is_hidden = any(
        (part.startswith(".") or part == "__pycache__") and part not in named
        for part in inside.parts
    )
    return is_hidden or any((folder / up / "agentctl.db").exists() for up in inside.parents[:-1])
