"""One agent's connectors. Their memory of an episode is its own, and what they learn is shared."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.connectors.base import Connector, Step, row, traits_of
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.envs.state.plain_state import NotPlain, Tree, capture, put_back
from agentctl.agents.envs.values import copied, stacked


class AgentConnectors:
    """A copy of a policy's pipelines, for one agent in one env.

    Agents do not step together, as the rows of a vector env do, so each needs connectors of its
    own. A user's connector is given the policy's `state()` before each step, and hands it back.
    """

    def __init__(self, of_policy: Pipelines) -> None:
        self._pipelines = of_policy.another()
        self._handed_on: list[tuple[Connector, Connector]] = []
        for own, shared in zip(self._pipelines.stages, of_policy.stages, strict=True):
            kind = type(own.connector)
            if name := traits_of(own.connector).learns_in:
                setattr(own.connector, name, getattr(shared.connector, name))
            elif kind not in BUILT_IN.values() and kind.state is not Connector.state:
                self._handed_on.append((own.connector, shared.connector))
        self._observations: Any = None
        self._actions: Any = None

    def to_module(self, told: AgentStep, *, is_first: bool) -> tuple[Any, float]:
        """The observation that the model sees, and the reward that it learns from."""
        pipelines, info = self._pipelines, dict(told.info)
        # At an end, the agent's last observation stands in for any that the env did not give,
        # and for the next episode's first, which is yet to come.
        last, batch = self._observations, self._observations
        if told.observation is not None:
            batch = stacked(pipelines.context.observation_space, [told.observation])
        self._observations = copied(batch)
        with self._sharing_state():
            if is_first:
                return row(pipelines.reset(batch, [info]), 0), 0.0
            if told.ended_by:
                info["terminal_observation"] = copied(row(batch, 0))
            rewards, dones = np.array([told.reward], np.float32), np.array([bool(told.ended_by)])
            step = Step(
                last if told.ended_by else batch, self._actions, rewards, dones, [info], [{}]
            )
            pipelines.to_module(step)
        seen = info["terminal_observation"] if told.ended_by else row(step.observations, 0)
        return seen, float(step.rewards[0])

    def to_env(self, action: Any) -> Any:
        with self._sharing_state():
            self._actions = self._pipelines.to_env(np.array([action]))
        return self._actions[0]

    def state(self) -> Tree:
        """What they remember of the episode, as far as that is plain data."""
        saved: list[dict[str, Tree]] = []
        for stage in self._pipelines.stages:
            saved.append({})
            for name, value in vars(stage.connector).items():
                if name not in ("context", traits_of(stage.connector).learns_in):
                    with suppress(NotPlain):
                        saved[-1][name] = capture(value)
        return [capture([self._observations, self._actions]), saved]

    def load_state(self, state: Tree) -> None:
        self._observations, self._actions = put_back(state[0])
        for stage, saved in zip(self._pipelines.stages, state[1], strict=True):
            attributes = vars(stage.connector)
            attributes |= {
                name: put_back(tree, attributes.get(name)) for name, tree in saved.items()
            }

    @contextmanager
    def _sharing_state(self) -> Iterator[None]:
        for own, shared in self._handed_on:
            _hand_on(shared, own)
        yield
        for own, shared in self._handed_on:
            _hand_on(own, shared)


def _hand_on(source: Connector, target: Connector) -> None:
    if state := source.state():
        target.load_state({name: np.array(value) for name, value in state.items()})
