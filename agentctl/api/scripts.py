"""`agentctl run` for a notebook: accelerates and records SB3 in the running process."""

import sys
from collections.abc import Mapping, Sequence

from agentctl.api.calls import PathName, workspace_at
from agentctl.config.settings import TRAIN, flag_layer
from agentctl.runs.labels import make_labels
from agentctl.runs.references import RunName
from agentctl.runs.scripts.requests import Recording
from agentctl.runs.scripts.session import Session


def accelerate(
    name: str | None = None,
    *,
    engine: str = "auto",
    env_engine: str = "auto",
    info: str | Sequence[str] = (),
    tags: Mapping[str, object] | None = None,
    outer: RunName | None = None,
    store: PathName | None = None,
) -> Session:
    """Makes each `learn` of SB3's fast where it can be, and records it as a run.

    That lasts until the result's `close()`, or the end of a `with` block.
    """
    with workspace_at(store) as workspace:
        # Mistakes show now, and not as a warning in each `learn`.
        labels = make_labels(workspace.store, name, tags, outer)
        recording = Recording(
            name=name,
            tags=labels.tags,
            outer=labels.outer_run if outer else None,
            store=workspace.store.folder,
            info=tuple(flag_layer({"info": info}, TRAIN).values["info"]),
            shares_name=True,
        )
        return Session(
            engine,
            recording,
            lambda text: print(f"agentctl: {text}", file=sys.stderr),
            env_engine=env_engine,
        )
