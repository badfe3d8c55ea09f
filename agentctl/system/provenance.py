"""Notes who ran what, where, and with which code."""

import getpass
import os
import platform
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from agentctl import __version__

LIBRARIES = ("stable-baselines3", "gymnasium", "torch", "numpy", "numba", "llvmlite")
ENV_LIBRARIES = ("ale-py", "mujoco", "box2d")
GIT_SECONDS = 5
SLURM_KEYS = ("slurm_job_id", "slurm_array_job_id", "slurm_array_task_id")
_NO_GIT = {"git_commit": None, "git_dirty": None}


def gather_provenance(packages: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`packages` are the versions of what a run's env and settings come from."""
    program = Path(sys.argv[0]).name if sys.argv else ""
    return {
        "command": shlex.join(["agentctl" if program == "__main__.py" else program, *sys.argv[1:]]),
        "user": _user(),
        "host": socket.gethostname(),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        **_git_state(),
        **{key: value for key in SLURM_KEYS if (value := os.environ.get(key.upper()))},
        "versions": library_versions(LIBRARIES) | dict(packages or {}),
    }


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def _processor() -> str:
    """The processor's name. Matrix products round differently on different ones."""
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()


def _git_state() -> dict[str, Any]:
    try:
        if not _may_be_in_a_repository():
            return _NO_GIT
        lines = subprocess.run(
            ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch"],
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="replace",
            timeout=GIT_SECONDS,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return _NO_GIT
    commit = next(line.split()[-1] for line in lines if line.startswith("# branch.oid"))
    return {
        "git_commit": None if commit == "(initial)" else commit,
        "git_dirty": any(not line.startswith("#") for line in lines),
    }


def _may_be_in_a_repository() -> bool:
    here = Path.cwd()
    return "GIT_DIR" in os.environ or any(
        (folder / ".git").exists() for folder in (here, *here.parents)
    )


def library_versions(names: Iterable[str] = (*LIBRARIES, *ENV_LIBRARIES)) -> dict[str, str]:
    """The versions of agentctl, of Python, and of those of the distributions that are installed."""
    installed = {name: version for name in names if (version := _installed_version(name))}
    return {"agentctl": __version__, "python": platform.python_version(), **installed}


@cache
def _installed_version(name: str) -> str | None:
    """A distribution's version, read once: an upgrade does not change what has been loaded."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name) if name else None
    return None
