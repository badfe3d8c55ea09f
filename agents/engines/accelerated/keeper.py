"""Keeps a model's programs in step with it: records them, does so again, or gives them up."""

from collections.abc import Callable
from typing import Any

import torch

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.accelerated.obstacles import FROZEN, learning_obstacle
from agentctl.agents.engines.accelerated.off_policy import OffPolicyKernels
from agentctl.agents.engines.accelerated.on_policy import OnPolicyKernels
from agentctl.agents.engines.accelerated.parts import JobParts
from agentctl.agents.engines.accelerated.snapshots import Surroundings
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.obstacles import engine_obstacle
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.instrumentation import unwrap_methods
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.errors import Stopped, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.sb3.hyperparameters import known_base
from agentctl.agents.sb3.machine.devices import choose_threads

# Recording the programs takes about as long as SB3 needs for so many gradient steps.
GRADIENT_STEPS_PER_RECORDING = 5
# A run may record so many times beyond what its gradient steps have made up for.
FREE_RECORDINGS = 8


class KernelKeeper:
    """The kernels of one model. `kernels` is None wherever SB3's code has to do the work."""

    def __init__(
        self, model: Any, job: JobParts | None, on_end: Callable[[str], None], *, must_pay: bool
    ) -> None:
        """`on_end` takes the reason, if it has to give up after its start."""
        self._must_pay = must_pay
        self._model, self._job, self._on_end = model, job, on_end
        self.algo = known_base(type(model)) or type(model).__name__
        self.kernels: Any = None
        self.gradient_steps = self._recordings = 0

    def obstacle(self) -> str | None:
        return (
            learning_obstacle(self.algo, self._model, must_pay=self._must_pay) or engine_obstacle()
        )

    def record(self) -> str | None:
        """Records the programs for the model as it is now, or returns why that cannot be done."""
        model, kind = self._model, FAST_ALGORITHMS[self.algo]
        job = self._job or _parts_for_a_script(model)
        self._threads = pool = ThreadPool(job.threads)
        try:
            with sharing_work(pool):
                if issubclass(kind, OnPolicyLearner):
                    self.kernels = OnPolicyKernels(model, kind, job)
                else:
                    assert issubclass(kind, OffPolicyLearner)
                    self.kernels = OffPolicyKernels(model, kind, job)
        except Stopped:
            raise
        except (Exception, Unsupported) as error:
            self._unwrap_buffer()
            return f"cannot take the model as it is ({describe(error).rstrip('.')})"
        if obstacle := self.kernels.link.start():
            self.release()
            return str(obstacle)
        self.kernels.learner.wake, self._surroundings = pool.wake, Surroundings(model)
        pool.start()
        return None

    def follow(self, *, with_code: bool = False) -> Any:
        """Returns the kernels for the model as it is now. `with_code` also looks for patches."""
        if not (kernels := self.kernels):
            return None
        obstacle, link = None, kernels.link
        if with_code and not self._surroundings.holds():
            obstacle, self._surroundings = self.obstacle(), Surroundings(self._model)
        if obstacle or not (link.follow() and link.has_same_settings()):
            # A resume would learn of that only after it has chosen its engine.
            obstacle = obstacle or (FROZEN if link.obstacle() == FROZEN else None)
            self.release()
            self._recordings += 1
            earned = self.gradient_steps // GRADIENT_STEPS_PER_RECORDING
            if self._recordings > FREE_RECORDINGS + earned:
                obstacle = obstacle or "would be slower under settings that change so often"
            if obstacle := obstacle or self.obstacle() or self.record():
                self._on_end(f"the fast engine {obstacle}")
        return self.kernels

    def release(self) -> None:
        """Leaves the model up to date, and to SB3's code."""
        kernels, self.kernels = self.kernels, None
        if kernels:
            kernels.link.watch.spring()
            self._threads.close()
            self._unwrap_buffer()
            self.show_noise()

    def show_noise(self) -> None:
        """Gives a policy with gSDE noise of its present size, which `predict` may use."""
        if (model := self._model).use_sde:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                getattr(model, "actor", model.policy).reset_noise(model.n_envs)

    def _unwrap_buffer(self) -> None:
        if self._job and (buffer := getattr(self._model, "replay_buffer", None)):
            unwrap_methods(buffer)


def _parts_for_a_script(model: Any) -> JobParts:
    """Returns a meter that nobody reads, and no more threads than the script has given torch."""
    metrics, buffer = MetricsLogger(), getattr(model, "replay_buffer", None)
    spaces = model.observation_space, model.action_space
    context = Context(*spaces, model.n_envs, model.gamma, None, training=True, metrics=metrics)
    replay = None if buffer is None else ReplayMeter(buffer, metrics)
    meter = LearnerMeter([PolicyParts(model, Pipelines((), context))], metrics, replay)
    threads = min(choose_threads("auto", "auto", model), torch.get_num_threads())
    return JobParts(meter, threads, is_measured=False)
