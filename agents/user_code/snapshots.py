"""The user's files at one moment, and the rules for which files belong to a run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from agentctl.agents.errors import SpecError
from agentctl.agents.user_code.locations import (
    SCRIPT,
    Location,
    locate,
    locate_in,
    module_name,
)

ANY_ENV = "*"


@dataclass(frozen=True)
class CodeRules:
    """The `[code]` table of agentctl.toml. Its patterns start from `folder`."""

    folder: Path | None = None
    # By the env that they are for, or ANY_ENV.
    include: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    # Not from the file: where one run found its top-level modules.
    roots: Mapping[str, Path] = field(default_factory=dict)

    @property
    def project(self) -> Path:
        """The folder of agentctl.toml, or else the working folder."""
        return self.folder or Path.cwd()

    def locate(self, name: str) -> Location | None:
        """Where today's copy of a run's module is, even if only its code puts that on the path."""
        if name == SCRIPT and name in self.roots:
            return Location(name, self.roots[name])
        top, *inner = name.split(".")
        found = locate(top)
        if top in self.roots and (not found or found.root == (self.folder or Path.cwd())):
            found = locate_in((self.roots[top],), top) or found
        for part in inner:
            found = found and locate_in(found.folders, f"{found.name}.{part}")
        return found

    def excludes(self, path: str, file: Path | None = None) -> bool:
        # With slashes, a module's name is inside that of its package as a file is in its folder.
        module = (module_name(path) or "").replace(".", "/")
        names = [path]
        if self.folder and file and file.is_relative_to(self.folder):
            names.append(file.relative_to(self.folder).as_posix())
        patterns = [pattern.removeprefix("./").rstrip("/") for pattern in self.exclude]
        pairs = [(name, pattern) for name in names for pattern in patterns]
        pairs += [(module, pattern.replace(".", "/")) for pattern in patterns if module]
        return any(
            fnmatchcase(name, pattern + inside) for name, pattern in pairs for inside in ("", "/*")
        )


@dataclass(frozen=True)
class Snapshot:
    """The user's files as they were at one moment."""

    # Contents by path. A module's path follows from its name.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Those that the env reads.
    includes: Sequence[str] = ()
    rules: CodeRules = field(default_factory=CodeRules)

    @property
    def top_modules(self) -> set[str]:
        return _top_modules(self.files)


def todays_files(paths: Collection[str], rules: CodeRules) -> dict[str, Path]:
    """Where those of a snapshot's files are that exist today."""
    found, roots = {}, todays_roots(paths, rules)
    for path in paths:
        location = rules.locate(name) if (name := module_name(path)) else None
        places = [location.file] if location and location.file else [root / path for root in roots]
        if file := next((place for place in places if place.is_file()), None):
            found[path] = file
    return found


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes files that do not exist yet. The store has checked that no path leaves the folder."""
    try:
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("xb") as stream:
                stream.write(content)
    except OSError as error:
        raise SpecError(f"Cannot write {error.filename}: {error.strerror}.") from None


def todays_roots(paths: Collection[str], rules: CodeRules) -> list[Path]:
    """The folders that today's copies of these files start from."""
    located = [
        location.root for name in sorted(_top_modules(paths)) if (location := rules.locate(name))
    ]
    return list(dict.fromkeys([*located, rules.folder or Path.cwd(), Path.cwd()]))


def _top_modules(paths: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in map(module_name, paths) if name} - {SCRIPT}
