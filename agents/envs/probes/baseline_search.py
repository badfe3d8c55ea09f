"""Finds the files and environment variables that a baseline of the user's reads."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from agentctl.agents.envs.probes.input_search import InputSearch
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.stored import texts_in
from agentctl.agents.user_code.imports import import_object
from agentctl.agents.user_code.inputs import DEFAULT, FILE, VARIABLE
from agentctl.agents.user_code.names import baseline_names
from agentctl.agents.user_code.reach import Reach
from agentctl.agents.user_code.scope import Scope


def with_baseline_inputs(spec: EvalSpec) -> EvalSpec:
    """Returns the spec with what its own baseline names, or has read as it was imported."""
    if not spec.own_baseline:
        return spec
    found = _BaselineSearch(spec).found()
    inputs = {k: v for k, v in found.items() if k.startswith((FILE, VARIABLE, DEFAULT))}
    return replace(spec, baseline_inputs=inputs)


class _BaselineSearch(InputSearch):
    """A search in a baseline's code, whose arguments stand for an env's attributes."""

    def __init__(self, spec: EvalSpec) -> None:
        super().__init__(spec.environment)
        self._spec, self._call = spec, parse_call(spec.baseline or "")
        self.reach = Reach([import_object(self._call.name)])

    def _attributes(self) -> dict[str, Any]:
        signatures = (inspect.signature(f, follow_wrapped=False) for f in self.reach.functions)
        defaults = {name: p.default for each in signatures for name, p in each.parameters.items()}
        of_classes = {k: v for kind in self.reach.classes for k, v in vars(kind).items()}
        values = {**of_classes, **defaults, **self._call.kwargs}
        texts = {k: v for k, v in values.items() if isinstance(v, str | PurePath)}
        return {k: v for k, v in texts.items() if not k.startswith("__")}

    def _texts(self) -> Iterator[tuple[str, str]]:
        return texts_in([self._call, self._attributes()])

    def _names(self, scope: Scope) -> list[str]:
        return baseline_names(self._spec)
