"""Takes recorded episodes through an agent's connectors, as if an env were giving them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from agentctl.agents.connectors.base import Step, batch_of_one, row, traits_of
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.datasets.reader import Episode
from agentctl.agents.envs.batches.base import rows_at
from agentctl.agents.envs.values import copied, stacked
from agentctl.agents.errors import SpecError


def check_reversible(pipelines: Pipelines) -> None:
    for stage in pipelines.module_to_env:
        if not traits_of(stage.connector).is_reversible:
            raise SpecError(
                f"A dataset has the env's actions, and the connector {stage.label} cannot turn "
                "them back into the model's. Drop it."
            )


def fit_connectors(pipelines: Pipelines, episodes: Iterable[Episode]) -> None:
    """Lets the connectors that learn, such as `normalize`, see all the data."""
    for episode in episodes if pipelines.state() else ():
        _played(pipelines, episode)


def as_the_model_sees(pipelines: Pipelines, episodes: Iterable[Episode]) -> Iterator[Episode]:
    """Yields the episodes as the connectors turn them out for the model.

    The observation connectors are frozen, as in evaluation, and `pipelines` stays as it is.
    """
    frozen = pipelines.another()
    frozen.load_state(pipelines.state())
    for stage in frozen.env_to_module:
        stage.connector.context = replace(stage.connector.context, training=False)
    for episode in episodes:
        yield _played(frozen, episode)._replace(actions=_model_actions(frozen, episode.actions))


def _played(pipelines: Pipelines, episode: Episode) -> Episode:
    stages = pipelines.env_to_module
    if not pipelines.learner and all(traits_of(s.connector).is_memoryless for s in stages):
        # All of the episode as one batch is many times faster.
        return episode._replace(observations=pipelines.reset(episode.observations, []))
    observations, rewards = episode.observations, episode.rewards.astype(np.float32)
    first = batch_of_one(row(observations, 0))
    seen = [row(pipelines.reset(copied(first), [{}]), 0)]
    for index in range(len(rewards)):
        following, is_last = row(observations, index + 1), index == len(rewards) - 1
        info: dict[str, Any] = {}
        if is_last:
            info = {"terminal_observation": following}
            info["TimeLimit.truncated"] = not episode.is_terminated
        step = Step(
            # After an episode's end, connectors expect the first observation of another.
            copied(first) if is_last else batch_of_one(following),
            rows_at(episode.actions, slice(index, index + 1)),
            rewards[index : index + 1].copy(),
            np.array([is_last]),
            [info],
            [{}],
        )
        pipelines.to_module(step)
        rewards[index] = step.rewards[0]
        seen.append(copied(info["terminal_observation"] if is_last else row(step.observations, 0)))
    return episode._replace(
        observations=stacked(pipelines.observation_space, seen), rewards=rewards
    )


def _model_actions(pipelines: Pipelines, actions: np.ndarray) -> np.ndarray:
    for stage in reversed(pipelines.module_to_env):
        actions = stage.connector.undo(actions)
    return actions
