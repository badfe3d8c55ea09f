"""Leaves the slow parts out of the imports of torch and SB3, until something may need them.

Torch imports its compiler's tables, and SB3 imports TensorBoard and OpenCV. That is a third of a
command's start, and most runs use none of it. It is done only in agentctl's own processes, and
only until they import code of the user's, which gets both libraries whole.
"""

import gc
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple


class _Part(NamedTuple):
    module: str
    # The names that the library imports from it, and the modules that keep those.
    names: tuple[str, ...] = ()
    holders: tuple[str, ...] = ()
    # A package without which it is not slow, or not there.
    needs: str | None = None


_COMMON = "stable_baselines3.common"
_PARTS = {
    "torch": (
        _Part("torch.quantization"),
        _Part("torch.masked"),
        _Part("torch.export"),
        _Part("torch._higher_order_ops", ("cond", "while_loop"), ("torch",)),
        _Part(
            "torch._higher_order_ops.invoke_subgraph",
            ("NestedCompileRegionOptions",),
            ("torch.compiler",),
        ),
        _Part("torch._meta_registrations"),
        _Part("torch._native"),
    ),
    "stable_baselines3": (
        _Part(
            "torch.utils.tensorboard",
            ("SummaryWriter",),
            (f"{_COMMON}.logger", f"{_COMMON}.utils"),
            "tensorboard",
        ),
        _Part(
            "torch.utils.tensorboard.summary", ("hparams",), (f"{_COMMON}.logger",), "tensorboard"
        ),
        _Part(f"{_COMMON}.atari_wrappers", ("AtariWrapper",), (f"{_COMMON}.env_util",), "cv2"),
    ),
}
# The releases whose imports `_PARTS` describes. Any other is imported whole.
RELEASES = {"torch": "2.13.", "stable_baselines3": "2.9."}
# The modules that torch then lacks as attributes.
_TORCH_ATTRIBUTES = (
    *("quantization", "masked", "export", "_higher_order_ops", "_meta_registrations"),
    *("_native", "_refs", "_prims", "_decomp", "_custom_ops"),
)
# These count on all of torch, imported in its own order. A stock optimizer's step needs `_dynamo`.
_NEEDING_ALL = {
    f"torch.{name}" for name in (*_TORCH_ATTRIBUTES, "_dynamo", "_export", "_inductor", "onnx")
}

_left_out: dict[str, list[_Part]] = {}


def defer_slow_imports() -> None:
    """Call it before torch is imported, in a process that runs no script of the user's."""
    sys.meta_path.insert(0, _FINDER)


def complete_imports() -> None:
    """Imports all that was left out, and leaves out nothing from now on."""
    if not has_imported_user_code():
        # A new list, since an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not _FINDER]
    for library in _PARTS:
        _complete(library)


def has_imported_user_code() -> bool:
    """False only after `defer_slow_imports`, and until the first module of the user's."""
    return _FINDER not in sys.meta_path


def _complete(library: str) -> None:
    for part in _left_out.pop(library, ()):
        try:
            module = importlib.import_module(part.module)
        except ImportError:
            # SB3 does without an optional package that is broken.
            if not part.needs:
                raise
            module = None
        for holder in part.holders:
            vars(sys.modules[holder]).update(
                {name: module and getattr(module, name) for name in part.names}
            )


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _NEEDING_ALL and "torch" in _left_out:
            _complete("torch")
            # Python would otherwise run a second time what has just been imported.
            module = sys.modules.pop(name, None)
            return ModuleSpec(name, _Imported(module)) if module else None
        spec = PathFinder.find_spec(name, path) if name in _PARTS else None
        if spec and type(spec.loader) is SourceFileLoader and _can_defer(name):
            spec.loader = _Loader(name, spec.loader.path)
            return spec
        return None


_FINDER = _Finder()


class _Imported(Loader):
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        parts = [
            part
            for part in _PARTS[self.name]
            if part.module not in sys.modules and (not part.needs or find_spec(part.needs))
        ]
        sys.modules.update({part.module: _stand_in(part) for part in parts})
        try:
            super().exec_module(module)
        finally:
            for part in parts:
                del sys.modules[part.module]
        _left_out[self.name] = parts
        if self.name == "torch":
            for name in _TORCH_ATTRIBUTES:
                vars(module).pop(name, None)
            # Torch imports these when they are first used as its attributes.
            vars(module)["_lazy_modules"].update(_TORCH_ATTRIBUTES)


def _stand_in(part: _Part) -> ModuleType:
    def forwarding(name: str) -> type:
        def call(_: type, *args: Any, **kwargs: Any) -> Any:
            return getattr(importlib.import_module(part.module), name)(*args, **kwargs)

        # A class, since annotations use it as one.
        return type(name, (), {"__new__": call})

    module = ModuleType(part.module)
    vars(module).update({name: forwarding(name) for name in part.names})
    return module


def _can_defer(library: str) -> bool:
    # Torch imports the plug-ins for other devices, which may need any part of it.
    if library == "torch" and metadata.entry_points(group="torch.backends"):
        return False
    try:
        return metadata.version(library).startswith(RELEASES[library])
    except metadata.PackageNotFoundError:
        return False


@contextmanager
def without_collections() -> Iterator[None]:
    """A block that makes many lasting objects, as an import does, and so seeks no garbage."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This makes them old at once. They would otherwise be searched at each younger age.
            gc.freeze()
            gc.unfreeze()
        gc.enable()
