"""The numbers of a periodic evaluation that `--best-by` and `--stop-at` can name."""

import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence

from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.episodes import EpisodeMetrics
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.info_keys import INFO_PREFIX, SUCCESS_RATE, parse_info_keys
from agentctl.agents.specs.multi_agent import RESULT_RATES, own_agents
from agentctl.agents.specs.objectives import BY_REWARD, parse_condition, parse_objective
from agentctl.agents.specs.training import TrainSpec

_REWARD_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "mean_reward": statistics.fmean,
    "std_reward": statistics.pstdev,
    "median_reward": statistics.median,
    "min_reward": min,
    "max_reward": max,
}


def evaluation_values(episodes: Sequence[Outcome]) -> dict[str, float]:
    """The metrics of a periodic evaluation."""
    # A logger of its own, or its counts would be reported as 0 between evaluations.
    metrics = MetricsLogger()
    episode_metrics = EpisodeMetrics(metrics, f"{keys.PERIODIC}env_runners")
    for episode in episodes:
        episode_metrics.add(episode)
    return {key: value for key, value in metrics.reduce().items() if not key.endswith("_lifetime")}


def scores_of(episodes: Sequence[Outcome], values: Mapping[str, float]) -> dict[str, float]:
    """The reward's summaries, all NaN if any reward is not finite, and `values` by short keys."""
    rewards = [episode.reward for episode in episodes]
    is_finite = all(map(math.isfinite, rewards))
    summaries = _REWARD_SUMMARIES.items() if rewards else ()
    return {key: of(rewards) if is_finite else math.nan for key, of in summaries} | {
        key.removeprefix(keys.PERIODIC): value for key, value in values.items()
    }


def check_score_keys(spec: TrainSpec) -> None:
    """Refuses a key that no periodic evaluation of this training can have."""
    wanted = {}
    try:
        if spec.best_by != str(BY_REWARD):
            wanted["--best-by"] = parse_objective(spec.best_by).key
        if spec.stop_at:
            wanted["--stop-at"] = parse_condition(spec.stop_at).key
    except ValueError as error:
        raise SpecError(f"best_by or stop_at: {error}.") from None
    sample = [Outcome(0.0, 1, 0, "terminated", 0.0)]
    known = [*scores_of(sample, evaluation_values(sample)), SUCCESS_RATE]
    known += [key.metric for key in parse_info_keys(spec.info)]
    known = [*known, *result_keys(spec)] if spec.eval_episodes else []
    known += spec.own_score_keys
    for flag, key in wanted.items():
        if not 0 < spec.eval_every <= spec.steps:
            raise SpecError(
                f"{flag} goes by periodic evaluations, and this run has none. "
                f"Set --eval-every to at most its {spec.steps:,} steps, with some --eval-episodes."
            )
        if key.startswith(INFO_PREFIX) and key not in known:
            raise SpecError(f"{flag} {key} needs --info {key.removeprefix(INFO_PREFIX)}.")
        if key not in known and not (spec.environment.agents and _is_of_agents(key)):
            raise SpecError(f"{flag}: evaluations have no {key!r}.{_hint(key, known)}")


def result_keys(spec: TrainSpec) -> list[str]:
    """The rates of wins, draws and losses that this training's evaluations have."""
    agents = spec.environment.agents
    if len(agents) != 2 or not spec.evaluation_opponents:
        return []
    seats = [f"/{agent}" for agent in own_agents(agents, spec.evaluation_opponents)]
    return [name + seat for seat in ("", *seats) for name in RESULT_RATES]


def _is_of_agents(key: str) -> bool:
    names = keys.AGENT_RETURNS, keys.POLICY_RETURNS, "agent_steps"
    return key.startswith(tuple(f"env_runners/{name}/" for name in names))


def absence_warning(flag: str, key: str, scores: Collection[str]) -> str:
    return f"{flag} has no effect until evaluations have {key}.{_hint(key, scores)}"


def _hint(key: str, known: Collection[str]) -> str:
    shown = [name for name in known if not name.startswith("env_runners/")]
    return f"{did_you_mean(key, known)} They have {', '.join(shown)} and env_runners/ keys."
