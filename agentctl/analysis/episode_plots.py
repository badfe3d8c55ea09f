"""One episode of several policies: whose to play, and which of its numbers to draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from agentctl.agents.errors import did_you_mean, listed
from agentctl.analysis.grouping.resumes import latest_part
from agentctl.analysis.grouping.slots import CHECKPOINT, evaluations_in
from agentctl.analysis.results.comparison import compare
from agentctl.analysis.results.comparison_options import CompareOptions
from agentctl.analysis.results.grids.selection import select_grids, short_key
from agentctl.errors import InputError
from agentctl.runs.replays import Replay, replay
from agentctl.runs.specs import evaluation_spec
from agentctl.runs.workspace import Workspace
from agentctl.store.db.connection import Store
from agentctl.store.read.queries import get_run
from agentctl.store.read.series import read_episodes
from agentctl.store.types import Episode, Run, Series

MAX_POLICIES = 12
MAX_PANELS = 40
# In the order of their panels, each with the most that it gets unless some are asked for.
_KINDS = {"observation": 8, "action": 4, "reward": 4, "return": 4, "info": 8}


@dataclass(frozen=True)
class Policy:
    """An evaluation whose episode is drawn. Its `place` gives its colour."""

    evaluation: Run
    label: str
    place: int = 0


@dataclass(frozen=True)
class EpisodePlot:
    index: int
    played: list[tuple[Policy, Replay]]
    # The names of the series to draw.
    panels: list[str]
    notes: list[str]


def episode_plot(
    workspace: Workspace,
    named: Sequence[Run],
    index: int,
    *,
    wanted: Sequence[str] = (),
    each_seed: bool = False,
    code: str | None = None,
) -> EpisodePlot:
    """Plays an episode again for each run or setting that is named."""
    policies = policies_of(workspace.store, named, each_seed=each_seed)
    recorded = [_recorded(workspace.store, policy.evaluation, index) for policy in policies]
    played, notes = [], []
    for policy, episode in zip(policies, recorded, strict=True):
        found, remarks = replay(workspace, policy.evaluation, episode, code)
        played.append((policy, replace(found, series={**found.series, **_returns(found)})))
        notes += remarks
    if len(set(map(_conditions, policies))) > 1:
        notes.append("These runs differ in their env or seeds, so each has an episode of its own.")
    if large := {name: None for _, found in played for name in found.left_out}:
        notes.append(f"Too large to draw: {listed(large)}. eval --video shows images.")
    names = sorted({name: None for _, found in played for name in found.series}, key=_rank)
    panels = _asked_for(names, wanted) if wanted else _first_of_each_kind(names)
    if not wanted and (rest := [name for name in names if name not in panels]):
        notes.append(f"Not drawn: {listed(rest, 3)}. Name any as a metric.")
    return EpisodePlot(index, played, panels, list(dict.fromkeys(notes)))


def policies_of(store: Store, named: Sequence[Run], *, each_seed: bool = False) -> list[Policy]:
    """Returns the evaluations that the runs stand for. A setting has that of its median seed."""
    found: dict[str, Policy] = {}
    for run in named:
        own = _of_group(store, run, each_seed) if run.type == "group" else [_of_run(store, run)]
        found |= {policy.evaluation.id: policy for policy in own}
    if len(found) > MAX_POLICIES:
        raise InputError(
            f"That is {len(found):,} policies, and a plot takes {MAX_POLICIES}. Name fewer."
        )
    uses = Counter(policy.label for policy in found.values())
    return [
        Policy(
            get_run(store, run_id),
            policy.label + f", {policy.evaluation.short_id}" * (uses[policy.label] > 1),
            place,
        )
        for place, (run_id, policy) in enumerate(found.items())
    ]


def _of_run(store: Store, named: Run) -> Policy:
    run = latest_part(store, named)
    evaluation = run if run.type == "evaluate" else run.evaluation
    if evaluation is None:
        raise InputError(
            f"Run {run.short_id} has no evaluation. Make one: agentctl eval --from {run.short_id}"
        )
    if evaluation.protocol_id is None:
        raise InputError(
            f"agentctl did not play run {evaluation.short_id}, and cannot do so again."
        )
    return Policy(evaluation, named.name or evaluation.algo or named.short_id)


def _of_group(store: Store, group: Run, each_seed: bool) -> Iterator[Policy]:
    tables = compare(store, [group], CompareOptions(curve=None)).tables
    if not tables:
        raise InputError(f"Group {group.short_id} has no finished evaluation.")
    values = _grid_values(store, group)
    rows = [row for table in tables for row in table.rows]
    for label, cell in ((row.label, cell) for row in rows for cell in row.cells):
        median = sorted(cell, key=lambda score: score.value)[(len(cell) - 1) // 2]
        for score in cell if each_seed else [median]:
            seed = f", seed {score.model.seed}" if score.model and len(cell) > 1 else ""
            which = " (median)" if seed and not each_seed else ""
            point = values.get(score.evaluation.id, "")
            yield Policy(score.evaluation, f"{label}{point}{seed}{which}")


def _grid_values(store: Store, group: Run) -> dict[str, str]:
    """Returns what a label says of each evaluation's place in a grid, by the evaluation's id."""
    return {
        run.id: "".join(
            f", {short_key(key)}={text}"
            for key, text in slot.variation.items()
            # A row's own label has its checkpoint.
            if key != CHECKPOINT
        )
        for part in select_grids(store, [group], by="").parts
        if part.is_own
        for slot, run in zip(
            part.slots, evaluations_in(store, part.group.id, part.slots), strict=True
        )
        if run
    }


def _recorded(store: Store, evaluation: Run, index: int) -> Episode:
    episodes = read_episodes(store, evaluation.id)
    if not 0 <= index < len(episodes):
        has = f"It has 0 to {len(episodes) - 1}." if episodes else "It has none."
        raise InputError(f"Run {evaluation.short_id} has no episode {index}. {has}")
    return episodes[index]


def _conditions(policy: Policy) -> tuple[str | None, int | None]:
    """Returns what fixes an episode, whatever the number of episodes or the way to pick actions."""
    spec = evaluation_spec(policy.evaluation)
    return policy.evaluation.environment_id, spec.protocol.seed if spec else None


def _returns(found: Replay) -> dict[str, Series]:
    """Returns the sum so far of each series of rewards."""
    return {
        name.replace("reward", "return", 1): list(
            zip((step for step, _ in points), accumulate(paid for _, paid in points), strict=True)
        )
        for name, points in found.series.items()
        if _kind(name) == "reward"
    }


def _kind(name: str) -> str:
    return next(kind for kind in _KINDS if name.startswith(kind))


def _rank(name: str) -> int:
    return list(_KINDS).index(_kind(name))


def _first_of_each_kind(names: Sequence[str]) -> list[str]:
    return [
        name
        for kind, most in _KINDS.items()
        for name in [name for name in names if _kind(name) == kind][:most]
    ]


def _asked_for(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Returns the series that have one of the wanted names, or else hold it in theirs."""
    chosen: list[str] = []
    for text in wanted:
        matching = [text] if text in names else [n for n in names if text.lower() in n.lower()]
        if not matching:
            hint = did_you_mean(text, names, f"It has {listed(names)}.")
            raise InputError(f"The episode has no {text!r}.{hint}")
        chosen += [name for name in matching if name not in chosen]
    if len(chosen) > MAX_PANELS:
        raise InputError(f"That is {len(chosen):,} series, and a plot takes {MAX_PANELS}.")
    return chosen
