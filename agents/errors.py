"""What jobs raise, and the wording that their messages share."""

import difflib
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_OUTSIDE_SPACE = (
    "The env's observations do not match its observation_space. `agentctl check` says how."
)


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


def plain_text(warning: Warning | str) -> str:
    """Returns a warning without the colours and the label that Gymnasium gives its own."""
    return re.sub(r"\x1b\[[\d;]*m|WARN: ", "", str(warning))


def each_once(show: Callable[..., None]) -> Callable[..., None]:
    """Returns a `warnings.showwarning` that passes each warning on once, as plain text.

    Python's own record of what it has shown is lost whenever a library changes the filters. And
    Gymnasium checks each copy of an env, with up to four warnings for one fault.
    """
    shown: set[str] = set()

    def show_if_new(message: Warning | str, category: type[Warning], *where: Any) -> None:
        text = plain_text(message)
        if text.startswith("The obs returned by the"):
            text = _OUTSIDE_SPACE
        if text not in shown:
            shown.add(text)
            show(message if text == str(message) else category(text), category, *where)

    return show_if_new


def plain_warnings() -> None:
    """Shows each of a child process's warnings once, without a line of our source."""
    warnings.formatwarning = lambda message, *where, **more: f"warning: {message}\n"
    warnings.showwarning = each_once(warnings.showwarning)
