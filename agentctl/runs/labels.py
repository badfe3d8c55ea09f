"""What a user may say about any new run: its name, its tags and the run it belongs in."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agentctl.agents.errors import listed
from agentctl.agents.specs.parsers import split_pair
from agentctl.errors import InputError
from agentctl.runs.references import RunName, find_run
from agentctl.runs.workspace import enclosing_run
from agentctl.store.db.connection import Store
from agentctl.store.read.names import runs_named
from agentctl.store.types import Run
from agentctl.store.write.edits import NAME_FROM

OUTER_RUN_VARIABLE = "AGENTCTL_OUTER_RUN"
# In the provenance of a run that `--resume` began: the name that goes from each part to the next.
MOVING_NAME = "moving_name"
MAX_NAME_LENGTH = 250
MAX_TAG_VALUE_LENGTH = 8000


@dataclass(frozen=True)
class Labels:
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    outer_run: str | None = None


def make_labels(
    store: Store,
    name: str | None,
    tags: Mapping[str, object] | None,
    outer: RunName | None,
    *,
    resume: bool = False,
) -> Labels:
    """With `resume`, the name is meant to be that of an earlier run."""
    outer = outer or enclosing_run(store) or os.environ.get(OUTER_RUN_VARIABLE)
    outer_run = find_run(store, outer).id if outer else None
    labels = Labels(
        None if name is None else checked_name(name), checked_tags(tags or {}), outer_run
    )
    if name and not resume:
        warn_if_taken(store, name)
    return labels


def warn_if_taken(store: Store, name: str, own_id: str | None = None) -> None:
    """Only a warning, since a loop or a script may well give several runs one name."""
    if others := [run.short_id for run in runs_named(store, name) if run.id != own_id]:
        warnings.warn(
            f"The name {name!r} is taken by {listed(others, 3)}, and will match several runs. "
            "To rename one: agentctl runs tag ID --name NAME",
            stacklevel=1,
        )


def labels_for_resume(
    store: Store,
    stopped: Run,
    name: str | None,
    tags: Mapping[str, object] | None,
    outer: RunName | None,
) -> Labels:
    """One seed of an experiment stays in its group when it is resumed, so that it is counted."""
    home = stopped.outer_run if "experiment" in stopped.provenance else None
    return make_labels(store, name, tags, outer or home)


def name_provenance(name: str, bearers: Iterable[Run]) -> dict[str, object]:
    """The provenance of a run that takes this name from its bearers, and will pass it on."""
    return {MOVING_NAME: name, NAME_FROM: [run.id for run in bearers]}


def parse_tags(texts: Iterable[str] | None) -> dict[str, str]:
    try:
        return checked_tags(dict(map(split_pair, texts or ())))
    except ValueError as error:
        raise InputError(f"Cannot read a tag: {error}.") from None


def checked_name(name: str) -> str:
    if name == "last" or name.startswith("best:"):
        raise InputError(f"{name!r} already has a meaning wherever a run is named. Pick another.")
    return _checked_line("name", name)


def checked_tags(tags: Mapping[str, object]) -> dict[str, str]:
    checked = {_checked_line("tag's key", key): str(value) for key, value in tags.items()}
    for key, value in checked.items():
        is_text = value == value.encode(errors="ignore").decode()
        if len(value) > MAX_TAG_VALUE_LENGTH or not is_text:
            raise InputError(
                f"The tag {key} must be valid text of at most {MAX_TAG_VALUE_LENGTH:,} characters."
            )
    return checked


def _checked_line(what: str, text: str) -> str:
    if not text.strip() or len(text) > MAX_NAME_LENGTH or not text.isprintable():
        raise InputError(f"A {what} is one line of 1 to {MAX_NAME_LENGTH} printable characters.")
    return text
