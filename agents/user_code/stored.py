"""Runs a stored copy of the user's code in place of today's."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
    chdir,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from types import ModuleType

from agentctl.agents.errors import SpecError
from agentctl.agents.user_code.locations import (
    SCRIPT,
    add_user_folder,
    locate,
    user_folders,
)
from agentctl.agents.user_code.scope import (
    ENTRY_POINTS,
    Scope,
    current_scope,
    enter,
    entered,
    entry_point_module,
    env_registries,
    name_entry_points,
)
from agentctl.agents.user_code.snapshots import (
    Snapshot,
    todays_files,
    todays_roots,
    write_files,
)
from agentctl.agents.user_code.syntax import SCRIPT_PATH


@contextmanager
def running(snapshot: Snapshot) -> Iterator[Scope]:
    """Inside, the user's modules are the snapshot's. Afterwards, they are as they were before.

    Where today's files are the same, those are used. Otherwise the snapshot is written to a
    temporary folder, and every module of the user's is imported anew, so that none is mixed in.
    What they write ends up in the project all the same.
    """
    scope = Scope(snapshot.rules, snapshot)
    today = todays_files(snapshot.files, snapshot.rules)
    changed = [
        p
        for p, content in snapshot.files.items()
        if p not in today or today[p].read_bytes() != content
    ]
    script = locate(SCRIPT)
    if SCRIPT_PATH in snapshot.files and not (
        script and script.file and script.file.read_bytes() == snapshot.files[SCRIPT_PATH]
    ):
        raise SpecError("A script holds that run's code, and only the same script can run it.")
    with ExitStack() as stack:
        if changed:
            scope.folder = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="agentctl-code-"))
            )
            write_files(scope.folder, snapshot.files)
            for root in todays_roots(snapshot.files, snapshot.rules):
                _link_the_rest(scope.folder, root)
            project = snapshot.rules.folder or Path.cwd()
            stack.callback(_keep_output, scope.folder, snapshot, today, Path.cwd())
            stack.enter_context(_modules_set_aside(snapshot))
            if set(changed).isdisjoint(snapshot.includes):
                places = {path: today.get(path, project / path) for path in snapshot.files}
                scope.homes = {path: file for path, file in places.items() if file.parent.is_dir()}
            else:
                # An env may open such a file by a relative path.
                stack.enter_context(chdir(scope.folder))
        yield stack.enter_context(entered(scope))


def as_first_read(includes: Collection[str]) -> AbstractContextManager[object]:
    """Switches to the copies that this command first read, if an included file has been edited."""
    scope = current_scope()
    return running(scope.snapshot()) if scope and scope.edited_includes(includes) else nullcontext()


def worker_setup() -> Callable[[], None]:
    """A function that gives a child process the code of this one, for the rest of its life."""
    scope = current_scope()
    if scope and scope.files and not scope.import_log:
        descriptor, name = tempfile.mkstemp(prefix="agentctl-imports-")
        os.close(descriptor)
        scope.import_log = Path(name)
    return partial(_set_up_worker, user_folders(), scope)


def _set_up_worker(folders: list[Path], scope: Scope | None) -> None:
    for folder in folders:
        add_user_folder(folder)
    if scope:
        enter(scope)


def _link_the_rest(folder: Path, today: Path) -> None:
    """Links what the snapshot lacks to today's copy: data beside a module, or an excluded one."""
    with suppress(OSError):
        for entry in today.iterdir():
            place = folder / entry.name
            if place.is_dir() and not place.is_symlink():
                _link_the_rest(place, entry)
            elif not place.exists() and entry.name != "__pycache__":
                place.symlink_to(entry, target_is_directory=entry.is_dir())


def _keep_output(folder: Path, snapshot: Snapshot, today: Mapping[str, Path], home: Path) -> None:
    """Moves what the user's code has written in a folder of stored code to the project.

    A new file goes beside today's copy of a stored file that lay beside it, or else under `home`.
    """
    places = {Path(path).parent: file.parent for path, file in sorted(today.items())}
    for inside, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for file in (Path(inside, name) for name in names if not Path(inside, name).is_symlink()):
            path = file.relative_to(folder)
            stored = snapshot.files.get(path.as_posix())
            if stored is not None and stored == file.read_bytes():
                continue
            known = next((parent for parent in path.parents if parent in places), None)
            target = places[known] / path.relative_to(known) if known else home / path
            # Today's copy of a stored file is the user's newer work.
            while stored is not None and target.exists():
                target = target.with_stem(f"{target.stem}-from-stored-code")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)


@contextmanager
def _modules_set_aside(snapshot: Snapshot) -> Iterator[None]:
    tops = snapshot.top_modules

    def take_out() -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        return {name: sys.modules.pop(name) for name in names}

    import gymnasium  # noqa: F401

    registered = [dict(registry) for registry in env_registries()]
    before = take_out()
    name_entry_points(before)
    try:
        yield
    finally:
        stored = take_out()
        sys.modules.update(before)
        for registry, earlier in zip(env_registries(), registered, strict=True):
            for env_id, spec in list(registry.items()):
                creators = filter(None, (getattr(spec, field, None) for field in ENTRY_POINTS))
                if any(entry_point_module(creator) in stored for creator in creators):
                    del registry[env_id]
            registry.update(earlier)
