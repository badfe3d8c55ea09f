"""Plays the episodes on which the ONNX model of one of several agents is checked."""

from collections.abc import Sequence
from contextlib import closing
from itertools import count

import numpy as np

from agentctl.agents.collectors.seats.envs import AgentStep, make_multi_agent_env
from agentctl.agents.collectors.seats.matches import Match, Player, Seat, choose_actions
from agentctl.agents.collectors.seats.players import RandomPlayer
from agentctl.agents.connectors.onnx_tensors import ACTION_MASKS
from agentctl.agents.deploy.graph import AgentGraph
from agentctl.agents.deploy.one_agent import OneAgent
from agentctl.agents.deploy.onnx_check import (
    MAX_EPISODE_STEPS,
    Decision,
    Played,
    inputs_for,
    outputs_for,
)
from agentctl.agents.engines.actors import episode_generator
from agentctl.agents.jobs.multi_agent.policy import AgentPolicy
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.evaluation import EvalSpec


def episodes_among_others(
    spec: EvalSpec, agent: OneAgent, graph: AgentGraph, first_seed: int
) -> Played:
    """Yields the agent's decisions in one episode after another. The others act at random."""
    policy = AgentPolicy(spec, agent.policies, agent.name)
    with closing(make_multi_agent_env(spec.environment)) as env:
        match, others = Match(env, 0, MetricsLogger()), RandomPlayer(None, env)
        for seed in count(first_seed):
            own, generator = _Recorder(policy, graph), episode_generator(seed)
            match.reset({name: own if name == agent.name else others for name in env.agents}, seed)
            while not env.is_over and env.length < spec.protocol.max_steps:
                if len(own.decisions) == MAX_EPISODE_STEPS:
                    break
                choose_actions([match], generator)
                match.step()
            yield own.decisions


class _Recorder(Player):
    """Plays one episode of one agent with its policy, and keeps the decisions."""

    def __init__(self, policy: AgentPolicy, graph: AgentGraph) -> None:
        super().__init__(None)
        policy.reset()
        self._policy, self._graph, self._reward = policy, graph, 0.0
        self.decisions: list[Decision] = []

    def act(self, seats: Sequence[Seat], generator: np.random.Generator) -> None:
        (seat,), masks = seats, seats[0].mask
        if masks is None and (row := self._graph.inputs.get(ACTION_MASKS)):
            masks = np.ones(row.shape, bool)
        inputs = inputs_for(self._graph, seat.observation, self._reward, masks)
        seat.action = self._policy.act_on_parts(seat.observation, masks, reward=self._reward)
        self.decisions.append(Decision(inputs, outputs_for(self._graph, seat.action)))

    def add_transition(self, seat: Seat, step: AgentStep) -> None:
        self._reward = step.reward
