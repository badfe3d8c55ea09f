"""What one training with SB3 has left on disk, and the episodes and curves in that."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from agentctl.agents.metrics import keys
from agentctl.exchange.formats.mlflow_fields import point
from agentctl.exchange.sb3_logs.csv_logs import STEP_KEY, Monitor
from agentctl.exchange.sb3_logs.saved_models import (
    MAX_UNPACKED_DATA_BYTES,
    SavedModel,
    open_archive,
)
from agentctl.store.transfer.portable import Figures, PortableRun
from agentctl.store.types import Series
from agentctl.store.write.summary import reward_statistics

CURVE_POINTS = 500
ATARI_FRAME_SKIP = 4


class LoggedEpisode(NamedTuple):
    step: int
    reward: float
    length: int


@dataclass(frozen=True)
class TrainingLogs:
    """Episodes and curves are read when they are needed, since a tree can hold many trainings."""

    # By the names of our checkpoints.
    models: Mapping[str, SavedModel] = field(default_factory=dict)
    # One for each env.
    monitors: Sequence[Monitor] = ()
    evaluations_file: Path | None = None
    # Each gives what SB3's logger wrote, by its keys. Of two curves of one key, the later counts.
    loggers: Sequence[Callable[[], Mapping[str, Series]]] = ()
    # Beneath a wrapper that skips frames, a monitor counts frames: so many to a step.
    frame_skip: int = 1
    planned_steps: int = 0

    @property
    def newest_model(self) -> SavedModel:
        return max(self.models.values(), key=lambda model: model.step)

    @cached_property
    def step_count(self) -> int:
        steps = [*self._episode_steps[-1:], *(model.step for model in self.models.values())]
        steps += [points[-1][0] for points in self._logged().values()]
        return max(steps or [episodes[0].step for episodes in self._evaluations()], default=0)

    @cached_property
    def uncounted_steps(self) -> int:
        """The steps of the episodes that ended before the final model began to count from 0."""
        final = self.models.get("final")
        if not (final and final.started) or final.first_step:
            return 0
        return (
            sum(
                length
                for monitor in self.monitors
                for _, length, seconds in monitor.rows()
                if monitor.started and monitor.started + seconds < final.started
            )
            // self.frame_skip
        )

    @property
    def content(self) -> list[object]:
        """All that was logged, which tells trainings apart whose files have no time."""
        return [self._episodes(), self._evaluations(), self._logged()]

    def episodes_until(self, step: int) -> int:
        return bisect_right(self._episode_steps, step)

    def figures(self, run: PortableRun) -> Figures:
        played, evaluations = self._episodes(), self._evaluations()
        rewards = [episode.reward for episode in played]
        summary = reward_statistics(rewards) | {
            "step_count": run.step_count,
            "episode_count": len(played),
            "training_step_count": run.prior_step_count + run.step_count,
            "training_episode_count": run.prior_episode_count + len(played),
        }
        ends = reversed(range(len(played), 0, -(len(played) // CURVE_POINTS + 1)))
        curves = {
            keys.TRAINING_RETURN: [
                (played[end - 1].step, fmean(rewards[max(end - keys.EPISODE_WINDOW, 0) : end]))
                for end in ends
            ],
            keys.EVALUATION_RETURN: [
                (evaluation[0].step, fmean(episode.reward for episode in evaluation))
                for evaluation in evaluations
            ],
        }
        # The logger reports seldom, and so has a curve only where the episodes are not there.
        curves = self._logged() | {key: points for key, points in curves.items() if points}
        periodic = [episode for evaluation in evaluations for episode in evaluation]
        return Figures(
            last={key: point(run.step_count, value) for key, value in summary.items()},
            points={key: [point(*pair) for pair in pairs] for key, pairs in curves.items()},
            episodes=[
                (is_periodic, index, *point(step, reward), length, None, "unknown")
                for is_periodic, episodes in ((False, played), (True, periodic))
                for index, (step, reward, length) in enumerate(episodes)
            ],
        )

    @cached_property
    def _episode_steps(self) -> list[int]:
        return [episode.step for episode in self._episodes()]

    def _episodes(self) -> list[LoggedEpisode]:
        """The training episodes, in the order in which they ended.

        Envs step together, which gives each one's step.
        """
        played = []
        for monitor in self.monitors:
            steps = 0
            for reward, length, _ in monitor.rows():
                steps += length * len(self.monitors)
                played.append(LoggedEpisode(steps, reward, length))
        played.sort(key=lambda episode: episode.step)
        scale, counted = 1 / self.frame_skip, max(played[-1].step, 1) if played else 1
        if final := self.models.get("final"):
            scale = scale if self.uncounted_steps else min(final.step / counted, 1)
        elif self.frame_skip > 1 and self.planned_steps:
            # The frames of a reset are counted too.
            scale = min(self.planned_steps / counted, scale)
        start = self._first_monitored_step(counted * scale)
        return [episode._replace(step=start + round(episode.step * scale)) for episode in played]

    def _first_monitored_step(self, monitored: float) -> int:
        """A script that loads a model to go on with it has new monitors, which count from 0."""
        ends = [max(model.step, model.planned_steps) for model in self.models.values()]
        starts = (model.first_step for model in self.models.values())
        return max((start for start in starts if start + monitored <= max(ends)), default=0)

    def _evaluations(self) -> list[list[LoggedEpisode]]:
        import numpy as np

        if self.evaluations_file is None:
            return []
        with (
            open_archive(self.evaluations_file, MAX_UNPACKED_DATA_BYTES),
            np.load(self.evaluations_file, allow_pickle=False) as saved,
        ):
            steps, rewards, lengths = (saved[key] for key in ("timesteps", "results", "ep_lengths"))
        # An old SB3 saved each reward as an array of one.
        rows = steps.tolist(), rewards.reshape(lengths.shape).tolist(), lengths.tolist()
        return [
            [LoggedEpisode(step, *episode) for episode in zip(*scores, strict=True)]
            for step, *scores in zip(*rows, strict=True)
        ]

    def _logged(self) -> dict[str, Series]:
        return {
            keys.FROM_SB3.get(key, key): sorted(points, key=lambda pair: pair[0])
            for read in self.loggers
            for key, points in read().items()
            if key != STEP_KEY
        }
