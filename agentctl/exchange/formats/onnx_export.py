"""Writes a model as one ONNX file, from the env's observations to the actions for its `step`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl import __version__
from agentctl.agents.errors import missing_extra
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import to_json_value
from agentctl.errors import InputError
from agentctl.exchange.model_exports import Written
from agentctl.runs.references import Model
from agentctl.store.db.connection import Store
from agentctl.system.extras import is_installed
from agentctl.system.files import writing_whole

if TYPE_CHECKING:
    from agentctl.agents.deploy.one_agent import OneAgent

if not is_installed("onnx"):
    raise missing_extra("--format onnx", "onnx")

PRODUCER = "agentctl"
# The field `producer_name` in protobuf. Only the two bytes of `ir_version` come before it.
_SIGNATURE = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()


def check_target(target: Path) -> None:
    try:
        with target.open("rb") as stream:
            start = stream.read(2 + len(_SIGNATURE))
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None
    if start and start[2:] != _SIGNATURE:
        raise InputError(f"{target} exists, and is not agentctl's ONNX. Name another file.")


def write(
    store: Store, model: Model, spec: EvalSpec, agent: "OneAgent | None", target: Path
) -> Written:
    from agentctl.agents.deploy.onnx_model import build_onnx
    from agentctl.agents.sb3.checkpoints import SavedCheckpoint

    saved = SavedCheckpoint.open(model.checkpoint.path, model.checkpoint.sha256)
    built = build_onnx(spec, saved, agent, (PRODUCER, __version__), _metadata(model, spec, agent))
    with writing_whole(target) as stream:
        stream.write(built.content)
    notes = list(built.notes)
    if wrappers := spec.without_secrets().environment.wrappers:
        notes.append(f"Wrappers stay part of the env, so the file needs: {', '.join(wrappers)}.")
    inputs, outputs = (
        {name: str(row) for name, row in rows.items()} for rows in (built.inputs, built.outputs)
    )
    return Written(notes, inputs, outputs, built.checked_steps)


def _metadata(model: Model, spec: EvalSpec, agent: "OneAgent | None") -> dict[str, str]:
    run, saved, env = model.run, model.checkpoint, spec.without_secrets().environment
    recipe = model.spec.without_secrets().agent
    values = {
        "record": run.record_id or "",
        "run": run.id,
        "checkpoint": saved.name,
        "checkpoint_sha256": saved.sha256,
        "step": str(saved.step),
        "algo": recipe.algo_name,
        "connectors": json.dumps(recipe.connectors),
        "env": env.id,
        "env_args": json.dumps(to_json_value(dict(env.args))),
        "wrappers": json.dumps(env.wrappers),
    }
    values |= {"env_calls": json.dumps(env.calls)} if env.calls else {}
    values |= {"agent": agent.name, "policy": agent.policy} if agent else {}
    return {f"{PRODUCER}.{key}": value for key, value in values.items()}
