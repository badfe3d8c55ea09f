"""Pins the datasets that `train offline` names, and works out the env that they are of."""

import re
from collections.abc import Sequence
from pathlib import Path

from agentctl.agents.datasets.locations import find_dataset
from agentctl.agents.datasets.reader import OWN_ENTRY, DatasetReader, open_dataset
from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.offline import NO_ENV, Dataset
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.errors import InputError
from agentctl.runs.workspace import Workspace
from agentctl.store.read.queries import get_runs
from agentctl.store.types import RUN_ID


def pin_datasets(workspace: Workspace, names: Sequence[str]) -> list[Dataset]:
    if not names:
        raise InputError("Name a dataset, as in: agentctl train offline demos")
    pinned: dict[str, Dataset] = {}
    for name in names:
        reader = open_dataset(find_dataset(name, workspace.opened_in), name)
        sha256, lengths, fault = reader.content
        if fault:
            raise reader.error(fault)
        if sha256 in pinned:
            raise InputError(f"{pinned[sha256].name} and {name} hold the same data. Drop one.")
        sizes = sum(map(bool, lengths)), sum(lengths)
        pinned[sha256] = Dataset(name, str(reader.folder), sha256, *sizes, _source_run(reader))
    return list(pinned.values())


def env_of_datasets(workspace: Workspace, datasets: Sequence[Dataset]) -> EnvRecipe:
    """The env that they name. It needs trust, unless a run of the user's own has played it."""
    # It loads torch, which a request with a mistake in it should not wait for.
    from agentctl.agents.datasets.envs import named_env

    found: list[tuple[Dataset, EnvRecipe]] = []
    for dataset in datasets:
        if recipe := named_env(open_dataset(Path(dataset.path), dataset.name)):
            found.append((dataset, recipe))
    if not found:
        return EnvRecipe(NO_ENV)
    first, recipe = found[0]
    if others := [dataset for dataset, other in found if other != recipe]:
        raise InputError(
            f"{first.name} and {others[0].name} name different envs. Choose one with --env."
        )
    if own := next(filter(None, (_own_recipe(workspace, *pair) for pair in found)), None):
        return own
    if (names := unlisted_names(recipe)) and not workspace.trust:
        raise InputError(
            f"The dataset {first.name} names what agentctl does not know to be safe: "
            f"{', '.join(names)}.\nIf you trust its author with this machine, add --trust. "
            "Or name the env with --env, or train without one with --env none."
        )
    return recipe


def _source_run(reader: DatasetReader) -> str | None:
    """The run that wrote it, unless it has been edited since."""
    own = reader.metadata.get(OWN_ENTRY)
    if not isinstance(own, dict) or own.get("sha256") != reader.content.sha256:
        return None
    return own["run"] if re.fullmatch(RUN_ID, str(own.get("run"))) else None


def _own_recipe(workspace: Workspace, dataset: Dataset, recipe: EnvRecipe) -> EnvRecipe | None:
    """The recipe with its secrets, if a run of the user's own has played it for the dataset."""
    run = get_runs(workspace.store, [dataset.source_run or ""]).get(dataset.source_run or "")
    if not (run and run.is_trusted and run.type == "evaluate" and run.spec):
        return None
    own = parse_spec(run.type, run.spec).environment.as_named
    return own if own.identifier == recipe.identifier else None
