"""What jobs raise, and the wording that their messages share."""

import difflib
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path


class SpecError(Exception):
    """The request cannot run as given. The message names the cause and the fix."""


class Stopped(Exception):
    """The job was asked to stop, and did."""


class Finished(Exception):
    """Training has done what was asked before its last step. The message says why."""


class Diverged(Exception):
    """Training has put NaN into the model."""


class Miscompiled(Exception):
    """A compiled step has differed from Python's, and steps that were not checked may have too."""


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A sentence to append to an error: the closest choice, or else `otherwise`."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if close:
        return f" Did you mean {by_lower_case[close[0]]}?"
    return f" {otherwise}" if otherwise else ""


def listed(names: Iterable[str], limit: int = 8, separator: str = ", ") -> str:
    """The first names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


def unknown_choice(what: str, word: object, choices: Iterable[str]) -> SpecError:
    word, choices = str(word), list(choices)
    hint = did_you_mean(word, choices, f"Choose from {', '.join(choices)}.")
    return SpecError(f"Unknown {what} {word!r}.{hint}")


def missing_extra(what: str, extra: str) -> SpecError:
    # This Python's own pip knows the package, however it was installed. Another would ask PyPI.
    is_on_path = shutil.which("pip") == str(Path(sys.executable).with_name("pip"))
    pip = "pip" if is_on_path else f"{shlex.quote(sys.executable)} -m pip"
    return SpecError(f'{what} needs the {extra} extra. Run: {pip} install "agentctl-rl[{extra}]"')


def describe(error: BaseException) -> str:
    """Someone else's exception as one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def plain_warnings() -> None:
    """Shows a worker process's warnings without a line of our source."""
    warnings.formatwarning = lambda message, *where, **more: f"warning: {message}\n"
