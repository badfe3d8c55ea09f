"""Compares a rerun with the run that it repeats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentctl.analysis.grouping.settings import env_inputs
from agentctl.analysis.grouping.slots import evaluations_in, slots_of
from agentctl.runs.specs import evaluation_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import runs_inside
from agentctl.store.read.series import read_episodes
from agentctl.store.types import EXIT_STATUS, Run, short_id

_CONDITIONS = ("git_commit", "git_dirty", "device", "threads", "platform", "processor")


@dataclass(frozen=True)
class Episodes:
    original: int
    rerun: int
    # The index of the first whose reward or length differs, or that only one of the runs played.
    first_difference: int | None


@dataclass(frozen=True)
class Verdict:
    """How a rerun compares with its original. None means that there was nothing to compare."""

    of: str
    same_weights: bool | None
    same_rewards: bool | None
    original_reward: float | None
    # By `training` and `evaluation`.
    episodes: Mapping[str, Episodes]
    # Each with the original's value and the rerun's.
    differences: Mapping[str, tuple[Any, Any]]


def compare_runs(store: Store, original: Run, rerun: Run) -> Verdict:
    pairs = {"training" if original.type == "learn" else "evaluation": (original, rerun)}
    if original.evaluation and rerun.evaluation:
        pairs["evaluation"] = original.evaluation, rerun.evaluation
    compared = {kind: _episodes(store, [then], [now]) for kind, (then, now) in pairs.items()}
    episodes = {kind: found for kind, found in compared.items() if found}
    weights = _final_weights(original), _final_weights(rerun)
    are_equal = [pair.first_difference is None for pair in episodes.values()]
    return Verdict(
        of=original.id,
        same_weights=weights[0] == weights[1] if all(weights) else None,
        same_rewards=all(are_equal) if are_equal else None,
        original_reward=original.reward,
        episodes=episodes,
        differences=_differences(original, rerun),
    )


def compare_scripts(store: Store, original: Run, rerun: Run) -> Verdict:
    """Compares the outer runs of a script, by the runs inside them in their order."""
    inside = runs_inside(store, original.id), runs_inside(store, rerun.id)
    trainings = [[run for run in runs if run.type == "learn"] for runs in inside]
    pairs = list(zip(*trainings, strict=False))
    compared = {
        "training": _episodes(store, *trainings),
        "script's evaluation": _episodes(store, *inside, periodic=True),
    }
    episodes = {kind: found for kind, found in compared.items() if found}
    weights = [(_final_weights(then), _final_weights(now)) for then, now in pairs]
    same_weights = [then == now for then, now in weights if then and now]
    same_rewards = [pair.first_difference is None for pair in episodes.values()]
    differences = _differences(original, rerun)
    for then, now in pairs:
        # The rerun's folder is a copy, which is no repository.
        own = _differences(then, now)
        differences |= {k: v for k, v in own.items() if not k.startswith("git_")}
    statuses = original.metrics.get(EXIT_STATUS), rerun.metrics.get(EXIT_STATUS)
    counts = len(trainings[0]), len(trainings[1])
    for name, pair in {"exit status": statuses, "learn runs": counts}.items():
        if pair[0] != pair[1] and {original.status, rerun.status} <= {"finished", "failed"}:
            differences[name] = int(pair[0] or 0), int(pair[1] or 0)
            same_rewards.append(False)
    return Verdict(
        of=original.id,
        same_weights=all(same_weights) if same_weights else None,
        same_rewards=all(same_rewards) if same_rewards else None,
        original_reward=None,
        episodes=episodes,
        differences=differences,
    )


def compare_evaluations(store: Store, original: Run, rerun: Run) -> Verdict:
    """Compares two groups of evaluations, slot by slot."""
    thens, nows = (evaluations_in(store, run.id, slots_of(run)) for run in (original, rerun))
    # A rerun has a slot for each evaluation that the original has.
    pairs = [
        (then, now)
        for then, now in zip(filter(None, thens), nows, strict=False)
        if now and then.status == now.status == "finished"
    ]
    episodes = _episodes(store, [then for then, _ in pairs], [now for _, now in pairs])
    return Verdict(
        of=original.id,
        same_weights=None,
        same_rewards=episodes.first_difference is None if episodes else None,
        original_reward=None,
        episodes={"evaluation": episodes} if episodes else {},
        differences={k: v for pair in pairs for k, v in _differences(*pair).items()},
    )


def _differences(original: Run, rerun: Run) -> dict[str, tuple[Any, Any]]:
    then, now = _conditions(original, rerun), _conditions(rerun, original)
    differences = {k: (then.get(k), now.get(k)) for k in then | now if then.get(k) != now.get(k)}
    if original.engine == rerun.engine == "fast" and not other_kernels(original, rerun):
        # The same kernels give the same bits on any number of threads.
        differences.pop("threads", None)
    return other_kernels(original, rerun) | _without_moved_files(differences)


def _without_moved_files(differences: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    """Leaves out each file that the two runs have read under different paths."""
    files = {name: pair for name, pair in differences.items() if name.startswith("file ")}
    one_sided = {pair for pair in files.values() if None in pair}
    moved = {name for name, pair in files.items() if pair[::-1] in one_sided}
    return {name: pair for name, pair in differences.items() if name not in moved}


def other_kernels(first: Run, second: Run) -> dict[str, tuple[int | None, int | None]]:
    """The versions of the runs' kernels, if both used the fast engine and the versions differ."""
    # What trains on the stock engine may still be evaluated on the fast one.
    for one, other in ((first, second), (first.evaluation, second.evaluation)):
        if one and other and one.engine == other.engine == "fast":
            versions = one.provenance.get("kernels"), other.provenance.get("kernels")
            if versions[0] != versions[1]:
                return {"kernels": versions}
    return {}


def _episodes(
    store: Store, original: Sequence[Run], rerun: Sequence[Run], *, periodic: bool = False
) -> Episodes | None:
    """Where the episodes of two rows of runs first differ.

    A run that was cut short is compared as far as it got.
    """
    # By their text, since NaN is not equal to itself.
    then, now = (
        [
            (repr(episode.reward), episode.length)
            for run in runs
            for episode in read_episodes(store, run.id, periodic=periodic)
        ]
        for runs in (original, rerun)
    )
    shared = min(len(then), len(now))
    first = next((index for index in range(shared) if then[index] != now[index]), None)
    if first is None and len(then) != len(now):
        shorter = original if len(then) < len(now) else rerun
        first = shared if all(run.status == "finished" for run in shorter) else None
    return Episodes(len(then), len(now), first) if shared or first is not None else None


def _final_weights(run: Run) -> str | None:
    saved = (*run.checkpoints, *run.absent_checkpoints)
    return next(
        (checkpoint.weights_sha256 for checkpoint in saved if checkpoint.name == "final"), None
    )


def _conditions(run: Run, other: Run) -> dict[str, Any]:
    """What could explain a difference. Earlier releases listed other versions, and no code."""
    facts = {key: run.provenance.get(key) for key in _CONDITIONS}
    listed = other.provenance.get("versions", {})
    versions = {k: v for k, v in run.provenance.get("versions", {}).items() if k in listed}
    code = {path: short_id(sha256) for path, sha256 in run.code.items()} if other.code else {}
    inputs = {name: digest[:12] for name, digest in env_inputs(run).items()}
    if spec := evaluation_spec(run):
        facts["protocol_version"] = spec.protocol.version
    return {"engine": run.engine, **facts, **versions, **code, **inputs}
