"""Gathers the curves that a plot or a sparkline shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentctl.store.database import Store
from agentctl.store.lineage import model_chain
from agentctl.store.records import Run
from agentctl.store.series import Series, read_series


@dataclass(frozen=True)
class Curve:
    run: Run
    key: str
    points: Series


def own_curves(store: Store, run: Run, keys: Sequence[str]) -> list[Curve]:
    found = read_series(store, run.id, keys)
    return [Curve(run, key, found[key]) for key in keys if key in found]


def joined_curves(store: Store, run: Run, keys: Sequence[str]) -> list[Curve]:
    """Over all the training behind the run: each ancestor up to the checkpoint taken from it."""
    chain = model_chain(store, run.id)
    joined: dict[str, Series] = {key: [] for key in keys}
    for link, user in zip(chain, [*chain[1:], None], strict=True):
        if link.type != "learn":
            continue
        offset = link.prior_step_count - first_step(link)
        for key, points in read_series(store, link.id, keys).items():
            joined[key] += [
                (step + offset, value)
                for step, value in points
                if user is None or step + offset <= user.prior_step_count
            ]
    return [Curve(run, key, points) for key, points in joined.items() if points]


def first_step(run: Run) -> int:
    """A run that takes up a plan goes on counting the plan's steps."""
    final = run.checkpoint("final")
    if final:
        return final.step - (final.training_step_count - run.prior_step_count)
    return int(run.spec["model_input"]["step"]) if run.spec.get("resume") else 0
