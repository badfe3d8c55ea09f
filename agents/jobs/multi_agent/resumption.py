"""Saves all that a training of several agents holds beside its weights, and puts it back."""

from collections.abc import Mapping
from typing import Any

from agentctl.agents.collectors.seats.collector import SeatCollector
from agentctl.agents.envs.state.plain_state import NotPlain
from agentctl.agents.jobs.resumption import Findings, TrainingState
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec


class MultiAgentState(TrainingState):
    """What the connectors have learnt is in the checkpoint's files, and is loaded with those."""

    def __init__(self, spec: TrainSpec, collector: SeatCollector, placement: Placement) -> None:
        super().__init__(spec, placement)
        self._collector = collector

    def _save(self) -> dict[str, Any]:
        try:
            episodes = self._collector.save()
        except NotPlain:
            episodes = None
        return {"past": self._collector.past.state(), "episodes": episodes}

    def _restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        findings: Findings,
        *,
        has_ended: bool,
    ) -> bool:
        collector, episodes = self._collector, saved["episodes"]
        collector.past.load_state(saved["past"])
        if has_ended:
            return False
        may_go_on = saved["is_between_rollouts"]
        results = collector.restore_envs(episodes) if episodes and may_go_on else []
        if not findings.add_envs(results, self._spec.agent.n_envs, may_go_on=may_go_on):
            return False
        collector.restore_episodes(episodes)
        findings.restored.append("each agent's connectors and unfinished transitions")
        return True

    def _start_new_episodes(self, seed: int) -> None:
        self._collector.start_anew(seed)
