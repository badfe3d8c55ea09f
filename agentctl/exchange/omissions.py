"""Says what stays behind when runs leave a store, or what they have come without."""

from collections.abc import Sequence

from agentctl.agents.errors import listed
from agentctl.agents.specs.training import Spec, all_inputs, inputs_of_envs
from agentctl.agents.user_code.inputs import FILE
from agentctl.runs.specs import spec_of
from agentctl.secrets.placeholders import variables_in
from agentctl.secrets.scanner import flagged_lines
from agentctl.secrets.withholding import withheld
from agentctl.store.db.connection import Store
from agentctl.store.read.code import ids_lacking_code, stored_contents
from agentctl.store.read.queries import get_runs
from agentctl.store.transfer.exports import ids_with_state, sendable_files
from agentctl.store.types import Parts, short_id


def notes_on_sending(store: Store, run_ids: Sequence[str], parts: Parts) -> list[str]:
    """What of these runs stays behind without the sender's having asked for that."""
    runs = list(get_runs(store, run_ids).values())
    notes = notes_on_specs(list(filter(None, map(spec_of, runs))))
    if not parts.weights:
        return notes
    with_secrets = [run for run in runs if run.checkpoints and variables_in(run.spec)]
    if unsent := [run.short_id for run in with_secrets if not sendable_files(store, run.id, parts)]:
        notes.append(
            f"The weights of {listed(unsent)} stay behind: their files hold a secret. "
            "`export --format sb3` writes such a model without it."
        )
    resumable = [run.id for run in runs if run.status != "finished"]
    if not parts.state and (stopped := ids_with_state(store, resumable)):
        notes.append(
            f"The state of the envs and callbacks of {listed(map(short_id, stopped))} stays "
            "behind, so a resume elsewhere is not exact. --with-state sends it, with whatever "
            "their attributes hold."
        )
    return notes


def notes_on_specs(specs: Sequence[Spec]) -> list[str]:
    """What the receiver of these specs has to supply: secrets, and the files that they read."""
    variables = {name for spec in specs for name in variables_in(withheld(spec.to_json()))}
    inputs = {name.partition(" ") for spec in specs for name in all_inputs(spec)}
    notes = []
    if variables:
        notes.append(f"Secrets stay behind. The receiver sets {listed(sorted(variables))}.")
    if files := sorted(subject for kind, _, subject in inputs if kind == FILE):
        is_of_envs = all(all_inputs(spec) == inputs_of_envs(spec) for spec in specs)
        owner = "The env's" if is_of_envs else "These"
        notes.append(
            f"{owner} input files stay behind: {listed(files)}. "
            "Send them too, or store them with a run through [code] include."
        )
    return notes


def notes_on_absences(store: Store, run_ids: Sequence[str], parts: Parts) -> list[str]:
    """Which of these runs the store has without parts that were asked for."""
    runs = get_runs(store, run_ids).values() if parts.weights else ()
    lacking = {
        "weights": [run.id for run in runs if run.absent_checkpoints],
        "source files": ids_lacking_code(store, run_ids) if parts.code else [],
    }
    return [
        f"Left out, since the sender lacks or withholds them: the {what} of "
        f"{listed(map(short_id, ids))}."
        for what, ids in lacking.items()
        if ids
    ]


def flagged_files(store: Store, run_ids: Sequence[str]) -> dict[str, list[int]]:
    """The runs' source files that seem to hold a secret, with the lines that do."""
    return {
        path: lines
        for path, content in stored_contents(store, run_ids)
        if (lines := flagged_lines(content))
    }
