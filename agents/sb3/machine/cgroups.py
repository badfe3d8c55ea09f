"""The limits that Linux's control groups put on this process, as in a container or a SLURM job."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_PROCESS = Path("/proc/self")


def cpu_quota() -> float:
    """How many cores' worth of time it may use. Infinity without a limit."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [time, period]:
                quotas.append(time / period)
    return min(quotas)


def memory_limit() -> float:
    """Returns the cgroups' memory limit in bytes. Without one, it is infinite or absurd."""
    names = "memory.max", "memory.limit_in_bytes"
    files = [group / name for group in _groups("memory") for name in names]
    return min((limit for file in files for limit in _numbers(file)), default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of its own group and of all above, since each one's limit holds."""
    # By their controllers. Version 2 has one line, which names none.
    paths = {
        name: Path(fields[2])
        for fields in (line.split(":", 2) for line in _lines(OWN_PROCESS / "cgroup"))
        for name in fields[1].split(",")
    }
    for line in _lines(OWN_PROCESS / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        if not file_system.startswith("cgroup"):
            continue
        kind, *_, options = file_system.split()
        name = "" if kind == "cgroup2" else controller
        if name in paths and (not name or name in options.split(",")):
            # A container has only its own part of the tree mounted.
            top, folder = (Path(_unescaped(field)) for field in mount.split()[3:5])
            if paths[name].is_relative_to(top):
                own = paths[name].relative_to(top)
                yield from (folder / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """Less `max` and -1, which stand for no limit."""
    return [int(word) for line in _lines(file) for word in line.split() if word.isdecimal()]


def _lines(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape").splitlines()
    return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)
