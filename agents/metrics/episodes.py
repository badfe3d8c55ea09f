"""The keys that describe episodes, the same in training and in evaluation."""

from agentctl.agents.events import Outcome, Outcomes
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import Counter, MetricsLogger
from agentctl.agents.metrics.measures import Measures
from agentctl.agents.metrics.reducers import Reducer
from agentctl.agents.specs.multi_agent import RESULT_RATES


class EpisodeMetrics:
    """Statistics of the last `window` episodes, or without one of those since the last report."""

    def __init__(self, metrics: MetricsLogger, prefix: str, window: int | None = None) -> None:
        def reducer(name: str, reduce: str) -> Reducer:
            return metrics.reducer(f"{prefix}/{name}_{reduce}", reduce, window=window)

        self._returns = [reducer("episode_return", reduce) for reduce in ("mean", "min", "max")]
        self._lengths = [reducer("episode_len", reduce) for reduce in ("mean", "min", "max")]
        self._duration = reducer("episode_duration_sec", "mean")
        self._episodes = Counter(metrics, f"{prefix}/num_episodes")
        self._metrics, self._prefix, self._window = metrics, prefix, window
        self._measure_prefix = prefix.removesuffix("env_runners")
        self.measures = Measures(metrics, self._measure_prefix, window)
        self._means: dict[str, Reducer] = {}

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
        if episode.agents:
            self._add_agents(episode)

    def add_all(self, episodes: Outcomes) -> None:
        """Adds episodes of one agent that have no numbers from `info`."""
        for reducer in self._returns:
            reducer.push_all(episodes.rewards)
        for reducer in self._lengths:
            reducer.push_all(episodes.lengths)
        self._duration.push_all(episodes.seconds)
        self.measures.add_unmeasured(len(episodes.rewards))
        self._episodes.add(len(episodes.rewards))

    def _add_agents(self, episode: Outcome) -> None:
        """Leaves opponents out, since a seat's mean would mix their rewards with the model's."""
        by_policy: dict[str, float] = {}
        for name, (reward, decisions, policy) in episode.agents.items():
            if policy is not None:
                self._push(f"{self._prefix}/{keys.AGENT_RETURNS}/{name}", reward)
                self._push(f"{self._prefix}/agent_steps/{name}", decisions)
                by_policy[policy] = by_policy.get(policy, 0.0) + reward
        for policy, reward in by_policy.items():
            self._push(f"{self._prefix}/{keys.POLICY_RETURNS}/{policy}", reward)
        if episode.seat is None:
            return
        theirs = sum(agent.reward for agent in episode.agents.values() if agent.policy is None)
        results = episode.reward > theirs, episode.reward == theirs, episode.reward < theirs
        for name, is_result in zip(RESULT_RATES, results, strict=True):
            self._push(self._measure_prefix + name, is_result)
            self._push(f"{self._measure_prefix}{name}/{episode.seat}", is_result)

    def _push(self, key: str, value: float) -> None:
        if key not in self._means:
            self._means[key] = self._metrics.reducer(key, "mean", window=self._window)
        self._means[key].push(float(value))
