"""Checks that an ONNX model, in onnxruntime, acts as `Policy` does in real episodes."""

import os
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from agentctl.agents.connectors.onnx_tensors import (
    ACTION,
    ACTION_MASKS,
    NEXT,
    OBSERVATION,
    REWARD,
    leaves,
)
from agentctl.agents.deploy.graph import AgentGraph
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.jobs.policy import Policy
from agentctl.agents.specs.algorithms import MASKS

# Episodes are played until there are so many steps, or so many episodes.
STEPS, MAX_EPISODES = 500, 50
MAX_EPISODE_STEPS = 200
# Runtimes round differently. A continuous action may be off by this share of its size plus the
# width of its bounds, of which no more than MAX_WIDTH counts.
TOLERANCE, MAX_WIDTH = 1e-4, 1e3
# Two discrete actions are tied if their scores are this close, for scores of size 1.
TIE = 1e-5


class Decision(NamedTuple):
    """What the real policy was given at one step, and what it did."""

    # A row of each input that is no state.
    inputs: dict[str, np.ndarray]
    # A row of each output that is the action, or a part of it.
    action: dict[str, np.ndarray]


Played = Generator[list[Decision], None, None]
# Plays episodes from a first seed on.
Episodes = Callable[[int], Played]


def check_model(content: bytes, graph: AgentGraph, episodes: Episodes, seed: int) -> int:
    """Returns the number of steps that were compared, or raises SpecError."""
    try:
        session = open_session(content)
    except Exception as error:
        raise SpecError(f"onnxruntime cannot load this policy: {describe(error)}") from error
    played: dict[int, list[Decision]] = {}
    try:
        with closing(episodes(seed)) as each:
            while len(played) < MAX_EPISODES and sum(map(len, played.values())) < STEPS:
                played[seed + len(played)] = next(each)
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(f"Playing episodes to check the file failed: {describe(error)}") from error
    if not any(played.values()):
        raise SpecError(f"The agent had no turn in {len(played)} episodes, so nothing is checked.")
    return _replay(session, graph, {key: steps for key, steps in played.items() if steps})


def open_session(content: bytes) -> Any:
    # Otherwise onnxruntime reports to Microsoft. It reads this as it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    # Some builds for Windows heed only this.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # It would print what it also raises.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def episodes_alone(policy: Policy, graph: AgentGraph, first_seed: int) -> Played:
    """Yields the steps of one episode after another, in the policy's Gymnasium env."""
    with closing(policy.make_env()) as env:
        for seed in count(first_seed):
            observation, _ = env.reset(seed=seed)
            policy.reset()
            steps: list[Decision] = []
            reward: Any = 0.0
            is_over = False
            while not is_over and len(steps) < MAX_EPISODE_STEPS:
                masks = env.get_wrapper_attr(MASKS)() if ACTION_MASKS in graph.inputs else None
                inputs = inputs_for(graph, observation, reward, masks)
                action = policy.act(observation, reward=reward, action_masks=masks)
                steps.append(Decision(inputs, outputs_for(graph, action)))
                observation, reward, terminated, truncated, _ = env.step(action)
                is_over = terminated or truncated
            yield steps


def inputs_for(
    graph: AgentGraph, observation: Any, reward: Any, masks: Any
) -> dict[str, np.ndarray]:
    """Returns a row of each of the graph's inputs that is no state."""
    given = dict(leaves(graph.observation_space, observation, OBSERVATION))
    given |= {REWARD: reward, ACTION_MASKS: masks}
    return {
        name: np.array(given[name], row.dtype).reshape(row.shape)
        for name, row in graph.inputs.items()
        if name in given
    }


def outputs_for(graph: AgentGraph, action: Any) -> dict[str, np.ndarray]:
    """Returns an env's action as a row of each of the graph's outputs that is no state."""
    return {name: np.array(part) for name, part in leaves(graph.action_space, action, ACTION)}


def _replay(session: Any, graph: AgentGraph, episodes: Mapping[int, list[Decision]]) -> int:
    """Gives the model all episodes as one batch, which shrinks as they end."""
    seeds = list(episodes)
    states = {name: graph.inputs[name].zeros(len(seeds)) for name in graph.states}
    compared = position = 0
    while seeds:
        steps = [episodes[seed][position] for seed in seeds]
        inputs = {name: np.stack([step.inputs[name] for step in steps]) for name in steps[0].inputs}
        inputs |= states
        outputs = _run(session, graph, inputs)
        going_on = []
        for index, (seed, step) in enumerate(zip(seeds, steps, strict=True)):
            action = {name: outputs[name][index] for name in graph.actions}
            is_same = all(_is_close(action[k], step.action[k], v) for k, v in graph.actions.items())
            if not (is_same or _is_tie(graph, inputs, index, action, step.action)):
                raise SpecError(
                    f"The ONNX model acts otherwise than the policy: {_shown(action)}, not "
                    f"{_shown(step.action)}, at step {position} of the episode with seed {seed}. "
                    "No file was written."
                )
            # After a tie, a model that sees its last action remembers another one.
            if position + 1 < len(episodes[seed]) and (is_same or REWARD not in inputs):
                going_on.append(index)
        compared, position = compared + len(seeds), position + 1
        seeds = [seeds[index] for index in going_on]
        states = {name: outputs[NEXT + name][going_on] for name in states}
    return compared


def _run(session: Any, graph: AgentGraph, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    size = len(next(iter(inputs.values())))
    try:
        outputs = dict(zip(graph.outputs, session.run(list(graph.outputs), inputs), strict=True))
        for name, row in graph.outputs.items():
            if outputs[name].shape != (size, *row.shape):
                raise ValueError(f"{name} has the shape {outputs[name].shape}")
    except Exception as error:
        raise SpecError(
            f"The ONNX model fails on a batch of {size}: {describe(error)}. No file was written."
        ) from error
    return outputs


def _is_close(action: np.ndarray, expected: np.ndarray, space: spaces.Space[Any]) -> bool:
    if not isinstance(space, spaces.Box):
        return np.array_equal(action, expected)
    width = np.minimum(space.high.astype(float) - space.low, MAX_WIDTH)
    return bool(np.all(np.abs(action - expected) <= TOLERANCE * (np.abs(expected) + width)))


def _is_tie(graph: AgentGraph, inputs: Mapping[str, np.ndarray], index: int, *actions: Any) -> bool:
    """Whether two discrete actions are so even that rounding picks between them."""
    if isinstance(graph.action_space, spaces.Box):
        return False
    row = {name: array[index, ...] for name, array in inputs.items()}
    try:
        first, second = (graph.score(row, action) for action in actions)
    except (ValueError, IndexError):
        # One of them is no action at all.
        return False
    return abs(first - second) <= TIE * max(1, min(abs(first), abs(second)))


def _shown(action: Mapping[str, np.ndarray]) -> str:
    parts = (np.array2string(np.asarray(p), precision=5, threshold=8) for p in action.values())
    return " ".join(" ".join(parts).split())
