"""What a user has asked of the runs that a script makes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentctl.agents.user_code.scope import Scope
from agentctl.runs.labels import Labels, make_labels
from agentctl.runs.references import RunName
from agentctl.runs.specs import FROM_CALL, OF_SCRIPT
from agentctl.store.db.connection import Store


@dataclass(frozen=True)
class Recording:
    """Where a script's runs go, and what they are called."""

    name: str | None = None
    tags: Mapping[str, object] | None = None
    outer: RunName | None = None
    store: str | os.PathLike[str] | None = None
    # The keys of `info` to keep.
    info: Sequence[str] = ()
    # Under `agentctl run`: the script's outer run, and its code as that has read it.
    script_run: str = ""
    scope: Scope | None = None
    # Whether the name is meant for several runs.
    shares_name: bool = False
    # For a run that several calls of one model's `learn` share: the number of the first.
    from_call: int | None = None

    @property
    def provenance(self) -> dict[str, object]:
        shared = {FROM_CALL: self.from_call} if self.from_call else {}
        return {OF_SCRIPT: self.script_run, **shared}

    def labels(self, store: Store) -> Labels:
        return make_labels(store, self.name, self.tags, self.outer, resume=self.shares_name)


class AsksForRecording:
    """A callback that has its `learn` recorded. A session does that for it, if there is one."""

    recording: Recording
    # That of the newest run.
    run_id = ""
    # Whether a session records the `learn` that is beginning.
    is_served = False
