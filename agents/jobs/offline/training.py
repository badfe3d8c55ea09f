"""The job that learns from datasets: a table of their steps, and the loop that all jobs use."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from agentctl.agents.collectors.dataset.collector import DatasetCollector
from agentctl.agents.collectors.dataset.playback import (
    as_the_model_sees,
    check_reversible,
    fit_connectors,
)
from agentctl.agents.datasets.reader import Episode, open_dataset
from agentctl.agents.engines.base import Engine
from agentctl.agents.engines.fast.buffers.table import Batches, Table, check_size
from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.compiler.waiting import check_for_stop
from agentctl.agents.engines.fast.learners.offline import LEARNERS, OfflineLearner
from agentctl.agents.engines.fast.networks.initial_weights import reinitialize
from agentctl.agents.engines.fast.obstacles import training_obstacle
from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.envs.state.plain_state import capture, put_back
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, ShouldStop
from agentctl.agents.jobs.evaluation import EvaluationJob
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.offline.resolution import common_spaces
from agentctl.agents.jobs.resumption import Findings, TrainingState
from agentctl.agents.jobs.survey import survey
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import PolicyParts, SavedCheckpoint
from agentctl.agents.sb3.machine.devices import choose_device, choose_threads, using_threads
from agentctl.agents.sb3.models import build_model, build_pipelines, stand_in_envs
from agentctl.agents.sb3.restore import load_networks, resume_from
from agentctl.agents.sb3.spaces import fit_to_model
from agentctl.agents.specs.offline import NO_ENV, OfflineSpec
from agentctl.agents.specs.recipes import Placement


class OfflineTraining(TrainingJob):
    """The training on datasets, whose folders are in `inputs`."""

    spec: OfflineSpec

    def __init__(
        self, spec: OfflineSpec, checkpoint_folder: Path | None, inputs: Mapping[str, Path]
    ) -> None:
        self._kind, self._inputs = LEARNERS[spec.algo], inputs
        super().__init__(spec, checkpoint_folder)

    def set_up(self, source: SavedCheckpoint | None) -> list[str]:
        spec, inputs = self.spec, self._inputs
        self._readers = [open_dataset(inputs[d.sha256], d.name) for d in spec.datasets]
        for reader, dataset in zip(self._readers, spec.datasets, strict=True):
            if reader.content.sha256 != dataset.sha256:
                raise reader.error("has changed since the run was planned")
        spaces = common_spaces(spec.environment, self._readers)
        # Their timers would count the reading of the data as sampling.
        self._pipelines = pipelines = build_pipelines(
            spec.agent, spaces, 1, spec.time_limit, MetricsLogger(), training=True
        )
        check_reversible(pipelines)
        self._source = source
        if source:
            fit_to_model(pipelines, source.spaces, f"the dataset {self._readers[0].name}")
        self._lengths = [n for reader in self._readers for n in reader.content.lengths if n]
        seed_global_generators(spec.seed or 0)
        with using_threads(1):
            envs = stand_in_envs(spec.agent, pipelines)
            self.model = build_model(spec.agent, envs, "cpu", seed=spec.seed or 0)
        self._check_engine()
        sizes = spec.logged_steps, len(self._lengths)
        check_size(*sizes, pipelines.observation_space, pipelines.action_space)
        threads = choose_threads(spec.threads, spec.engine, self.model)
        self.placement = Placement("fast", "cpu", threads, None, kernels_version("fast"))
        self.notices += [
            f"The model does not see {key!r} of the dataset {reader.name}, which is no array."
            for reader in self._readers
            for key in reader.dropped_keys
        ]
        env = spec.environment
        has_choices = env.id != NO_ENV and not isinstance(spaces.action_space, Box)
        if has_choices and survey(env, env.facts).has_masks:
            self.notices.append(f"{spec.algo} ignores the env's action masks: a dataset has none.")
        if source:
            load_networks(self.model, source)
        if source and spec.resume:
            resume_from(self.model, source)
        return []

    def start(self, emit: Emit, should_stop: ShouldStop) -> tuple[LoopContext, Engine]:
        spec, model, metrics = self.spec, self.model, self.metrics
        with using_threads(1):
            table = self.build_table()
            if not spec.model_input:
                reinitialize(model)
                self._kind.initialize(model, table)
        engine = self.fast_engine(partial(self._make_collector, table))
        policies = [PolicyParts(model, self._pipelines)]
        context = LoopContext(
            spec,
            policies,
            metrics,
            LearnerMeter(policies, metrics, None, steps_envs=False),
            [],
            _OfflineState(spec, self.placement, self._learner),
            lambda evaluation, trained: EvaluationJob(evaluation, trained[""]),
            self.user_callbacks,
            self._collector.validate,
        )
        return context, engine

    def _make_collector(self, table: Table) -> DatasetCollector:
        spec = self.spec
        self._learner = learner = self._kind(self.model, spec.steps, spec.own_settings)
        batches = Batches(table, learner.batch)
        self._collector = DatasetCollector(spec, self.metrics, learner, batches)
        return self._collector

    def build_table(self) -> Table:
        """Reads the data. The seed decides which episodes are held out."""
        spec, kind, count = self.spec, self._kind, len(self._lengths)
        order = np.random.RandomState(spec.seed or 0).permutation(count)
        fit_connectors(self._pipelines, self._episodes())
        if self._source:
            # Its weights are used to these statistics, whatever the data's are.
            self._pipelines.load_state(self._source.connector_state())
        seen = as_the_model_sees(self._pipelines, self._episodes())
        return Table(
            self.model,
            (kind.prepared(self.model, episode) for episode in seen),
            self._lengths,
            order < spec.held_out_episodes,
            whole_returns=kind.WHOLE_RETURNS,
        )

    def _episodes(self) -> Iterator[Episode]:
        for reader in self._readers:
            for episode in reader.episodes():
                check_for_stop()
                if len(episode.rewards):
                    yield episode

    def _check_engine(self) -> None:
        spec = self.spec
        obstacle = training_obstacle(spec.agent, self.model) or compiler_obstacle()
        if spec.device != "auto" and choose_device(spec.device, spec.agent.policy) != "cpu":
            obstacle = f"runs on the CPU, not on {spec.device}"
        if obstacle:
            raise SpecError(f"Offline training needs the fast engine, which {obstacle}.")


class _OfflineState(TrainingState):
    """The optimizers, which the model's own file leaves out."""

    def __init__(self, spec: OfflineSpec, placement: Placement, learner: OfflineLearner) -> None:
        super().__init__(spec, placement)
        self._arrays = [
            array for optimizer in learner.optimizers for array in optimizer.state_arrays()
        ]

    def _save(self) -> dict[str, Any]:
        return {"optimizers": capture(self._arrays)}

    def _restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        findings: Findings,
        *,
        has_ended: bool,
    ) -> bool:
        for array, values in zip(self._arrays, put_back(saved["optimizers"]), strict=True):
            array[...] = values
        findings.restored.append("the optimizers")
        return True

    def _start_new_episodes(self, seed: int) -> None:
        pass
