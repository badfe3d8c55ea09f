"""Plans what is left of the one training that has a name, and keeps other processes off it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from agentctl.agents.jobs.kinds import parse_training
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.identity import seal_again
from agentctl.errors import InputError
from agentctl.experiments.requeue import matching
from agentctl.experiments.requeue.waiting import wait_out
from agentctl.runs.code import (
    CURRENT,
    STORED,
    checked_choice,
    files_changed_since,
    inputs_changed_since,
    using_code,
)
from agentctl.runs.labels import MOVING_NAME, Labels, name_provenance
from agentctl.runs.plans.plan import Plan
from agentctl.runs.plans.repeats import plan_resume
from agentctl.runs.plans.trainings import Request
from agentctl.runs.recorder import Observer
from agentctl.runs.references import Model, model_input_of
from agentctl.runs.specs import has_failed, is_complete, is_resume
from agentctl.runs.trust import require_trust, require_trust_to_resume
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.errors import ClaimedError
from agentctl.store.read.lineage import model_chain
from agentctl.store.read.names import runs_named
from agentctl.store.types import Run
from agentctl.store.write.claims import Claim, rivals
from agentctl.store.write.edits import move_name
from agentctl.store.write.liveness import Holder, run_holders


@contextmanager
def planned_training(
    workspace: Workspace,
    request: Request,
    labels: Labels,
    deadline: float,
    observer: Observer,
    *,
    resume: bool,
) -> Iterator[tuple[Plan[TrainSpec], Labels]]:
    """Yields the plan and its labels. With `resume`, the name is ours until the block ends."""
    if not resume:
        yield request.plan(workspace), labels
        return
    store, name = workspace.store, matching.required_name(labels)
    subject = _subject(name)

    def holders() -> list[Holder]:
        newest = matching.find_named(store, name, None)
        return [*rivals(store, subject, None), *run_holders(store, [newest] if newest else [])]

    with ExitStack() as held:
        is_claimed = False
        while True:
            # Planning comes first, so that a mistake shows at once. If another process has got
            # on meanwhile, the plan is void, and so is its choice of code.
            with workspace.with_code_unchosen() as attempt:
                plan, newest = plan_named(attempt, request, labels)
                if plan.trained and plan.trained.name is None:
                    # A plain `resume` has finished it, and left the name with an earlier part.
                    move_name(store, name, plan.trained.id)
                if newest and is_complete(newest):
                    yield plan, labels
                    return
                while not is_claimed:
                    wait_out(store, repr(name), holders, deadline, observer)
                    with suppress(ClaimedError):
                        held.callback(Claim(store, lambda session: subject).release)
                        is_claimed = True
                if _progress(matching.find_named(store, name, None)) == _progress(newest):
                    home = newest.outer_run if newest else None
                    yield plan, replace(labels, outer_run=labels.outer_run or home)
                    return


@contextmanager
def planned_resume(
    workspace: Workspace, stopped: Run, flags: Mapping[str, Any], code: str | None, labels: Labels
) -> Iterator[tuple[Plan[TrainSpec], Labels]]:
    """Yields the rest of a stopped run and its labels, for a plain `resume`."""
    with _keeping_requeues_off(workspace.store, stopped):
        plan = plan_resume(workspace, stopped, flags, code)
        # A name that `--resume` gave goes from part to part. Any other stays where it is.
        if stopped.name and not labels.name and stopped.provenance.get(MOVING_NAME) == stopped.name:
            plan = replace(plan, provenance=name_provenance(stopped.name, [stopped]))
            labels = replace(labels, name=stopped.name)
        yield plan, labels


@contextmanager
def _keeping_requeues_off(store: Store, stopped: Run) -> Iterator[None]:
    """Holds a training's name for a plain `resume`, if a `--resume` line could go on with it."""
    names = [run.name for run in model_chain(store, stopped.id) if run.name]
    with ExitStack() as held:
        if names and stopped.status != "running" and _is_named(store, stopped, names[-1]):
            try:
                held.callback(Claim(store, lambda session: _subject(names[-1])).release)
            except ClaimedError:
                raise InputError(
                    f"Another process is going on with {names[-1]!r}. Stop that, or let it finish."
                ) from None
        yield


def _is_named(store: Store, run: Run, name: str) -> bool:
    """Whether `--resume` takes the name for this run, or for a later part of its training."""
    with suppress(InputError):
        newest = matching.find_named(store, name, None)
        return newest is not None and any(part.id == run.id for part in _parts(store, newest))
    return False


def _subject(name: str) -> str:
    return f"name {name}"


def plan_named(
    workspace: Workspace, request: Request, labels: Labels
) -> tuple[Plan[TrainSpec], Run | None]:
    """The plan for the training of that name, and its newest part if it has begun."""
    name = matching.required_name(labels)
    newest = matching.find_named(workspace.store, name, None)
    provenance = name_provenance(name, runs_named(workspace.store, name))
    plan = (
        _plan_rest(workspace, request, name, newest)
        if newest
        else request.for_first_start().plan(workspace)
    )
    return replace(plan, provenance=provenance), newest


def _plan_rest(workspace: Workspace, request: Request, name: str, newest: Run) -> Plan[TrainSpec]:
    parts = _parts(workspace.store, newest)
    for part in parts:
        require_trust(part, is_given=workspace.trust)
    choice = checked_choice(request.code, CURRENT if has_failed(newest) else STORED)
    # A part can die before it has stored any code.
    with_code = next((part for part in reversed(parts) if part.code), newest)
    stored = parse_training(parts[0].spec)
    edited = files_changed_since(workspace, with_code) if is_complete(newest) else []
    edited += inputs_changed_since(workspace, with_code) if is_complete(newest) else []
    with using_code(workspace, with_code, choice, repeats=not is_complete(newest)) as on_code:
        with_seed = workspace.with_defaults(f"run {newest.short_id}", seed=stored.seed)
        asked = replace(request, code=None).plan(with_seed)
        matching.refuse_differences(name, *map(matching.comparable, (stored, asked.spec)))
        spec = seal_again(matching.placed_like(stored, asked.spec))

    plan = Plan(spec, sources=asked.sources)
    if is_complete(newest):
        remarks = f"{name!r} is done already.", *matching.edits_after_the_end(with_code, edited)
        return replace(plan, trained=newest, remarks=remarks)
    if newest.status == "finished":
        remark = f"{name!r} is trained, and lacks only its evaluation."
        return replace(plan, trained=newest, remarks=(remark, *on_code))
    if saved := _newest_model(parts):
        rest = replace(spec, model_input=saved.pinned, resume=True)
        require_trust_to_resume(rest, saved, is_given=workspace.trust)
        return replace(plan, spec=rest, model=saved, remarks=(saved.choice, *on_code))
    model = model_input_of(workspace.store, spec)
    remark = f"Run {newest.short_id} saved nothing, so {name!r} starts over."
    return replace(plan, model=model, remarks=(remark, *on_code))


def _parts(store: Store, newest: Run) -> list[Run]:
    """The run that began a plan, and each that resumed it, up to this one."""
    chain = model_chain(store, newest.id)
    starts = [position for position, run in enumerate(chain) if not is_resume(run)]
    if not starts:
        raise InputError(
            f"The start of run {newest.short_id} is not in this store, so its settings cannot be "
            f"compared. Use: agentctl resume {newest.short_id}"
        )
    return chain[starts[-1] :]


def _newest_model(parts: Sequence[Run]) -> Model | None:
    for part in reversed(parts):
        if part.absent_checkpoints and not part.checkpoints:
            raise InputError(
                f"Run {part.short_id} came without its weights. Import or pull it again, with them."
            )
        if saved := Model.to_resume(part):
            return saved
    return None


def _progress(run: Run | None) -> object:
    """All that a plan depends on, of what another process can change."""
    return run and (run.id, run.status, _progress(run.evaluation))
