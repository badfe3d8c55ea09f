"""Records a script's call of `evaluate_policy`, outside any `learn`, as an evaluate run."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from torch import nn

from agentctl.agents.events import MetricsReported
from agentctl.agents.jobs.scripts.monitor import evaluation_events
from agentctl.agents.sb3.introspection import env_id_of
from agentctl.runs.recorder import Recorder
from agentctl.runs.scripts.requests import Recording
from agentctl.runs.scripts.weights import model_with_weights
from agentctl.runs.workspace import open_workspace
from agentctl.store.types import RunFacts
from agentctl.system.provenance import gather_provenance


def record_evaluation(
    recording: Recording, model: Any, env: Any, rewards: Sequence[float], lengths: Sequence[int]
) -> None:
    """The run has no protocol and no `mean_reward`, so nothing ranks or pools it."""
    policy = getattr(model, "policy", model)
    with open_workspace(recording.store) as workspace:
        store = workspace.store
        source = model_with_weights(store, policy) if isinstance(policy, nn.Module) else None
        facts = RunFacts(
            # The name is for the trainings.
            **asdict(replace(recording, name=None).labels(store)),
            type="evaluate",
            env=env_id_of(env),
            algo=source.run.algo if source else type(model).__name__.lower(),
            model_input_run=source.run.id if source else None,
            input_checkpoint=source.checkpoint.name if source else None,
            input_sha256=source.checkpoint.sha256 if source else None,
            provenance=gather_provenance() | recording.provenance,
        )
        step = source.checkpoint.step if source else int(getattr(model, "num_timesteps", 0))
        episodes, values = evaluation_events(step, rewards, lengths)
        recorder = Recorder(store, facts)
        recorder.writer.step_count = sum(episode.length for episode in episodes)
        for episode in episodes:
            recorder.emit(episode)
        recorder.emit(MetricsReported(step, values, {}))
        recorder.end("finished")
