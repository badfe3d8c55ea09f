"""Sorts the runs that were asked for into the lines of a figure: one per setting and env."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from agentctl.analysis.columns import enclosing
from agentctl.analysis.grouping.labels import Description, label_all
from agentctl.analysis.grouping.methods import Example, across_envs, variation_of
from agentctl.analysis.grouping.parents import origins
from agentctl.analysis.grouping.resumes import latest_parts, without_earlier_calls
from agentctl.analysis.grouping.settings import Settings, over_envs, trained_with
from agentctl.analysis.grouping.states import SOUND, shortfall
from agentctl.analysis.grouping.trials import is_trial
from agentctl.runs.specs import spec_of
from agentctl.store.db.connection import Store
from agentctl.store.read.lineage import outer_runs, runs_inside
from agentctl.store.types import EXIT_STATUS, SUMMARY_METRICS, Run, short_id


@dataclass(frozen=True)
class Line:
    """The seeds of one setting on one env, or a run that was named by itself."""

    # The run or group that stands for them.
    run: Run
    seeds: Sequence[Run]
    # The run or group that was asked for.
    source: Run
    label: str = ""
    # Counts the methods from 0. A method keeps its place, and so its colour, on every env.
    place: int = 0
    # When the first of its trainings began, and what went wrong with them, if anything did.
    began: float = 0.0
    shortfall: str = ""

    @property
    def env(self) -> str | None:
        return self.seeds[0].env

    @property
    def settings(self) -> Settings:
        spec = spec_of(self.seeds[0])
        env_code = spec.environment.code if spec else None
        return trained_with(self.seeds) | {"env_code": env_code and short_id(env_code)}

    @property
    def is_of_group(self) -> bool:
        """Whether its seeds were found in a group."""
        return self.source.id != self.seeds[0].id


def find_lines(
    store: Store, named: Sequence[Run], *, with_trials: bool = False, oldest_first: bool = False
) -> list[Line]:
    """A line for each named run, each setting in a named group, and each group that has metrics.

    They are in the order of `named`, or else `oldest_first`, in which a new line moves no other.
    """
    parts = latest_parts(store, named)
    found = [line for run, began in parts for line in _lines_of(store, run, began, with_trials)]
    lines = list({tuple(run.id for run in line.seeds): line for line in found}.values())
    if oldest_first:
        lines.sort(key=lambda line: line.began)
    return _labelled(lines, outer_runs(store, (line.seeds[0] for line in lines)))


def labels_by_run(runs: Sequence[Run], groups: Mapping[str, Run]) -> dict[str, str]:
    """The label of each learn run's setting, by run id. `groups` are those around the runs."""
    by_top: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        tops = [outer.id for outer in enclosing(run, groups) if outer.type == "group"]
        by_top[tops[-1] if tops else ""].append(run)
    lines = [
        Line(shown_as, seeds, groups.get(top, shown_as), began=seeds[0].created_at)
        for top, own in by_top.items()
        for shown_as, seeds in _settings(own, groups)
    ]
    return {run.id: line.label for line in _labelled(lines, groups) for run in line.seeds}


def _labelled(lines: Sequence[Line], groups: Mapping[str, Run]) -> list[Line]:
    methods = _methods(lines, groups)
    per_source = Counter(key for method in methods for key in {line.source.id for line in method})
    labels = label_all([_description(method, groups, per_source) for method in methods])
    places = {id(line): place for place, method in enumerate(methods) for line in method}
    return [replace(line, label=labels[places[id(line)]], place=places[id(line)]) for line in lines]


def _methods(lines: Sequence[Line], groups: Mapping[str, Run]) -> list[list[Line]]:
    """A group that spans envs has its own methods. Those on one env each can form some together."""
    envs: defaultdict[str, set[str | None]] = defaultdict(set)
    trained = [line for line in lines if line.seeds[0].type != "group"]
    for line in trained:
        envs[line.source.id].add(line.env)
    pools: defaultdict[str, list[Line]] = defaultdict(list)
    for line in trained:
        pools[line.source.id if len(envs[line.source.id]) > 1 else ""].append(line)

    def example(line: Line) -> Example:
        return Example(line.seeds[0], variation_of(line.seeds[0], groups))

    methods = [method for pool in pools.values() for method in across_envs(pool, example)]
    order = {id(line): index for index, line in enumerate(lines)}
    methods += [[line] for line in lines if line.seeds[0].type == "group"]
    return sorted(methods, key=lambda method: min(order[id(line)] for line in method))


def _settings(runs: Iterable[Run], groups: Mapping[str, Run]) -> Iterator[tuple[Run, list[Run]]]:
    """The learn runs by setting, each with a group that holds no other, or else its first run."""
    settings: defaultdict[str, list[Run]] = defaultdict(list)
    for run in (run for run in runs if run.type == "learn"):
        # The winning trial is not one of the winner's seeds.
        settings[run.id if is_trial(run) else run.setting_id or run.id].append(run)
    settings_per_group = Counter(own[0].outer_run for own in settings.values())
    for own in settings.values():
        is_alone = settings_per_group[own[0].outer_run] == 1 and not is_trial(own[0])
        yield (is_alone and groups.get(own[0].outer_run or "")) or own[0], own


def _lines_of(store: Store, named: Run, began: float, with_trials: bool) -> Iterator[Line]:
    if named.type != "group" or named.metrics.keys() - {*SUMMARY_METRICS, EXIT_STATUS}:
        yield Line(named, [named], named, began=began, shortfall=shortfall([named]))
    if named.type != "group":
        return
    inside = {run.id: run for run in runs_inside(store, named.id)} | {named.id: named}
    shown = [run for run in inside.values() if with_trials or not is_trial(run)]
    parts = latest_parts(store, without_earlier_calls(shown))
    starts = {run.id: time for run, time in parts}
    for shown_as, runs in _settings((run for run, _ in parts), inside):
        behind = origins(store, runs)
        tries = [((run.replicate, behind[run.id]), run) for run in runs]
        sound = {seed: run for seed, run in tries if run.status in SOUND}
        seeds = dict(tries) | sound
        first, lack = min(starts[run.id] for run in runs), shortfall(list(seeds.values()))
        yield Line(shown_as, list((sound or seeds).values()), named, began=first, shortfall=lack)


def _description(
    method: Sequence[Line], groups: Mapping[str, Run], methods_per_source: Mapping[str, int]
) -> Description:
    first, runs = method[0].seeds[0], list[Run]()
    for line in method:
        # As in a comparison, a group that holds one method gives that its name.
        shown_as = line.source if methods_per_source[line.source.id] == 1 else line.run
        runs += [shown_as] if shown_as.type == "group" else line.seeds
    return Description(
        runs=runs,
        source=method[0].source,
        algo=first.algo if first.type != "group" else None,
        variation=variation_of(first, groups),
        settings=over_envs([line.settings for line in method]),
        seeds=[run.seed for line in method for run in line.seeds],
        began=min(line.began for line in method),
    )
