"""The evaluation job. A periodic evaluation during training is this same job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from agentctl.agents.actors import Actor, PolicyActor, RandomActor
from agentctl.agents.checkpoints import SavedCheckpoint
from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.environments import make_env, time_limit
from agentctl.agents.events import Emit, EpisodeEnded, MetricsReported, Notice, Progress, ShouldStop
from agentctl.agents.ledger import Outcome
from agentctl.agents.metrics.episodes import EpisodeMetrics
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.models import Weights, build_pipelines, build_policy
from agentctl.agents.placement import choose_device, torch_threads
from agentctl.agents.playing import Table
from agentctl.agents.randomness import separate_randomness
from agentctl.agents.spaces import check_same_spaces
from agentctl.agents.spec import EvalSpec, Placement


@dataclass(frozen=True)
class TrainedAgent:
    """All that acting needs, from a checkpoint or from a model in training."""

    weights: Weights
    connector_state: Mapping[str, np.ndarray]
    exploration_rate: float | None
    spaces: dict[str, str]

    @classmethod
    def load(cls, folder: Path, sha256: str) -> "TrainedAgent":
        checkpoint = SavedCheckpoint.open(folder, sha256)
        return cls(
            checkpoint.tensors[0]["policy"],
            checkpoint.connector_state(),
            checkpoint.manifest["counters"].get("exploration_rate"),
            checkpoint.manifest["spaces"],
        )


class EvaluationJob:
    """Building one checks the request: whatever is wrong with it raises SpecError here."""

    def __init__(self, spec: EvalSpec, trained: TrainedAgent | None) -> None:
        self.spec = spec
        device = choose_device(spec.device, spec.agent.policy if spec.agent else "Mlp")
        self.placement = Placement("stock", device, threads=1)
        with separate_randomness(spec.protocol.seed):
            self._table = Table(partial(make_env, spec.environment), spec.protocol, spec.n_envs)
            try:
                self._pipelines, self._actor = self._build_player(trained)
            except BaseException:
                self.close()
                raise

    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        with separate_randomness(self.spec.protocol.seed), torch_threads(self.placement.threads):
            yield from self._table.play(self._actor, self._pipelines, should_stop)

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        protocol, metrics = self.spec.protocol, MetricsLogger()
        episodes = EpisodeMetrics(metrics, "env_runners")
        steps = capped = 0
        emit(Progress(0, protocol.episodes, 0, None))
        for done, episode in enumerate(self.episodes(should_stop), start=1):
            steps += episode.length
            capped += episode.ended_by == "capped"
            episodes.add(episode)
            emit(
                EpisodeEnded(steps, episode.reward, episode.length, episode.seed, episode.ended_by)
            )
            emit(Progress(done, protocol.episodes, steps, episodes.mean_return))
        emit(MetricsReported(steps, metrics.reduce(), metrics.timer_totals()))
        if capped:
            emit(
                Notice(
                    f"{capped} of {protocol.episodes} episodes were cut off at "
                    f"{protocol.max_steps:,} steps. eval --max-steps sets that cap."
                )
            )

    def close(self) -> None:
        self._table.close()

    def _build_player(self, trained: TrainedAgent | None) -> tuple[Pipelines, Actor]:
        spec, env, width = self.spec, self._table.envs[0], self.spec.n_envs
        if spec.agent is None or trained is None:
            spaces = env.observation_space, env.action_space
            context = Context(*spaces, width, 1.0, None, False, MetricsLogger())
            return Pipelines([], context), RandomActor(env.action_space, width)
        pipelines = build_pipelines(spec.agent, env, n_envs=width, time_limit=time_limit(env))
        check_same_spaces(
            trained.spaces, spec.environment.id, pipelines.observation_space, pipelines.action_space
        )
        pipelines.load_state(trained.connector_state)
        policy = build_policy(spec.agent, pipelines, trained.weights, self.placement.device)
        actor = PolicyActor(
            policy,
            width,
            deterministic=spec.protocol.deterministic,
            exploration_rate=trained.exploration_rate,
        )
        return pipelines, actor
