"""The training job on a PettingZoo env: a model for each policy, and the loop that all jobs use."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentctl.agents.engines.fast.compiler.cache import compiler_obstacle
from agentctl.agents.engines.fast.compiler.waiting import reporting_compiles
from agentctl.agents.engines.fast.obstacles import training_obstacle
from agentctl.agents.engines.fast.parts.initial_weights import reinitialize
from agentctl.agents.engines.fast.versions import kernels_version, version_notices
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.envs.module_state import module_state
from agentctl.agents.envs.random_state import seed_global_generators
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Emit, Notice, ShouldStop
from agentctl.agents.jobs.loop_context import LoopContext
from agentctl.agents.jobs.multi_agent.evaluation import MultiAgentEvaluation, mask_notices
from agentctl.agents.jobs.multi_agent.resumption import MultiAgentState
from agentctl.agents.jobs.resumption import seed_after_break
from agentctl.agents.jobs.scores import check_score_keys
from agentctl.agents.jobs.training_loop import Resume, TrainingLoop
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.multi_agent.dqn import DqnLearner
from agentctl.agents.multi_agent.engine import MultiAgentEngine
from agentctl.agents.multi_agent.envs import MultiAgentEnv, make_multi_agent_env
from agentctl.agents.multi_agent.learner import acting_rows
from agentctl.agents.multi_agent.opponents import load_models, opponent_lineups
from agentctl.agents.multi_agent.past import PastOpponents
from agentctl.agents.multi_agent.players import Acting, agent_pipelines, fitted_recipe, policy_for
from agentctl.agents.multi_agent.ppo import PpoLearner
from agentctl.agents.multi_agent.replay import add_columns
from agentctl.agents.multi_agent.sampler import Sampler
from agentctl.agents.sb3.budgets import check_replay, warm_up_notices
from agentctl.agents.sb3.callbacks import UserCallbacks
from agentctl.agents.sb3.checkpoints import PolicyParts, SavedCheckpoint
from agentctl.agents.sb3.devices import choose_device, using_threads
from agentctl.agents.sb3.models import build_model, stand_in_envs
from agentctl.agents.sb3.restore import resume_from, start_from
from agentctl.agents.sb3.spaces import check_policy, check_spaces, describe_both
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.multi_agent import ALGOS, group_agents, own_agents
from agentctl.agents.specs.recipes import Placement
from agentctl.agents.specs.training import TrainSpec

_NOT_WITH = "With several agents, training cannot use"


class MultiAgentTraining:
    """Building it checks the request. Run it next, without drawing from a global generator."""

    def __init__(
        self, spec: TrainSpec, checkpoint_folder: Path | None, inputs: Mapping[str, Path] = {}
    ) -> None:
        _check_options(spec)
        check_score_keys(spec)
        self.spec, self._metrics, self._seed = spec, MetricsLogger(), spec.seed or 0
        self.placement = Placement("fast", "cpu", 1, None, kernels_version("fast"))
        self.notices = version_notices("fast", spec.agent.algo)
        self._models = load_models(inputs)
        self._resume: Resume | None = None
        source = SavedCheckpoint.of_input(spec.model_input, checkpoint_folder)
        self._open_envs = ExitStack()
        try:
            self.notices += mask_notices(spec.agent.algo, spec.environment)
            module_state().start_training()
            seed_global_generators(self._seed)
            self._envs = self._make_envs()
            env = self._envs[0]
            self._acting = Acting("auto", "cpu", False, self._metrics)
            self._lineups = opponent_lineups(spec.opponents, self._models, env, self._acting)
            groups = _policy_groups(spec, env)
            # The first is built last, since each model seeds the global generators.
            built = [
                self._build(index, *group) for index, group in [*enumerate(groups.items())][::-1]
            ]
            self.policies = built[::-1]
            if source:
                self._load(source)
        except BaseException:
            self.close()
            raise

    def run(self, folder: Path, emit: Emit, should_stop: ShouldStop) -> None:
        spec, metrics = self.spec, self._metrics
        for text in self.notices:
            emit(Notice(text))
        with using_threads(1), reporting_compiles(emit, should_stop):
            totals = LearnerMeter(self.policies, metrics, None)
            sampler = self.build_sampler(totals)
            if not self._resume:
                sampler.reset()
            context = LoopContext(
                *(spec, self.policies, metrics, totals, sampler.ended),
                MultiAgentState(spec, sampler, self.placement, self._make_envs),
                partial(MultiAgentEvaluation, models=self._models),
                UserCallbacks([]),
            )
            engine = MultiAgentEngine(spec, sampler)
            TrainingLoop(context, engine, self._resume, folder, emit, should_stop).run()

    def build_sampler(self, totals: LearnerMeter) -> Sampler:
        """Draws any first weights, and records the learners' programs, which may compile."""
        spec, env = self.spec, self._envs[0]
        for policy in () if spec.model_input else self.policies:
            reinitialize(policy.model)
        kind = DqnLearner if spec.agent.algo == "dqn" else PpoLearner
        learners = [
            kind(spec, policy, self._metrics, totals, is_parallel=env.is_parallel)
            for policy in self.policies
        ]
        past = PastOpponents(spec, self.policies, env, self._acting)
        sampler = Sampler(spec, learners, self._lineups, past, self._metrics)
        sampler.use(self._envs, self._seed)
        return sampler

    def close(self) -> None:
        self._open_envs.close()

    def _make_envs(self) -> list[MultiAgentEnv]:
        """New envs, in the place of any earlier ones."""
        self._open_envs.close()
        envs = []
        for _ in range(self.spec.agent.n_envs):
            envs.append(make_multi_agent_env(self.spec.environment, self.spec.info))
            self._open_envs.callback(envs[-1].close)
        if envs[0].agents != self.spec.environment.agents:
            raise SpecError(
                f"The agents of {self.spec.environment.id} have changed since this run was planned."
            )
        return envs

    def _build(self, index: int, name: str, agents: list[str]) -> PolicyParts:
        spec, env = self.spec, self._envs[0]
        pipelines = agent_pipelines(spec.agent, env, agents[0], self._metrics, training=True)
        where = f"{agents[0]} of {spec.environment.id}"
        check_spaces(
            spec.agent.algo, where, pipelines.observation_space, pipelines.action_space, ALGOS
        )
        # SB3 sizes a rollout's noise by the number of envs. A replay buffer takes single rows.
        rows = acting_rows(spec.agent.n_envs, agents, is_parallel=env.is_parallel)
        is_dqn = spec.agent.algo == "dqn"
        recipe = replace(fitted_recipe(spec.agent, pipelines), n_envs=1 if is_dqn else rows)
        check_policy(recipe, where, pipelines.observation_space)
        seed = seed_after_break(self._seed, index) if index else self._seed
        device = choose_device(spec.device, recipe.policy)
        actors = len(agents) if env.is_parallel else 1
        check_replay(recipe, pipelines.observation_space, spec.steps * actors)
        with using_threads(1), warnings.catch_warnings():
            # A rollout is split into even minibatches, whatever its size.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            model = build_model(recipe, stand_in_envs(recipe, pipelines), device, seed=seed)
        if obstacle := training_obstacle(recipe.algo, model) or compiler_obstacle():
            fix = " Add --connector flatten." if "image" in obstacle else ""
            raise SpecError(f"Several agents train on the fast engine, which {obstacle}.{fix}")
        on_warm_up = warm_up_notices(model, spec.steps, spec.agent.n_envs)
        self.notices += [text for text in on_warm_up if text not in self.notices]
        if is_dqn:
            if model.train_freq.unit.value == "episode":
                raise SpecError(f"{_NOT_WITH} a train_freq in episodes.")
            add_columns(model)
        return PolicyParts(model, pipelines, name, tuple(agents))

    def _load(self, source: SavedCheckpoint) -> None:
        saved = source.policies()
        trained = {name: TrainedAgent.saved_in(policy) for name, policy in saved.items()}
        lost = []
        for model, pipelines, _, agents in self.policies:
            own = saved[policy_for(trained, agents[0], pipelines, "The model")]
            pipelines.load_state(own.connector_state())
            self.notices += start_from(model, own)
            lost += resume_from(model, own) if self.spec.resume else []
        if self.spec.resume:
            self._metrics.load_state(source.metrics_state())
            if source.resume_state:
                self._resume = Resume(source, source.resume_state, list(dict.fromkeys(lost)))
        self.notices = list(dict.fromkeys(self.notices))


def _check_options(spec: TrainSpec) -> None:
    given = spec.agent.hyperparameters
    unsupported = {
        "--engine stock, since SB3 itself takes one agent": spec.engine == "stock",
        "--callback, since SB3's callbacks expect one model and its envs": spec.callbacks,
        "--subprocess": spec.subprocess,
        "prioritized replay": spec.replay,
        "replay_buffer_class": given.get("replay_buffer_class"),
        "optimize_memory_usage": given.get("optimize_memory_usage"),
    }
    if used := [name for name, is_used in unsupported.items() if is_used]:
        raise SpecError(f"{_NOT_WITH} {used[0]}.")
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
