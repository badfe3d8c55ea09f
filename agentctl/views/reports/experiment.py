"""What an experiment would do, and what it has come to."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from agentctl.agents.checks.findings import Finding
from agentctl.agents.specs.objectives import BY_REWARD, Objective
from agentctl.analysis.grouping.slots import holds_evaluations, slots_of
from agentctl.analysis.grouping.states import state_of
from agentctl.analysis.objectives import finite_value
from agentctl.analysis.results.experiment import ExperimentResults
from agentctl.analysis.results.grids.findings import Findings
from agentctl.experiments.grids import describe, describe_run
from agentctl.experiments.importance import Importance, importance_of
from agentctl.runs.specs import group_spec
from agentctl.secrets.withholding import withheld
from agentctl.store.types import Run, RunFacts
from agentctl.views import formats
from agentctl.views.documents import run_document
from agentctl.views.reports.findings import print_findings
from agentctl.views.runs import report
from agentctl.views.tables import Column, print_facts, print_table
from agentctl.views.terminal import stdout, visible_lines

BEST_TRIALS_SHOWN = 5
MAX_SETTINGS_LISTED = 50
BAR_WIDTH = 20


def group_document(
    group: Run, of_search: ExperimentResults | None, findings: Sequence[Finding]
) -> dict[str, Any]:
    """An experiment's group as JSON. A search's has `winner` and `importance`, even if null."""
    if of_search is None:
        return run_document(group, findings=findings)
    winner, (shares, note) = of_search.winner, importance_of(group, of_search)
    own = {"winner": winner and run_document(winner), "importance": shares, "importance_note": note}
    return run_document(group, findings=findings) | own


def print_experiment(group: Run, results: ExperimentResults) -> None:
    console = stdout()
    console.print(report.heading(group))
    print_results(group, results)
    console.print()
    command = f"{'runs plot' if group.status == 'finished' else 'resume'} {group.short_id}"
    if holds_evaluations(group) and group.status == "finished":
        command = f"compare {group.short_id} -o scores.pdf"
    print_facts(console, [("next", f"agentctl {command}")])


def print_member(group: Run, member: Run, chain: Sequence[Run]) -> None:
    """Prints the one run that a task of an array has made, below how its group stands."""
    stdout().print(report.heading(group))
    report.print_result(member, chain)


def print_results(group: Run, results: ExperimentResults) -> None:
    console = stdout()
    if results.trials:
        _print_trials(results.trials, results.objective)
    if results.trials and group_spec(group).experiment == "tune":
        _print_importance(importance_of(group, results))
    if results.comparison.tables or results.grids.tables:
        console.print("\nThe winner, on fresh seeds and fresh episodes:" if results.trials else "")
        print_findings(Findings(results.grids, results.comparison))
    if results.winner:
        config = group_spec(results.winner).config or ""
        console.print("\nIts settings, for agentctl.toml:\n")
        console.print(Text(visible_lines(config)), soft_wrap=True)


def shortfall_message(runs: Sequence[Run]) -> str:
    first = runs[0].evaluation or runs[0]
    has_cause = first.status in ("failed", "lost")
    cause = report.failure_message(first) if has_cause else f"Run {first.short_id} was stopped."
    return f"{formats.counted(len(runs), 'run')} did not finish. {cause}"


def dry_run_document(group: RunFacts) -> dict[str, Any]:
    shown = withheld(group.spec)
    if group_spec(group).experiment == "tune":
        return {"spec": shown}
    if slots := slots_of(group):
        return {"spec": shown, "run_count": sum(not slot.scored_by for slot in slots)}
    from agentctl.experiments.designs import Design

    return {"spec": shown, "run_count": Design.from_json(group.spec).run_count}


def print_dry_run(group: RunFacts, only: int | None) -> None:
    """Prints what the experiment that this group plans would do."""
    if group_spec(group).experiment == "tune":
        _print_search(group)
    elif holds_evaluations(group):
        _print_evaluations(group)
    else:
        _print_design(group, only)
    stdout().print("\nThis was a dry run. Nothing was recorded.")


def _print_search(group: RunFacts) -> None:
    # It needs the `tune` extra.
    from agentctl.experiments.search import Search

    console, search = stdout(), Search.from_json(group.spec)
    seeds = formats.counted(len(search.seeds), "seed")
    print_facts(console, [(key, formats.setting(text)) for key, text in search.space.items()])
    trials = (
        formats.counted(search.trials, "trial") if search.trials else "Trials while there is time"
    )
    console.print(f"{trials}, then the winner on {seeds}.")
    if search.objective != BY_REWARD:
        console.print(Text(f"Trials are ranked {formats.ranked_by(search.objective)}."))


def _print_evaluations(group: RunFacts) -> None:
    console, slots = stdout(), slots_of(group)
    points = list(dict.fromkeys(describe(slot.variation) for slot in slots))
    for point in filter(None, points[:MAX_SETTINGS_LISTED]):
        console.print(Text(visible_lines(point)))
    models = {slot.training for slot in slots}
    what = "A baseline" if models == {None} else formats.counted(len(models), "model")
    where = f" at {formats.counted(len(points), 'value')}" if any(points) else ""
    left = sum(not slot.scored_by for slot in slots)
    scored = f", and {len(slots) - left:,} scored already" if left < len(slots) else ""
    console.print(f"{what}{where}: {formats.counted(left, 'evaluation')} to play{scored}.")


def _print_design(group: RunFacts, only: int | None) -> None:
    # It imports all that plans a run, which `runs show` must not wait for.
    from agentctl.experiments.designs import Design

    console, design = stdout(), Design.from_json(group.spec)
    count, seeds = len(design.settings), formats.counted(len(design.seeds), "seed")
    for setting in design.settings[:MAX_SETTINGS_LISTED]:
        console.print(visible_lines(describe(setting.variation)), end="\n" if count > 1 else "")
    total = formats.counted(design.run_count, "run")
    console.print(f"{formats.counted(count, 'setting')} with {seeds}: {total}.")
    console.print(f"For a job array, --only takes 0 to {design.run_count - 1}.")
    if only is not None:
        one = design.narrowed_to(only)
        label = describe_run(one.settings[0].variation, one.seeds[0])
        console.print(visible_lines(f"Run {only} is {label}."))


def ranked_trials(trials: Sequence[Run], objective: Objective) -> list[tuple[Run, float | None]]:
    """Each trial with its score, the best first and those without one last."""
    values = [(run, finite_value(run, objective)) for run in trials]
    return sorted(
        values, key=lambda pair: math.inf if pair[1] is None else -objective.score(pair[1])
    )


def _print_trials(trials: Sequence[Run], objective: Objective) -> None:
    console = stdout()
    states = Counter(map(state_of, trials))
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    console.print(f"\n{formats.counted(len(trials), 'trial')}: {counts}")
    scored = [pair for pair in ranked_trials(trials, objective) if pair[1] is not None]
    if len(envs := {formats.scored_on(run) for run, _ in scored}) == 1 and all(envs):
        console.print(Text(visible_lines(f"They were scored on {envs.pop()}."), "dim"))
    rows = [
        [
            str(run.provenance["trial"]),
            run.short_id,
            formats.metric(objective.key, value),
            describe(run.provenance["variation"]),
        ]
        for run, value in scored[:BEST_TRIALS_SHOWN]
    ]
    if rows:
        header = "score" if objective == BY_REWARD else formats.metric_header(objective.key)
        score = Column(header, right=True, shrink_to=20, fold=True)
        columns = [Column("trial", right=True), Column("run"), score]
        print_table(console, [*columns, Column("settings", shrink_to=30, fold=True)], rows)


def _print_importance(importance: Importance) -> None:
    console = stdout()
    console.print()
    if importance.shares is None:
        console.print(Text(importance.note or ""))
        return
    rows = [
        [key, f"{share:.0%}", "█" * round(BAR_WIDTH * share)]
        for key, share in importance.shares.items()
    ]
    columns = [Column("setting"), Column("importance", right=True), Column("", drop_order=1)]
    print_table(console, columns, rows)
