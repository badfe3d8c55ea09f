"""The keys that describe episodes, the same in training and in evaluation."""

from agentctl.agents.events import Outcome
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.metrics.measures import Measures
from agentctl.agents.metrics.reducers import Reducer


class EpisodeMetrics:
    """Statistics of the last `window` episodes, or without one of those since the last report."""

    def __init__(self, metrics: MetricsLogger, prefix: str, window: int | None = None) -> None:
        def reducer(name: str, reduce: str) -> Reducer:
            return metrics.reducer(f"{prefix}/{name}_{reduce}", reduce, window=window)

        self._returns = [reducer("episode_return", reduce) for reduce in ("mean", "min", "max")]
        self._lengths = [reducer("episode_len", reduce) for reduce in ("mean", "min", "max")]
        self._duration = reducer("episode_duration_sec", "mean")
        self._episodes = Counter(metrics, f"{prefix}/num_episodes")
        self.measures = Measures(metrics, prefix.removesuffix("env_runners"), window)

    @property
    def mean_return(self) -> float | None:
        mean: float | None = self._returns[0].peek()
        return mean

    def add(self, episode: Outcome) -> None:
        for reducer in self._returns:
            reducer.push(episode.reward)
        for reducer in self._lengths:
            reducer.push(episode.length)
        self._duration.push(episode.seconds)
        self.measures.add(episode, int(self._episodes.lifetime))
        self._episodes.add(1)
