"""Runs SB3's own `learn` with its rollouts and updates on kernels, while that is faithful."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import obs_as_tensor

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.accelerated import handover
from agentctl.agents.engines.accelerated.obstacles import learning_obstacle
from agentctl.agents.engines.accelerated.off_policy import OffPolicyKernels
from agentctl.agents.engines.accelerated.on_policy import OnPolicyKernels
from agentctl.agents.engines.accelerated.parts import JobParts, Rollout, Watcher, audience_of
from agentctl.agents.engines.accelerated.predict import predicting_with_sb3
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.obstacles import engine_obstacle
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.instrumentation import unwrap_methods
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.selection import choose
from agentctl.agents.errors import Diverged, Stopped, describe
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.sb3.hyperparameters import known_base
from agentctl.agents.sb3.machine.devices import choose_threads
from agentctl.agents.specs.algorithms import ALGORITHMS


class Accelerator:
    """A context for one `learn` of a model, which replaces its `collect_rollouts` and `train`.

    The model is true whenever anything looks at it, so either method can be SB3's own again at any
    step. A change to its settings has the programs recorded anew.
    """

    watcher: Watcher | None = None

    def __init__(self, model: Any, requested: str = "auto", job: JobParts | None = None) -> None:
        self._model, self._requested, self._job = model, requested, job
        self._algo = known_base(type(model)) or type(model).__name__
        self._kernels: OnPolicyKernels | OffPolicyKernels | None = None
        self._resources = ExitStack()
        self._callback: Any = None
        self._has_trained_last = False
        # Takes the reason, if SB3's code has to go on in the middle of the training.
        self.on_fallback: Callable[[str], None] = lambda reason: None

    def __enter__(self) -> Self:
        model = self._model
        with self._resources as resources:
            obstacle = None if self._requested == "stock" else self._obstacle()
            self._collect_with_sb3 = _own_method(model, "collect_rollouts")
            self._train_with_sb3 = _own_method(model, "train")
            resources.enter_context(internals.replacing_methods(model, self._methods()))
            resources.callback(self._release)
            if self._requested != "stock":
                obstacle = obstacle or self._record()
            self.choice = choose(self._requested, obstacle)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def fall_back(self, reason: str) -> None:
        """Leaves the rest of the training to SB3's code."""
        self._release()
        self.on_fallback(reason)

    def _methods(self) -> dict[str, Callable[..., Any]]:
        if not hasattr(self._model, "collect_rollouts"):
            return {}
        if not hasattr(self._model, internals.SAMPLE_ACTION):
            return {"collect_rollouts": self._collect_on_policy, "train": self._train_on_policy}
        sample_action = _own_method(self._model, internals.SAMPLE_ACTION)
        return {
            "collect_rollouts": self._collect_off_policy,
            "train": self._train_off_policy,
            internals.SAMPLE_ACTION: predicting_with_sb3()(sample_action),
        }

    def _obstacle(self) -> str | None:
        return learning_obstacle(self._algo, self._model) or engine_obstacle()

    def _record(self) -> str | None:
        """Records the programs for the model as it is now, or returns why that cannot be done."""
        model, kind, job = self._model, FAST_ALGORITHMS[self._algo], self._job
        job = job or _parts_for_a_script(model)
        self._threads = pool = ThreadPool(job.threads)
        try:
            with sharing_work(pool):
                if issubclass(kind, OnPolicyLearner):
                    self._kernels = OnPolicyKernels(model, kind, job)
                else:
                    assert issubclass(kind, OffPolicyLearner)
                    self._kernels = OffPolicyKernels(model, kind, job)
        except Stopped:
            raise
        except Exception as error:
            self._unwrap_buffer()
            return f"cannot take the model as it is ({describe(error).rstrip('.')})"
        if obstacle := self._kernels.link.obstacle():
            self._release()
            return obstacle
        self._kernels.link.follow()
        self._kernels.learner.wake = pool.wake
        pool.start()
        return None

    def _follow(self) -> Any:
        """Returns the kernels for the model as it is now, or None if SB3's code has to go on."""
        if kernels := self._kernels:
            link = kernels.link
            if not (link.follow() and link.has_same_settings()):
                self._release()
                if obstacle := self._obstacle() or self._record():
                    self.on_fallback(f"the fast engine {obstacle}")
        return self._kernels

    def _release(self) -> None:
        kernels, self._kernels, model = self._kernels, None, self._model
        if not kernels:
            return
        kernels.link.release()
        self._threads.close()
        self._unwrap_buffer()
        if self._has_trained_last:
            model.policy.set_training_mode(True)
        if model.use_sde:
            # SB3 leaves the noise of its last draw with the policy, for `predict` to use.
            with torch.random.fork_rng(devices=[]):
                getattr(model, "actor", model.policy).reset_noise(model.n_envs)

    def _unwrap_buffer(self) -> None:
        if self._job and (buffer := getattr(self._model, "replay_buffer", None)):
            unwrap_methods(buffer)

    def _begin(self, names: dict[str, Any]) -> Rollout:
        self._has_trained_last = False
        if (callback := names["callback"]) is not self._callback:
            self._callback, self._audience = callback, audience_of(callback)
            self._follow()
        if self._model.policy.training:
            self._model.policy.set_training_mode(False)
        if self.watcher:
            self.watcher.rollout_began()
        callback.on_rollout_start()
        return Rollout(names, self.watcher, *self._audience)

    def _end(self, rollout: Rollout) -> None:
        if self.watcher:
            self.watcher.rollout_ended()
        rollout.names["callback"].on_rollout_end()

    def _collect(self, rollout: Rollout, is_whole: Callable[[], bool]) -> bool:
        """Collects on kernels for as long as they can follow. Returns whether that was all."""
        # Where nothing can meddle, the look at the model before each update is enough.
        kernels = None if rollout.may_meddle else self._kernels
        kernels = kernels if kernels and kernels.link.watch.is_set else self._follow()
        try:
            while kernels and not kernels.collect(rollout):
                kernels = None if is_whole() else self._follow()
        except Diverged:
            # SB3 has its own way to meet NaN, which is mostly an error.
            return False
        return bool(kernels) or is_whole()

    def _sb3s_rollout(self, *args: Any, **kwargs: Any) -> Any:
        if self.watcher and "callback" in kwargs:
            kwargs["callback"] = handover.WatchedCallback(kwargs["callback"], self.watcher)
        elif self.watcher and len(args) > 1:
            args = args[0], handover.WatchedCallback(args[1], self.watcher), *args[2:]
        return self._collect_with_sb3(*args, **kwargs)

    def _collect_on_policy(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        names = _on_policy_names(*args, **kwargs) if self._kernels else {}
        if not (names and _is_usual(model, names, "rollout_buffer")):
            return self._sb3s_rollout(*args, **kwargs)
        if not ALGORITHMS[self._algo].uses_masks:
            del names["use_masking"]
        buffer, callback, size = names["rollout_buffer"], names["callback"], model.n_steps
        if names["n_rollout_steps"] != size or (names.get("use_masking") and not _has_masks(model)):
            return self._sb3s_rollout(*args, **kwargs)
        buffer.reset()
        rollout = self._begin(names)
        if not self._collect(rollout, lambda: rollout.steps == size):
            return handover.finish_on_policy(self._collect_with_sb3, rollout)
        if rollout.is_stopped:
            return False
        values = self._estimate_advantages(buffer)
        if rollout.is_heard:
            callback.update_locals(names | {"n_steps": size, "values": torch.as_tensor(values)})
        self._end(rollout)
        return True

    def _estimate_advantages(self, buffer: Any) -> Any:
        """Fills in the buffer's advantages and returns, and gives the last observations' values."""
        model = self._model
        is_usual = buffer is model.rollout_buffer
        is_usual = is_usual and (buffer.gamma, buffer.gae_lambda) == (model.gamma, model.gae_lambda)
        if is_usual and (kernels := self._follow()):
            try:
                return kernels.estimate_advantages(buffer)
            except Diverged:
                pass  # A callback may yet repair the rollout.
        with torch.no_grad():
            last_obs = obs_as_tensor(internals.last_obs(model), model.device)
            values = model.policy.predict_values(last_obs)
        buffer.compute_returns_and_advantage(values, internals.last_episode_starts(model))
        return values

    def _collect_off_policy(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        names = _off_policy_names(*args, **kwargs) if self._kernels else {}
        if not (names and _is_usual(model, names, "replay_buffer")):
            return self._sb3s_rollout(*args, **kwargs)
        (size, unit), n_envs = names["train_freq"], model.n_envs
        counts_steps = unit is TrainFrequencyUnit.STEP
        explores_as_set = names["action_noise"] is model.action_noise
        explores_as_set = explores_as_set and names["learning_starts"] == model.learning_starts
        if not (size > 0 and (counts_steps or n_envs == 1) and explores_as_set):
            return self._sb3s_rollout(*args, **kwargs)
        rollout = self._begin(names)
        if not self._collect(
            rollout, lambda: (rollout.steps if counts_steps else rollout.episodes) >= size
        ):
            return handover.finish_off_policy(self._collect_with_sb3, rollout)
        if not rollout.is_stopped:
            self._end(rollout)
        return RolloutReturn(rollout.steps * n_envs, rollout.episodes, not rollout.is_stopped)

    def _train_on_policy(self, *args: Any, **kwargs: Any) -> Any:
        is_usual = self._kernels and not (args or kwargs) and self._model.rollout_buffer.full
        return None if is_usual and self._train() else self._train_with_sb3(*args, **kwargs)

    def _train_off_policy(self, *args: Any, **kwargs: Any) -> Any:
        is_usual = self._kernels and kwargs.keys() == {"gradient_steps", "batch_size"}
        is_usual = is_usual and kwargs["batch_size"] == self._model.batch_size
        if is_usual and self._model.replay_buffer.size() and self._train(kwargs["gradient_steps"]):
            return None
        return self._train_with_sb3(*args, **kwargs)

    def _train(self, *gradient_steps: int) -> bool:
        """Makes an update on kernels, and returns whether they could."""
        if not (kernels := self._follow()):
            return False
        try:
            kernels.train(*gradient_steps)
        except Diverged:
            if self._job:
                raise
            return False
        self._has_trained_last = True
        return True


def _own_method(model: Any, name: str) -> Callable[..., Any]:
    """Returns what calls the model's method as if we were absent, also if it is patched later."""
    own = vars(model).get(name)
    return own or (lambda *args, **kwargs: getattr(type(model), name)(model, *args, **kwargs))


def _on_policy_names(
    env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int, use_masking: bool = True
) -> dict[str, Any]:
    return dict(locals())


def _off_policy_names(
    env: Any,
    callback: Any,
    train_freq: TrainFreq,
    replay_buffer: Any,
    action_noise: Any = None,
    learning_starts: int = 0,
    log_interval: int | None = None,
) -> dict[str, Any]:
    return dict(locals())


def _is_usual(model: Any, names: dict[str, Any], buffer: str) -> bool:
    """Whether a rollout is asked for as `learn` does, with the model's own envs and buffer."""
    names["self"] = model
    return names["env"] is model.env and names[buffer] is getattr(model, buffer)


def _has_masks(model: Any) -> bool:
    from sb3_contrib.common.maskable.utils import is_masking_supported

    return is_masking_supported(model.env)


def _parts_for_a_script(model: Any) -> JobParts:
    """Returns a meter that nobody reads, and no more threads than the script has given torch."""
    metrics, buffer = MetricsLogger(), getattr(model, "replay_buffer", None)
    spaces = model.observation_space, model.action_space
    context = Context(*spaces, model.n_envs, model.gamma, None, training=True, metrics=metrics)
    replay = None if buffer is None else ReplayMeter(buffer, metrics)
    meter = LearnerMeter([PolicyParts(model, Pipelines((), context))], metrics, replay)
    threads = min(choose_threads("auto", "auto", model), torch.get_num_threads())
    return JobParts(meter, threads, is_measured=False)
