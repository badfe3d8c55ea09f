"""Runs one job and writes its events to the store."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from agentctl.agents import events
from agentctl.agents.errors import Stopped
from agentctl.agents.jobs.kinds import Job
from agentctl.agents.jobs.scripts.patches import set_aside
from agentctl.agents.specs.training import Spec
from agentctl.agents.user_code.reporting import reporting_code
from agentctl.errors import RecordingError
from agentctl.store.db.connection import Store
from agentctl.store.errors import StoreError
from agentctl.store.types import Artifact, Checkpoint, RunFacts, short_id
from agentctl.store.write.writer import RunWriter


class Observer:
    """Follows runs as they happen. This one does nothing; the terminal's draws progress."""

    def remark(self, text: str) -> None:
        pass

    @contextmanager
    def following(self, run_id: str, facts: RunFacts) -> Iterator[events.Emit]:
        yield lambda event: None


class Recorder:
    """Translates a job's events into the store's terms."""

    def __init__(
        self,
        store: Store,
        facts: RunFacts,
        scores_run: str | None = None,
        run_id: str | None = None,
    ) -> None:
        self.writer = RunWriter(store, facts, scores_run=scores_run, run_id=run_id)

    def emit(self, event: events.Event) -> None:
        writer = self.writer
        match event:
            case events.EpisodeEnded(step, reward, length, seed, ended_by):
                writer.add_episode(
                    *(step, reward, length, seed, ended_by),
                    periodic=event.periodic,
                    info=event.info,
                    agents=event.agents,
                    seat=event.seat,
                )
            case events.EpisodesEnded(step, rewards, lengths, ended_by):
                writer.add_episodes(step, rewards, lengths, ended_by)
            case events.Progress():
                writer.step_count = event.step_count
                writer.check()
            case events.MetricsReported():
                writer.add_metrics(event.step, event.values)
                writer.timers = event.timers
            case events.CheckpointSaved():
                self._add_checkpoint(event)
            case events.CodeUsed():
                writer.add_code(event.files)
            case events.EnvsStepped():
                writer.stepping = event.facts
            case events.StartedOver():
                writer.start_over()
            case events.Notice():
                writer.add_note(event.text)

    def end(self, status: str, error: str | None = None) -> None:
        try:
            self.writer.end(status, error)
        except StoreError as failure:
            raise RecordingError(
                f"Run {short_id(self.writer.id)} could not be recorded to its end. {failure}"
            ) from failure

    def _add_checkpoint(self, saved: events.CheckpointSaved) -> None:
        writer = self.writer
        writer.step_count = max(writer.step_count, saved.step_count)
        behind = (
            writer.prior_step_count + saved.step_count,
            writer.prior_episode_count + saved.episode_count,
        )
        files = [Artifact(saved.folder / name, *facts) for name, facts in saved.files.items()]
        for name in saved.names:
            checkpoint = Checkpoint(
                name, saved.step, saved.folder, saved.sha256, *behind, saved.weights_sha256
            )
            writer.add_checkpoint(checkpoint, files)


def ending_by(cause: BaseException) -> tuple[str, str | None]:
    """The status and the error of a run that an exception has ended."""
    if isinstance(cause, Stopped | KeyboardInterrupt):
        return "interrupted", None
    return "failed", "".join(traceback.format_exception(cause))


def record(
    store: Store,
    job: Job,
    spec: Spec,
    facts: RunFacts,
    observer: Observer,
    should_stop: events.ShouldStop,
    scores_run: str | None = None,
) -> str:
    """Returns the run's id. However the job ends, that becomes the run's status."""
    recorder = Recorder(store, facts, scores_run)
    status, error = "interrupted", None
    try:
        with observer.following(recorder.writer.id, facts) as show:

            def emit(event: events.Event) -> None:
                recorder.emit(event)
                show(event)

            # A script under `agentctl run` may call the API, whose jobs choose their own engine.
            with set_aside(), reporting_code(spec, emit) as emit_with_code:
                job.run(recorder.writer.folder, emit_with_code, should_stop)
        status = "finished"
    except (Exception, SystemExit, KeyboardInterrupt) as cause:
        status, error = ending_by(cause)
    finally:
        recorder.end(status, error)
    return recorder.writer.id
