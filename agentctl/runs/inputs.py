"""A run's inputs beside its model input: pins opponents, and finds them and datasets again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.multi_agent import NONE, RANDOM, Opponent, split_opponent
from agentctl.agents.specs.offline import OfflineSpec
from agentctl.agents.specs.training import Spec
from agentctl.runs.references import find_model, pinned_model
from agentctl.runs.trust import require_trust
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.types import DATASET, OPPONENT, Input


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
        model = find_model(workspace.store, name or who, checkpoint if name else None)
        # Its env is never made, so only its agent's half can run any code.
        if names := unlisted_names(model.spec.agent):
            require_trust(model.run, is_given=workspace.trust, names=names)
        pinned[text] = Opponent(pattern, model.pinned, model.spec.agent)
        remarks.append(model.choice.replace("Using", "Playing against", 1))
    return pinned, remarks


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
