"""The training job on a PettingZoo env: a model for each policy, and the loop that all jobs use."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.spaces import Discrete

from agentctl.agents.collectors.seats.collector import SeatCollector
from agentctl.agents.collectors.seats.copies import LocalCopies
from agentctl.agents.collectors.seats.envs import MultiAgentEnv
from agentctl.agents.collectors.seats.off_policy import ContinuousTrainee, DiscreteTrainee
from agentctl.agents.collectors.seats.on_policy import OnPolicyTrainee
from agentctl.agents.collectors.seats.opponents import load_models, opponent_lineups
from agentctl.agents.collectors.seats.past import PastOpponents
from agentctl.agents.collectors.seats.players import (
    Acting,
    agent_pipelines,
    fitted_recipe,
    policy_for,
)
from agentctl.agents.collectors.seats.replay import add_columns
from agentctl.agents.collectors.seats.trainee import Trainee, acting_rows
from agentctl.agents.engines.base import Engine
from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.networks.initial_weights import reinitialize
from agentctl.agents.engines.fast.obstacles import training_obstacle
from agentctl.agents.engines.fast.versions import kernels_version
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.priorities import reserve_priorities
from agentctl.agents.envs.state.module_state import module_state
from agentctl.agents.envs.state.random_state import seed_global_generators
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, ShouldStop
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.multi_agent.evaluation import MultiAgentEvaluation, mask_notices
from agentctl.agents.jobs.multi_agent.resumption import MultiAgentState
from agentctl.agents.jobs.resumption import seed_after_break
from agentctl.agents.jobs.training import TrainingJob
from agentctl.agents.sb3.checkpoints import PolicyParts, SavedCheckpoint
from agentctl.agents.sb3.machine.budgets import check_replay, warm_up_notices
from agentctl.agents.sb3.machine.devices import choose_device, using_threads
from agentctl.agents.sb3.models import build_model, stand_in_envs
from agentctl.agents.sb3.restore import resume_from, start_from
from agentctl.agents.sb3.spaces import check_policy, check_spaces, describe_both
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.algorithms import ALGORITHMS
from agentctl.agents.specs.multi_agent import ALGOS, group_agents, own_agents
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec


class MultiAgentTraining(TrainingJob):
    """The training of a PettingZoo env's agents. `inputs` has the folders of any opponents."""

    def __init__(
        self, spec: TrainSpec, checkpoint_folder: Path | None, inputs: Mapping[str, Path] = {}
    ) -> None:
        _check_options(spec)
        self._models, self._seed = load_models(inputs), spec.seed or 0
        super().__init__(spec, checkpoint_folder)

    def set_up(self, source: SavedCheckpoint | None) -> list[str]:
        spec = self.spec
        self.placement = Placement("fast", "cpu", 1, None, kernels_version("fast"))
        self.notices += mask_notices(spec.agent, spec.environment)
        # That may have made an env.
        module_state().start_training()
        seed_global_generators(self._seed)
        self._copies = LocalCopies(spec, self._local_count())
        self.resources.callback(self._copies.close)
        self._env = env = self._copies.games[0].env
        self._acting = Acting("auto", "cpu", False, self.metrics)
        self._lineups = opponent_lineups(spec.opponents, self._models, env, self._acting)
        groups = _policy_groups(spec, env)
        # The first is built last, since each model seeds the global generators.
        built = [self._build(index, *group) for index, group in [*enumerate(groups.items())][::-1]]
        self.policies = built[::-1]
        return self._load(source) if source else []

    def start(self, emit: Emit, should_stop: ShouldStop) -> tuple[LoopContext, Engine]:
        spec, totals = self.spec, LearnerMeter(self.policies, self.metrics, None)
        collector = self.make_collector(totals)
        if not self.is_exact_resume:
            collector.reset()
        context = LoopContext(
            spec,
            self.policies,
            self.metrics,
            totals,
            collector.ended,
            self._state(collector),
            partial(MultiAgentEvaluation, models=self._models),
            self.user_callbacks,
        )
        return context, self.fast_engine(lambda: collector)

    def make_collector(self, totals: LearnerMeter) -> SeatCollector:
        """Draws any first weights, and records the learners' programs, which may compile."""
        spec, env = self.spec, self._env
        for policy in () if spec.model_input else self.policies:
            reinitialize(policy.model)
        trainees = [
            _trainee_class(spec, policy.model)(
                spec, policy, self.metrics, totals, is_parallel=env.is_parallel
            )
            for policy in self.policies
        ]
        return self._seat(trainees, PastOpponents(spec, self.policies, env, self._acting))

    def _local_count(self) -> int:
        return self.spec.agent.n_envs

    def _seat(self, trainees: list[Trainee], past: PastOpponents) -> SeatCollector:
        return SeatCollector(self.spec, self._copies, trainees, self._lineups, past, self.metrics)

    def _state(self, collector: SeatCollector) -> MultiAgentState:
        return MultiAgentState(self.spec, collector, self.placement)

    def _build(self, index: int, name: str, agents: list[str]) -> PolicyParts:
        spec, env = self.spec, self._env
        pipelines = agent_pipelines(spec.agent, env, agents[0], self.metrics, training=True)
        where = f"{agents[0]} of {spec.environment.id}"
        check_spaces(spec.agent.algo, where, pipelines, ALGOS)
        # SB3 sizes a rollout's noise by the number of envs. A replay buffer takes single rows.
        rows = acting_rows(spec.agent.n_envs, agents, is_parallel=env.is_parallel)
        replays = ALGORITHMS[spec.agent.algo].off_policy
        recipe = replace(fitted_recipe(spec.agent, pipelines), n_envs=1 if replays else rows)
        check_policy(recipe, where, pipelines.observation_space)
        seed = seed_after_break(self._seed, index) if index else self._seed
        device = choose_device(spec.device, recipe.policy)
        actors = len(agents) if env.is_parallel else 1
        check_replay(recipe, pipelines.observation_space, spec.steps * actors)
        with using_threads(1), warnings.catch_warnings():
            # A rollout is split into even minibatches, whatever its size.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            model = build_model(recipe, stand_in_envs(recipe, pipelines), device, seed=seed)
        if obstacle := training_obstacle(recipe, model) or compiler_obstacle():
            raise SpecError(f"Several agents train on the fast engine, which {obstacle}.")
        on_warm_up = warm_up_notices(model, spec.steps, spec.agent.n_envs)
        self.notices += [text for text in on_warm_up if text not in self.notices]
        if replays:
            add_columns(model)
        if spec.replay:
            reserve_priorities(model)
        return PolicyParts(model, pipelines, name, tuple(agents))

    def _load(self, source: SavedCheckpoint) -> list[str]:
        saved = source.policies()
        trained = {name: TrainedAgent.saved_in(policy) for name, policy in saved.items()}
        lost = []
        for model, pipelines, _, agents in self.policies:
            own = saved[policy_for(trained, agents[0], pipelines, "The model")]
            pipelines.load_state(own.connector_state())
            self.notices += start_from(model, own)
            lost += resume_from(model, own) if self.spec.resume else []
        return lost


def _trainee_class(spec: TrainSpec, model: Any) -> type[Trainee]:
    if not ALGORITHMS[spec.agent.algo].off_policy:
        return OnPolicyTrainee
    return DiscreteTrainee if isinstance(model.action_space, Discrete) else ContinuousTrainee


def _check_options(spec: TrainSpec) -> None:
    if spec.past_opponents:
        if any(not opponent.agents for opponent in spec.opponents):
            raise SpecError("--past-opponents and --opponent both fill the other side. Drop one.")
        if len(own_agents(spec.environment.agents, spec.opponents)) < 2:
            raise SpecError("--past-opponents needs two or more agents that learn.")


def _policy_groups(spec: TrainSpec, env: MultiAgentEnv) -> dict[str, list[str]]:
    """The agents of each policy. Only where the user asks for it may their bounds differ."""
    spaces = env.spaces
    learning = own_agents(env.agents, spec.opponents)
    groups = group_agents(
        env.agents, learning, spec.policy_map, lambda a, b: spaces[a] == spaces[b]
    )
    for name, (first, *others) in groups.items():
        for other in others:
            described = [describe_both(*spaces[agent]) for agent in (first, other)]
            if what := next((k for k in described[0] if described[0][k] != described[1][k]), None):
                raise SpecError(
                    f"--policy-map: {name} cannot play both {first} and {other}, whose {what} are "
                    f"{described[0][what]} and {described[1][what]}."
                )
    return groups
