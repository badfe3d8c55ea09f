"""What `eval` is asked for, and whether that makes one run or a group."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentctl.agents.errors import did_you_mean
from agentctl.agents.specs.combinations import MANY_EVALUATIONS, OUTPUTS, conflict
from agentctl.agents.specs.evaluation import EvalSpec, Protocol
from agentctl.agents.specs.options import options_of
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.analysis.grouping.slots import CHECKPOINT
from agentctl.config import settings
from agentctl.errors import InputError
from agentctl.experiments import grids
from agentctl.experiments.evaluations.models import trainings_in
from agentctl.runs.plans.evaluations import plan_evaluation
from agentctl.runs.plans.plan import Plan
from agentctl.runs.references import RunName, find_run
from agentctl.runs.specs import script_spec
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store

ALL = "all"
# What makes another protocol, or picks other weights. The engine or the width gives the same score.
VARIED_KEYS = ("env", *options_of(EnvRecipe), *options_of(Protocol), "opponents", CHECKPOINT)


@dataclass(frozen=True)
class EvaluationRequest:
    """`flags` are the settings of an evaluation, as they were given."""

    flags: Mapping[str, Any]
    from_run: RunName | None = None
    checkpoint: str | int | None = None
    baseline: str | Callable[..., Any] | None = None
    env: str | None = None
    code: str | None = None
    # The texts of a repeated flag, or a table from the API.
    grid: Any = None
    # What to tell the user about how `from_run` was found.
    remarks: Sequence[str] = ()

    def makes_many(self, store: Store) -> bool:
        """Whether it asks for a group of evaluations."""
        if self.grid or self.checkpoint == ALL:
            return True
        if self.from_run is None or self.from_run == "last":
            return False
        named = find_run(store, self.from_run)
        if script_spec(named):
            # Most scripts train one model, which may not have finished.
            try:
                return len(trainings_in(store, named)[0]) > 1
            except InputError:
                return False
        return named.type == "group"

    def plan_one(self, workspace: Workspace) -> Plan[EvalSpec]:
        plan = plan_evaluation(
            workspace,
            self.flags,
            from_run=self.from_run,
            checkpoint=self.checkpoint,
            baseline=self.baseline,
            env=self.env,
            code=self.code,
        )
        return replace(plan, remarks=(*self.remarks, *plan.remarks))

    def read_grid(self) -> grids.Grid:
        """Returns the values of each key. Raises for a key that a flag has fixed."""
        pairs = grids.given_pairs("grid", self.grid) if self.grid else []
        grid = grids.read_grid(pairs, _canonical_key)
        given = settings.flag_layer(self.flags, settings.EVAL).values
        named = {"env": self.env, CHECKPOINT: self.checkpoint}
        grids.refuse_overlap({**given, **{k: v for k, v in named.items() if v is not None}}, grid)
        return grid


def refuse_outputs(outputs: Iterable[str]) -> None:
    """Raises if a group of evaluations is asked for a video, a trace or a dataset."""
    for name in outputs:
        raise conflict(OUTPUTS[name], MANY_EVALUATIONS)


def _canonical_key(text: str) -> str:
    head, dot, rest = text.strip().partition(".")
    head = settings.setting_name(head)
    if head == "env_args" and not rest:
        raise InputError("Name one entry of env_args to vary, as in env_args.NAME=A,B.")
    if head == "env_args" or (head in VARIED_KEYS and not dot):
        return head + dot + rest
    if head in settings.EVAL:
        raise InputError(f"{head} makes no other score, so --grid cannot vary it.")
    usual = f" An argument of the env is env_args.{text.strip()}."
    hint = did_you_mean(head, VARIED_KEYS) or usual
    raise InputError(f"An evaluation cannot vary {text.strip()}.{hint}")
