"""Sorts pieces into the three pipelines, and runs each piece under its own timer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np

from agentctl.agents.connectors.base import (
    ActionConnector,
    Connector,
    Context,
    ObservationConnector,
    RewardConnector,
    Step,
)
from agentctl.agents.connectors.registry import make_connector
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.specs.literals import parse_call

Piece = TypeVar("Piece", bound=Connector)


@dataclass(frozen=True)
class Stage(Generic[Piece]):
    label: str
    piece: Piece
    timer: Timer


class Pipelines:
    """`observation_space` and `action_space` are those that the model sees."""

    def __init__(self, connectors: Sequence[str], context: Context) -> None:
        self._metrics = context.metrics
        self.last_observations: Any = None
        self.last_rewards = np.zeros(0, np.float32)
        self.env_to_module: list[Stage[ObservationConnector]] = []
        self.module_to_env: list[Stage[ActionConnector]] = []
        self.learner: list[Stage[RewardConnector]] = []
        seen: Counter[str] = Counter()
        for call in map(parse_call, connectors):
            name = call.name.rpartition(".")[2]
            seen[name] += 1
            label = name if seen[name] == 1 else f"{name}_{seen[name]}"
            try:
                self._add(label, make_connector(call), context.training)
            except SpecError:
                raise
            except Exception as error:
                raise _misfit(label, error) from error

        self.observation_space = context.observation_space
        for seeing in self.env_to_module:
            seeing.piece.observation_space = self.observation_space
            _set_up(seeing, replace(context, observation_space=self.observation_space))
            self.observation_space = seeing.piece.observation_space
        self.action_space = context.action_space
        # Actions flow towards the env, so their spaces are worked out from the env backwards.
        for acting in reversed(self.module_to_env):
            acting.piece.action_space = self.action_space
            _set_up(acting, replace(context, action_space=self.action_space))
            self.action_space = acting.piece.action_space
        for learning in self.learner:
            _set_up(learning, context)

        self._to_module_timer = self._metrics.timer(keys.pipeline_timer(keys.ENV_TO_MODULE))
        self._to_env_timer = self._metrics.timer(keys.pipeline_timer(keys.MODULE_TO_ENV))

    @property
    def stages(self) -> list[Stage[Any]]:
        return [*self.env_to_module, *self.module_to_env, *self.learner]

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> Any:
        for learning in self.learner:
            learning.piece.reset(observations, infos)
        for stage in self.env_to_module:
            began = perf_counter()
            observations = stage.piece.reset(observations)
            stage.timer.add(perf_counter() - began)
        self.last_observations = observations
        return observations

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        began = last = perf_counter()
        for stage in self.module_to_env:
            actions = stage.piece.transform(actions)
            now = perf_counter()
            stage.timer.add(now - last)
            last = now
        if self.module_to_env:
            self._to_env_timer.add(last - began)
        return actions

    def to_module(self, step: Step) -> None:
        """Changes `step` into what the model is to see and to learn from."""
        env_rewards = step.rewards
        last = perf_counter()
        for learning in self.learner:
            step.rewards = np.asarray(learning.piece.transform(step), np.float32)
            now = perf_counter()
            learning.timer.add(now - last)
            last = now
        # Evaluation has no learner pipeline, so what the model sees must not depend on it.
        trained_rewards, step.rewards = step.rewards, env_rewards
        began = last
        for stage in self.env_to_module:
            step.observations = stage.piece.step(step)
            now = perf_counter()
            stage.timer.add(now - last)
            last = now
        if self.env_to_module:
            self._to_module_timer.add(last - began)
        self.last_observations = step.observations
        self.last_rewards = step.rewards = trained_rewards

    def state(self) -> dict[str, np.ndarray]:
        return {
            f"{stage.label}/{name}": np.array(value)
            for stage in self.stages
            for name, value in stage.piece.state().items()
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """A piece that the saved state does not know starts afresh."""
        for stage in self.stages:
            prefix = f"{stage.label}/"
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            if not own:
                continue
            try:
                stage.piece.load_state(own)
            except Exception as error:
                raise _misfit(stage.label, error) from error

    def _add(self, label: str, piece: Connector, training: bool) -> None:
        def stage(pipeline: str, typed: Piece) -> Stage[Piece]:
            return Stage(label, typed, self._metrics.timer(keys.connector_timer(pipeline, label)))

        if isinstance(piece, ObservationConnector):
            self.env_to_module.append(stage(keys.ENV_TO_MODULE, piece))
        elif isinstance(piece, ActionConnector):
            self.module_to_env.append(stage(keys.MODULE_TO_ENV, piece))
        elif isinstance(piece, RewardConnector) and training:
            self.learner.append(stage(keys.LEARNER, piece))


def _set_up(stage: Stage[Any], context: Context) -> None:
    stage.piece.context = context
    try:
        stage.piece.setup()
        state = stage.piece.state()
    except Exception as error:
        raise _misfit(stage.label, error) from error
    if any(np.asarray(value).dtype.hasobject for value in state.values()):
        raise _misfit(stage.label, ValueError("its state must be arrays of numbers"))


def _misfit(label: str, error: Exception) -> SpecError:
    cause = str(error) if type(error) is ValueError else describe(error)
    return SpecError(f"Cannot use the connector {label}: {cause}.")
