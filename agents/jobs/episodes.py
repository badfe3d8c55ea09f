"""Plays a protocol's episodes side by side. Episode i is the same on any number of envs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.connectors.base import Step
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.actors import Actor
from agentctl.agents.envs.monitors import RESET_INFO_KEY, EpisodeMonitor
from agentctl.agents.envs.values import copied, stacked
from agentctl.agents.errors import SpecError, Stopped
from agentctl.agents.events import Outcome, ShouldStop
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.evaluation import Protocol


@dataclass(frozen=True)
class Player:
    actor: Actor
    pipelines: Pipelines
    uses_masks: bool


class EpisodePlayer:
    """A row of envs. Each takes the next unplayed episode when its own has ended."""

    def __init__(self, make_env: Callable[[], EpisodeMonitor], protocol: Protocol, n_envs: int):
        self._make_env = make_env
        self._protocol = protocol
        self._next_seed = protocol.seed
        self.has_seen_non_finite = False
        self._finished: dict[int | None, Outcome] = {}
        with ExitStack() as made:
            self.envs = [made.enter_context(make_env())]
            try:
                self.envs += [made.enter_context(make_env()) for _ in range(n_envs - 1)]
            except SpecError as error:
                raise SpecError(
                    f"{str(error).rstrip('.')}. Only the first of {n_envs} could be made: "
                    "use --n-envs 1 in eval, or --eval-n-envs 1 in train."
                ) from error
            made.pop_all()
        self._space = self.envs[0].observation_space

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def play(
        self, player: Player, metrics: MetricsLogger, should_stop: ShouldStop
    ) -> Iterator[Outcome]:
        """Yields episodes in their order, so a stopped evaluation does not favour short ones."""
        self._actor, pipelines = player.actor, player.pipelines
        inference, stepping = metrics.timer(keys.INFERENCE), metrics.timer(keys.ENV_STEP)
        self._resetting = resetting = metrics.timer(keys.ENV_RESET)
        masks: list[Any] = [None] * len(self.envs)
        n_envs, max_steps = len(self.envs), self._protocol.max_steps
        self._observations: list[Any] = [None] * n_envs
        self._reset_infos: list[dict[str, Any]] = [{}] * n_envs
        self._playing = list(range(n_envs))
        for slot in self._playing:
            self._reset(slot)
        observations = self._observations
        model_inputs = pipelines.reset(self._batch(), self._reset_infos)
        restarted = np.ones(n_envs, bool)
        rewards: list[Any] = [0.0] * n_envs
        infos: list[dict[str, Any]] = [{}] * n_envs
        awaited = self._protocol.seed

        while self._playing:
            if should_stop():
                raise Stopped
            if player.uses_masks:
                for slot in self._playing:
                    masks[slot] = self.envs[slot].get_wrapper_attr(MASKS)()
            if not is_finite(model_inputs):
                self.has_seen_non_finite = True
            began = perf_counter()
            chosen = self._actor.act(
                model_inputs, restarted, np.array(masks) if player.uses_masks else None
            )
            inference.add(perf_counter() - began)
            actions = pipelines.to_env(chosen)
            restarted = np.zeros(n_envs, bool)
            began = perf_counter() - resetting.seconds
            for slot in self._playing:
                env = self.envs[slot]
                observation, rewards[slot], terminated, truncated, infos[slot] = env.step(
                    actions[slot]
                )
                # The envs of a class may all write to one array.
                observations[slot] = copied(observation)
                if terminated or truncated or env.length >= max_steps:
                    restarted[slot] = True
                    infos[slot] = {**infos[slot], "terminal_observation": copied(observation)}
                    self._restart(slot, is_done=terminated or truncated)
            stepping.add(perf_counter() - resetting.seconds - began)
            model_inputs = self._batch()
            if pipelines.env_to_module:
                reward_batch = np.array(rewards, np.float32)
                step = Step(
                    model_inputs, actions, reward_batch, restarted, infos, self._reset_infos
                )
                pipelines.to_module(step)
                model_inputs = step.observations
            while awaited in self._finished:
                yield self._finished.pop(awaited)
                awaited += 1

    def _batch(self) -> Any:
        return stacked(self._space, self._observations)

    def _restart(self, slot: int, *, is_done: bool) -> None:
        env = self.envs[slot]
        outcome = env.outcome()
        is_capped = env.length >= self._protocol.max_steps and not env.raw_monitor.is_over
        if is_capped and not is_done:
            outcome = outcome._replace(ended_by="capped")
        has_more = self._next_seed < self._protocol.seed + self._protocol.episodes

        if env.raw_monitor.is_over or is_capped:
            if has_more and not self._reset(slot):
                # Its wrappers would carry on with the capped episode, so they have to go.
                env.close()
                self.envs[slot] = self._make_env()
                self._reset(slot)
        elif self._reset(slot):
            outcome = self._reset_infos[slot][RESET_INFO_KEY].ended
        else:
            return  # Only a life was lost, and the episode goes on.
        self._finished[outcome.seed] = outcome
        if not has_more:
            # A new list, because `play` is going through the old one.
            self._playing = [other for other in self._playing if other != slot]

    def _reset(self, slot: int) -> bool:
        """Offers the next episode's seed. False if the wrappers kept the reset from the env."""
        env = self.envs[slot]
        observation, self._reset_infos[slot] = env.reset(seed=self._next_seed)
        self._observations[slot] = copied(observation)
        self._resetting.add(self._reset_infos[slot][RESET_INFO_KEY].reset_seconds)
        if env.length:
            return False
        self._actor.begin(slot, self._next_seed)
        self._next_seed += 1
        return True
