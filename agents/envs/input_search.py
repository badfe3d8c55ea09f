"""Finds what an env depends on beside its code: files, environment variables and packages."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any

from agentctl.agents.specs.allowlist import WRAPPERS
from agentctl.agents.specs.env_names import ENV_LIBRARIES
from agentctl.agents.specs.literals import Call, Function, parse_call
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.user_code import audit, inputs
from agentctl.agents.user_code.inputs import is_file
from agentctl.agents.user_code.locations import distribution_versions, locate
from agentctl.agents.user_code.mentions import Mentions, in_memory, mentions_in
from agentctl.agents.user_code.names import env_names
from agentctl.agents.user_code.reach import Reach, called_from, is_compiled
from agentctl.agents.user_code.scope import current_scope
from agentctl.secrets.names import is_secret_name

# The names of arguments and attributes that say where an env writes, and where its data is.
_OF_AN_OUTPUT = re.compile(
    r"(^|_)(log(s|file|dir)?|out(put|file|dir)?s?|save|results?|report|cache|te?mp|video|render"
    r"|record(ing)?|monitor|trace|checkpoint|work(ing)?)(_|$)"
)
_OF_A_FOLDER = re.compile(r"dir|folder|path|root|data")
_DIGITS = re.compile(r"\d+")


class InputSearch:
    """Gathers the inputs of one env, from what it does as it is made and from what it names."""

    def __init__(self, recipe: EnvRecipe) -> None:
        self._recipe = recipe
        self._seen: dict[str, set[Path]] = {kind: set() for kind in (audit.WRITE, audit.LIST)}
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
        found = map(Mentions.of, called_from(self.reach.functions, methods))
        return any(mentions.opens_files for mentions in found)

    def found(self) -> dict[str, str]:
        """Returns each input's hash, by its name."""
        named, modules = self._modules(late=False), self._modules(late=True)
        mentions = list(mentions_in(self.reach, modules))
        paths = [self._pattern_for(file) for file in self._read if is_file(file)]
        paths += [file for mention in mentions for file in mention.files()]
        paths += [path for key, text in self._texts() if (path := self._named_by(key, text))]
        paths += self._extensions(modules)
        variables = {*self._variables, *(name for each in mentions for name in each.variables())}
        names = {
            *(inputs.file_input(path) for path in paths if not self._is_output(path)),
            *map(inputs.variable_input, variables),
            *(f"{inputs.PACKAGE} {name}" for name in distribution_versions(self._packages())),
            *inputs.read_at_import(modules),
            *(f"{inputs.MODULE} {module.__name__}" for module in modules if module not in named),
        }
        hashes = inputs.as_read(dict.fromkeys(sorted(filter(None, names)), ""))
        return hashes | in_memory(self.reach)

    def _hear(self, kind: str, subject: str) -> None:
        path = Path(os.path.abspath(subject))  # noqa: PTH100
        if kind == audit.READ:
            self._read.setdefault(path, bool(self._layers))
        elif kind == audit.VARIABLE:
            self._variables.add(subject)
        elif kind in self._seen:
            self._seen[kind].add(path)

    def _pattern_for(self, file: Path) -> Path:
        """Returns the file, or all that are like it, where another episode may pick another."""
        if file.parent in self._seen[audit.LIST] and file.parent != Path.cwd():
            return file.with_name(f"*{file.suffix}")
        is_one_of_many = self._read[file] and _DIGITS.search(file.stem)
        return file.with_stem(_DIGITS.sub("*", file.stem)) if is_one_of_many else file

    def _is_output(self, path: Path) -> bool:
        path = Path(os.path.abspath(path))  # noqa: PTH100
        written = self._seen[audit.WRITE]
        return any(file.is_relative_to(path) or file.match(str(path)) for file in written)

    def _named_by(self, key: str, text: str) -> Path | None:
        """Returns the file or the folder of data that an argument or an attribute names."""
        if not text or _OF_AN_OUTPUT.search(key.lower()) or is_secret_name(key):
            return None
        path = Path(os.path.expanduser(text))  # noqa: PTH111
        if is_file(path):
            return path
        if not (self.reach.classes and _OF_A_FOLDER.search(key.lower()) and os.path.isdir(path)):  # noqa: PTH112
            return None
        # Where it was seen to read only some of the files, the others are no inputs.
        is_seen = any(file.is_relative_to(path.absolute()) for file in self._read)
        may_write = any(mentions.writes for mentions in map(Mentions.of, self.reach.functions))
        return None if is_seen or may_write else path

    def _texts(self) -> Iterator[tuple[str, str]]:
        calls = [parse_call(text) for text in self._recipe.wrappers]
        own = [vars(layer) for layer in self._layers if self.reach.is_own(type(layer))]
        paths = [{k: v for k, v in each.items() if isinstance(v, str | PurePath)} for each in own]
        return _texts_in([self._recipe.args, calls, paths], "")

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
        own = scope.closure(env_names(scope, self._recipe), late=late)[0] if scope else []
        return [sys.modules[place.name] for place in own if place.name in sys.modules]


def _texts_in(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yields each text or path at any depth, with the name that it stands under."""
    if isinstance(value, str | PurePath):
        yield key, str(value)
    elif isinstance(value, Function | Call):
        call = value.call if isinstance(value, Function) else value
        yield from _texts_in([call.args, call.kwargs], key)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts_in(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item, key)
