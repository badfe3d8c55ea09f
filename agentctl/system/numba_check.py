"""Whether Numba fits the installed packages, found without the seconds that importing it takes."""

from importlib import metadata

from packaging.requirements import Requirement


def numba_problem() -> str | None:
    """Why Numba cannot load, as far as its declared requirements tell."""
    try:
        for needed in map(Requirement, metadata.requires("numba") or ()):
            if needed.marker and not needed.marker.evaluate({"extra": ""}):
                continue
            found = metadata.version(needed.name)
            if not needed.specifier.contains(found, prereleases=True):
                return f"it needs {needed.name}{needed.specifier}, and {found} is installed"
    except metadata.PackageNotFoundError as error:
        return f"{error.name} is not installed"
    return None
