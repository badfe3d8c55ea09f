"""What `check` has found, and what `--try` has made of it."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from agentctl.agents.checks.findings import Finding, applied, as_flags, figure
from agentctl.agents.specs.offline import NO_ENV
from agentctl.store.types import Run
from agentctl.views import formats
from agentctl.views.tables import Column, print_table, print_trimmed
from agentctl.views.terminal import stdout, visible

if TYPE_CHECKING:
    from agentctl.analysis.checks.diagnosis import Diagnosis
    from agentctl.experiments.remedies import Tried, Verdict

SHOWN_AFTER_TRAINING = 3


def document(diagnosis: "Diagnosis", verdict: "Verdict | None") -> dict[str, Any]:
    tried = verdict and {
        "group": verdict.group.id,
        "status": verdict.group.status,
        "results": [_result(row) for row in verdict.rows],
        "command": verdict.command,
    }
    return {
        "env": diagnosis.env,
        "run": diagnosis.run and diagnosis.run.id,
        "step_count": diagnosis.step_count,
        "findings": [finding.as_dict() for finding in diagnosis.findings],
        "flags": _all_flags(diagnosis),
        "notes": list(diagnosis.notes),
        "tried": tried,
    }


def _result(row: "Tried") -> dict[str, Any]:
    low, high = (row.gain and row.gain.interval) or (None, None)
    return {
        "codes": list(row.remedy.codes),
        "flags": list(row.remedy.flags),
        "seeds": row.seeds,
        "reward": row.reward,
        "gain": row.gain and row.gain.difference,
        "ci_low": low,
        "ci_high": high,
    }


def _all_flags(diagnosis: "Diagnosis") -> list[str]:
    return as_flags(applied((own.changes for own in diagnosis.findings), diagnosis.settings))


def print_diagnosis(diagnosis: "Diagnosis", *, suggests_trying: bool) -> None:
    console, findings = stdout(), diagnosis.findings
    what = f"Run {diagnosis.run.short_id}" if diagnosis.run else diagnosis.env
    what += f" on {diagnosis.env}" if diagnosis.run and diagnosis.env != NO_ENV else ""
    count = formats.counted(len(findings), "finding") if findings else "no findings"
    played = f", after {formats.counted(diagnosis.step_count, 'step')} of blind play"
    heading = f": {count}{played if diagnosis.step_count else ''}."
    console.print(Text.assemble((visible(what), "bold"), heading))
    _print_findings(console, findings)
    if not (suggests_trying and (flags := _all_flags(diagnosis))):
        return
    console.print()
    if sum(bool(finding.flags) for finding in findings) > 1:
        console.print(Text(visible(f"Together: {shlex.join(flags)}")), soft_wrap=True)
    console.print("Add --try to train with the flags and without, and see what they gain.")


def print_after_training(console: Console, run: Run, findings: Sequence[Finding]) -> None:
    """Prints the worst findings of a training that has gone badly, and nothing for any other."""
    if not findings:
        return
    _print_findings(console, findings[:SHOWN_AFTER_TRAINING])
    more = len(findings[SHOWN_AFTER_TRAINING:])
    has_flags = any(finding.flags for finding in findings)
    what = formats.counted(more, "more finding") if more else "a closer look"
    what += ", and to try the flags" if has_flags else ""
    console.print(f"\nFor {what}: agentctl check --from {run.short_id}{' --try' * has_flags}")


def _print_findings(console: Console, findings: Sequence[Finding]) -> None:
    for finding in findings:
        console.print()
        console.print(Text(finding.code, "bold yellow"))
        sentences = Text(visible(f"{finding.evidence} {finding.advice}"))
        print_trimmed(console, Padding(sentences, (0, 0, 0, 2), expand=False))
        if finding.flags:
            console.print(Text(visible(f"  {finding.command_line}"), "cyan"), soft_wrap=True)


def print_verdict(verdict: "Verdict") -> None:
    console = stdout()
    console.print(f"\nEvaluation reward, from the runs in group {verdict.group.short_id}")
    columns = [Column("with the flags for", shrink_to=20, fold=True)]
    columns += [Column(name, right=True) for name in ("seeds", "reward", "gain", "95% interval")]
    print_table(console, columns, [_cells(row) for row in verdict.rows])
    console.print()
    if verdict.group.status == "interrupted":
        console.print(
            f"Some runs are missing. To add them: agentctl resume {verdict.group.short_id}"
        )
    if not verdict.best:
        has_scores = any(row.reward is not None for row in verdict.rows[1:])
        console.print(
            "No change did better than the original." if has_scores else "No change has a score."
        )
        return
    gain = verdict.best.gain
    is_clear = not gain or (gain.interval and gain.interval[0] > 0)
    console.print("The best:" if is_clear else "The best, though its gain may be chance:")
    console.print(Text(visible(f"  {verdict.command}"), "cyan"), soft_wrap=True)


def _cells(row: "Tried") -> list[str]:
    codes, gain = row.remedy.codes, row.gain
    label = "all of them" if len(codes) > 1 else codes[0] if codes else "nothing (the original)"
    return [
        label,
        str(row.seeds),
        formats.ABSENT if row.reward is None else figure(row.reward),
        f"{'+' * (gain.difference > 0)}{figure(gain.difference)}" if gain else "",
        " to ".join(map(figure, gain.interval)) if gain and gain.interval else "",
    ]
