"""The training job: what every training does, whatever its experience comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from agentctl.agents.engines.base import Engine
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.compiler.waiting import reporting_compiles
from agentctl.agents.engines.fast.loop import Collector, FastEngine
from agentctl.agents.engines.fast.versions import version_notices
from agentctl.agents.envs.state.module_state import module_state
from agentctl.agents.errors import Miscompiled
from agentctl.agents.events import Emit, Notice, ShouldStop, StartedOver
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.scores import check_score_keys
from agentctl.agents.jobs.training_loop import Resume, TrainingLoop
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.callbacks import UserCallbacks
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.agents.specs.env_engines import PYTHON
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec


class TrainingJob(ABC):
    """One training. Building it checks the request, and raises SpecError for what is wrong.

    Run it next, without drawing from a global random generator in between. A subclass makes the
    models and the collector for one source of experience.
    """

    placement: Placement

    def __init__(self, spec: TrainSpec, checkpoint_folder: Path | None) -> None:
        check_score_keys(spec)
        self._checkpoint_folder = checkpoint_folder
        self._prepare(spec)

    def _prepare(self, spec: TrainSpec) -> None:
        self.spec, self.metrics = spec, MetricsLogger()
        self.notices: list[str] = []
        self.user_callbacks = UserCallbacks([])
        # What has to be closed, however the job ends.
        self.resources = ExitStack()
        self._resume: Resume | None = None
        module_state().start_training()
        with self.resources:
            source = SavedCheckpoint.of_input(spec.model_input, self._checkpoint_folder)
            lost = self.set_up(source)
            if source and spec.resume:
                self.metrics.load_state(source.metrics_state())
                if source.resume_state:
                    self._resume = Resume(source, source.resume_state, list(dict.fromkeys(lost)))
            self.resources = self.resources.pop_all()
        self.notices += version_notices(self.placement.engine, spec.agent.algo)
        self.notices = list(dict.fromkeys(self.notices))

    @abstractmethod
    def set_up(self, source: SavedCheckpoint | None) -> list[str]:
        """Makes the models, loads `source` into them, and sets `placement`.

        Returns what a resume cannot restore.
        """

    @abstractmethod
    def start(self, emit: Emit, should_stop: ShouldStop) -> tuple[LoopContext, Engine]:
        """Returns what the loop runs. The first weights are drawn here, and kernels compiled."""

    @property
    def is_exact_resume(self) -> bool:
        """Whether the loop will take up a stopped run's episodes and generators."""
        return self._resume is not None

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        for text in self.notices:
            emit(Notice(text))
        try:
            self.train(folder, emit, should_stop)
        except Miscompiled as difference:
            # The model has learned from those steps, so only the start is known to be good.
            emit(StartedOver())
            text = f"{difference} So the training has started over, with the env in Python."
            if self.spec.resume:
                text += (
                    f" It went back only to step {self.spec.first_step:,}, where it was resumed. "
                    "To be sure of the steps before, train anew with --env-engine python."
                )
            emit(Notice(text))
            self.close()
            self._prepare(replace(self.spec, env_engine=PYTHON))
            self.train(folder, emit, should_stop)

    def train(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        """Runs the loop once."""
        with using_threads(self.placement.threads), reporting_compiles(emit, should_stop):
            context, engine = self.start(emit, should_stop)
            TrainingLoop(context, engine, self._resume, folder, emit, should_stop).run()

    def close(self) -> None:
        self.resources.close()

    def fast_engine(self, make_collector: Callable[[], Collector]) -> FastEngine:
        """Returns the fast engine on a new collector, whose programs share the job's threads."""
        with sharing_work(pool := ThreadPool(self.placement.threads)):
            return FastEngine(make_collector(), pool, self.user_callbacks)
