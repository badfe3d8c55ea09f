"""The loop that training and evaluation share: ask each waiting agent's player, step, tell them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from agentctl.agents.collectors.seats.connectors import AgentConnectors
from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.envs.state.plain_state import Tree, capture, put_back
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger


class Game(Protocol):
    """What a match needs of its env, which may be in a runner. See MultiAgentEnv."""

    @property
    def is_over(self) -> bool: ...

    def reset(self, seed: int | None) -> list[AgentStep]: ...

    def step(self, actions: Mapping[str, Any]) -> list[AgentStep]: ...

    def outcome(self, policies: Mapping[str, str | None]) -> Outcome: ...


class Player(ABC):
    """Picks the actions of some agents. `policy` is its name, and None for an opponent."""

    def __init__(self, policy: str | None, pipelines: Pipelines | None = None) -> None:
        self.policy, self.pipelines = policy, pipelines
        self._seats: dict[tuple[int, str], Seat] = {}

    def seat(self, copy: int, agent: str) -> "Seat":
        if (copy, agent) not in self._seats:
            self._seats[copy, agent] = Seat(self, copy, agent)
        return self._seats[copy, agent]

    @abstractmethod
    def act(self, seats: Sequence["Seat"], generator: np.random.Generator) -> None:
        """Sets each seat's `action`."""

    def add_transition(self, seat: "Seat", step: AgentStep) -> None:  # noqa: B027
        """Takes what came of the seat's last action, as the model sees it."""

    def cut_off(self, seat: "Seat") -> None:  # noqa: B027
        """Ends the seat's episode as a time limit would, before its last action."""


class Seat:
    """One agent in one copy of the env, as one player plays it."""

    def __init__(self, player: Player, copy: int, agent: str) -> None:
        self.player, self.copy, self.agent = player, copy, agent
        pipelines = player.pipelines
        self.connectors = AgentConnectors(pipelines) if pipelines and pipelines.stages else None
        self.is_playing = False
        self.observation: Any = None
        self.mask: np.ndarray | None = None
        self.action: Any = None
        # What a recurrent policy remembers of this episode, once it has acted.
        self.memory: np.ndarray | None = None

    def tell(self, step: AgentStep) -> None:
        """What it was paid before its first decision belongs to no transition."""
        if step.ended_by and not self.is_playing:
            return
        if self.connectors:
            observation, reward = self.connectors.to_module(step, is_first=not self.is_playing)
            step = step._replace(observation=observation, reward=reward)
        if self.is_playing:
            self.player.add_transition(self, step)
        else:
            self.memory = None
        self.observation, self.mask, self.is_playing = (
            step.observation,
            step.mask,
            not step.ended_by,
        )

    def state(self) -> Tree:
        own = capture([self.is_playing, self.observation, self.mask])
        memory = [] if self.memory is None else [capture(self.memory)]
        return [own, self.connectors and self.connectors.state(), *memory]

    def load_state(self, state: Tree) -> None:
        self.is_playing, self.observation, self.mask = put_back(state[0])
        self.memory = put_back(state[2]) if state[2:] else None
        if self.connectors:
            self.connectors.load_state(state[1])

    def env_action(self) -> Any:
        return self.connectors.to_env(self.action) if self.connectors else self.action


class Match:
    """One copy of the env with its seats. Those in `waiting` are to act next."""

    def __init__(self, env: Game, copy: int, metrics: MetricsLogger) -> None:
        self.env, self.copy = env, copy
        self.seats: dict[str, Seat] = {}
        self.waiting: list[Seat] = []
        # Of the last step.
        self.actions: dict[str, Any] = {}
        self.told: list[AgentStep] = []
        self._stepping, self._resetting = map(metrics.timer, (keys.ENV_STEP, keys.ENV_RESET))

    def take_seats(self, players: Mapping[str, Player]) -> None:
        self.seats = {agent: player.seat(self.copy, agent) for agent, player in players.items()}
        for seat in self.seats.values():
            seat.is_playing = False

    def reset(self, players: Mapping[str, Player], seed: int | None) -> None:
        self.take_seats(players)
        began = perf_counter()
        self.told = self.env.reset(seed)
        self._resetting.add(perf_counter() - began)
        self._tell()

    @property
    def policies(self) -> dict[str, str | None]:
        """The name of each agent's policy, and None where an opponent plays."""
        return {agent: seat.player.policy for agent, seat in self.seats.items()}

    def env_actions(self) -> dict[str, Any]:
        """Takes the waiting seats' actions through their connectors."""
        return {seat.agent: seat.env_action() for seat in self.waiting}

    def step(self, actions: dict[str, Any] | None = None) -> None:
        """Steps the env. `actions` are the `env_actions`, if the caller has asked for them."""
        self.actions = self.env_actions() if actions is None else actions
        began = perf_counter()
        self.told = self.env.step(self.actions)
        self._stepping.add(perf_counter() - began)
        self._tell()

    def outcome(self) -> Outcome:
        """Returns the episode so far."""
        return self.env.outcome(self.policies)

    def _tell(self) -> None:
        self.waiting = []
        for step in self.told:
            seat = self.seats[step.agent]
            seat.tell(step)
            if not step.ended_by:
                self.waiting.append(seat)


def choose_actions(matches: Sequence[Match], generator: np.random.Generator) -> None:
    """Has each player act once, for all of its waiting seats."""
    by_player: dict[Player, list[Seat]] = {}
    for match in matches:
        for seat in match.waiting:
            by_player.setdefault(seat.player, []).append(seat)
    for player, seats in by_player.items():
        player.act(seats, generator)
