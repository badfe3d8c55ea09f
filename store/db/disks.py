"""What the store has to know about the disk it is on."""

import errno
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

NETWORK_ENV_VAR = "AGENTCTL_NETWORK_STORE"
MOUNTS = Path("/proc/self/mounts")
# A run stops at this much free space, while its end can still be written.
NEARLY_FULL = 512 * 1024
RESERVE_BYTES = 1024 * 1024
_RESERVE = "reserve"
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}
# Some systems also refuse to sync what is not open for writing, or to open a folder at all.
_UNSUPPORTED_FOR_FOLDERS = {*_UNSUPPORTED, errno.EBADF, errno.EACCES, errno.EPERM}
_NETWORK_KINDS = re.compile(
    r"nfs\d?|cifs|smb\w*|9p|afs|ceph|lustre|gpfs|beegfs|panfs|wekafs|glusterfs|vboxsf|virtiofs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|s3fs|gcsfuse|rclone|juicefs|drivefs)"
)


def network_kind(folder: Path) -> str | None:
    """The kind of file system, if other machines may share it."""
    folder = folder.resolve()
    if os.environ.get(NETWORK_ENV_VAR, "0") not in ("", "0") or folder.drive.startswith("\\\\"):
        return "network"
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).splitlines()
    except OSError:
        return None
    kinds = {
        Path(re.sub(r"\\(\d{3})", lambda match: chr(int(match[1], 8)), place)): kind
        for _, place, kind, *_ in (line.split(" ") for line in lines)
    }
    kind = next((kinds[place] for place in (folder, *folder.parents) if place in kinds), "")
    return kind if _NETWORK_KINDS.fullmatch(kind) else None


def is_writable(file: Path) -> bool:
    """Whether the file and its folder can be written.

    SQLite writes files beside the database too.
    """
    return os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)


def free_bytes(folder: Path) -> int:
    usage = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists()))
    # Some file systems know neither their size nor what is free.
    return usage.free if usage.total else 2**62


def sync(path: Path) -> None:
    """Waits until the disk has a file, or a folder's entries, on a file system that can tell.

    Some network and container mounts cannot. A write that has failed still raises.
    """
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (_UNSUPPORTED_FOR_FOLDERS if is_folder else _UNSUPPORTED):
            raise


def keep_reserve(folder: Path) -> None:
    """Sets space aside for when the disk is full, so that a run can end and another be deleted."""
    file = folder / _RESERVE
    with suppress(OSError):
        if not file.exists() and free_bytes(folder) > 4 * RESERVE_BYTES:
            # Zeros would take no room on a file system that compresses.
            file.write_bytes(os.urandom(RESERVE_BYTES))


def release_reserve(folder: Path) -> None:
    with suppress(OSError):
        (folder / _RESERVE).unlink()
