"""A runner's envs, connectors and copy of the policy. It knows no algorithm, and draws no noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from agentctl.agents.collectors.runners.envs import make_share
from agentctl.agents.collectors.runners.service import Service
from agentctl.agents.collectors.vector.stepping import (
    DirectStepper,
    VecEnvStepper,
    can_step_directly,
)
from agentctl.agents.connectors.base import RewardConnector, Step, batch_of_one
from agentctl.agents.connectors.connected_envs import ConnectedEnvs
from agentctl.agents.connectors.finite import FiniteCheck
from agentctl.agents.connectors.pipelines import Pipelines, Stage
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic
from agentctl.agents.engines.fast.networks.distributions import write_masks
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.envs.state.state_keeper import MAX_AGENT_BYTES, StateKeeper
from agentctl.agents.envs.values import copied
from agentctl.agents.errors import Stopped
from agentctl.agents.events import Outcome
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.models import build_pipelines, build_policy
from agentctl.agents.sb3.spaces import fit_to_model
from agentctl.agents.specs.algorithms import MASKS
from agentctl.agents.specs.training import TrainSpec


@dataclass(frozen=True)
class Blueprint:
    """What the samplers of a training have in common. `weights` only give the network's shape."""

    spec: TrainSpec
    spaces: dict[str, str]
    weights: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Assignment:
    """A rollout from `first_step` on. `noise` has the draws of the whole rollout, in turn."""

    first_step: int
    weights: np.ndarray
    statistics: Mapping[str, np.ndarray]
    noise: Sequence[np.ndarray]


@dataclass
class Piece:
    """Some steps of one runner's envs. `rows` also has the observations after the last."""

    first_step: int
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # A step, one of the runner's envs, and the last row of inputs if the episode was only cut off.
    ends: list[tuple[int, int, np.ndarray | None]] = field(default_factory=list)
    episodes: list[tuple[int, Outcome]] = field(default_factory=list)
    # What each merging connector was given at each step, by its label and the part's key.
    unscaled: dict[tuple[str, str], Any] = field(default_factory=dict)
    # For reward connectors that look at more than the rewards.
    steps: list[Step] = field(default_factory=list)
    timers: dict[str, tuple[float, int]] = field(default_factory=dict)


class _ObservationCheck(FiniteCheck):
    def rewards(self, rewards: np.ndarray, env_rewards: np.ndarray) -> None:
        """The learner looks at them, after its connectors."""


class _StepRecorder(RewardConnector):
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def transform(self, step: Step) -> np.ndarray:
        parts = step.observations, step.actions, step.rewards, step.dones
        self.steps.append(Step(*copied((*parts, list(step.infos), list(step.reset_infos)))))
        return step.rewards


class Sampler:
    """Samples one runner's share of each rollout, with the weights that it is sent."""

    def __init__(self, blueprint: Blueprint, count: int, seed: int) -> None:
        self._spec, self._metrics = blueprint.spec, MetricsLogger()
        spec, self._recorder = blueprint.spec, _StepRecorder()
        self.envs = make_share(spec, count, seed)
        pipelines = build_pipelines(
            spec.agent, self.envs, count, spec.time_limit, self._metrics, training=True
        )
        fit_to_model(pipelines, blueprint.spaces, spec.environment.id)
        recording = [Stage[RewardConnector]("", self._recorder, Timer())]
        pipelines.learner = recording if pipelines.needs_whole_steps else []
        self._merging = pipelines.merging
        for connector in self._merging.values():
            connector.learns_each_step = False
        self._keepers = [
            StateKeeper(stage.connector, ["context"], max_bytes=MAX_AGENT_BYTES)
            for stage in pipelines.stages
            if stage.connector is not self._recorder
        ]
        check = _ObservationCheck(covers_observations=True, is_off_policy=False)
        self._connected = ConnectedEnvs(self.envs, pipelines, self._metrics, check=check)
        self._record(blueprint, pipelines, count)
        self._sent_timers: dict[str, tuple[float, int]] = {}

    def close(self) -> None:
        self.envs.close()

    def reset(self, seed: int | None = None) -> tuple[Any, list[dict[str, Any]]]:
        """Starts new episodes, and returns the envs' own observations and infos."""
        if seed is not None:
            self.envs.seed(seed)
        observations = self.envs.reset()
        seen = self._connected.pipelines.reset(copied(observations), self.envs.reset_infos)
        internals.set_last_obs(self._model, seen)
        self._stepper.start_rollout()
        self._now.memory[...] = 0
        return observations, list(self.envs.reset_infos)

    def take_over(self) -> None:
        """Starts the episodes of a replacement."""
        self.reset()

    def save(self) -> dict[str, Any]:
        """What a resume needs beside the envs' journals."""
        connectors = [keeper.save() for keeper in self._keepers]
        return {"observations": self._now.inputs.tobytes(), "connectors": connectors}

    def load(self, saved: Mapping[str, Any]) -> list[str]:
        """Returns the names of what could not be put back."""
        rows = self._now.inputs
        rows[...] = np.frombuffer(saved["observations"], rows.dtype).reshape(rows.shape)
        pairs = zip(self._keepers, saved["connectors"], strict=True)
        return [name for keeper, state in pairs for name in keeper.load(state)]

    def sample(self, assignment: Assignment, service: Service) -> None:
        """Sends the rest of a rollout, a piece at a time, so that a crash loses little."""
        networks, count, first = self._networks, len(self._now), assignment.first_step
        networks.parameters.values[...] = assignment.weights
        self._connected.pipelines.load_state(assignment.statistics)
        every, inference = networks.distribution.redraw_every, self._metrics.timer(keys.INFERENCE)
        piece, steps = Piece(first), self._model.n_steps
        for step in range(first, steps):
            if service.is_cancelled:
                raise Stopped
            if step == first or (every > 0 and step % every == 0):
                draw = 1 + step // every if every > 0 else 0
                networks.distribution.take_noise(assignment.noise[draw])
            if networks.has_masks:
                write_masks(self._now.masks, self._connected.env_method(MASKS))
            networks.start[0], began = step * count, perf_counter()
            self._act.run()
            inference.add(perf_counter() - began)
            self._step(step, piece)
            if step + 1 == steps or service.is_message_due:
                service.send(self._finished(piece, step + 1))
                piece = Piece(step + 1)

    def _record(self, blueprint: Blueprint, pipelines: Pipelines, count: int) -> None:
        agent = blueprint.spec.agent
        weights = {name: torch.tensor(array) for name, array in blueprint.weights.items()}
        # Making a network draws from the generator that the learner's noise comes from.
        with separate_randomness(0):
            policy = build_policy(agent, pipelines, weights, "cpu")
        used = {k: agent.hyperparameters.get(k) for k in ("n_steps", "use_sde", "sde_sample_freq")}
        spaces = {name: getattr(policy, name) for name in ("observation_space", "action_space")}
        self._model = model = SimpleNamespace(policy=policy, n_envs=count, **used, **spaces)
        self._networks = networks = ActorCritic(model, (model.n_steps + 1) * count)
        self._now = now = networks.steps(count)
        kind = DirectStepper if can_step_directly(self._connected) else VecEnvStepper
        self._stepper = kind(self._connected, model, now.observations, now.rewards)
        with Program() as self._act:
            self._actions = networks.sample(now)
            networks.store_step(now)
        self._inputs_of_one = networks.input_writer(1)

    def _step(self, step: int, piece: Piece) -> None:
        policy, actions = self._model.policy, self._actions
        actions = policy.unscale_action(actions) if policy.squash_output else actions
        for end in self._stepper.step(actions):
            last = None
            if end.is_timeout and end.last_observation is not None:
                observations = batch_of_one(end.last_observation)
                last = self._inputs_of_one(observations, self._now.memory[end.env])[0].copy()
            self._now.memory[end.env] = 0
            piece.ends.append((step, end.env, last))
        if ended := self._connected.ended:
            piece.episodes += [(step, episode) for episode in ended]
            ended.clear()
        for label, connector in self._merging.items():
            for key, values in connector.last_seen().items():
                piece.unscaled.setdefault((label, key), []).append(np.array(values))

    def _finished(self, piece: Piece, stop: int) -> Piece:
        networks, count = self._networks, len(self._now)
        networks.rollout.rows[stop * count : (stop + 1) * count] = self._now.rows
        if self._spec.overlap:
            # The learner will have other weights by the time that it sees these actions.
            networks.evaluate_rollout(stop * count, piece.first_step * count)
        rows = networks.rollout.rows[piece.first_step * count : (stop + 1) * count]
        steps, self._recorder.steps = self._recorder.steps, []
        before, self._sent_timers = self._sent_timers, self._metrics.timer_totals()
        timers = {
            key: (seconds - before.get(key, (0, 0))[0], calls - before.get(key, (0, 0))[1])
            for key, (seconds, calls) in self._sent_timers.items()
        }
        return replace(
            piece,
            rows=rows.reshape(stop + 1 - piece.first_step, count, -1).copy(),
            unscaled={name: np.array(values) for name, values in piece.unscaled.items()},
            steps=steps,
            timers=timers,
        )
