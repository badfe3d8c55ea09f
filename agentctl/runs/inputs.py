"""A run's inputs beside its model input: pins opponents, and finds them and datasets again."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.multi_agent import NONE, RANDOM, Opponent, split_opponent
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.training import Spec
from agentctl.errors import InputError, UnknownRunError
from agentctl.runs.references import Model, find_model, find_run, pinned_model
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.types import DATASET, OPPONENT, Input

# A baseline of the user's, as in `rules.corner` or `rules.Search(depth=2)`.
_CALLED = re.compile(r"[A-Za-z_]\w*([.:][A-Za-z_]\w*)+(\(|$)")


def pin_opponents(
    workspace: Workspace, settings: Mapping[str, Any], inherited: Sequence[Opponent] = ()
) -> tuple[dict[str, Opponent], list[str]]:
    """The opponents of the settings by their text, and how their models were picked.

    One that is `inherited` stays as it was, though its checkpoint may have another name by now.
    """
    pinned, remarks = {str(opponent): opponent for opponent in inherited}, []
    for text in settings.get("opponents", ()):
        pattern, who = split_opponent(text)
        if text in pinned or who in (RANDOM, NONE):
            continue
        name, _, checkpoint = who.rpartition("@")
        model = _opposing_model(workspace.store, name or who, checkpoint if name else None)
        # Its env is never made, so only its agent's half can run any code.
        if names := unlisted_names(model.spec.agent):
            require_trust(model.run, is_given=workspace.trust, names=names)
        pinned[text] = Opponent(pattern, model.pinned, model.spec.agent)
        remarks.append(model.choice.replace("Using", "Playing against", 1))
    return pinned, remarks


def _opposing_model(store: Store, name: str, checkpoint: str | None) -> Model:
    """Returns the model of that name. A refusal of a baseline says how to play against one."""
    try:
        return find_model(store, name, checkpoint)
    except InputError as error:
        if isinstance(error, UnknownRunError):
            is_baseline = name == "greedy" or bool(_CALLED.match(name))
        else:
            run = find_run(store, name)
            is_baseline = run.type == "evaluate" and not run.model_input_run
        if not is_baseline:
            raise
        raise InputError(
            f"An opponent is random or a trained run, and {name} is neither. To match a baseline "
            "with a model, swap them: agentctl eval --baseline NAME --env ENV --opponent RUN"
        ) from None


def input_folders(store: Store, spec: Spec) -> dict[str, Path]:
    """The folder of each input beside the model input, by its hash."""
    models = (opponent.model for opponent in spec.opponents if opponent.model)
    folders = {model.sha256: pinned_model(store, model).checkpoint.path for model in models}
    if isinstance(spec, OfflineSpec):
        from agentctl.agents.datasets.locations import locate

        folders |= {data.sha256: locate(data, [store.folder.parent]) for data in spec.datasets}
    return folders


def inputs_of(spec: Spec) -> tuple[Input, ...]:
    models = (opponent.model for opponent in spec.opponents if opponent.model)
    inputs = {model.sha256: Input(OPPONENT, model.sha256, model.run) for model in models}
    for data in spec.datasets if isinstance(spec, OfflineSpec) else ():
        inputs[data.sha256] = Input(DATASET, data.sha256, data.source_run)
    return tuple(inputs[sha256] for sha256 in sorted(inputs))
