"""The copies of a PettingZoo env in a training, each with its journal."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from agentctl.agents.collectors.seats.envs import AgentStep, MultiAgentEnv, make_multi_agent_env
from agentctl.agents.collectors.seats.journal import GameJournal
from agentctl.agents.collectors.seats.matches import Game
from agentctl.agents.envs.state.journal import Restored
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Outcome
from agentctl.agents.specs.training import TrainSpec


class Copies(Protocol):
    """The copies of an env, in this process or in runners."""

    @property
    def games(self) -> Sequence[Game]: ...

    def renew(self) -> None:
        """Puts new envs in the place of the present ones."""

    def save(self, told: Sequence[Sequence[AgentStep]]) -> list[dict[str, Any]]:
        """Returns each copy's journal. `told` is what each has returned last."""

    def restore(self, saved: Sequence[Mapping[str, Any]]) -> list[Restored]: ...


class JournaledGame:
    """An env whose resets and steps are noted in its journal."""

    def __init__(self, env: MultiAgentEnv, code: str | None) -> None:
        self.env, self.journal = env, GameJournal(env, code)

    @property
    def is_over(self) -> bool:
        return self.env.is_over

    def reset(self, seed: int | None) -> list[AgentStep]:
        self.journal.before_reset()
        return self.env.reset(seed)

    def step(self, actions: Mapping[str, Any]) -> list[AgentStep]:
        told = self.env.step(actions)
        self.journal.stepped(actions)
        return told

    def outcome(self, policies: Mapping[str, str | None]) -> Outcome:
        return self.env.outcome(policies)


class LocalCopies:
    """Copies of a PettingZoo env that run in this process."""

    games: list[JournaledGame]

    def __init__(self, spec: TrainSpec, count: int) -> None:
        self._spec, self._count, self._open = spec, count, ExitStack()
        self.renew()

    def renew(self) -> None:
        self.close()
        recipe, self.games = self._spec.environment, []
        with ExitStack() as opened:
            for _ in range(self._count):
                env = make_multi_agent_env(recipe, self._spec.info)
                opened.callback(env.close)
                self.games.append(JournaledGame(env, recipe.code))
            if self.games[0].env.agents != recipe.agents:
                raise SpecError(
                    f"The agents of {recipe.id} have changed since this run was planned."
                )
            self._open = opened.pop_all()

    def save(self, told: Sequence[Sequence[AgentStep]]) -> list[dict[str, Any]]:
        return [game.journal.save(own) for game, own in zip(self.games, told, strict=True)]

    def restore(self, saved: Sequence[Mapping[str, Any]]) -> list[Restored]:
        return [game.journal.restore(own) for game, own in zip(self.games, saved, strict=True)]

    def close(self) -> None:
        self._open.close()
