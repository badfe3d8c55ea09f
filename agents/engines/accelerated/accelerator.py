"""Runs SB3's own `learn` with its rollouts and updates on kernels, while that is faithful."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import obs_as_tensor

from agentctl.agents.engines.accelerated import handover
from agentctl.agents.engines.accelerated.keeper import GRADIENT_STEPS_PER_RECORDING, KernelKeeper
from agentctl.agents.engines.accelerated.parts import JobParts, Rollout, Watcher, audience_of
from agentctl.agents.engines.accelerated.predict import predicting_with_sb3
from agentctl.agents.engines.selection import choose
from agentctl.agents.errors import Diverged
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.model_classes import is_recurrent
from agentctl.agents.specs.algorithms import ALGORITHMS

# A policy with gSDE gets new noise for the `predict` of callbacks after so many steps.
NOISE_SHOWN_EVERY = 256
# SB3 takes as long for so many steps of an env as for one gradient step.
STEPS_PER_GRADIENT_STEP = 10
_TOO_BRIEF = "would take longer to start than SB3 takes for so few steps"


class Accelerator:
    """A context for one `learn` of a model, which replaces its `collect_rollouts` and `train`.

    The model is true whenever anything looks at it, so either method can be SB3's own again at any
    step. A change to its settings has the programs recorded anew.
    """

    watcher: Watcher | None = None

    def __init__(
        self, model: Any, requested: str = "auto", job: JobParts | None = None, steps: Any = None
    ) -> None:
        """`steps` is what `learn` is asked for, if a very short one should be left to SB3."""
        self._model, self._requested, self._job, self._steps = model, requested, job, steps
        self._noise_shown_at = -math.inf
        self._keeper = KernelKeeper(
            model, job, self.fall_back, must_pay=requested == "auto" and not job
        )
        self._resources = ExitStack()
        self._callback: Any = None
        self._audience = True, True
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
                obstacle = obstacle or self._keeper.record()
            self.choice = choose(self._requested, obstacle)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def fall_back(self, reason: str) -> None:
        """Leaves the rest of the training to SB3's code."""
        self._release()
        self.on_fallback(reason)

    def _release(self) -> None:
        self._keeper.release()
        if self._has_trained_last:
            self._has_trained_last = False
            self._model.policy.set_training_mode(True)

    def _obstacle(self) -> str | None:
        is_brief = self._requested == "auto" and _is_brief(self._model, self._steps)
        return _TOO_BRIEF if is_brief else self._keeper.obstacle()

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

    def _begin(self, names: dict[str, Any]) -> Rollout:
        self._has_trained_last = False
        if (callback := names["callback"]) is not self._callback:
            self._callback, self._audience = callback, audience_of(callback)
            self._keeper.follow(with_code=True)
        model = self._model
        if model.policy.training:
            model.policy.set_training_mode(False)
        is_due = model.num_timesteps >= self._noise_shown_at + NOISE_SHOWN_EVERY
        if is_due and model.use_sde and self._audience[0]:
            self._noise_shown_at = model.num_timesteps
            self._keeper.show_noise()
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
        kernels = None if rollout.may_meddle else self._keeper.kernels
        kernels = kernels if kernels and kernels.link.watch.is_set else self._keeper.follow()
        try:
            while kernels and not kernels.collect(rollout):
                kernels = None if is_whole() else self._keeper.follow()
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
        names = _on_policy_names(*args, **kwargs) if self._keeper.kernels else {}
        if not (names and _is_usual(model, names, "rollout_buffer")):
            return self._sb3s_rollout(*args, **kwargs)
        if not ALGORITHMS[self._keeper.algo].uses_masks:
            del names["use_masking"]
        buffer, callback, size = names["rollout_buffer"], names["callback"], model.n_steps
        needs_masks = names.get("use_masking", hasattr(buffer, "action_masks"))
        if names["n_rollout_steps"] != size or (needs_masks and not _has_masks(model)):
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
        if is_usual and (kernels := self._keeper.follow()):
            try:
                return kernels.estimate_advantages(buffer)
            except Diverged:
                pass  # A callback may yet repair the rollout.
        with torch.no_grad():
            last_obs = obs_as_tensor(internals.last_obs(model), model.device)
            memory = []
            if is_recurrent(model.policy):
                starts = torch.tensor(internals.last_episode_starts(model), dtype=torch.float32)
                memory = [internals.last_lstm_states(model).vf, starts]
            values = model.policy.predict_values(last_obs, *memory)
        buffer.compute_returns_and_advantage(values, internals.last_episode_starts(model))
        return values

    def _collect_off_policy(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        names = _off_policy_names(*args, **kwargs) if self._keeper.kernels else {}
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
        is_usual = self._keeper.kernels and not (args or kwargs) and self._model.rollout_buffer.full
        return None if is_usual and self._train() else self._train_with_sb3(*args, **kwargs)

    def _train_off_policy(self, *args: Any, **kwargs: Any) -> Any:
        is_usual = self._keeper.kernels and kwargs.keys() == {"gradient_steps", "batch_size"}
        is_usual = is_usual and kwargs["batch_size"] == self._model.batch_size
        if is_usual and self._model.replay_buffer.size() and self._train(kwargs["gradient_steps"]):
            return None
        return self._train_with_sb3(*args, **kwargs)

    def _train(self, *gradient_steps: int) -> bool:
        """Makes an update on kernels, and returns whether they could."""
        if not (kernels := self._keeper.follow(with_code=self._audience[1])):
            return False
        count = internals.n_updates(self._model)
        try:
            self._keeper.gradient_steps += kernels.train(*gradient_steps)
        except Diverged:
            if self._job:
                raise
            internals.set_n_updates(self._model, count)
            return False
        self._has_trained_last = True
        return True


def _is_brief(model: Any, steps: Any) -> bool:
    """Whether SB3 would be through with so many steps before the programs are recorded."""
    frequency = getattr(model, "train_freq", None)
    if type(steps) not in (int, float) or not 0 <= steps < 1000 or model.env is None:
        return False
    if frequency and frequency.unit is TrainFrequencyUnit.STEP and model.gradient_steps > 0:
        length, per_update = frequency.frequency, model.gradient_steps
    elif hasattr(model, "rollout_buffer") and not hasattr(model, "n_epochs"):
        length, per_update = model.n_steps, 1
    else:
        return False
    updates = math.ceil(steps / (length * model.n_envs))
    work = updates * (per_update + length / STEPS_PER_GRADIENT_STEP)
    return bool(work < GRADIENT_STEPS_PER_RECORDING)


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
