"""Plays a protocol's episodes: side by side, where that gives the episodes of one copy."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np

from agentctl.agents.connectors.base import Step
from agentctl.agents.connectors.finite import is_finite
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.engines.actors import Actor
from agentctl.agents.envs.env_engine import EnvEngine
from agentctl.agents.envs.factory import layers_of, reach_of
from agentctl.agents.envs.monitors import RESET_INFO_KEY, EpisodeMonitor
from agentctl.agents.envs.probes.independence import FirstState, NotIndependent, SideBySide
from agentctl.agents.envs.state.random_state import global_generator_marks, seed_global_generators
from agentctl.agents.envs.values import copied, stacked
from agentctl.agents.errors import Stopped
from agentctl.agents.events import Outcome, ShouldStop
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.sizes import log_action_bounds, log_input_size
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.evaluation import Protocol

INPUTS_MEASURED_EVERY = 50


@dataclass(frozen=True)
class ConnectedActor:
    """What picks one agent's actions, with the connectors between it and the env."""

    actor: Actor
    pipelines: Pipelines
    uses_masks: bool


class EpisodePlayer:
    """A row of envs. Each takes the next unplayed episode when its own has ended.

    Unless the env is well known, it makes several copies only of one whose state it can watch.
    Making and playing those may then raise NotIndependent.
    """

    def __init__(
        self,
        make_env: Callable[[], EpisodeMonitor],
        protocol: Protocol,
        n_envs: int,
        *,
        is_well_known: bool,
        forgets: bool = False,
        engine: EnvEngine | None = None,
    ) -> None:
        self._make_env, self._step = make_env, (engine or EnvEngine()).for_evaluations
        self._protocol, self._forgets = protocol, forgets
        self._next_seed = protocol.seed
        self.has_seen_non_finite = False
        self._finished: dict[int | None, Outcome] = {}
        self._watch: SideBySide | None = None
        self._first_state: FirstState | None = None
        generators = global_generator_marks()
        self.envs = [make_env()]
        self._is_made_by_chance = global_generator_marks() != generators
        self._space = self.envs[0].observation_space
        try:
            self._reach = reach = None if is_well_known else reach_of(layers_of(self.envs[0]))
            if n_envs > 1 and (not reach or SideBySide.can_watch(self.envs[0], reach)):
                self._add_copies(n_envs - 1)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        for env in self.envs:
            env.close()

    def has_remembered(self) -> bool:
        """Whether a copy that began at a later episode might have played it otherwise."""
        if self._is_made_by_chance or self._first_state is None:
            return self._is_made_by_chance
        env = self.envs[0]
        observation, _ = env.reset(seed=self._seeded(self._protocol.seed))
        return bool(env.length) or not self._first_state.is_reached_by(layers_of(env), observation)

    def play(
        self, player: ConnectedActor, metrics: MetricsLogger, should_stop: ShouldStop
    ) -> Iterator[Outcome]:
        """Yields episodes in their order, so a stopped evaluation does not favour short ones."""
        if self._watch:
            self._watch.start()
        with self._watch.watching() if self._watch else nullcontext():
            yield from self._play(player, metrics, should_stop)

    def waiting(self) -> Iterator[tuple[int, Any, dict[str, Any]]]:
        """Yields each slot that is to act, with the env's own observation and its latest info."""
        for slot in self._playing:
            yield slot, self._observations[slot], self._infos[slot]

    def _add_copies(self, copies: int) -> None:
        try:
            if self._reach:
                self._watch = SideBySide(
                    self._make_env, self._protocol.seed, self._reach, forgets=self._forgets
                )
            for _ in range(copies):
                self.envs.append(self._make_env())
        except Exception as error:
            # A simulator may have one licence or port. Any other fault shows when one copy plays.
            raise NotIndependent from error

    def _play(
        self, player: ConnectedActor, metrics: MetricsLogger, should_stop: ShouldStop
    ) -> Iterator[Outcome]:
        self._actor, pipelines = player.actor, player.pipelines
        inference, stepping = metrics.timer(keys.INFERENCE), metrics.timer(keys.ENV_STEP)
        self._resetting = resetting = metrics.timer(keys.ENV_RESET)
        masks: list[Any] = [None] * len(self.envs)
        n_envs, max_steps = len(self.envs), self._protocol.max_steps
        self._observations: list[Any] = [None] * n_envs
        self._reset_infos: list[dict[str, Any]] = [{}] * n_envs
        self._infos: list[dict[str, Any]] = [{}] * n_envs
        self._playing = list(range(min(n_envs, self._protocol.episodes)))
        for slot in self._playing:
            self._reset(slot)
        # The last round of a batch may leave some slots without an episode.
        for slot in range(len(self._playing), n_envs):
            self._observations[slot] = self._observations[0]
        observations, is_first_step = self._observations, True
        if self._reach and n_envs == 1:
            self._first_state = FirstState(layers_of(self.envs[0]), observations[0], self._reach)
        model_inputs = pipelines.reset(self._batch(), self._reset_infos)
        restarted = np.ones(n_envs, bool)
        rewards: list[Any] = [0.0] * n_envs
        infos: list[dict[str, Any]] = [{}] * n_envs
        awaited, turns = self._protocol.seed, count()
        log_action_bounds(metrics, pipelines.action_space)

        while self._playing:
            if should_stop():
                raise Stopped
            if player.uses_masks:
                for slot in self._playing:
                    masks[slot] = self.envs[slot].get_wrapper_attr(MASKS)()
                masks = [masks[0] if mask is None else mask for mask in masks]
            if not is_finite(model_inputs):
                self.has_seen_non_finite = True
            elif not next(turns) % INPUTS_MEASURED_EVERY:
                log_input_size(metrics, model_inputs)
            began = perf_counter()
            chosen = self._actor.act(
                model_inputs, restarted, np.array(masks) if player.uses_masks else None
            )
            inference.add(perf_counter() - began)
            actions = pipelines.to_env(chosen)
            restarted = np.zeros(n_envs, bool)
            if is_first_step and self._watch:
                self._watch.after_step(actions[0])
            is_first_step, began = False, perf_counter() - resetting.seconds
            self._before_steps(actions)
            for slot in self._playing:
                env = self.envs[slot]
                result = self._step.run(env, actions[slot])
                observation, rewards[slot], terminated, truncated, infos[slot] = result
                # The envs of a class may all write to one array.
                observations[slot], self._infos[slot] = copied(observation), infos[slot]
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

    def _before_steps(self, actions: Any) -> None:
        """Takes the actions of all slots, before each env gets its own."""

    def _batch(self) -> Any:
        return stacked(self._space, self._observations)

    def _restart(self, slot: int, *, is_done: bool) -> None:
        env = self.envs[slot]
        outcome = env.outcome()
        is_capped = env.length >= self._protocol.max_steps and not env.raw_monitor.is_over
        if is_capped and not is_done:
            outcome = outcome._replace(ended_by="capped")
        has_more = self._next_seed < self._protocol.seed + self._protocol.episodes

        if self._watch:
            self._watch.after_episode(env)
            if has_more:
                self._reset(slot)
        elif env.raw_monitor.is_over or is_capped:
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

    def _seeded(self, seed: int) -> int:
        """Gives an episode's seed to the global generators too, if the env may draw from them."""
        if self._reach and not self._watch:
            seed_global_generators(seed)
        return seed

    def _reset(self, slot: int) -> bool:
        """Offers the next episode's seed. False if the wrappers kept the reset from the env."""
        env = self.envs[slot]
        observation, self._reset_infos[slot] = env.reset(seed=self._seeded(self._next_seed))
        self._observations[slot] = copied(observation)
        self._infos[slot] = dict(self._reset_infos[slot])
        self._resetting.add(self._infos[slot].pop(RESET_INFO_KEY).reset_seconds)
        if env.length:
            return False
        self._actor.begin(slot, self._next_seed)
        self._next_seed += 1
        return True
