"""Reports the files that a job uses among its events, so that its run can keep them."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentctl.agents.errors import SpecError, listed
from agentctl.agents.events import CheckpointSaved, CodeUsed, Emit, Event, Notice
from agentctl.agents.specs.training import Spec, files_of_envs, inputs_of_envs
from agentctl.agents.user_code.identity import files_used
from agentctl.agents.user_code.inputs import as_read, changed_inputs
from agentctl.agents.user_code.scope import current_scope


class CodeReporter:
    """Passes a job's events on. It emits its files at once, and later ones before a checkpoint."""

    def __init__(self, spec: Spec, emit: Emit) -> None:
        self._spec, self._emit = spec, emit
        self._reported: set[str] = set()
        self._has_given_up = False
        self.inputs = as_read(inputs_of_envs(spec))
        self.report()

    def emit(self, event: Event) -> None:
        if isinstance(event, CheckpointSaved):
            self.report()
        self._emit(event)

    def report(self) -> None:
        try:
            files = {} if self._has_given_up else files_used(self._spec)
        except SpecError as error:
            # The run is under way, and worth more than a module that has turned up late.
            self._has_given_up = True
            self._emit(Notice(f"Not all of its code is stored. {error}"))
            return
        if new := {path: content for path, content in files.items() if path not in self._reported}:
            self._reported.update(new)
            self._emit(CodeUsed(new))


@contextmanager
def reporting_code(spec: Spec, emit: Emit) -> Iterator[Emit]:
    """Reports a job's files while it runs, and once more however it ends."""
    reporter = CodeReporter(spec, emit)
    try:
        yield reporter.emit
    finally:
        reporter.report()
        scope = current_scope()
        if changed := changed_inputs(reporter.inputs):
            emit(Notice(f"Changed during the run: {listed(changed)}. The env may have seen both."))
        if edited := scope and scope.edited_includes(files_of_envs(spec)):
            emit(
                Notice(
                    f"Edited during the run: {', '.join(edited)}. The run keeps the earlier copy, "
                    "but an env that read the file after the edit saw the new one."
                )
            )
