"""The versions that the fast engine depends on: those of SB3, and that of its own kernels.

A patch release after a tested version keeps the engine, with a note. Comparing its source would
refuse too much: 2.9.2 differs from 2.9.0 in the off-policy code, by a warning.
"""

import base64
import hashlib
import re
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from agentctl.agents.engines.fast import kernels
from agentctl.agents.specs.algorithms import ALGORITHMS

# Oldest first. SB3 and sb3-contrib share their numbers. `make parity SB3=VERSION` tests another.
TESTED = ("2.9.0", "2.9.2")
_CORE, _CONTRIB = "stable_baselines3", "sb3_contrib"
_TITLES = {_CORE: "SB3", _CONTRIB: "sb3-contrib"}
# Not a pre-release: SB3 numbers its main branch as the next patch, whatever that has gained.
_RELEASE = re.compile(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.+)?")


def kernels_version(engine: str) -> int | None:
    return kernels.VERSION if engine == "fast" else None


def version_obstacle(algo: str) -> str | None:
    """Why the installed versions keep the algorithm off the fast engine, or None if they do not."""
    for title, version in _untested(algo).items():
        if _series(version) not in map(_series, TESTED):
            return f"has not been tested against {title} {version}; `{_remedy()}` brings it back"
    packages = dict.fromkeys([_CORE, ALGORITHMS[algo].path.partition(".")[0]])
    return next(filter(None, map(_edited_copy, packages)), None)


def version_notices(engine: str, algo: str) -> list[str]:
    """What to tell of a patch release that the fast engine runs on without having been tested."""
    untested = _untested(algo) if engine == "fast" else {}
    if not untested:
        return []
    names = " and ".join(f"{title} {version}" for title, version in untested.items())
    return [
        f"The fast engine has not been tested against {names}, and trains as {TESTED[-1]} does. "
        "--engine stock runs the installed code."
    ]


def _untested(algo: str) -> dict[str, str]:
    packages = (_CORE, ALGORITHMS[algo].path.partition(".")[0])
    versions = {_TITLES[name]: import_module(name).__version__ for name in packages}
    return {title: version for title, version in versions.items() if version not in TESTED}


@cache
def _edited_copy(package: str) -> str | None:
    """Why the package may not be the release that it says it is, by the hashes that pip keeps."""
    folder = Path(import_module(package).__path__[0])
    installed = metadata.distributions(name=package, path=[str(folder.parent)])
    files = [f for each in installed for f in each.files or () if f.hash and f.suffix == ".py"]
    if not files:
        return f"cannot tell whether the copy of {_TITLES[package]} in {folder} has been edited"
    for file in files:
        assert file.hash
        path = folder.parent / file
        digest = hashlib.new(file.hash.mode, path.read_bytes() if path.exists() else b"").digest()
        if base64.urlsafe_b64encode(digest).decode().rstrip("=") != file.hash.value:
            return f"does not cover {_TITLES[package]} with an edited {file}"
    return None


def _series(version: str) -> str | None:
    release = _RELEASE.fullmatch(version)
    return release[1] if release else None


def _remedy() -> str:
    # A newer sb3-contrib requires the newer SB3, so the two go back together.
    packages = [name.replace("_", "-") for name in _TITLES if find_spec(name)]
    return " ".join(["pip install", *(f"{name}=={TESTED[-1]}" for name in packages)])
