"""One agent of a PettingZoo env with the policy that plays it, which is what an export holds."""

from contextlib import closing
from typing import Any

import gymnasium as gym

from agentctl.agents.collectors.seats.envs import make_multi_agent_env
from agentctl.agents.collectors.seats.players import Acting, fitted_recipe, model_players
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.jobs.multi_agent.policy import agent_named
from agentctl.agents.jobs.survey import survey
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec


class OneAgent(gym.Env[Any, Any]):
    """An agent's spaces, as an env that cannot step, with its policy's files and connectors.

    `name` is that of an agent or of a policy. Making it refuses weights that do not fit.
    """

    def __init__(self, spec: EvalSpec, checkpoint: SavedCheckpoint, name: str | None) -> None:
        assert spec.agent
        saved = checkpoint.policies()
        self.policies = {key: TrainedAgent.saved_in(own) for key, own in saved.items()}
        self.name = name = agent_named(name, spec.environment.agents, self.policies, "--agent")
        acting = Acting(spec.engine, "cpu", deterministic=True, metrics=MetricsLogger())
        with (
            separate_randomness(spec.protocol.seed),
            closing(make_multi_agent_env(spec.environment)) as game,
        ):
            player = model_players(spec.agent, self.policies, game, [name], acting)[name]
            self.is_parallel, self.time_limit = game.is_parallel, game.time_limit
            self.observation_space, self.action_space = game.spaces[name]
        assert player.policy and player.pipelines
        self.policy, self.pipelines = player.policy, player.pipelines
        self.checkpoint, self.trained = saved[self.policy], self.policies[self.policy]
        self.recipe = fitted_recipe(spec.agent, self.pipelines)
        self.uses_masks = player.masks is not None and survey(spec.environment).has_masks

    def __str__(self) -> str:
        return f"the policy {self.policy}, as the agent {self.name}"
