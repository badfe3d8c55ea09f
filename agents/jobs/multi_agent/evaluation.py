"""The evaluation job on a PettingZoo env. It plays one episode after the other."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from agentctl.agents.collectors.seats.envs import TERMINATED, TRUNCATED, make_multi_agent_env
from agentctl.agents.collectors.seats.journal import layers_of_game
from agentctl.agents.collectors.seats.matches import Match, Player, choose_actions
from agentctl.agents.collectors.seats.opponents import (
    Models,
    do_cancel,
    load_models,
    load_policies,
    opponent_lineups,
)
from agentctl.agents.collectors.seats.players import (
    Acting,
    ModelPlayer,
    RandomPlayer,
    model_players,
    obeys_masks,
)
from agentctl.agents.engines.actors import episode_generator
from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.selection import choose_for_baseline
from agentctl.agents.envs.factory import reach_of
from agentctl.agents.envs.probes.independence import FirstState
from agentctl.agents.envs.state.module_state import untouched_modules
from agentctl.agents.envs.state.random_state import global_generator_marks, separate_randomness
from agentctl.agents.errors import SpecError, Stopped
from agentctl.agents.events import Outcome, ShouldStop
from agentctl.agents.jobs.baselines.playback import Baseline
from agentctl.agents.jobs.baselines.player import BaselinePlayer
from agentctl.agents.jobs.evaluation import BaseEvaluation
from agentctl.agents.jobs.step_log import OBSERVATION, StepLog
from agentctl.agents.jobs.survey import survey
from agentctl.agents.jobs.watchers import Trace, Video
from agentctl.agents.metrics import keys
from agentctl.agents.sb3.machine.devices import choose_device, using_threads
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.multi_agent import RANDOM, own_agents
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe, Placement


def mask_notices(agent: AgentRecipe, recipe: EnvRecipe) -> list[str]:
    """Warns if the algorithm would ignore the env's masks. They may be in `info` alone."""
    if obeys_masks(agent):
        return []
    if not survey(recipe).has_masks:
        return []
    # PettingZoo would warn of each illegal move.
    logging.getLogger("pettingzoo.utils.env_logger").setLevel(logging.ERROR)
    return [f"{agent.algo} ignores the env's action masks. --algo maskable_ppo and dqn obey them."]


def cancel_notices(spec: EvalSpec, episodes: Iterable[Outcome]) -> list[str]:
    """Warns if the reward is a sum over agents whose rewards cancel in each episode."""
    rewards = ([agent.reward for agent in episode.agents.values()] for episode in episodes)
    paid = list(filter(any, rewards))
    if spec.opponents or not paid or not all(map(do_cancel, paid)):
        return []
    return ["The agents' rewards cancel, so their sum ranks no model. Try --opponent random."]


def load_players(spec: EvalSpec, folder: Path | None, inputs: Mapping[str, Path]) -> dict[str, Any]:
    """Returns the `policies` of the model that is scored, and the `models` of its opponents."""
    source = spec.model_input
    policies = load_policies(folder, source.sha256) if folder and source else {}
    return {"policies": policies, "models": load_models(inputs)}


class MultiAgentEvaluation(BaseEvaluation):
    """One evaluation of several agents. The seed of an episode says which side the model takes."""

    def __init__(
        self,
        spec: EvalSpec,
        policies: Mapping[str, TrainedAgent],
        models: Models,
        video: Path | None = None,
        trace: Path | None = None,
        watchers: Sequence[StepLog] = (),
        stand_in: Baseline | None = None,
    ) -> None:
        super().__init__(spec)
        self._models, self._logs = models, watchers
        seed, make = spec.protocol.seed, partial(make_multi_agent_env, spec.environment, spec.info)
        self._trace = Trace(trace, seed) if trace else None
        self._video = Video(video, seed, make) if video else None
        self._played: list[Outcome] = []
        self._first_state: FirstState | None = None
        with ExitStack() as resources, separate_randomness(seed):
            resources.enter_context(untouched_modules())
            generators = global_generator_marks()
            self._env = make(**({"render_mode": "rgb_array"} if video else {}))
            resources.callback(self._env.close)
            self._has_drawn = global_generator_marks() != generators
            self._seat_players(policies, self._own_baseline(stand_in))
            self._resources = resources.pop_all()

    @classmethod
    def from_checkpoints(
        cls, spec: EvalSpec, folder: Path | None, inputs: Mapping[str, Path] = {}, **outputs: Any
    ) -> Self:
        return cls(spec, **load_players(spec, folder, inputs), **outputs)

    def episodes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        return self._checked(self._outcomes(should_stop), self._with, should_stop)

    def _with(self, stand_in: Baseline) -> "MultiAgentEvaluation":
        return MultiAgentEvaluation(self.spec, {}, self._models, stand_in=stand_in)

    def _outcomes(self, should_stop: ShouldStop) -> Iterator[Outcome]:
        protocol, match = self.spec.protocol, Match(self._env, 0, self.metrics)
        watchers = [watcher for watcher in (self._trace, self._video) if watcher]
        with ExitStack() as during:
            during.enter_context(separate_randomness(protocol.seed))
            during.enter_context(using_threads(1))
            for watcher in watchers:
                during.callback(watcher.close)
            generators = global_generator_marks()
            for seed in range(protocol.seed, protocol.seed + protocol.episodes):
                match.reset(self._lineups[seed % len(self._lineups)], seed)
                if seed == protocol.seed and not self.spec.environment.is_well_known:
                    layers = list(layers_of_game(self._env.env))
                    self._first_state = FirstState(layers, match.told, reach_of(layers))
                for watcher in watchers:
                    watcher.began(self._env)
                episode = self._play(match, seed, should_stop)
                for watcher in watchers:
                    watcher.ended(episode)
                self._played.append(episode)
                yield episode
            self._has_drawn |= global_generator_marks() != generators

    def has_remembered(self) -> bool:
        """Whether a copy that began at a later episode might have played it otherwise."""
        if self._has_baseline_remembered:
            return True
        # The global generators are seeded once, and not for each episode.
        if self._has_drawn or self._first_state is None:
            return self._has_drawn
        told = self._env.reset(self.spec.protocol.seed)
        return not self._first_state.is_reached_by(list(layers_of_game(self._env.env)), told)

    @property
    def has_seen_non_finite(self) -> bool:
        return any(player.has_seen_non_finite for player in self._model_players)

    def last_notices(self) -> list[str]:
        return [*super().last_notices(), *cancel_notices(self.spec, self._played)]

    def close(self) -> None:
        self._resources.close()

    def _seat_players(
        self, policies: Mapping[str, TrainedAgent], baseline: Baseline | None
    ) -> None:
        spec, env = self.spec, self._env
        if env.agents != spec.environment.agents:
            raise SpecError(f"The agents of {spec.environment.id} have changed since that run.")
        device = choose_device(spec.device, spec.agent.policy if spec.agent else "Mlp")
        acting = Acting(spec.engine, device, spec.protocol.deterministic, self.metrics)
        agents = own_agents(env.agents, spec.opponents)
        untrained = BaselinePlayer(baseline, env) if baseline else RandomPlayer(RANDOM, env)
        own: Mapping[str, Player] = dict.fromkeys(agents, untrained)
        if spec.agent:
            own = model_players(spec.agent, policies, env, agents, acting)
        self._lineups = [
            {**own, **lineup}
            for lineup in opponent_lineups(spec.opponents, self._models, env, acting)
        ]
        players = [*own.values(), *(p for lineup in self._lineups for p in lineup.values())]
        self._model_players = [player for player in players if isinstance(player, ModelPlayer)]
        engines = [player.engine for player in self._model_players]
        engine, reason = engines[0] if engines else (choose_for_baseline(spec.engine).name, None)
        self.placement = Placement(engine, device, 1, reason, kernels_version(engine))

    def _play(self, match: Match, seed: int, should_stop: ShouldStop) -> Outcome:
        env, generator = self._env, episode_generator(seed)
        inference = self.metrics.timer(keys.INFERENCE)
        while not env.is_over and env.length < self.spec.protocol.max_steps:
            if should_stop():
                raise Stopped
            began, before = perf_counter(), env.rewards if self._trace or self._logs else {}
            choose_actions([match], generator)
            inference.add(perf_counter() - began)
            told = match.told
            match.step()
            for log in self._logs:
                seen = {OBSERVATION: {s.agent: s.observation for s in told if not s.ended_by}}
                log.add(seed, env.length - 1, seen | _traced(match, env.rewards, before))
            if self._trace:
                self._trace.add(seed, env.length - 1, _traced(match, env.rewards, before))
            if self._video:
                self._video.stepped(env, None, None)
        episode = match.outcome()
        return episode if env.is_over else episode._replace(ended_by="capped")


def _traced(match: Match, now: Mapping[str, float], before: Mapping[str, float]) -> dict[str, Any]:
    """A step's fields in a trace, each by agent."""
    return {
        "action": match.actions,
        "reward": {agent: total - before.get(agent, 0.0) for agent, total in now.items()},
        **{
            ending: {step.agent: step.ended_by == ending for step in match.told}
            for ending in (TERMINATED, TRUNCATED)
        },
        "info": {step.agent: step.info for step in match.told},
    }
