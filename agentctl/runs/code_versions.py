"""Tells evaluations apart whose envs are the same but for the user's code."""

from collections import defaultdict
from collections.abc import Sequence

from agentctl.runs.specs import spec_of
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import newest_environment
from agentctl.store.types import Run, short_id


def superseded_by(store: Store, evaluations: Sequence[Run]) -> dict[str, Run]:
    """For each evaluation whose env has newer code among these: one on the newest, by run id."""
    by_recipe: defaultdict[str, list[Run]] = defaultdict(list)
    for run in evaluations:
        if spec := spec_of(run):
            by_recipe[spec.environment.without_code().identifier].append(run)
    superseded: dict[str, Run] = {}
    for alike in by_recipe.values():
        if len(set(map(env_code, alike))) > 1:
            # Unknown code is from before code was stored, however late a run on it has ended.
            known = {run.environment_id or "": run for run in reversed(alike) if env_code(run)}
            newest = known[newest_environment(store, alike[0].env or "", known) or min(known)]
            superseded |= {run.id: newest for run in alike if env_code(run) != env_code(newest)}
    return superseded


def code_notes(store: Store, evaluations: Sequence[Run]) -> dict[str, str]:
    """What to say of each evaluation whose env has several versions among these, by run id."""
    superseded = superseded_by(store, evaluations)
    newest_codes = set(map(env_code, superseded.values()))
    notes = {}
    for run in evaluations:
        code = env_code(run)
        if newest := superseded.get(run.id):
            which = f"Earlier env code ({short_id(code)})" if code else "Unknown env code"
            notes[run.id] = f"{which}, which counts as another env."
            if code:
                notes[run.id] += f" See: agentctl runs diff {run.short_id} {newest.short_id}"
        elif code and code in newest_codes:
            notes[run.id] = f"The newest env code ({short_id(code)})."
    return notes


def env_code(run: Run) -> str | None:
    spec = spec_of(run)
    return spec.environment.code if spec else None
