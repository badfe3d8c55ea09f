"""Finds a module's file without importing it, and tells the user's own from installed ones."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

SCRIPT = "__main__"
# agentctl runs on these, so it could not swap them for a stored copy, however they are installed.
LIBRARIES = {"agentctl", "gymnasium", "numpy", "sb3_contrib", "stable_baselines3", "torch"}

_user_folders: list[str] = []


@dataclass(frozen=True)
class Location:
    """Where one of the user's modules is. A package without `__init__.py` has no file."""

    name: str
    file: Path | None
    # Where a package's modules are.
    folders: tuple[Path, ...] = ()

    @property
    def path(self) -> str:
        """The file's path in a snapshot, from which its module's name follows."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.folders else ".py")

    @property
    def root(self) -> Path:
        """The folder that `path` starts from."""
        return (self.folders[0] if self.folders else self.file or Path()).parents[
            self.name.count(".")
        ]


def module_name(path: str) -> str | None:
    """The module that a snapshot's file is, if it is one."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    is_module = path.endswith(".py") and all(part.isidentifier() for part in parts)
    return ".".join(parts) if is_module else None


def add_user_folder(folder: Path) -> None:
    """Adds a folder last on the path, so that a stray `random.py` there shadows no library."""
    name = str(folder)
    if name in _user_folders:
        _user_folders.remove(name)
    _user_folders.insert(0, name)
    if name not in sys.path:
        sys.path.append(name)


def user_folders() -> list[Path]:
    return [Path(name) for name in reversed(_user_folders)]


@contextmanager
def user_folders_first() -> Iterator[None]:
    """Puts the user's folders first: a name that they typed means their own file."""
    folders = list(_user_folders)
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def locate(name: str) -> Location | None:
    """Where a module of the user's own is. None if it is installed, or nowhere."""
    parent, _, last = name.rpartition(".")
    if not parent:
        return _locate_top(name)
    package = locate(parent)
    return locate_in(package.folders, name) if package and last.isidentifier() else None


def locate_in(folders: tuple[Path, ...], name: str) -> Location | None:
    places = [folder / name.rpartition(".")[2] for folder in folders]
    for place in places:
        if (place / "__init__.py").is_file():
            return Location(name, place / "__init__.py", (place,))
        if place.with_suffix(".py").is_file():
            return Location(name, place.with_suffix(".py"))
    portions = tuple(place for place in places if place.is_dir())
    return Location(name, None, portions) if portions else None


def distribution_versions(modules: set[str]) -> dict[str, str]:
    """The version of each installed distribution that one of these top-level modules is from."""
    versions = {}
    for name in sorted(modules - sys.stdlib_module_names - {"agentctl", SCRIPT}):
        for found in _distributions(name):
            # Each of `found.name` and `found.version` would parse the file anew.
            fields = found.metadata
            versions[fields["Name"].lower().replace("_", "-")] = fields["Version"]
    return versions


def _locate_top(name: str) -> Location | None:
    if name == SCRIPT:
        script = getattr(sys.modules[SCRIPT], "__file__", None)
        is_own = script and Path(script).is_file() and not _is_installed(Path(script).parent)
        return Location(SCRIPT, Path(script or "").absolute()) if is_own else None
    spec = None if name in LIBRARIES or not name.isidentifier() else _find_top(name)
    if spec is None:
        return None
    folders = tuple(Path(folder).absolute() for folder in spec.submodule_search_locations or ())
    file = (
        Path(spec.origin).absolute()
        if (spec.origin or "").endswith(".py") and spec.origin
        else None
    )
    if not (file or folders):
        return None
    location = Location(name, file, folders)
    return None if _is_installed(location.root) else location


def _find_top(name: str) -> ModuleSpec | None:
    """What `import name` would load: an editable install's finder is asked too."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    with user_folders_first():
        specs = (finder.find_spec(name, None) for finder in sys.meta_path)
        return next(filter(None, specs), None)


@cache
def _is_installed(root: Path) -> bool:
    """Whether a folder on the import path is Python's own, or one that pip installs into."""
    standard = Path(sysconfig.get_path("stdlib"))
    is_site = not {"site-packages", "dist-packages"}.isdisjoint(root.parts)
    if is_site or root.is_relative_to(standard):
        return True
    return str(root) not in _user_folders and any(root.glob("*.dist-info"))


def _distributions(name: str) -> list[metadata.Distribution]:
    """`metadata.packages_distributions` would take a second, and most have their module's name."""
    with suppress(metadata.PackageNotFoundError):
        return [metadata.distribution(name)]
    spec = _find_top(name)
    if not (spec and spec.origin and spec.has_location):
        return []
    file = Path(spec.origin)
    root = file.parents[1] if spec.submodule_search_locations else file.parent
    entry = f"\n{file.relative_to(root).as_posix()},".encode()
    return [
        metadata.Distribution.at(record.parent)
        for record in root.glob("*.dist-info/RECORD")
        if entry in b"\n" + record.read_bytes()
    ]
