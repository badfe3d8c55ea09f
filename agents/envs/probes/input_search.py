"""Finds what an env depends on beside its code: files, environment variables and packages."""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from glob import iglob
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from agentctl.agents.specs.allowlist import WRAPPERS
from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.stored import texts_in
from agentctl.agents.user_code import audit, inputs
from agentctl.agents.user_code.inputs import is_file
from agentctl.agents.user_code.locations import distribution_versions, locate
from agentctl.agents.user_code.mentions import in_memory, mentions_of, names_in, unwatched_mentions
from agentctl.agents.user_code.names import env_names
from agentctl.agents.user_code.paths import UNKNOWN, FileUse
from agentctl.agents.user_code.reach import Reach, called_from, is_compiled, may_open_files
from agentctl.agents.user_code.scope import Scope, current_scope
from agentctl.agents.user_code.usage import usage_of
from agentctl.secrets.names import is_secret_name

_OF_A_FOLDER = re.compile(r"dir|folder|path|root|data")
_DIGITS = re.compile(r"\d+")
# By folder and env, the files that one with a cache has read, which it will not read again.
_read_before: dict[tuple[Path, str], dict[Path, bool]] = {}


class InputSearch:
    """Gathers the inputs of one env, from what it does as it is made and from what it names."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._recipe = recipe
        self._seen: dict[str, set[Path]] = defaultdict(set)
        self._began = time.time()
        # Each file that was read, and whether the env had been made by then.
        self._read: dict[Path, bool] = {}
        self._variables: set[str] = set()
        self._layers: Sequence[Any] = ()
        self.reach = Reach(())

    def listening(self, reach: Reach) -> AbstractContextManager[None]:
        """A block in which what that code reads and writes is noted."""
        return (
            audit.listening(reach.is_own_module, self._hear) if reach.functions else nullcontext()
        )

    def look_at(self, layers: Sequence[Any], reach: Reach) -> None:
        """Takes the env that has been made, as its wrappers and itself."""
        self._layers, self.reach = layers, reach

    def uses_files_in(self, *methods: str) -> bool:
        """Whether those methods of the env, or what they call, may open a file."""
        return any(map(may_open_files, called_from(self.reach.functions, methods)))

    def found(self) -> dict[str, str]:
        """Returns each input's hash, by its name."""
        named, modules = self._modules(late=False), self._modules(late=True)
        attributes = {k: v for k, v in self._attributes().items() if not self._is_set_later(k)}
        by_function = {f: mentions_of(f, attributes) for f in self.reach.functions}
        mentions = [*by_function.values(), *unwatched_mentions(self.reach, modules)]
        uses = [use for mention in mentions for use in mention.files]
        self._seen[audit.WRITE] |= {_absolute(use.pattern) for use in uses if use.is_written}
        playing = called_from(self.reach.functions, ["reset", "step"])
        later = {use for function in playing for use in by_function[function].files}
        paths = self._read_files()
        paths += [path for use in uses if (path := self._mentioned(use, is_later=use in later))]
        paths += [path for key, text in self._texts() if (path := self._named_by(key, text))]
        paths += self._extensions(modules)
        paths = [_absolute(path) for path in paths if not self._is_output(_absolute(path))]
        wide = {path for path in paths if UNKNOWN in str(path)}
        paths = [path for path in paths if path in wide or not any(_is_in(path, w) for w in wide)]
        variables = {*self._variables, *(name for each in mentions for name in each.variables)}
        names = {
            *map(inputs.file_input, paths),
            *map(inputs.variable_input, variables),
            *(f"{inputs.PACKAGE} {name}" for name in distribution_versions(self._packages())),
            *inputs.read_at_import(modules),
            *(f"{inputs.MODULE} {module.__name__}" for module in modules if module not in named),
        }
        hashes = inputs.as_read(inputs.hashed(filter(None, names))) | in_memory(self.reach)
        if self.reach.has_cache:
            inputs.note_cached(modules, hashes)
        return hashes

    def _hear(self, kind: str, subject: str) -> None:
        path = _absolute(subject)
        if kind == audit.READ:
            self._read.setdefault(path, bool(self._layers))
        elif kind == audit.VARIABLE:
            self._variables.add(subject)
        elif kind == audit.SET_VARIABLE:
            inputs.variables_set_by_code.add(subject)
        elif kind != audit.CONNECT:
            self._seen[audit.WRITE if kind == audit.MOVE else kind].add(path)

    def _read_files(self) -> list[Path]:
        """Returns those that it was seen to read, also when it filled a cache in this process."""
        if any("commit" in names_in(function) for function in self.reach.functions):
            self._seen[audit.WRITE] |= self._seen[audit.DATABASE]
        self._read |= dict.fromkeys(self._seen[audit.DATABASE], False)
        if self.reach.has_cache:
            earlier = _read_before.setdefault((Path.cwd(), self._recipe.identifier), {})
            self._read |= earlier
            earlier |= self._read
        files = list(filter(is_file, self._read))
        # A program that the env has started may have written one.
        self._seen[audit.WRITE] |= {file for file in files if file.stat().st_mtime > self._began}
        return list(map(self._pattern_for, files))

    def _mentioned(self, use: FileUse, *, is_later: bool) -> Path | None:
        """Returns the file, or the files of which an episode may read any, that code names."""
        path = _absolute(use.pattern)
        if use.is_written or UNKNOWN not in use.pattern:
            return path if is_file(path) else None
        is_seen = any(_is_in(file, path) for file in self._read)
        is_vague = (
            use.pattern.startswith(f"{UNKNOWN}/") or UNKNOWN in path.suffix or not path.suffix
        )
        if is_vague or (path.parent == Path.cwd() and path.stem == UNKNOWN and not is_seen):
            return None
        is_wanted = (is_later or not is_seen) and any(iglob(str(path), recursive=True))  # noqa: PTH207
        return path if is_wanted else None

    def _attributes(self) -> dict[str, Any]:
        own = [vars(layer) for layer in self._layers if self.reach.is_own(type(layer))]
        return {k: v for each in own for k, v in each.items() if isinstance(v, str | PurePath)}

    def _is_set_later(self, name: str) -> bool:
        later = (
            f for f in self.reach.functions if f.__name__ != "__init__" and name in names_in(f)
        )
        return any(name in usage_of(function.__code__).changed for function in later)

    def _pattern_for(self, file: Path) -> Path:
        """Returns the file, or all that are like it, where another episode may pick another."""
        if file.parent in self._seen[audit.LIST] and file.parent != Path.cwd():
            return file.with_name(f"*{file.suffix}")
        is_one_of_many = self._read[file] and _DIGITS.search(file.stem)
        return file.with_stem(_DIGITS.sub("*", file.stem)) if is_one_of_many else file

    def _is_output(self, path: Path) -> bool:
        written = self._seen[audit.WRITE]
        return any(
            _is_in(file, path) or _is_in(path, file) for file in written if _is_definite(file)
        )

    def _named_by(self, key: str, text: str) -> Path | None:
        """Returns the file or the folder of data that an argument or an attribute names."""
        if not text or inputs.OF_AN_OUTPUT.search(key.lower()) or is_secret_name(key):
            return None
        path = Path(os.path.expanduser(text))  # noqa: PTH111
        if is_file(path):
            return path
        if not (self.reach.classes and _OF_A_FOLDER.search(key.lower()) and os.path.isdir(path)):  # noqa: PTH112
            return None
        # Where it was seen to read only some of the files, the others are no inputs.
        is_seen = any(file.is_relative_to(path.absolute()) for file in self._read)
        may_write = any(
            use.is_written for f in self.reach.functions for use in mentions_of(f).files
        )
        return None if is_seen or may_write else path

    def _texts(self) -> Iterator[tuple[str, str]]:
        calls = [parse_call(text) for text in self._recipe.wrappers]
        return texts_in([self._recipe.args, calls, self._attributes()])

    def _packages(self) -> set[str]:
        """Returns the installed top-level modules that define the env and its wrappers."""
        listed = {name.partition(".")[0] for name in WRAPPERS}
        classes = [kind for layer in self._layers for kind in type(layer).__mro__]
        tops = {kind.__module__.partition(".")[0] for kind in classes}
        tops.add(self._recipe.id.rpartition(":")[0].partition(".")[0])
        return {top for top in tops - {"", *ENV_LIBRARIES, *listed} if not locate(top)}

    def _extensions(self, modules: Sequence[ModuleType]) -> Iterator[Path]:
        """Yields the files of the compiled modules that the env may use."""
        tops = self.reach.hidden | {module.__name__.partition(".")[0] for module in modules}
        for name, module in list(sys.modules.items()) if self.reach.hidden else ():
            if name.partition(".")[0] in tops and is_compiled(module):
                yield Path(module.__file__ or "")

    def _modules(self, *, late: bool) -> list[ModuleType]:
        """Returns the user's modules that the env's import: `late`, in any way so far."""
        scope = current_scope()
        own = scope.closure(self._names(scope), late=late)[0] if scope else []
        return [sys.modules[place.name] for place in own if place.name in sys.modules]

    def _names(self, scope: Scope) -> list[str]:
        return env_names(scope, self._recipe)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  Unlike pathlib's, this drops `..`.


def _is_in(path: Path, pattern: Path) -> bool:
    """Whether a path is inside a folder, or is one that a pattern stands for."""
    return path.is_relative_to(pattern) or fnmatchcase(str(path), str(pattern).replace("**/", ""))


def _is_definite(written: Path) -> bool:
    """Whether a pattern of written files says more than that they are in the working folder."""
    return written.parent != Path.cwd() or bool(written.stem.strip(UNKNOWN))
