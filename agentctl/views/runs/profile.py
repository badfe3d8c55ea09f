"""Where a run's wall time went, as a tree whose parts add up to the whole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from agentctl.agents.metrics import keys
from agentctl.views import formats
from agentctl.views.tables import Cell, Column, print_table
from agentctl.views.terminal import stdout

CSV_COLUMNS = ("part", "seconds", "share", "calls")
BAR_WIDTH = 16


@dataclass(frozen=True)
class Part:
    name: str
    seconds: float
    calls: int | None = None
    children: tuple["Part", ...] = ()


def build_profile(timers: Mapping[str, Any]) -> Part:
    def timed(name: str, key: str) -> list[Part]:
        return [Part(name, *timers[key])] if key in timers else []

    def seconds(key: str) -> float:
        return float(timers[key][0]) if key in timers else 0.0

    connectors = [
        Part(key.rpartition("/")[2], *timers[key])
        for key in timers
        if "/timers/connectors/" in key and key not in (keys.ADVANTAGES, keys.BATCHES)
    ]
    # What ran in runners ran side by side, and so is no part of the wall time.
    waits = [*timed("sending weights", keys.SYNCH_WEIGHTS), *timed("waiting", keys.RUNNER_WAIT)]
    stepping = [*timed("step", keys.ENV_STEP), *timed("reset", keys.ENV_RESET)]
    acting = [
        *(_group("env runners", waits) or _group("env", stepping)),
        *_group("connectors", connectors),
        *timed("inference", keys.INFERENCE),
    ]
    if keys.SYNCH_WEIGHTS in timers:
        own = [
            part for part in connectors if keys.connector_timer(keys.LEARNER, part.name) in timers
        ]
        acting = [*_group("env runners", waits), *_group("connectors", own)]
    storing = [*timed("advantages", keys.ADVANTAGES), *timed("replay buffer", keys.REPLAY_ADD)]
    if keys.BATCHES in timers:
        around = [*timed("batches", keys.BATCHES), *timed("priorities", keys.PRIORITIES)]
        gradients = Part("gradient steps", max(seconds(keys.UPDATE) - _total(around), 0))
        update = _group("update", [*storing, *around, gradients])
    else:
        update = _group("update", storing) or timed("update", keys.UPDATE)
    parts = [
        # In a user's own script, the callback cannot see inside the sampling.
        *(acting or timed("sampling", keys.SAMPLING)),
        *update,
        *timed("evaluation", keys.EVALUATION),
        *timed("checkpoints", keys.CHECKPOINT),
        *timed("recording", keys.RECORDING),
    ]
    rest = max(seconds(keys.WALL) - _total(parts), 0)
    other = Part("other", rest)
    if acting and keys.SAMPLING in timers:
        loop = min(max(seconds(keys.SAMPLING) - _total([*acting, *storing]), 0), rest)
        (other,) = _group("other", [Part("sampling loop", loop), Part("the rest", rest - loop)])
    return _group("wall time", [*parts, other])[0]


def profile_document(part: Part, whole: float) -> dict[str, Any]:
    return {
        "name": part.name,
        "seconds": part.seconds,
        "share": part.seconds / whole,
        "calls": part.calls,
        "children": [profile_document(child, whole) for child in part.children],
    }


def profile_rows(part: Part, whole: float, path: str = "") -> Iterator[dict[str, Any]]:
    yield profile_document(part, whole) | {"part": path + part.name}
    for child in part.children:
        yield from profile_rows(child, whole, f"{path}{part.name}/")


def print_profile(root: Part) -> None:
    columns = [
        Column("part", shrink_to=24),
        Column("time", right=True),
        Column("share", right=True),
        Column("", drop_order=2),
        Column("calls", right=True, drop_order=1),
        Column("per call", right=True),
    ]
    print_table(stdout(), columns, _rows(root, root.seconds, "", ""))


def _rows(part: Part, whole: float, branch: str, guides: str) -> Iterator[list[Cell]]:
    share = part.seconds / whole
    yield [
        Text.assemble((branch, "dim"), (part.name, "bold" if len(branch) <= 4 else "")),
        formats.short_time(part.seconds),
        f"{share:.1%}",
        Text("█" * round(share * BAR_WIDTH) if branch else "", "cyan"),
        "" if part.calls is None else f"{part.calls:,}",
        formats.short_time(part.seconds / part.calls) if part.calls else "",
    ]
    for child in part.children:
        is_last = child is part.children[-1]
        below = guides + ("    " if is_last else "│   ")
        yield from _rows(child, whole, guides + ("└── " if is_last else "├── "), below)


def _group(name: str, children: Sequence[Part]) -> list[Part]:
    return [Part(name, _total(children), None, tuple(children))] if children else []


def _total(parts: Sequence[Part]) -> float:
    return sum(part.seconds for part in parts)
