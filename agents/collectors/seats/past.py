"""A training's own earlier weights, as opponents. They keep self-play from forgetting."""

from collections.abc import Sequence
from typing import Any

from agentctl.agents.collectors.seats.envs import MultiAgentEnv
from agentctl.agents.collectors.seats.players import Acting, ModelPlayer, model_players
from agentctl.agents.envs.state.plain_state import Tree, capture, put_back
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.sb3.checkpoints import PolicyParts
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.training import TrainSpec

# One is kept at the start of each such part of the plan.
SNAPSHOTS = 10


class PastOpponents:
    """Frozen snapshots of the policies in training, to play against.

    `players` has, for each snapshot so far, the player of each agent that a policy learns.
    """

    def __init__(
        self, spec: TrainSpec, policies: Sequence[PolicyParts], env: MultiAgentEnv, acting: Acting
    ) -> None:
        self._spec, self._policies, self._env, self._acting = spec, policies, env, acting
        self.agents = [agent for agent in env.agents if any(agent in p.agents for p in policies)]
        self.players: list[dict[str, ModelPlayer]] = []
        self._saved: list[Tree] = []

    def is_due(self, step: int) -> bool:
        spec = self._spec
        return bool(spec.past_opponents) and len(self.players) <= step * SNAPSHOTS // spec.steps

    def add_snapshot(self) -> None:
        trained = {policy.name: TrainedAgent.in_training(policy) for policy in self._policies}
        self._add(capture({name: vars(agent) for name, agent in trained.items()}))

    def state(self) -> list[Tree]:
        return list(self._saved)

    def load_state(self, state: Sequence[Tree]) -> None:
        for saved in state:
            self._add(saved)

    def _add(self, saved: Tree) -> None:
        fields: dict[str, Any] = put_back(saved)
        policies = {name: TrainedAgent(**own) for name, own in fields.items()}
        # Building a network draws weights.
        with separate_randomness(0):
            given = self._spec.agent, policies, self._env, self.agents, self._acting
            self.players.append(model_players(*given, opponent="An earlier snapshot"))
        self._saved.append(saved)
