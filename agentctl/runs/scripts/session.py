"""Accelerates and records each `learn` of a script, for `agentctl run` and `api.accelerate`.

Nothing here imports SB3 or torch before the script calls them.
"""

import atexit
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Self

from agentctl.agents.errors import SpecError, describe, unknown_choice
from agentctl.agents.jobs.scripts.patches import followed_by
from agentctl.agents.specs.env_engines import AUTO, COMPILED, ENV_ENGINES, PYTHON
from agentctl.agents.user_code.deferred import without_collections
from agentctl.errors import as_input_errors
from agentctl.runs.scripts.requests import AsksForRecording, Recording
from agentctl.store.types import short_id
from agentctl.system.signals import before_termination, termination_held_back

if TYPE_CHECKING:
    from agentctl.agents.engines.accelerated.accelerator import Accelerator
    from agentctl.agents.engines.accelerated.env_steps import ScriptEnvEngine
    from agentctl.agents.engines.selection import EngineChoice
    from agentctl.runs.scripts.learn_run import LearnRun

ENGINES = ("auto", "fast", "stock")
# From this call of a model's `learn` on, its calls share one run. A run for each of a thousand
# short calls would take longer than the training, and fill the disk with checkpoints.
SHARED_FROM_CALL = 10
# After so many runs, only one with another engine or another reason gets a line.
MAX_LINES = 10
# An evolution strategy makes thousands of evaluations, each in less time than its recording takes.
MAX_BRIEF_EVALUATIONS, BRIEF_STEPS = 50, 1000


def checked_engine(engine: str) -> str:
    if engine not in ENGINES:
        raise unknown_choice("engine", engine, ENGINES)
    return engine


def checked_env_engine(env_engine: str, engine: str) -> str:
    """Returns the env engine that a script gets. With `stock`, SB3 steps the envs itself."""
    if env_engine not in ENV_ENGINES:
        raise unknown_choice("env engine", env_engine, ENV_ENGINES)
    if engine == "stock" and env_engine == COMPILED:
        raise SpecError("With --engine stock a script runs only SB3's code, so no env is compiled.")
    return PYTHON if engine == "stock" else env_engine


@dataclass
class _Call:
    """A `learn` that has not returned."""

    accelerator: "Accelerator"
    env_engine: "ScriptEnvEngine"
    is_set_up: bool = False
    run: "LearnRun | None" = None


class Session:
    """Follows SB3 from the moment that it is made, until `close` or the end of its `with` block."""

    def __init__(
        self,
        engine: str,
        recording: Recording,
        say: Callable[[str], None],
        *,
        env_engine: str = AUTO,
        on_run: Callable[[], None] = lambda: None,
        on_termination: Callable[[], None] = lambda: None,
    ) -> None:
        self.engine, self._recording, self._say = checked_engine(engine), recording, say
        self._env_engine = checked_env_engine(env_engine, engine)
        self._on_run, self._on_termination = on_run, on_termination
        self._process = os.getpid()
        # Both by the id of the model.
        self._calls: dict[int, _Call] = {}
        self._shared_runs: dict[int, LearnRun] = {}
        self._call_counts = weakref.WeakKeyDictionary[Any, int]()
        self.run_count = self._evaluation_count = 0
        self._said: set[object] = set()
        self._catches_termination = False
        self._resources = ExitStack()
        self._resources.enter_context(followed_by(self))
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the runs that are still open, and leaves SB3 as it was."""
        atexit.unregister(self.close)
        with self._resources:
            if os.getpid() == self._process:
                self._end_runs()

    def learn(self, model: Any, steps: object, call: Callable[[], Any]) -> Any:
        if id(model) in self._calls:
            return call()
        with ExitStack() as stack:
            stack.push(lambda kind, error, traceback: self._call_ended(model, error))
            with as_input_errors():
                accelerator = stack.enter_context(
                    _accelerator_class()(model, self.engine, steps=steps)
                )
                from agentctl.agents.engines.accelerated.env_steps import ScriptEnvEngine

                planned = (
                    int(min(steps, 2**62)) if isinstance(steps, int | float) and steps > 0 else 0
                )
                env_engine = stack.enter_context(
                    ScriptEnvEngine(self._env_engine, model.env, planned)
                )
            self._calls[id(model)] = _Call(accelerator, env_engine)
            return call()

    def set_up(self, model: Any, callback: Any) -> None:
        call = self._calls.get(id(model))
        if call is None or call.is_set_up:
            return
        call.is_set_up = True
        asking = [each for each in _flattened(callback) if isinstance(each, AsksForRecording)]
        for each in asking:
            each.is_served = True
        if os.getpid() != self._process:
            # SQLite does not survive a fork.
            self._say_once("A learn in a forked process is not recorded.")
            return
        with self._never_failing("This learn is not recorded."):
            call.run = run = self._run_for(model, call.accelerator.choice, asking)
            run.call_began(call.env_engine.report)
            call.accelerator.watcher = run
            call.accelerator.on_fallback = lambda reason: self._fell_back(run, reason)
            for each in asking:
                each.run_id = run.id

    def saved(self, model: Any, path: object) -> None:
        """Keeps the newest zip of a training too, so that a later script's model is known."""
        call = self._calls.get(id(model))
        if call and call.run and os.getpid() == self._process:
            is_best = isinstance(path, str | PurePath) and PurePath(path).stem == "best_model"
            call.run.keep("best" if is_best else "latest")

    def evaluated(
        self, model: Any, env: Any, rewards: Sequence[float], lengths: Sequence[int]
    ) -> None:
        if os.getpid() != self._process or not rewards:
            return
        with self._never_failing("A call of evaluate_policy is not recorded."):
            from agentctl.runs.scripts.evaluations import record_evaluation

            if run := next((run for run in self._open_runs() if run.is_of(model)), None):
                run.measured(rewards, lengths)
            elif not self._calls:
                # Inside a `learn`, another model is an opponent or a candidate.
                self._evaluation_count += 1
                if self._evaluation_count <= MAX_BRIEF_EVALUATIONS or sum(lengths) >= BRIEF_STEPS:
                    record_evaluation(self._recording, model, env, rewards, lengths)
                else:
                    self._say_once(
                        f"From now on, an evaluate_policy of under {BRIEF_STEPS:,} steps is not "
                        "recorded."
                    )

    def _run_for(
        self, model: Any, choice: "EngineChoice", asking: Sequence[AsksForRecording]
    ) -> "LearnRun":
        from agentctl.runs.scripts.learn_run import LearnRun

        self._catch_termination()
        count = self._call_counts[model] = self._call_counts.get(model, 0) + 1
        if shared := self._shared_runs.get(id(model)):
            if shared.goes_on_with(choice):
                return shared
            self._shared_runs.pop(id(model)).end()
        if count == 1:
            # A search makes a model for each trial, and a shared run would keep each in memory.
            self._end_shared_runs()
        self._on_run()
        from_call = count if count >= SHARED_FROM_CALL else None
        recording = replace(self._recording_for(asking), from_call=from_call)
        run = LearnRun(model, recording, choice, self._say)
        self._announce(run)
        if from_call:
            self._shared_runs[id(model)] = run
            self._say_once(f"From call {SHARED_FROM_CALL} of a model's learn on, they share a run.")
        return run

    def _recording_for(self, asking: Sequence[AsksForRecording]) -> Recording:
        """The session's wishes, under those of a RecordingCallback."""
        own = self._recording
        if not asking:
            return own
        asked = asking[0].recording
        tags = {**(own.tags or {}), **(asked.tags or {})}
        own = replace(own, name=asked.name or own.name, tags=tags, info=asked.info or own.info)
        # What a script trains stays inside its outer run.
        if not own.script_run and (asked.store or asked.outer):
            return replace(own, store=asked.store or own.store, outer=asked.outer)
        return own

    def _announce(self, run: "LearnRun") -> None:
        self.run_count += 1
        facts, (engine, reason) = run.facts, run.choice
        how = "the fast engine" if engine == "fast" else "SB3's own code"
        how += f", since {reason}" if reason else ""
        if self.run_count <= MAX_LINES or how not in self._said:
            what = " on ".join(filter(None, [facts.algo, facts.env]))
            self._say(f"Run {short_id(run.id)} trains {what} with {how}.")
        else:
            self._say_once("Further runs get a line only if they train in another way.")
        self._said.add(how)

    def _fell_back(self, run: "LearnRun", reason: str) -> None:
        run.note(f"It went on with SB3's own code, since {reason}.")
        if reason not in self._said:
            self._said.add(reason)
            self._say(f"Run {short_id(run.id)} goes on with SB3's own code, since {reason}.")

    def _call_ended(self, model: Any, error: BaseException | None) -> None:
        with termination_held_back():
            call = self._calls.pop(id(model), None)
            if not (call and call.run and os.getpid() == self._process):
                return
            if id(model) in self._shared_runs and not error:
                call.run.call_ended()
            else:
                self._shared_runs.pop(id(model), None)
                call.run.end(error)

    def _open_runs(self) -> list["LearnRun"]:
        in_calls = [call.run for call in self._calls.values() if call.run]
        return [*in_calls, *self._shared_runs.values()]

    def _end_shared_runs(self) -> None:
        for key in [key for key in self._shared_runs if key not in self._calls]:
            self._shared_runs.pop(key).end()

    def _end_runs(self) -> None:
        for call in list(self._calls.values()):
            if call.run:
                call.run.end(KeyboardInterrupt())
        self._end_shared_runs()

    def _catch_termination(self) -> None:
        """Catches SIGTERM from the first `learn` on. By then a script has set its own handlers."""

        def end() -> None:
            self._end_runs()
            self._on_termination()

        if not self._catches_termination:
            self._catches_termination = True
            self._resources.enter_context(before_termination(end))

    @contextmanager
    def _never_failing(self, consequence: str) -> Iterator[None]:
        with termination_held_back():
            try:
                yield
            except Exception as error:
                self._say_once(f"{consequence} {describe(error)}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)


@cache
def _accelerator_class() -> "type[Accelerator]":
    """Imports the engine and the recording, which the first `learn` needs."""
    with without_collections():
        import agentctl.runs.scripts.learn_run  # noqa: F401
        from agentctl.agents.engines.accelerated.accelerator import Accelerator

    return Accelerator


def _flattened(callback: Any) -> list[Any]:
    inner = getattr(callback, "callbacks", None)
    return [c for each in inner for c in _flattened(each)] if type(inner) is list else [callback]
