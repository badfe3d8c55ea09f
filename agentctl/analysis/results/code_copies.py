"""Finds files that differ between runs whose identifiers say that they ran the same code."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from agentctl.agents.user_code.syntax import fingerprint
from agentctl.runs.specs import spec_of
from agentctl.store.db.connection import Store
from agentctl.store.read.code import read_content
from agentctl.store.types import Run


def mixed_copies_notes(store: Store, pools: Iterable[Iterable[Run | None]]) -> list[str]:
    """A note for each such file. A pool is one setting's evaluations and their learn runs."""

    @cache
    def meaning(path: str, sha256: str) -> str:
        with store.reading() as session:
            content = read_content(session, sha256)
        return sha256 if content is None else fingerprint(path, content)

    notes: dict[str, str] = {}
    for pool in pools:
        for path, users in _copies(pool):
            if len(users) == 1 or path in notes:
                continue
            first, *others = {meaning(path, sha256): run for sha256, run in users.items()}.values()
            if others:
                notes[path] = (
                    f"Runs that count as one setting used different copies of {path}, which no "
                    "import statement names. List it under [code] include to make it count. "
                    f"See: agentctl runs diff {first.short_id} {others[0].short_id}"
                )
    return [notes[path] for path in sorted(notes)]


def _copies(pool: Iterable[Run | None]) -> list[tuple[str, dict[str, Run]]]:
    """Each file with a run for each of its hashes. Runs whose hashed code differs stay apart."""
    found: defaultdict[tuple[str, object], dict[str, Run]] = defaultdict(dict)
    for run in pool:
        if run and run.code and (spec := spec_of(run)):
            hashed = spec.environment.code, spec.agent and spec.agent.code
            for path, sha256 in run.code.items():
                found[path, hashed].setdefault(sha256, run)
    return [(path, users) for (path, _), users in found.items()]
