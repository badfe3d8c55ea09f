"""Keeps compiled kernels on disk, so that a machine compiles each one once.

A folder's name is a hash of all that shapes the machine code: our source, Numba and the processor.
So an upgrade or another processor gets a folder of its own, and no file ever goes stale.
"""

import hashlib
import importlib.util
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic

import filelock

from agentctl.agents.engines.fast.compiler.target import target
from agentctl.agents.errors import describe
from agentctl.agents.user_code.file_hashes import cache_folder

MAX_WAIT_SECONDS = 60.0
_DIGEST_BYTES = hashlib.sha256().digest_size
# Read at import, since an upgrade may replace the files while this process runs.
_SOURCE = [
    path.read_bytes()
    for package in ("compiler", "kernels")
    for path in sorted(Path(__file__).parents[1].glob(f"{package}/*.py"))
]


@cache
def compiler_obstacle() -> str | None:
    """Why no kernel can be had here, as the end of a sentence about the fast engine."""
    try:
        # A Numba that has filled the cache is known to work, and takes long to import.
        if not any(any(folder.glob("*.o")) for folder in _folders()):
            importlib.import_module("agentctl.agents.engines.fast.compiler.build")
    except Exception as error:
        return explain_failure(error)
    return None


def explain_failure(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in ("numba", "llvmlite"):
        return "needs Numba, which is not installed (pip install numba)"
    return f"needs Numba, which fails to load with {describe(error).rstrip('.')}"


def object_code(name: str, build: Callable[[], bytes], poll: Callable[[], None]) -> bytes:
    """The kernel's code from the cache, or else from `build`. It calls `poll` while it waits."""
    if code := _read(name):
        return code
    folder = next(filter(_is_writable, _folders()), None)
    if folder is None:
        return build()
    with _taking_turns(folder / f"{name}.lock", poll):
        if code := _read(name):
            return code
        code, partial = build(), folder / f"{name}.{secrets.token_hex(8)}.partial"
        try:
            partial.write_bytes(hashlib.sha256(code).digest() + code)
            partial.replace(folder / f"{name}.o")
        except OSError:
            # A full disk only costs the next run the same wait.
            with suppress(OSError):
                partial.unlink()
        return code


def _read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            content = (folder / f"{name}.o").read_bytes()
            digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            # Damaged machine code would crash the process, or compute something else.
            if hashlib.sha256(code).digest() == digest:
                return code
    return None


def _folders() -> Iterator[Path]:
    """Where kernels may be, best first. A read-only folder is still read."""
    key = _key()
    # A user may have no home at all.
    with suppress(RuntimeError):
        first = cache_folder()
        yield first / "kernels" / key
        if _is_writable(first / "kernels" / key):
            return
    if fallback := _private_temporary_folder():
        yield fallback / key


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()


def _private_temporary_folder() -> Path | None:
    """A folder that no other user can have put code into."""
    user = os.getuid() if hasattr(os, "getuid") else None
    try:
        folder = Path(tempfile.gettempdir()) / f"agentctl-kernels-{user}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    is_private = found.st_uid == user and not found.st_mode & 0o077
    # Windows has no such ids, and gives each user a temporary folder.
    return folder if is_private or user is None else None


@cache
def _key() -> str:
    digest = hashlib.sha256(repr(target()).encode())
    for package in ("numba", "llvmlite"):
        spec = importlib.util.find_spec(package)
        if not (spec and spec.origin):
            raise ModuleNotFoundError(name=package)
        for path in (Path(spec.origin), *Path(spec.origin).parent.glob("_version.py")):
            digest.update(path.read_bytes())
    # Numba refuses to load beside a NumPy that is newer than it knows.
    digest.update(importlib.import_module("numpy").__version__.encode())
    for source in _SOURCE:
        digest.update(source)
    return digest.hexdigest()[:24]


@contextmanager
def _taking_turns(path: Path, poll: Callable[[], None]) -> Iterator[None]:
    """Lets one of several processes compile, while the rest wait. It only saves work."""
    lock, deadline = filelock.FileLock(path), monotonic() + MAX_WAIT_SECONDS
    with suppress(OSError, NotImplementedError):
        while not lock.is_locked and monotonic() < deadline:
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0.1)
            poll()
    try:
        yield
    finally:
        lock.release()
