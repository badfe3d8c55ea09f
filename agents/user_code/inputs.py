"""The inputs of an env beside its code: how each is named and hashed, and which have changed.

A name is a kind and a subject, as in `file prices.csv`, `file days/*.csv` or `variable SCALE`.
"""

import os
import re
import site
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import glob
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from weakref import WeakKeyDictionary

from agentctl.agents.errors import SpecError
from agentctl.agents.specs.stored import identifier
from agentctl.agents.user_code import audit
from agentctl.agents.user_code.file_hashes import files_hash
from agentctl.agents.user_code.scope import Scope, current_scope
from agentctl.agents.user_code.snapshots import CodeRules
from agentctl.agents.user_code.syntax import fingerprint
from agentctl.secrets.names import is_secret, is_secret_name, suspicion

FILE, VARIABLE, PACKAGE = "file", "variable", "package"
# What is only in memory: a constant that was set after its module's import, and a notebook's code.
VALUE, CODE = "value", "code"
# An environment variable that the user's code sets itself, as from a file `.env`.
DEFAULT = "default"
# What stands for the arguments and wrappers of a script's env, where its spec lacks those.
ATTRIBUTE, WRAPPER = "attribute", "wrapper"
# What no one can look at without running the user's code.
IN_MEMORY = (VALUE, CODE, DEFAULT, ATTRIBUTE, WRAPPER)
# A module that no import statement names. Unlike the others, it is stored with the run.
MODULE = "module"
MISSING = "missing"

# These say where and how a program runs. They differ between the seeds of one job array.
_OF_THE_MACHINE = re.compile(
    r"(SLURM|PBS|LSB|SGE|RAY|CUDA|OMP|MKL|OPENBLAS|SDL|XDG|LC|LD|PYGAME|WANDB|MLFLOW|AGENTCTL)_.*"
    r"|(.*_)?(HOME|GL|HOST|HOSTNAME|PORT|DISPLAY|(JOB|RUN|TASK)_(ID|NAME)|LOG_?LEVEL)"
    r"|(LOCAL_|GLOBAL_|NODE_)?RANK|(PYTHON|PYTEST|MPL).*"
    r"|USER|USERNAME|LOGNAME|PATH|PWD|SHELL|TERM|LANG|TMPDIR|CI|COLUMNS|WORLD_SIZE"
)
# The names of arguments, attributes and variables that say where an env writes.
OF_AN_OUTPUT = re.compile(
    r"(^|_)(log(s|file|dir)?|out(put|file|dir)?s?|save|results?|report|cache|te?mp|video|render"
    r"|record(ing)?|monitor|trace|checkpoint|work(ing)?)(_|$)"
)
_OF_A_PLACE = re.compile(r"(DIR|PATH|FILE|FOLDER|^TE?MP)$")
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr", "/run", "/lib", "/System", "/Library")
_read_at_import = WeakKeyDictionary[ModuleType, dict[str, str]]()
# What each module may have read into a cache of its own, as it was then.
_cached = WeakKeyDictionary[ModuleType, dict[str, str]]()
variables_set_by_code: set[str] = set()


def file_input(path: Path) -> str | None:
    """Returns the name for a file, a folder or a pattern. None for what is no env's data."""
    path, home = Path(os.path.abspath(path)), Path(os.path.expanduser("~"))  # noqa: PTH100, PTH111
    if path.name.startswith(".env") or suspicion(path.stem.lstrip(".")) in ("sure", "likely"):
        return None
    # An empty file is a lock or a flag.
    if is_file(path) and not path.stat().st_size:
        return None
    installed = [sys.prefix, sys.base_prefix, site.getusersitepackages()]
    root = next((root for root in _roots() if path.is_relative_to(root)), None)
    installed += [folder for folder in sys.path if folder.endswith("-packages")]
    if any(path.is_relative_to(folder) and not _is_within(root, folder) for folder in installed):
        return None
    if root:
        return f"{FILE} {path.relative_to(root).as_posix()}" if path != root else None
    is_setting = path.is_relative_to(home) and path.relative_to(home).as_posix().startswith(".")
    if is_setting or any(map(path.is_relative_to, _SYSTEM_FOLDERS)) or _is_within(Path.cwd(), path):
        return None
    return f"{FILE} {path.as_posix()}"


def variable_input(name: str) -> str | None:
    """Returns the name for an environment variable. None for a secret, or one of the machine's."""
    value = os.environ.get(name)
    is_private = is_secret(name, value) if value else is_secret_name(name)
    is_output = OF_AN_OUTPUT.search(name.lower()) and _OF_A_PLACE.search(name)
    if is_private or is_output or _OF_THE_MACHINE.fullmatch(name):
        return None
    return f"{DEFAULT if name in variables_set_by_code else VARIABLE} {name}"


def hashed(names: Iterable[str]) -> dict[str, str]:
    """Returns today's hash or version of each input."""
    return {name: _hash(name) for name in sorted(names)}


def without_files(inputs: Mapping[str, str], paths: Collection[str]) -> dict[str, str]:
    """Returns the inputs less those that are made of these files alone."""

    def is_covered(name: str) -> bool:
        files = _files(name.removeprefix(f"{FILE} ")).values() if name.startswith(FILE) else ()
        covered = {f"{FILE} {path}" for path in paths}
        return bool(files) and all(file_input(file) in covered for file in files)

    return {name: digest for name, digest in inputs.items() if not (paths and is_covered(name))}


def on_disk(inputs: Mapping[str, str], rules: CodeRules | None = None) -> dict[str, str]:
    """Returns today's hashes of the inputs. Modules and values in memory stay as they were.

    `rules` say where a run found its files. The default is where this command does.
    """
    kept = (*IN_MEMORY, MODULE)
    return {k: v if k.startswith(kept) else _hash(k, rules) for k, v in inputs.items()}


def as_read(inputs: Mapping[str, str]) -> dict[str, str]:
    """Returns the hashes of the inputs as an env that is made now would see them.

    What a module has read as it was imported stays in memory, however the file has changed.
    """
    imported = read_at_import(sys.modules.values()) if inputs else {}
    imported |= hashed(name for name in inputs if name.startswith(MODULE))
    today = on_disk({name: digest for name, digest in inputs.items() if name not in imported})
    return {name: imported.get(name) or today[name] for name in inputs}


@contextmanager
def noting_import(module: ModuleType) -> Iterator[None]:
    """A block in which a module of the user's runs, and what it reads is noted."""
    done: defaultdict[str, set[str]] = defaultdict(set)
    with audit.listening(module.__name__.__eq__, lambda kind, what: done[kind].add(what)):
        yield
    variables_set_by_code.update(done[audit.SET_VARIABLE])
    written = done[audit.WRITE] | done[audit.MOVE]
    files = (Path(path) for path in done[audit.READ] - written)
    names = [*map(file_input, filter(is_file, files)), *map(variable_input, done[audit.VARIABLE])]
    _cached.pop(module, None)
    _read_at_import[module] = hashed(filter(None, names))


def read_at_import(modules: Iterable[ModuleType]) -> dict[str, str]:
    """Returns the inputs that these modules were seen to read, as they were then."""
    ids = set(map(id, list(modules)))
    seen = [found for module, found in _read_at_import.items() if id(module) in ids]
    return {name: digest for found in seen for name, digest in found.items()}


def note_cached(modules: Iterable[ModuleType], inputs: Mapping[str, str]) -> None:
    """Notes that these modules may keep the files among the inputs in memory."""
    files = {name: digest for name, digest in inputs.items() if name.startswith(FILE)}
    for module in modules:
        _cached[module] = files | _cached.get(module, {})


def holds_old_data(module: ModuleType) -> bool:
    """Whether a file or a variable has changed that the module keeps in memory."""
    read = read_at_import([module]) | _cached.get(module, {})
    return read != on_disk(read)


def was_watched(module: ModuleType) -> bool:
    """Whether agentctl has imported a module, and so knows what it read."""
    return module in _read_at_import


def check_values(inputs: Mapping[str, str]) -> None:
    """Raises if this process lacks a value that the one which planned the run had in memory."""
    for name, digest in inputs.items():
        if name.startswith(f"{VALUE} ") and _hash(name) != digest:
            raise SpecError(
                f"{name.partition(' ')[2]} was set in memory, and has another value in this "
                "process. Make it an argument of the env."
            )


def is_file(path: Path) -> bool:
    """Whether any text at all is the path of a file."""
    with suppress(OSError):
        return path.is_file()
    return False


def changed_inputs(then: Mapping[str, str], now: Mapping[str, str] | None = None) -> list[str]:
    """Returns the names of the inputs that differ from `now`, or else from today's."""
    now = as_read(then) if now is None else now
    return [name for name in sorted({*then, *now}) if then.get(name) != now.get(name)]


def _hash(name: str, rules: CodeRules | None = None) -> str:
    kind, _, subject = name.partition(" ")
    if kind == FILE:
        with suppress(OSError):
            return files_hash(files) if (files := _files(subject, rules)) else MISSING
    elif kind == PACKAGE:
        with suppress(metadata.PackageNotFoundError, ValueError):
            return metadata.version(subject)
    elif kind in (VARIABLE, DEFAULT) and subject in os.environ:
        return identifier(os.environ[subject])
    elif kind == MODULE and (scope := current_scope()):
        if (place := scope.locate(subject)) and place.file:
            return fingerprint(place.path, scope.read(place.path, place.file))
    elif kind == VALUE:
        with suppress(ImportError, AttributeError, ValueError):
            value = resolve_name(subject)
            # An array's own text is rounded and cut short.
            return identifier(ascii(value.tolist() if hasattr(value, "tolist") else value))
    return MISSING


def _files(subject: str, rules: CodeRules | None = None) -> dict[str, Path]:
    """Returns the files of an input, by their paths within it."""
    for root in _roots(rules):
        place = root / subject
        if place.is_file():
            return {"": place}
        parts = place.parts if "*" in subject else (*place.parts, "**")
        fixed = next(index for index, part in enumerate(parts) if "*" in part)
        folder, pattern = Path(*parts[:fixed]), "/".join(parts[fixed:])
        # Unlike pathlib's, this leaves hidden files out.
        names = glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        found = {Path(name).as_posix(): folder / name for name in names}
        if files := {k: v for k, v in found.items() if v.is_file() and "__pycache__" not in k}:
            return files
    return {}


def _roots(rules: CodeRules | None = None) -> list[Path]:
    """Returns the folders that a file's name may start from, so that it holds on any machine."""
    scope = current_scope()
    if rules or not scope:
        scope = Scope(rules or CodeRules())
    project = scope.rules.folder or Path.cwd()
    others = [(project / root).resolve() for root in scope.roots().values()]
    # The innermost comes first, as for an included file.
    today = sorted({project, *filter(Path.is_dir, others)}, reverse=True)
    return [*filter(None, [scope.folder]), *today]


def _is_within(path: Path | None, folder: Path | str) -> bool:
    return bool(path and path.is_relative_to(folder))
