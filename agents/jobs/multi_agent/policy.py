"""One agent of a trained model, for a PettingZoo loop of the user's own."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, SupportsFloat

from agentctl.agents.collectors.seats.envs import make_multi_agent_env
from agentctl.agents.collectors.seats.players import Acting, model_players
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError, did_you_mean
from agentctl.agents.jobs.episodes import ConnectedActor
from agentctl.agents.jobs.policy import Policy
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3.machine.devices import choose_device
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec


def agent_named(
    name: str | None, agents: Sequence[str], policies: Mapping[str, TrainedAgent], flag: str
) -> str:
    """Returns the agent of that name, or else the first one that the policy of that name plays."""
    firsts = {key: own.agents[0] for key, own in policies.items() if own.agents}
    known = {agent: agent for agent in agents}
    known |= {key: agent for key, agent in firsts.items() if key not in known and agent in known}
    if name not in known:
        hint = did_you_mean(name or "", known, f"Choose from {', '.join([*known][:20])}.")
        raise SpecError(f"Name one of the env's agents, or a policy, with {flag}.{hint}")
    return known[name]


class AgentPolicy(Policy):
    """One agent's policy. It takes observations as the env gives them, with any mask."""

    def __init__(
        self, spec: EvalSpec, policies: Mapping[str, TrainedAgent], agent: str | None
    ) -> None:
        assert spec.agent
        agent = agent_named(agent, spec.environment.agents, policies, "agent=")
        device = choose_device(spec.device, spec.agent.policy)
        acting = Acting(spec.engine, device, spec.protocol.deterministic, MetricsLogger())
        with (
            separate_randomness(spec.protocol.seed),
            closing(make_multi_agent_env(spec.environment)) as self._env,
        ):
            model = model_players(spec.agent, policies, self._env, [agent], acting)[agent]
        assert model.pipelines
        self._agent, self._all_legal = agent, None if model.masks is None else model.masks[0]
        player = ConnectedActor(model.actor, model.pipelines, uses_masks=model.masks is not None)
        self._set_up(spec, player, self._env.spaces[agent].observation_space)

    def act(
        self,
        observation: Any,
        *,
        reward: SupportsFloat | None = None,
        info: Mapping[str, Any] | None = None,
        action_masks: Any = None,
    ) -> Any:
        observation, mask = self._env.split_mask(self._agent, observation, info or {})
        return self.act_on_parts(
            observation, mask if action_masks is None else action_masks, reward=reward, info=info
        )

    def act_on_parts(
        self,
        observation: Any,
        mask: Any,
        *,
        reward: SupportsFloat | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Returns the action for an observation that is without its mask, which may be None."""
        masks = self._all_legal if mask is None else mask
        return super().act(observation, reward=reward, info=info, action_masks=masks)

    def _make_env(self, **env_args: Any) -> Any:
        return make_multi_agent_env(self._environment, **env_args).env
