"""Fixes the user's code for the length of one command, so that what is recorded is what ran.

Inside a scope, each of the user's files is read once. It is imported from those bytes, hashed from
them and stored from them, whatever happens to the file meanwhile.
"""

import importlib
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from agentctl.agents.errors import SpecError
from agentctl.agents.user_code.locations import SCRIPT, Location, locate, locate_in, module_name
from agentctl.agents.user_code.snapshots import CodeRules, Snapshot, todays_files
from agentctl.agents.user_code.syntax import imported_names, parse

MAX_CODE_BYTES = 50 * 10**6

_scopes: list["Scope"] = []
# These last as long as the process, since a module is imported only once in it.
_loaded_sources: dict[str, bytes] = {}
# What each module has imported without an import statement that names it.
_late_imports: WeakKeyDictionary[ModuleType, set[str]] = WeakKeyDictionary()
_exit_callbacks: WeakKeyDictionary["Scope", list[Callable[[], None]]] = WeakKeyDictionary()


class Scope:
    """The files that one command has read. It is also the finder that imports them."""

    def __init__(self, rules: CodeRules, stored: Snapshot | None = None) -> None:
        stored = stored or Snapshot()
        self.rules = rules
        # Contents by path in a snapshot.
        self.files = dict(stored.files)
        # With stored code: its paths, its top-level modules, and the files that the env reads.
        self.stored_paths, self.stored_tops = set(stored.files), stored.top_modules
        self.stored_includes = tuple(stored.includes)
        # Set if the stored files differ from today's, and have been written out.
        self.folder: Path | None = None
        # By path, the `__file__` of stored modules, which leads their output into the project.
        self.homes: dict[str, Path] = {}
        # Where the processes of `--subprocess` note what they import.
        self.import_log: Path | None = None
        # The user's modules that this command was the first to import.
        self.imported: set[str] = set()
        # By env id.
        self.registering_modules: dict[str, list[str]] = {}
        self._locations: dict[str, Location | None] = {}
        self._import_path = set(sys.path)
        self._refreshed: set[str] = set()
        self._worker_imports: dict[str, set[str]] = {}

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Has a function called when the command ends, in this process."""
        _exit_callbacks.setdefault(self, []).append(callback)

    def snapshot(self) -> Snapshot:
        """All that has been read so far."""
        includes = [path for path in self.files if module_name(path) is None]
        return Snapshot(dict(self.files), self.stored_includes or includes, self.rules)

    def locate(self, name: str) -> Location | None:
        """Where a module is, if it is the user's own."""
        if not self._import_path.issuperset(sys.path):
            # A module has added a folder, so what was not found may be there.
            self._import_path.update(sys.path)
            self._locations = {key: place for key, place in self._locations.items() if place}
        if name not in self._locations:
            parent = name.rpartition(".")[0]
            if parent:
                package = self.locate(parent)
                self._locations[name] = package and locate_in(package.folders, name)
            elif self.folder and name in self.stored_tops:
                self._locations[name] = locate_in((self.folder,), name)
            elif name in self.stored_tops:
                self._locations[name] = self.rules.locate(name)
            else:
                self._locations[name] = locate(name)
        return self._locations[name]

    def roots(self) -> dict[str, str]:
        """The folder of each top-level module that is not in the project's, as seen from there.

        For a script it is the file, whose name does not follow from the module's.
        """
        project = self.rules.folder or Path.cwd()
        found = {
            name: place.file if name == SCRIPT and place.file else place.root
            for name, place in self._locations.items()
            if place
        }
        return {
            name: Path(os.path.relpath(root, project)).as_posix()
            for name, root in sorted({**found, **self.rules.roots}.items())
            if "." not in name and root not in (project, self.folder)
            if root.anchor == project.anchor
        }

    def read(self, path: str, file: Path) -> bytes:
        if path not in self.files:
            try:
                size = file.stat().st_size + sum(map(len, self.files.values()))
                if size > MAX_CODE_BYTES:
                    raise SpecError(
                        f"With {file}, the run's code takes more than {MAX_CODE_BYTES:,} bytes, "
                        "the limit. In agentctl.toml, narrow [code] include, or add to exclude."
                    )
                self.files[path] = file.read_bytes()
            except OSError as error:
                raise SpecError(f"Cannot read {file}: {error.strerror}.") from None
        return self.files[path]

    def closure(
        self, names: Iterable[str], *, late: bool = False
    ) -> tuple[list[Location], set[str]]:
        """The own modules that these import, however indirectly, and the installed packages.

        Without `late`, only what an import statement names. With it, also what they have imported
        in any other way so far.
        """
        own, installed, seen = [], set(), set()
        # Each name, and whether an import statement of a stored file gave it.
        pending = [(name, False) for name in names]
        # These come last, so that a name which a statement also gives counts as that.
        observed: list[tuple[str, bool]] = []
        while pending or observed:
            name, is_from_stored = (pending or observed).pop()
            if name in seen:
                continue
            seen.add(name)
            if "." in name:
                pending.append((name.rpartition(".")[0], is_from_stored))
            location = self.locate(name)
            if location is None and "." not in name:
                installed.add(name)
            if not (location and location.file):
                continue
            is_stored = location.path in self.stored_paths
            # What a stored file imports and the snapshot lacks, its author had excluded.
            if not is_stored and (
                is_from_stored or self.rules.excludes(location.path, location.file)
            ):
                continue
            own.append(location)
            content = self.read(location.path, location.file)
            pending += [(inner, is_stored) for inner in imported_names(location.path, content)]
            if late:
                observed += [(inner, False) for inner in self._late_names(name)]
        return own, installed

    def refresh(self, name: str) -> None:
        """Reads a module with all that it imports, and reloads those that were edited since.

        In a notebook, the module in memory would otherwise run under the new file's hash.
        """
        if name in self._refreshed:
            return
        self._refreshed.add(name)
        own = {location.name: location for location in self.closure([name], late=True)[0]}
        # A module goes to the end of this table when its import ends, so these come in order.
        loaded = [key for key in list(sys.modules) if key in own and key != SCRIPT]
        outdated: set[str] = set()
        for key in loaded:
            path = own[key].path
            uses_outdated = not outdated.isdisjoint(imported_names(path, self.files[path]))
            if uses_outdated or _is_outdated(sys.modules[key], self.files[path]):
                outdated.add(key)
                name_entry_points({key})
                with registering_again():
                    importlib.reload(sys.modules[key])
            _loaded_sources[key] = self.files[path]

    def edited_includes(self, paths: Collection[str]) -> list[str]:
        """Those of these files that an env would no longer find as they were read."""
        today = {} if self.folder else todays_files(self.files.keys() & paths, self.rules)
        return sorted(path for path in today if today[path].read_bytes() != self.files[path])

    def read_import_log(self) -> None:
        if self.import_log and self.import_log.exists():
            for line in self.import_log.read_text("utf-8").splitlines():
                importer, _, name = line.partition(" ")
                self._worker_imports.setdefault(importer, set()).add(name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Python asks this of every import, before its own finders."""
        if not _scopes or _scopes[-1] is not self:
            return None
        self._note_import(name)
        self._forget_if_shadowed(name)
        is_stored = self.folder and name.partition(".")[0] in self.stored_tops
        location = self.locate(name) if is_stored else self._locations.get(name)
        if location and location.file and location.path in self.files:
            content, home = self.files[location.path], self.homes.get(location.path)
            self.imported.add(name)
            loader = _Loader(name, str(location.file), content, home)
            return importlib.util.spec_from_file_location(name, location.file, loader=loader)
        if location and location.file and is_stored:
            return importlib.util.spec_from_file_location(name, location.file)
        if location and is_stored:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = list(map(str, location.folders))
            return spec
        return None

    def _forget_if_shadowed(self, name: str) -> None:
        """A folder put on `sys.path` since a module was located may have another of that name."""
        location = self._locations.get(name)
        if not location or "." in name or name in self.stored_tops:
            return
        found = PathFinder.find_spec(name)
        if found and found.origin and Path(found.origin).absolute() != location.file:
            for key in [key for key in self._locations if key.partition(".")[0] == name]:
                if place := self._locations.pop(key):
                    self.files.pop(place.path, None)

    def _note_import(self, name: str) -> None:
        """Notes which of the user's modules has caused an import, if any has."""
        here = inspect.currentframe() if self.files else None
        # Beyond this method and `find_spec`.
        frame = here and here.f_back and here.f_back.f_back
        while frame:
            importer = frame.f_globals.get("__name__", "")
            if importer.partition(".")[0] == "agentctl":
                # The user's code may have called agentctl, but these imports are not its own.
                return
            if importer in sys.modules and (location := self.locate(importer)):
                named = imported_names(location.path, self.files.get(location.path, b""))
                if not any(f"{other}.".startswith(f"{name}.") for other in named):
                    self._note_late_import(importer, name)
                return
            frame = frame.f_back

    def _note_late_import(self, importer: str, name: str) -> None:
        _late_imports.setdefault(sys.modules[importer], set()).add(name)
        if self.import_log:
            with suppress(OSError), self.import_log.open("a", encoding="utf-8") as log:
                log.write(f"{importer} {name}\n")

    def _late_names(self, importer: str) -> set[str]:
        here = _late_imports.get(sys.modules[importer], ()) if importer in sys.modules else ()
        return {*here, *self._worker_imports.get(importer, ())}


class _Loader(SourceFileLoader):
    """Runs the bytes that the scope has read, and neither reads nor writes a `.pyc`."""

    def __init__(self, name: str, file: str, content: bytes, home: Path | None) -> None:
        super().__init__(name, file)
        self._content, self._home = content, home

    def exec_module(self, module: ModuleType) -> None:
        from agentctl.agents.user_code.inputs import noting_import

        if self._home:
            module.__file__ = str(self._home)
        with noting_import(module):
            super().exec_module(module)

    def get_code(self, fullname: str) -> CodeType:
        _loaded_sources[fullname] = self._content
        return self.source_to_code(self._content, self.path)


def current_scope() -> Scope | None:
    return _scopes[-1] if _scopes else None


def current_snapshot() -> Snapshot:
    """All of the user's code that the present command has read."""
    return _scopes[-1].snapshot() if _scopes else Snapshot()


def enter(scope: Scope) -> None:
    _scopes.append(scope)
    sys.meta_path.insert(0, scope)


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    enter(scope)
    try:
        yield scope
    finally:
        for callback in _exit_callbacks.pop(scope, ()):
            callback()
        sys.meta_path.remove(scope)
        _scopes.remove(scope)
        if scope.import_log:
            scope.import_log.unlink(missing_ok=True)


@contextmanager
def registering_again() -> Iterator[None]:
    """Hides Gymnasium's warning for an id that a module registers each time it is imported."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")
        yield


# The fields of a registration that make one env, and a batch.
ENTRY_POINTS = ("entry_point", "vector_entry_point")


def entry_point_module(entry_point: object) -> str:
    """The module of a registered env's class, which may be given as text."""
    named = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    return str(named).partition(":")[0]


def name_entry_points(modules: Collection[str]) -> None:
    """Makes registered envs look their class up by name, since its module is about to change."""
    for registry in env_registries():
        for env_id, spec in list(registry.items()):
            for field in ENTRY_POINTS:
                creator = getattr(spec, field, None)
                module, name = (
                    getattr(creator, "__module__", None),
                    getattr(creator, "__qualname__", ""),
                )
                if module in modules and name.isidentifier():
                    registry[env_id] = replace(registry[env_id], **{field: f"{module}:{name}"})


def env_registries() -> list[dict[str, Any]]:
    """Gymnasium's table of ids and PettingZoo's two. Each is empty until it has been imported."""
    places = [("gymnasium", "registry")]
    places += [("pettingzoo", f"{api}_registry") for api in ("parallel", "aec")]
    return [getattr(sys.modules.get(module), name, {}) for module, name in places]


def _is_outdated(module: ModuleType, content: bytes) -> bool:
    """Whether a module was imported from other source or data, as far as can be told."""
    from agentctl.agents.user_code.inputs import holds_old_data

    if holds_old_data(module):
        return True
    if module.__name__ in _loaded_sources:
        return _loaded_sources[module.__name__] != content
    # Someone else has imported it. Its `.pyc` has the time and size of the source at that moment.
    try:
        header = Path(getattr(module, "__cached__", None) or "").read_bytes()[4:16]
        now = Path(module.__file__ or "").stat()
    except OSError:
        return _has_other_functions(module, content)
    flags, *then = (int.from_bytes(header[at : at + 4], "little") for at in (0, 4, 8))
    return not flags and then != [int(now.st_mtime) % 2**32, now.st_size % 2**32]


def _has_other_functions(module: ModuleType, content: bytes) -> bool:
    """Whether a module that Python has kept no `.pyc` of holds code that this source lacks."""
    from agentctl.agents.user_code.reach import codes_in

    if type(module.__loader__) is not SourceFileLoader or not (tree := parse(content)):
        return False
    with warnings.catch_warnings(action="ignore"):
        today = set(codes_in(compile(tree, module.__file__ or "", "exec", dont_inherit=True)))
    values = list(vars(module).values())
    values += [part for kind in values if isinstance(kind, type) for part in vars(kind).values()]
    codes = [value.__code__ for value in values if isinstance(value, FunctionType)]
    return any(code.co_filename == module.__file__ and code not in today for code in codes)
