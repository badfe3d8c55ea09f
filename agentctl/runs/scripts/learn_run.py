"""Records a script's `learn` as a run. Once that has begun, no failure of it reaches the script."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torch import nn

from agentctl.agents.engines.selection import EngineChoice
from agentctl.agents.errors import describe
from agentctl.agents.events import Emit, Notice
from agentctl.agents.jobs.scripts.monitor import ScriptMonitor
from agentctl.agents.jobs.scripts.patches import set_aside
from agentctl.agents.sb3.checkpoints import weights_digest
from agentctl.agents.specs.env_engines import EnvEngineReport
from agentctl.agents.user_code.reporting import CodeReporter
from agentctl.agents.user_code.scope import Scope, entered
from agentctl.runs.recorder import Recorder, ending_by
from agentctl.runs.scripts.descriptions import describe_learn
from agentctl.runs.scripts.requests import Recording
from agentctl.runs.scripts.weights import last_runs
from agentctl.runs.workspace import open_workspace
from agentctl.store.types import short_id
from agentctl.system.signals import termination_held_back

# Between the checkpoints of a run that several calls of `learn` share.
CHECKPOINT_SECONDS = 60.0


class LearnRun:
    """The run of one call of `learn`, or of several in a row. It is also the engine's watcher."""

    def __init__(
        self,
        model: Any,
        recording: Recording,
        choice: EngineChoice,
        warn: Callable[[str], None],
        *,
        needs_spec: bool = False,
    ) -> None:
        """Opens the run, or raises. Unless it `needs_spec`, it takes a model of any kind."""
        self._model, self._warn, self.choice = model, warn, choice
        self.has_ended, self._is_watching = False, False
        self._in_call = ExitStack()
        self._saved_at, self._weights = time.monotonic(), ""
        with termination_held_back(), set_aside(), ExitStack() as resources:
            workspace = resources.enter_context(open_workspace(recording.store))
            store, self._scope = workspace.store, recording.scope or Scope(workspace.config.code)
            with entered(self._scope):
                self.facts, self._spec, notices = describe_learn(
                    store, model, recording, choice, needs_spec=needs_spec
                )
            self._recorder = Recorder(store, self.facts)
            self.id = last_runs[model.policy] = self._recorder.writer.id
            self._resources = resources.pop_all()
        with self._recording("be recorded"), entered(self._scope):
            emit: Emit = self._recorder.emit
            emit = CodeReporter(self._spec, emit).emit if self._spec else emit
            self._monitor = ScriptMonitor(model, recording.info, emit)
            for text in notices:
                self.note(text)

    def note(self, text: str) -> None:
        self._recorder.emit(Notice(text))

    def goes_on_with(self, choice: EngineChoice) -> bool:
        """Whether the model's next `learn` can be part of this run."""
        return (
            not self.has_ended and self._monitor.envs is self._model.env and choice == self.choice
        )

    def is_of(self, model: Any) -> bool:
        """Whether it is training this model or policy, or has last left its weights."""
        policy = getattr(model, "policy", model)
        if self._is_watching or self.has_ended:
            return self._is_watching and policy is self._model.policy
        return isinstance(policy, nn.Module) and self._has_left(policy)

    def call_began(self, engine_report: Callable[[], EnvEngineReport] = EnvEngineReport) -> None:
        if not self.has_ended:
            with self._recording("be recorded"):
                self._in_call.enter_context(entered(self._scope))
                self._monitor.call_began(engine_report)
                self._is_watching = True

    def rollout_began(self) -> None:
        try:
            if self._is_watching:
                self._monitor.rollout_began()
        except Exception as error:
            self._give_up("be recorded to its end", error)

    def stepped(self, rewards: Any, dones: Any, infos: Any) -> None:
        try:
            if self._is_watching:
                self._monitor.stepped(rewards, dones, infos)
        except Exception as error:
            self._give_up("be recorded to its end", error)

    def rollout_ended(self) -> None:
        try:
            if self._is_watching:
                self._monitor.rollout_ended()
        except Exception as error:
            self._give_up("be recorded to its end", error)

    def measured(self, rewards: Sequence[float], lengths: Sequence[int]) -> None:
        with self._recording("record an evaluation"):
            self._monitor.measured(rewards, lengths)

    def keep(self, name: str) -> None:
        """Saves a checkpoint in the middle of the run, which goes on if that fails."""
        with termination_held_back(), set_aside(), suppress(Exception):
            self._save(name)

    def call_ended(self) -> None:
        """Ends a call of `learn` that has returned, and leaves the run open for the next."""
        if self._is_watching:
            with self._recording("be recorded to its end"):
                self._stop_watching(is_complete=True)
                self._weights = weights_digest(self._model.policy.state_dict())
            if time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                self.keep("latest")

    def end(self, cause: BaseException | None = None) -> None:
        """Ends the run with a checkpoint, unless a failure is the `cause`."""
        if self.has_ended:
            return
        status, error = "finished", None
        if cause:
            status, error = (
                ending_by(cause) if isinstance(cause, Exception) else ("interrupted", None)
            )
        with self._recording("save the model"), entered(self._scope):
            was_in_call = self._is_watching
            self._stop_watching(is_complete=not cause)
            if not (was_in_call or self._has_left(self._model.policy)):
                self.note("The script changed the weights after its last learn, so none are final.")
            elif status != "failed":
                self._save("latest" if cause else "final")
            self._close(status, error)

    def _has_left(self, policy: Any) -> bool:
        """Whether the policy has the weights with which the last call ended."""
        return self._weights == weights_digest(policy.state_dict())

    def _save(self, name: str) -> None:
        if self._spec and not self.has_ended:
            self._monitor.save(name, self._spec.agent, self._recorder.writer.folder)
        self._saved_at = time.monotonic()

    def _stop_watching(self, *, is_complete: bool) -> None:
        was_watching, self._is_watching = self._is_watching, False
        with self._in_call:
            if was_watching:
                self._monitor.call_ended(is_complete=is_complete)

    def _close(self, status: str, error: str | None) -> None:
        if not self.has_ended:
            self.has_ended = True
            with self._resources:
                self._recorder.end(status, error)

    @contextmanager
    def _recording(self, what: str) -> Iterator[None]:
        """A block whose failure ends the run, and not the script. `what` could then not be done."""
        with termination_held_back(), set_aside():
            try:
                yield
            except Exception as error:
                self._give_up(what, error)
            except BaseException:
                self._close("interrupted", None)
                raise

    def _give_up(self, what: str, error: Exception) -> None:
        with suppress(Exception):
            self._stop_watching(is_complete=False)
        with suppress(Exception):
            self._close(*ending_by(error))
        self._warn(f"Run {short_id(self.id)} could not {what}: {describe(error)}")
