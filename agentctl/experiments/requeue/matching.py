"""Finds what has a name, and refuses a command line that asks for something else under it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from agentctl.agents.envs.factory import make_env
from agentctl.agents.errors import listed
from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.options import settings_of
from agentctl.agents.specs.stored import identifier
from agentctl.agents.specs.training import TrainSpec
from agentctl.analysis.grouping.settings import flattened
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.runs.labels import Labels
from agentctl.runs.specs import group_spec
from agentctl.secrets.placeholders import renewed
from agentctl.secrets.withholding import withheld
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import resumption
from agentctl.store.read.names import runs_named
from agentctl.store.types import Run, short_id

# These say where a run is made, and so can change from one start to the next.
PLACEMENT = (*settings.RESUME, "subprocess")
MAX_DIFFERENCES_NAMED = 4
MAX_VALUE_LENGTH = 60
_COMMANDS = {
    None: "`train` without --seeds",
    "seeds": "`train --seeds`",
    "sweep": "`sweep`",
    "tune": "`tune`",
    "eval": "`eval`",
}


def required_name(labels: Labels) -> str:
    if labels.name is None:
        raise InputError("--resume finds its run by name. Add --name NAME.")
    return labels.name


def find_named(store: Store, name: str, experiment: str | None) -> Run | None:
    """The experiment of that kind and name, or without a kind the newest part of that training."""
    newest = [resumption(store, run) or run for run in runs_named(store, name)]
    if not newest:
        return None
    if len(ids := dict.fromkeys(run.short_id for run in newest)) > 1:
        raise InputError(
            f"{len(ids)} runs are named {name!r}, such as {' and '.join([*ids][:2])}, and --resume "
            "needs one. Pick another --name, or rename with: agentctl runs tag RUN --name NAME"
        )
    run = newest[0]
    kind = group_spec(run).experiment
    taken = f"The name {name!r} belongs to {run.short_id}"
    if run.source or not (kind or run.type == "learn"):
        raise InputError(f"{taken}, which is no training of agentctl's. Pick another --name.")
    if kind != experiment:
        command = _COMMANDS.get(kind, "another command")
        raise InputError(f"{taken}, which {command} made. Use that, or pick another --name.")
    return run


def comparable(spec: TrainSpec) -> dict[str, Any]:
    """What a spec asks for as a flat table, without its placement and its code's version."""
    # As it would come back from the store.
    spec = spec.without_secrets()
    own = {key: value for key, value in settings_of(spec).items() if key not in PLACEMENT}
    source = spec.model_input and f"{short_id(spec.model_input.run)}@{spec.model_input.step}"
    return flattened({"kind": spec.KIND, "env": spec.environment.id, "from": source, **own})


def edits_after_the_end(run: Run, changed: Sequence[str]) -> list[str]:
    """What to say of the files that have changed since a run that has nothing left to do."""
    since = f"Changed since run {run.short_id}: {listed(changed)}."
    return [f"{since} To train today's code, use another --name."] if changed else []


def refuse_differences(name: str, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    # Another algorithm brings dozens of other hyperparameters, so those come last.
    keys = sorted({**stored, **asked}, key=lambda key: key.startswith("set."))
    differences = [
        f"{key} is {_shown(stored.get(key))}, not {_shown(asked.get(key))}"
        for key in keys
        if identifier(stored.get(key)) != identifier(asked.get(key))
    ]
    if differences:
        named = listed(differences, MAX_DIFFERENCES_NAMED, "; ")
        raise InputError(
            f"{name!r} has other settings: {named}. Use the same, or pick another --name."
        )


def placed_like(stored: TrainSpec, asked: TrainSpec) -> TrainSpec:
    """The stored plan, to be made where the command line says. Raises if its data has changed."""
    stored = parse_training(renewed(stored.to_json(), withheld(asked.to_json())))
    if stored.environment.facts != asked.environment.facts:
        # Making the env checks its data, with the reader that the stored plan had.
        make_env(stored.environment).close()
    return replace(stored, **{key: getattr(asked, key) for key in PLACEMENT})


def _shown(value: Any) -> str:
    text = "unset" if value is None else " ".join(str(value).split())
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 3]}..."
