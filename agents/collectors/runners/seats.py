"""Plays the copies of a PettingZoo env in runners. The players all stay with the learner."""

from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from agentctl.agents.collectors.runners.envs import call_sampler, joined, shares_of
from agentctl.agents.collectors.runners.pool import RunnerPool, Work
from agentctl.agents.collectors.runners.service import SETUP_SECONDS, Request
from agentctl.agents.collectors.seats.collector import SeatCollector
from agentctl.agents.collectors.seats.copies import LocalCopies
from agentctl.agents.collectors.seats.envs import AgentStep
from agentctl.agents.collectors.seats.matches import Game
from agentctl.agents.envs.state.journal import MAX_REPLAY_SECONDS, Restored
from agentctl.agents.envs.state.plain_state import NotPlain
from agentctl.agents.envs.state.random_state import (
    global_generator_states,
    set_global_generator_states,
)
from agentctl.agents.envs.state.saved_modules import load_modules, save_modules
from agentctl.agents.envs.values import copied
from agentctl.agents.envs.vector_envs import EnvWorkerError
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.training import TrainSpec

# A copy's actions, and the policy of each of its agents.
Move = tuple[Mapping[str, Any], Mapping[str, str | None]]


class Reply(NamedTuple):
    """What a copy has done: a step, and the reset after it if that has ended the episode."""

    # None if it took no step, as when its runner was replaced.
    told: list[AgentStep] | None
    outcome: Outcome | None = None
    after_reset: list[AgentStep] | None = None


class GameShare(LocalCopies):
    """A runner's copies. Its methods take and return a list, with an item for each copy."""

    def __init__(self, spec: TrainSpec, count: int, seed: int) -> None:
        super().__init__(spec, count)
        self._seed = seed
        self._break: list[Reply] = []

    def reset(self, seeds: Sequence[int]) -> list[Reply]:
        self._break = []
        pairs = zip(self.games, seeds, strict=True)
        return [Reply(None, after_reset=game.reset(seed)) for game, seed in pairs]

    def take_over(self) -> None:
        """Starts the episodes of a replacement, which answers its first step with them."""
        self._break = self.reset(range(self._seed, self._seed + len(self.games)))

    def step(self, moves: Sequence[Move]) -> list[Reply]:
        replies, self._break = self._break, []
        return replies or [_play(game, move) for game, move in zip(self.games, moves, strict=True)]

    def save(self, told: Sequence[Sequence[AgentStep]]) -> list[dict[str, Any]]:
        if self._break:
            raise NotPlain("the runner's episodes are lost")
        first, *others = super().save(told)
        process = {"global_generators": global_generator_states(), "modules": save_modules()}
        return [first | process, *others]

    def restore(self, saved: Sequence[Mapping[str, Any]]) -> list[Restored]:
        self._break = []
        (first, *others), modules = super().restore(saved), saved[0]["modules"]
        set_global_generator_states(saved[0]["global_generators"])
        lost = (*first.lost, *load_modules(modules))
        unchecked = (*first.unchecked, *modules["opaque"])
        return [first._replace(lost=lost, unchecked=unchecked), *others]


def _play(game: Game, move: Move) -> Reply:
    actions, policies = move
    told = game.step(actions)
    if not game.is_over:
        return Reply(told)
    # The reset may write to the same infos.
    told = [step._replace(info=copied(step.info)) for step in told]
    return Reply(told, game.outcome(policies), game.reset(None))


class RemoteGame:
    """A copy in a runner, which hands a match the `reply` that has already come from there."""

    reply: Reply

    @property
    def is_over(self) -> bool:
        return self.reply.outcome is not None

    def reset(self, seed: int | None) -> list[AgentStep]:
        assert self.reply.after_reset is not None
        return self.reply.after_reset

    def step(self, actions: Mapping[str, Any]) -> list[AgentStep]:
        assert self.reply.told is not None
        return self.reply.told

    def outcome(self, policies: Mapping[str, str | None]) -> Outcome:
        assert self.reply.outcome
        return self.reply.outcome


class RemoteCopies:
    """The copies in all runners."""

    def __init__(self, spec: TrainSpec, pool: RunnerPool, metrics: MetricsLogger) -> None:
        self._pool, self._shares = pool, shares_of(spec.agent.n_envs, spec.env_runners)
        self.games = [RemoteGame() for _ in range(spec.agent.n_envs)]
        self._waiting, self._stepping = map(metrics.timer, (keys.RUNNER_WAIT, keys.ENV_STEP))

    def reset(self, seeds: Sequence[int]) -> None:
        self._take(self._call("reset", seeds))

    def step(self, moves: Sequence[Move]) -> None:
        began = perf_counter()
        self._take(self._call("step", moves))
        self._waiting.add(seconds := perf_counter() - began)
        # Each match counts its own step.
        self._stepping.add(seconds, 0)

    def renew(self) -> None:
        self._pool.run(Work(lambda _: partial(call_sampler, "renew", ()), grace=SETUP_SECONDS))

    def save(self, told: Sequence[Sequence[AgentStep]]) -> list[dict[str, Any]]:
        try:
            return self._call("save", told, grace=MAX_REPLAY_SECONDS, runs_env=False)
        except EnvWorkerError as error:
            # A runner has failed, which must not cost the run its weights.
            raise NotPlain(str(error)) from error

    def restore(self, saved: Sequence[Mapping[str, Any]]) -> list[Restored]:
        grace = MAX_REPLAY_SECONDS * len(saved)
        return self._call("restore", saved, grace=grace, runs_env=False)

    def _take(self, replies: Sequence[Reply]) -> None:
        for game, reply in zip(self.games, replies, strict=True):
            game.reply = reply

    def _call(self, method: str, by_copy: Sequence[Any], **options: Any) -> list[Any]:
        """Calls a method of each runner's share with its copies' items, and joins the results."""

        def request(number: int) -> Request:
            return partial(call_sampler, method, (by_copy[self._shares[number]],))

        results = self._pool.run(Work(request, **options))
        return list(joined([results[number] for number in range(len(self._shares))]))


class RunnerSeatCollector(SeatCollector):
    """Has all copies take a step at once, and then tells the seats in the order of one process."""

    _copies: RemoteCopies

    def reset(self) -> None:
        self._copies.reset(range(self._seed, self._seed + len(self._matches)))
        super().reset()

    def _step_matches(self) -> None:
        moves = [(match.env_actions(), match.policies) for match in self._matches]
        self._copies.step(moves)
        for match, game, (actions, _) in zip(self._matches, self._copies.games, moves, strict=True):
            if game.reply.told is not None:
                self._step_match(match, actions)
                continue
            for seat in match.seats.values():
                if seat.is_playing:
                    seat.player.cut_off(seat)
            self._begin(match, None)
