"""Checks that an arriving run has the shape that the rest of agentctl relies on."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from agentctl.agents.errors import SpecError, describe
from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.specs.literals import from_json_value
from agentctl.agents.specs.objectives import parse_objective
from agentctl.analysis.grouping.slots import Slot
from agentctl.errors import InputError
from agentctl.runs.inputs import inputs_of
from agentctl.runs.specs import EVALUATIONS, ScriptSpec
from agentctl.runs.trust import names_needing_trust
from agentctl.store.transfer.portable import PortableRun, RunExport
from agentctl.store.types import short_id

_DATA_FAULTS = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, TypeError, ValueError),
    *(zipfile.BadZipFile, zlib.error),
)


class _Provenance(BaseModel):
    model_config = ConfigDict(strict=True)

    command: str = ""
    user: str | None = None
    git_commit: str | None = None
    versions: dict[str, str] = {}
    threads: int = 1
    kernels: int = 1
    experiment: str = ""
    rerun_of: str = ""
    script: str = ""
    from_call: int = 0
    code_roots: dict[str, str] = {}
    trial: int = 0
    variation: dict[str, str] = {}


class _Source(BaseModel):
    format: str = ""
    copy_of: str = ""
    settings: dict[str, Any] = {}
    record: dict[str, Any] = {}


class _GroupSpec(BaseModel):
    model_config = ConfigDict(strict=True)

    experiment: str = ""
    variation: dict[str, str] = {}
    config: str = ""
    metric: Annotated[str, AfterValidator(lambda text: str(parse_objective(text)))] = ""


def _same_keys(slots: list[Slot]) -> list[Slot]:
    if len({tuple(slot.variation) for slot in slots}) > 1:
        raise ValueError("its evaluations are of different grids")
    return slots


class _Evaluations(BaseModel):
    of: str | None
    base: dict[str, Any]
    settings: Annotated[list[Slot], Field(min_length=1), AfterValidator(_same_keys)]


@contextmanager
def faults_as_input_errors(where: object) -> Iterator[None]:
    """Turns whatever trips over imported data into a one-line InputError that names `where`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))[:200] or "its content"
        raise InputError(f"Cannot import {where}: {place}: {first['msg']}.") from None
    except SpecError as error:
        raise InputError(f"Cannot import {where}: {error}") from None
    except _DATA_FAULTS as error:
        raise InputError(f"Cannot import {where}: {describe(error)}.") from None
    except RecursionError:
        raise InputError(f"Cannot import {where}: it is too deeply nested.") from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or where}: {describe(error)}.") from None


def check_run(run: PortableRun) -> list[str]:
    """Raises if the run is malformed. Returns the names in its spec that need the user's trust."""
    with faults_as_input_errors(f"run {short_id(run.id)}"):
        _Provenance.model_validate(run.provenance)
        _Source.model_validate(run.source)
        if run.type == "group":
            _GroupSpec.model_validate(run.spec)
            if run.spec.get("experiment") == EVALUATIONS:
                _Evaluations.model_validate_json(json.dumps(run.spec), strict=True)
            if "script" in run.spec:
                _adapter(ScriptSpec).validate_json(json.dumps(run.spec), strict=True)
        elif run.spec:
            _check_spec(run)
        is_ours = run.spec and not run.source
        if run.protocol_id and not (is_ours and run.type == "evaluate"):
            raise ValueError("only an evaluation by agentctl has a protocol")
        if run.checkpoints and not (run.spec and run.type == "learn"):
            raise ValueError("only a learn run with a spec has checkpoints")
        names = names_needing_trust(run.type, run.spec)
        return names or list(run.code if run.type != "group" else ())


def checked_export(export: RunExport) -> RunExport:
    """Raises now for what would later stop the import of all runs. The figures are not kept."""
    check_run(export.run)
    export.figures()
    return export


def _check_spec(run: PortableRun) -> None:
    spec = parse_spec(run.type, run.spec)
    # Validation converts what it can, such as "5" to 5, and the stored spec would keep the text.
    kind: Any = type(spec)
    if _adapter(kind).validate_python(from_json_value(run.spec)).to_json() != spec.to_json():
        raise ValueError("its spec has values of the wrong type")
    spec.validate()
    if tuple(run.inputs) != inputs_of(spec):
        raise ValueError("its inputs are not those of its spec")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
