"""Sorts connectors into the three pipelines, and runs each connector under its own timer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium import Space

from agentctl.agents.connectors.actions import RescaleActions
from agentctl.agents.connectors.base import (
    ActionConnector,
    Connector,
    Context,
    MergingConnector,
    ObservationConnector,
    RewardConnector,
    Step,
    traits_of,
)
from agentctl.agents.connectors.mixed import UnpackActions
from agentctl.agents.connectors.observations import Flatten, PrevActionReward
from agentctl.agents.connectors.offsets import ShiftActions, ShiftObservations, has_offset
from agentctl.agents.connectors.registry import BUILT_IN, make_connector
from agentctl.agents.connectors.scaling import Normalize
from agentctl.agents.connectors.shapes import RavelObservations, RoundActions, UnravelActions
from agentctl.agents.envs.values import copied
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.metrics import keys
from agentctl.agents.metrics.reducers import Timer
from agentctl.agents.specs.literals import parse_call

ConnectorT = TypeVar("ConnectorT", bound=Connector)


@dataclass(frozen=True)
class Stage(Generic[ConnectorT]):
    label: str
    connector: ConnectorT
    timer: Timer


class Pipelines:
    """An agent's connectors. `observation_space` and `action_space` are what the model sees.

    If one is the user's own, arrays are copied between them: it may write into what it is given,
    and return the same array each time.
    """

    def __init__(
        self, connectors: Sequence[str], context: Context, *, for_model: bool = True
    ) -> None:
        """A baseline is no model, and takes the spaces in any shape."""
        self.context, self._metrics = context, context.metrics
        self._texts = connectors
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
                raise _connector_error(label, error) from error

        self._copies = any(type(stage.connector) not in BUILT_IN.values() for stage in self.stages)
        if context.converts_dtypes and RoundActions.is_needed(context.action_space):
            self._add("round", RoundActions(), context.training)
        self._set_up_observations()
        if context.converts_dtypes and ShiftObservations.is_needed(self.observation_space):
            self._add_for_observations("shift", ShiftObservations())
        if for_model and RavelObservations.is_needed(self.observation_space):
            self._add_for_observations("ravel", RavelObservations())
        self._set_up_actions(for_model=for_model)
        for reward_stage in self.learner:
            _set_up(reward_stage, context)

        self.to_module_timer = self._metrics.timer(keys.pipeline_timer(keys.ENV_TO_MODULE))
        self._to_env_timer = self._metrics.timer(keys.pipeline_timer(keys.MODULE_TO_ENV))

    @property
    def stages(self) -> list[Stage[Any]]:
        return [*self.env_to_module, *self.module_to_env, *self.learner]

    @property
    def has_whole_numbers(self) -> bool:
        """Whether `converts_dtypes` makes a difference."""
        return RoundActions.is_needed(self.context.action_space) or any(
            isinstance(connector, ShiftObservations | ShiftActions)
            or (isinstance(connector, Normalize) and connector.whole_keys)
            for connector in (stage.connector for stage in self.stages)
        )

    @property
    def mixed(self) -> UnpackActions | None:
        """The connector that makes a Dict or a Tuple of the model's actions, if there is one."""
        first = self.module_to_env[0].connector if self.module_to_env else None
        return first if isinstance(first, UnpackActions) else None

    @property
    def merging(self) -> dict[str, MergingConnector]:
        """The connectors that learn from all runners' observations at once, by label."""
        stages = self.env_to_module
        return {s.label: s.connector for s in stages if isinstance(s.connector, MergingConnector)}

    @property
    def needs_whole_steps(self) -> bool:
        """Whether a reward connector may read more of a step than its rewards and ends."""
        return not all(traits_of(stage.connector).reads_only_rewards for stage in self.learner)

    @property
    def sees_rewards(self) -> bool:
        """Whether the last reward is a part of what the model sees."""
        return any(isinstance(stage.connector, PrevActionReward) for stage in self.env_to_module)

    @property
    def gives_fractions(self) -> bool:
        """Whether the model's floats reach an env that asks for whole numbers."""
        return RoundActions.is_needed(self.action_space)

    @property
    def flattened_spaces(self) -> list[Space[Any]]:
        """The observation spaces that a connector turns into one vector."""
        connectors = (stage.connector for stage in self.env_to_module)
        return [each.context.observation_space for each in connectors if isinstance(each, Flatten)]

    def another(self) -> "Pipelines":
        """Returns the same connectors anew, with nothing learnt."""
        return Pipelines(self._texts, self.context)

    def keep_scalar_observations(self) -> None:
        """Gives a Box without axes to the model as it is, for one that was trained that way."""
        self.env_to_module = [
            stage
            for stage in self.env_to_module
            if not isinstance(stage.connector, RavelObservations)
        ]
        self._set_up_observations()

    def reset(self, observations: Any, infos: Sequence[dict[str, Any]]) -> Any:
        for reward_stage in self.learner:
            reward_stage.connector.reset(observations, infos)
        for stage in self.env_to_module:
            began = perf_counter()
            observations = copied(stage.connector.reset(observations))
            stage.timer.add(perf_counter() - began)
        self.last_observations = observations
        return observations

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """Returns each env's action. Those of a Dict or a Tuple come as a list."""
        began = last = perf_counter()
        for stage in self.module_to_env:
            actions = stage.connector.transform(copied(actions) if self._copies else actions)
            now = perf_counter()
            stage.timer.add(now - last)
            last = now
        if self.module_to_env:
            self._to_env_timer.add(last - began)
        return actions

    def to_module(self, step: Step) -> None:
        """Changes `step` into what the model is to see and to learn from."""
        env_rewards, copies = step.rewards, self._copies
        if copies:
            step.actions, step.rewards = copied(step.actions), env_rewards.copy()
        trained_rewards = self.learner_rewards(step) if self.learner else step.rewards
        # Evaluation has no learner pipeline, so what the model sees must not depend on it.
        step.rewards = env_rewards
        began = last = perf_counter()
        for stage in self.env_to_module:
            observations = stage.connector.step(step)
            step.observations = copied(observations) if copies else observations
            now = perf_counter()
            stage.timer.add(now - last)
            last = now
        if self.env_to_module:
            self.to_module_timer.add(last - began)
        self.last_observations = step.observations
        self.last_rewards = step.rewards = trained_rewards

    def learner_rewards(self, step: Step) -> np.ndarray:
        """Takes the step through the learner's pipeline alone, which changes its rewards."""
        last = perf_counter()
        for stage in self.learner:
            rewards = np.asarray(stage.connector.transform(step), np.float32)
            step.rewards = rewards.copy() if self._copies else rewards
            now = perf_counter()
            stage.timer.add(now - last)
            last = now
        return step.rewards

    def state(self) -> dict[str, np.ndarray]:
        return {
            f"{stage.label}/{name}": np.array(value)
            for stage in self.stages
            for name, value in stage.connector.state().items()
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Gives each connector its saved state. One that has none there starts afresh."""
        for stage in self.stages:
            prefix = f"{stage.label}/"
            own = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
            if not own:
                continue
            try:
                stage.connector.load_state(own)
            except Exception as error:
                raise _connector_error(stage.label, error) from error

    def _set_up_observations(self) -> None:
        self.observation_space = self.context.observation_space
        for stage in self.env_to_module:
            stage.connector.observation_space = self.observation_space
            _set_up(stage, replace(self.context, observation_space=self.observation_space))
            self.observation_space = stage.connector.observation_space

    def _add_for_observations(self, label: str, connector: ObservationConnector) -> None:
        """Adds a connector that no spec names, at the model's end."""
        self._add(label, connector, self.context.training)
        last_two = self.env_to_module[-2:]
        # A replay buffer holds unscaled observations only if `normalize` comes last.
        if isinstance(last_two[0].connector, Normalize):
            self.env_to_module[-2:] = reversed(last_two)
        self._set_up_observations()

    def _set_up_actions(self, *, for_model: bool) -> None:
        self.action_space = self.context.action_space
        # Only the connector that unpacks a row knows which of its numbers are continuous.
        kinds = [type(stage.connector) for stage in self.module_to_env]
        rescales = kinds == [RescaleActions] and UnpackActions.is_needed(self.action_space)
        if rescales:
            self.module_to_env.clear()
        # Actions flow towards the env, so their spaces are worked out from the env backwards.
        for stage in reversed(self.module_to_env):
            self._set_up_action_stage(stage)
        if self.context.converts_dtypes and has_offset(self.action_space):
            self._add_for_actions("shift", ShiftActions())
        if for_model and UnravelActions.is_needed(self.action_space):
            self._add_for_actions("unravel", UnravelActions())
        if for_model and UnpackActions.is_needed(self.action_space):
            self._add_for_actions("unpack", UnpackActions(rescales=rescales))

    def _add_for_actions(self, label: str, connector: ActionConnector) -> None:
        """Adds a connector that no spec names, at the model's end."""
        self._add(label, connector, self.context.training)
        self.module_to_env.insert(0, self.module_to_env.pop())
        self._set_up_action_stage(self.module_to_env[0])

    def _set_up_action_stage(self, stage: Stage[ActionConnector]) -> None:
        stage.connector.action_space = self.action_space
        _set_up(stage, replace(self.context, action_space=self.action_space))
        self.action_space = stage.connector.action_space

    def _add(self, label: str, connector: Connector, training: bool) -> None:
        def stage(pipeline: str, typed: ConnectorT) -> Stage[ConnectorT]:
            return Stage(label, typed, self._metrics.timer(keys.connector_timer(pipeline, label)))

        if isinstance(connector, ObservationConnector):
            self.env_to_module.append(stage(keys.ENV_TO_MODULE, connector))
        elif isinstance(connector, ActionConnector):
            self.module_to_env.append(stage(keys.MODULE_TO_ENV, connector))
        elif isinstance(connector, RewardConnector) and training:
            self.learner.append(stage(keys.LEARNER, connector))


def _set_up(stage: Stage[Any], context: Context) -> None:
    stage.connector.context = context
    try:
        stage.connector.setup()
        state = stage.connector.state()
    except Exception as error:
        raise _connector_error(stage.label, error) from error
    if any(np.asarray(value).dtype.hasobject for value in state.values()):
        raise _connector_error(stage.label, ValueError("its state must be arrays of numbers"))


def _connector_error(label: str, error: Exception) -> SpecError:
    cause = str(error) if type(error) is ValueError else describe(error)
    return SpecError(f"Cannot use the connector {label}: {cause}.")
