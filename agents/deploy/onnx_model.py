"""Traces a trained agent into an ONNX model, and checks that before anyone gets it."""

import io
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import torch

from agentctl.agents.connectors.onnx_tensors import ACTION_MASKS, OBSERVATION, Row, leaves
from agentctl.agents.deploy.branches import is_users, lines_reading_values
from agentctl.agents.deploy.graph import AgentGraph
from agentctl.agents.deploy.onnx_check import Episodes, check_model, episodes_alone
from agentctl.agents.envs.factory import make_env
from agentctl.agents.envs.state.random_state import separate_randomness
from agentctl.agents.errors import SpecError, describe
from agentctl.agents.jobs.evaluation import build_player
from agentctl.agents.jobs.policy import Policy
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.agents.sb3.models import build_policy
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.evaluation import EvalSpec

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent

# The first with LayerNormalization, and old enough for most runtimes.
OPSET = 17
# With one row, code that squeezes or broadcasts could be traced for that size alone.
_TRACED_ROWS = 2
_READS_VALUES = (
    "At {}, the policy takes a Python value from its input, and ONNX would keep one value for "
    "every input. No file was written. Compute with tensors there, as with torch.where for `if`."
)
_FIXED_VALUES = (
    "A tensor becomes a Python value at {}, and ONNX keeps that value for every input. "
    "If it varies, use torch.where for `if`, and x.shape[0] for len(x)."
)


@dataclass(frozen=True)
class OnnxModel:
    content: bytes
    inputs: Mapping[str, Row]
    outputs: Mapping[str, Row]
    # On how many of the env's observations it has acted as `Policy` does.
    checked_steps: int
    notes: list[str]


def build_onnx(
    spec: EvalSpec,
    checkpoint: SavedCheckpoint,
    agent: "OneAgent | None",
    producer: tuple[str, str],
    metadata: Mapping[str, str],
) -> OnnxModel:
    """Returns the model, or its one `agent`, as ONNX. `producer` is a name and a version."""
    with separate_randomness(spec.protocol.seed), using_threads(1):
        graph, episodes = _among_others(spec, agent) if agent else _alone(spec, checkpoint)
        model, suspects = _trace(graph)
        model.producer_name, model.producer_version = producer
        onnx.helper.set_model_props(model, dict(metadata))
        content = model.SerializeToString()
        notes = [_FIXED_VALUES.format(", ".join(suspects))] if suspects else []
        try:
            steps = check_model(content, graph, episodes, spec.protocol.seed)
        except SpecError as error:
            raise SpecError("\n".join([str(error), *notes])) from error
        # Only now, since what the check finds is the plainer reason.
        if suspects and (places := lines_reading_values(graph, _examples(graph))):
            raise SpecError(_READS_VALUES.format(", ".join(places)))
    return OnnxModel(content, graph.inputs, graph.outputs, steps, notes)


def _alone(spec: EvalSpec, checkpoint: SavedCheckpoint) -> tuple[AgentGraph, Episodes]:
    assert spec.agent
    trained = TrainedAgent.saved_in(checkpoint)
    with closing(make_env(spec.environment)) as env:
        player, _ = build_player(spec, trained, [env], MetricsLogger())
        network = build_policy(spec.agent, player.pipelines, trained.weights, "cpu")
        graph = AgentGraph(env, player.pipelines, network, uses_masks=player.uses_masks).eval()
    return graph, partial(episodes_alone, Policy(spec, trained), graph)


def _among_others(spec: EvalSpec, agent: "OneAgent") -> tuple[AgentGraph, Episodes]:
    # It needs PettingZoo, which is an extra.
    from agentctl.agents.deploy.game_check import episodes_among_others

    network = build_policy(agent.recipe, agent.pipelines, agent.trained.weights, "cpu")
    graph = AgentGraph(agent, agent.pipelines, network, uses_masks=agent.uses_masks).eval()
    return graph, partial(episodes_among_others, spec, agent, graph)


def _examples(graph: AgentGraph) -> tuple[torch.Tensor, ...]:
    examples = {name: row.zeros(_TRACED_ROWS) for name, row in graph.inputs.items()}
    for name, part in leaves(graph.observation_space, graph.observation_space, OBSERVATION):
        examples[name][:] = getattr(part, "start", 0)
    if ACTION_MASKS in examples:
        examples[ACTION_MASKS][:] = True
    return tuple(map(torch.from_numpy, examples.values()))


def _trace(graph: AgentGraph) -> tuple[onnx.ModelProto, list[str]]:
    """The model, and the lines of the user's code in which tracing has fixed a value."""
    rows = graph.inputs | graph.outputs
    stream = io.BytesIO()
    try:
        with (
            warnings.catch_warnings(record=True, action="always") as caught,
            internals.onnx_without_logging(),
        ):
            # torch.export, the newer way, stops at each branch on a tensor in SB3's distributions
            # and LSTM. The tracer follows them, and the check finds out if that was wrong.
            torch.onnx.export(
                graph,
                _examples(graph),
                stream,  # type: ignore[arg-type]
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_axes={name: {0: "batch"} for name in rows},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise SpecError(f"torch cannot write this policy as ONNX: {describe(error)}") from error
    model = onnx.load_model_from_string(stream.getvalue())
    # The tracer drops an input that the network ignores, and leaves some sizes open.
    for declared, names in ((model.graph.input, graph.inputs), (model.graph.output, graph.outputs)):
        del declared[:]
        declared.extend(_declaration(name, rows[name]) for name in names)
    return model, _suspect_lines(caught or [])


def _declaration(name: str, row: Row) -> onnx.ValueInfoProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(row.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, ["batch", *row.shape])


def _suspect_lines(caught: list[warnings.WarningMessage]) -> list[str]:
    places = [
        f"{file.name}:{warning.lineno}"
        for warning in caught
        if str(warning.message).startswith(("Converting a tensor", "Using len", "Iterating over"))
        if is_users(file := Path(warning.filename))
    ]
    return list(dict.fromkeys(places))
