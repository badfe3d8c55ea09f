"""Runs an engine to the end of its plan, calls the hooks between updates, and ends the run."""

import math
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from agentctl.agents.connectors.finite import NotFinite
from agentctl.agents.engines.base import Engine
from agentctl.agents.errors import Diverged, Finished, Miscompiled, Stopped
from agentctl.agents.events import Emit, Notice, ShouldStop
from agentctl.agents.jobs.checkpointer import DIVERGED, Checkpointer
from agentctl.agents.jobs.hooks import HOOKS, Hook, LoopState
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.loop_metrics import LoopMeter
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.machine.budgets import warm_up_notices
from agentctl.agents.specs.algorithms import ALGORITHMS

# How long a stop waits for the rollout to end, before it gives up that rollout's steps.
STOP_GRACE_SECONDS = 2.0
# So that a hook can also go by the clock.
MAX_SECONDS_BETWEEN_HOOKS = 1.0
_WITHOUT_STATE = (
    "The checkpoint lacks the state of the envs, callbacks and generators, so this resume is not "
    "exact. `export` and `publish` send that only with --with-state."
)


@dataclass(frozen=True)
class Resume:
    """A checkpoint that has a state to go on from, and what its model was found to lack."""

    checkpoint: SavedCheckpoint
    state: dict[str, Any]
    lost: list[str]


class TrainingLoop:
    """The engine's LoopCallback. It times the loop, and saves what each way of ending allows."""

    def __init__(
        self,
        context: LoopContext,
        engine: Engine,
        resume: Resume | None,
        folder: Path,
        emit: Emit,
        should_stop: ShouldStop,
    ) -> None:
        self._engine, self._model, self._ended = engine, context.model, context.ended
        self._emit, self._should_stop = emit, should_stop
        model, metrics = context.model, context.metrics
        self.learner = context.learner
        self._meter = meter = LoopMeter(
            model,
            metrics,
            context.spec.steps,
            emit,
            self._values,
            steps_envs=context.spec.steps_envs,
        )
        self._checkpointer = Checkpointer(context, engine, meter, folder, emit, self._resume_state)
        self._training_state, self._resume = context.state, resume
        step = model.num_timesteps
        self._state = LoopState(context, meter, self._checkpointer, emit, should_stop, step, step)
        self._hooks = [hook_class() for hook_class in HOOKS if hook_class.is_needed(context.spec)]
        self._after_updates = _overriding(self._hooks, "after_update")
        self._before_rollouts = _overriding(self._hooks, "before_rollout")
        periods = {every for hook in self._after_updates for every in hook.periods(self._state)}
        self._periods, self._hooks_due_step, self._hooks_due_at = periods - {0}, 0, 0.0
        self._is_sampling = self._is_updating = False
        self._stop_deadline = math.inf
        self._early_end: str | None = None

    def run(self) -> None:
        first_update_count = internals.n_updates(self._model)
        try:
            if not (spec := self._state.context.spec).resumes_final:
                if spec.resume and not self._resume:
                    self._emit(Notice(_WITHOUT_STATE))
                self._train()
            spec, is_idle = self._state.context.spec, self._has_progressed()
            is_idle = is_idle and internals.n_updates(self._model) == first_update_count
            # A budget that was too small for any has been said at the start.
            if is_idle and not warm_up_notices(self._model, spec.steps, spec.agent.n_envs):
                is_off_policy = ALGORITHMS[spec.agent.algo].off_policy
                first = "learning_starts" if is_off_policy else "its first rollout did"
                self._emit(Notice(f"No update was made: the run ended before {first}."))
            self._checkpointer.save_final()
        except Stopped:
            self._checkpointer.save_latest()
            raise
        except (NotFinite, Miscompiled):
            raise
        except Exception as error:
            # Each engine notices in its own way, and an env may raise at an action of NaN.
            if _is_divergence(error) or self._checkpointer.has_nan():
                raise Diverged(DIVERGED) from error
            # An env that raised has not harmed the weights.
            if not self._is_updating and self._has_progressed():
                self._checkpointer.save_latest()
                # A signal to the whole job has then ended the env's simulator too.
                if self._should_stop():
                    raise Stopped from error
            raise
        finally:
            if self._is_sampling:
                self._meter.rollout_ended()
            self._meter.finish()

    def on_rollout_start(self) -> None:
        if self._resume:
            self._go_on()
        self._after_update()
        for hook in self._before_rollouts:
            hook.before_rollout(self._state)
        self._checkpointer.rollout_began()
        self._is_sampling = True
        self._meter.rollout_began()

    def on_step(self) -> None:
        self._meter.stepped(self._ended)
        if self._checkpointer.mark and self._should_stop():
            self._stop_deadline = min(self._stop_deadline, monotonic() + STOP_GRACE_SECONDS)
            if monotonic() >= self._stop_deadline:
                raise Stopped

    def on_update_beside(self, seconds: float) -> None:
        self._meter.updated_beside(seconds)

    def on_rollout_end(self) -> None:
        self._is_sampling, self._is_updating = False, True
        self._meter.rollout_ended()

    def _train(self) -> None:
        try:
            self._engine.learn(self)
            self._go_on()
            self._after_update()
        except Finished as reason:
            step, self._early_end = self._model.num_timesteps, str(reason)
            self._emit(Notice(f"Training ended at step {step:,}: {reason}."))
            # As in SB3, the steps of a rollout that a callback has cut short count.
            self._checkpointer.update_ended()
            self._state.previous_step, self._state.step = step, step
        except Miscompiled:
            raise
        except Exception:
            for hook in self._hooks:
                hook.after_break(self._state)
            raise
        for hook in self._hooks:
            hook.after_training(self._state)
        self._state.context.user_callbacks.end()

    def _resume_state(self) -> dict[str, Any]:
        state = self._state
        return {
            "training": self._training_state.save(is_between_rollouts=not self._is_sampling),
            "hooks": {type(hook).__name__: hook.state() for hook in self._hooks},
            # A stop can cut a periodic evaluation short, and the resumed run then plays it.
            "previous_step": state.previous_step if state.is_evaluation_due else state.step,
            # A run can fail after it was told to end, as in `_on_training_end`.
            "early_end": self._early_end,
        }

    def _go_on(self) -> None:
        """Takes up a stopped run's state, once SB3 and the callbacks have made their own start."""
        resume, self._resume = self._resume, None
        if not resume:
            return
        saved, state = resume.state, self._state
        early_end = saved.get("early_end")
        note = self._training_state.restore(
            resume.checkpoint, saved["training"], resume.lost, has_ended=bool(early_end)
        )
        self._emit(Notice(note))
        self._checkpointer.inherit_best(resume.checkpoint)
        for hook in self._hooks:
            if (hook_state := saved["hooks"].get(type(hook).__name__)) is not None:
                hook.load_state(hook_state)
        if early_end:
            raise Finished(early_end)
        state.previous_step = saved["previous_step"]
        if state.is_evaluation_due:
            for hook in self._hooks:
                hook.after_update(state)

    def _after_update(self) -> None:
        self._is_updating = False
        state, step = self._state, self._model.num_timesteps
        if step == state.step:
            return
        self._meter.update_ended()
        self._checkpointer.update_ended()
        state.previous_step, state.step = state.step, step
        if step < self._hooks_due_step and monotonic() < self._hooks_due_at:
            return
        for hook in self._after_updates:
            hook.after_update(state)
        self._hooks_due_step = step + min(every - step % every for every in self._periods)
        self._hooks_due_at = monotonic() + MAX_SECONDS_BETWEEN_HOOKS

    def _has_progressed(self) -> bool:
        return self._state.step > self._meter.first_step

    def _values(self) -> dict[str, float]:
        return self.learner.report() | self._engine.logged()


def _is_divergence(error: Exception) -> bool:
    """Whether a kernel or one of torch's distributions has come upon NaN or infinity."""
    text = str(error)
    is_torchs = "to satisfy the constraint" in text and ("nan" in text or "inf" in text)
    return isinstance(error, Diverged) or (isinstance(error, ValueError) and is_torchs)


def _overriding(hooks: list[Hook], name: str) -> list[Hook]:
    """The hooks that have their own method of that name, since calling the empty ones adds up."""
    return [hook for hook in hooks if getattr(type(hook), name) is not getattr(Hook, name)]
