"""The fast engine on env runners, under callbacks that may look at the model and change it."""

from collections.abc import Callable
from typing import Any

from agentctl.agents.collectors.runners.collector import RunnerCollector
from agentctl.agents.engines.accelerated.link import ModelLink
from agentctl.agents.engines.accelerated.obstacles import learning_obstacle
from agentctl.agents.engines.accelerated.parts import log_update
from agentctl.agents.engines.accelerated.rollout_table import RolloutTable
from agentctl.agents.engines.accelerated.snapshots import Surroundings
from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.fast.compiler.threads import ThreadPool
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.loop import Collector, FastEngine
from agentctl.agents.errors import SpecError

# An on-policy learner has these only in the programs of its updates, which it can record again.
_OF_THE_LOSS = frozenset({"ent_coef", "vf_coef", "max_grad_norm", "normalize_advantage"})


class LinkedEngine(FastEngine):
    """Shows callbacks a true model, and takes up their changes to it.

    SB3's code cannot take over from runners, so a change that kernels cannot follow is an error.
    """

    def __init__(self, collector: Collector, pool: ThreadPool, context: TrainingContext) -> None:
        super().__init__(collector, pool, context.user_callbacks)
        self._spec, self._model, (self._learner,) = context.spec, context.model, collector.learners
        self._link, self._surroundings = ModelLink(self._learner), Surroundings(self._model)
        if obstacle := self._link.start():
            raise self._refusal(obstacle)
        if isinstance(self._learner, OnPolicyLearner):
            self._table = RolloutTable(self._learner.networks)
        context.user_callbacks.around = self._around

    def sync_to_torch(self) -> None:
        """Does nothing, since the link does it at the first use of a tensor."""

    def _update(self) -> None:
        super()._update()
        self._link.changed()
        log_update(self._model, self._learner.logged())

    def _around(self, event: Callable[[], Any], *, ends_rollout: bool = False) -> Any:
        link = self._link
        # Once a tensor has been used, the model is the newer, as after a resume.
        if link.watch.is_set:
            link.changed()
        if ends_rollout and isinstance(collector := self.collector, RunnerCollector):
            result = self._with_rollout(event, collector)
        else:
            result = event()
        if not self._surroundings.holds():
            self._surroundings = Surroundings(self._model)
            if obstacle := learning_obstacle(self._spec.agent.algo, self._model):
                raise self._refusal(obstacle)
        if not (link.follow() or link.follow_optimizers()):
            obstacle = learning_obstacle(self._spec.agent.algo, self._model) or link.obstacle()
            raise self._refusal(obstacle or "cannot follow a part of the model that was replaced")
        if names := link.changed_settings():
            if not (isinstance(self._learner, OnPolicyLearner) and _OF_THE_LOSS.issuperset(names)):
                raise self._refusal(f"cannot follow a change of {', '.join(names)}")
            self._learner.record_again()
            link.note_settings()
        link.changed()
        return result

    def _with_rollout(self, event: Callable[[], Any], collector: RunnerCollector) -> Any:
        """Calls the callbacks with the rollout in SB3's buffer, and takes back their edits."""
        assert isinstance(self._learner, OnPolicyLearner)
        buffer, rows = self._model.rollout_buffer, self._learner.networks.rollout.rows
        self._table.show_in(buffer, collector.dones)
        before, result = rows.copy(), event()
        self._table.take_from(buffer)
        if collector.is_ahead and rows.tobytes() != before.tobytes():
            raise self._refusal("has learnt from a rollout before a callback can edit it")
        return result

    def _refusal(self, obstacle: str) -> SpecError:
        return SpecError(
            f"With {self._spec.runner_flag}, SB3's code cannot take over from the fast engine, "
            f"which {obstacle}. Use --subprocess in its place."
        )
