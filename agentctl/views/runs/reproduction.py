"""Whether a rerun came out as its original did."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from agentctl.agents.specs.recipes import kernels_name
from agentctl.analysis.grouping.slots import holds_evaluations
from agentctl.analysis.reproduction import Episodes, Verdict
from agentctl.runs.specs import script_spec
from agentctl.store.types import Run, short_id
from agentctl.views import formats
from agentctl.views.runs import report
from agentctl.views.tables import Cell, Column, print_facts, print_table
from agentctl.views.terminal import stdout


def print_verdict(rerun: Run, verdict: Verdict) -> None:
    console, original = stdout(), short_id(verdict.of)
    console.print(report.heading(rerun), end="\n\n")
    results = [same for same in (verdict.same_weights, verdict.same_rewards) if same is not None]
    if not results:
        console.print(f"There is nothing to compare with {original}.", style="bold")
    elif all(results):
        console.print(f"It came out the same as {original}.", style="bold green")
    else:
        console.print(f"It came out different from {original}.", style="bold yellow")
    weights = {True: "the same, bit for bit", False: "different", None: "not compared: none final"}
    rewards = " then, ".join(map(formats.reward, (verdict.original_reward, rerun.reward)))
    has_trained = rerun.type != "evaluate" and not holds_evaluations(rerun)
    facts: list[tuple[str, Cell]] = [
        ("weights", weights[verdict.same_weights] if has_trained else ""),
        *((kind, _in_words(episodes)) for kind, episodes in verdict.episodes.items()),
        ("eval reward", f"{rewards} now" if rerun.reward is not None else ""),
    ]
    print_facts(console, facts)
    console.print()
    if verdict.differences:
        columns = [Column(name, shrink_to=20, fold=True) for name in ("differs", "then", "now")]
        rows = [
            [key, *(formats.ABSENT if value is None else str(value) for value in pair)]
            for key, pair in verdict.differences.items()
        ]
        print_table(console, columns, rows)
    else:
        console.print(Text("Versions, commit, engine, device and processor are the same.", "dim"))
    if not all(results) and (cause := _cause(rerun, verdict.differences)):
        console.print(cause)


def _cause(rerun: Run, differences: Mapping[str, tuple[Any, Any]]) -> str | None:
    """What the table leaves unsaid about why the results differ."""
    if not differences and script_spec(rerun):
        return "So the script leaves something unseeded, or reads something that has changed."
    if not differences:
        return (
            "So the env reads something that has changed, or has randomness that no seed reaches."
        )
    if "kernels" in differences:
        then, now = map(kernels_name, differences["kernels"])
        return (
            f"The original ran on {then}, and the rerun on {now}. "
            "They round differently, which is enough to change the results."
        )
    has_same_kernels = rerun.engine == "fast" and "engine" not in differences
    if has_same_kernels and differences.keys() & {"processor", "platform"}:
        return (
            "Both ran on the same kernels, which give the same bits on any processor. "
            "The env itself may compute differently on this machine."
        )
    return None


def _in_words(episodes: Episodes) -> str:
    if episodes.first_difference is not None:
        return f"rewards differ from episode {episodes.first_difference:,} on"
    shared = formats.counted(min(episodes.original, episodes.rerun), "episode")
    if episodes.original == episodes.rerun == 1:
        return "the same reward in its one episode"
    which = "all" if episodes.original == episodes.rerun else "the first"
    return f"the same rewards in {which} {shared}"
