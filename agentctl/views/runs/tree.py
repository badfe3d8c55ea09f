"""Draws runs beneath their outer run or their model input, and marks the other relation."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from agentctl.runs.specs import is_resume, is_scripts_evaluation
from agentctl.store.types import Node, Run
from agentctl.views import formats
from agentctl.views.terminal import stdout, visible

MAX_INDENT = 8
MAX_RUNS_UNFOLDED = 12


def print_tree(roots: Sequence[Node], by: str | None, opened: Callable[[Run], bool]) -> None:
    """Prints trees of runs. A large group is folded into one line, unless it is `opened`."""
    console, has_folded = stdout(), False
    lines: list[Text] = []
    # Each entry: the node, its parent, the guides of the levels above, and whether it is the last.
    pending: list[tuple[Node, Run | None, tuple[str, ...], bool]] = [
        (root, None, (), True) for root in reversed(roots)
    ]
    while pending:
        node, parent, guides, is_last = pending.pop()
        branch = ""
        if parent:
            is_inside = by != "model" and node.run.outer_run == parent.id
            branch = ("└─" if is_last else "├─") + ("─ " if is_inside else "▶ ")
        below = (*guides, "    " if is_last else "│   ") if parent else ()
        parts = _parts(node.run, parent, by)
        inside = _descendants(node) if node.run.type == "group" and not opened(node.run) else []
        if len(inside) > MAX_RUNS_UNFOLDED:
            node, has_folded = Node(node.run), True
            parts += _summary(inside)
        hanging = "".join(below) + ("│ " if node.children else "  ")
        lines += _wrapped("".join(guides) + branch, hanging, parts, console.width)
        if len(below) > MAX_INDENT:
            below = ("┄   ", *below[2:])
        last_child = node.children[-1] if node.children else None
        pending += [
            (child, node.run, below, child is last_child) for child in reversed(node.children)
        ]
    console.print(Text("\n").join(lines), soft_wrap=True)
    if has_folded:
        console.print(
            Text("▸ marks a folded group: `runs tree GROUP` opens one, --all all.", "dim")
        )


def _descendants(node: Node) -> list[Run]:
    nodes = list(node.children)
    for descendant in nodes:
        nodes += descendant.children
    return [descendant.run for descendant in nodes]


def _summary(inside: Sequence[Run]) -> list[Text]:
    counted = [run for run in inside if run.type == "learn"] or inside
    kinds = {run.type for run in counted}
    noun = f"{kinds.pop()} run" if len(kinds) == 1 else "run"
    statuses = Counter(run.status for run in counted)
    parts = [Text(f"▸ {formats.counted(len(counted), noun)}:")]
    parts += [Text(f"{n:,} {name}", formats.STATUS_STYLES[name]) for name, n in statuses.items()]
    scored = [run.scored_run for run in counted if run.scored_run]
    rewards = [run.reward for run in scored if run.reward is not None and math.isfinite(run.reward)]
    if rewards and len({run.protocol_id for run in scored}) == 1:
        parts.append(Text(f"eval {formats.reward(min(rewards))} to {formats.reward(max(rewards))}"))
    return parts


def _wrapped(first: str, hanging: str, parts: Sequence[Text], width: int) -> Iterator[Text]:
    line = Text.assemble((first, "dim"), parts[0])
    for part in parts[1:]:
        if line.cell_len + 2 + part.cell_len > width:
            yield line
            line = Text.assemble((hanging, "dim"), part)
        else:
            line = Text.assemble(line, "  ", part)
    yield line


def _parts(run: Run, parent: Run | None, by: str | None) -> list[Text]:
    parent_id = parent.id if parent else None
    scores_parent = run.type == "evaluate" and parent and run.model_input_run == parent_id
    is_same_env = parent and run.environment_id == parent.environment_id
    what = [run.type, None if scores_parent else run.algo]
    head = Text.assemble((run.short_id, "bold"), " ", visible(" ".join(filter(None, what))))
    parts = [head]
    if run.env and not (scores_parent and is_same_env):
        head.append(" " + visible(run.env))
        if extras := formats.env_recipe(run).removeprefix(run.env).strip():
            parts.append(Text(visible(extras)))
    if command := formats.command(run):
        parts.append(Text(visible(command)))
    if run.name:
        parts.append(Text(visible(f'"{run.name}"'), "italic"))

    if run.type == "learn":
        parts += [Text(_steps(run))] if "step_count" in run.metrics else []
        parts.append(formats.status(run))
    elif is_scripts_evaluation(run):
        parts.append(Text(f"{formats.scripts_score(run.metrics)}, the script's own"))
    elif run.type == "evaluate":
        count = run.metrics.get("episode_count")
        episodes = "" if count is None else f" over {formats.counted(count, 'episode')}"
        parts.append(Text.assemble((formats.mean_and_deviation(run.metrics), "bold"), episodes))
    if run.type != "learn" and run.status != "finished":
        parts.append(formats.status(run))

    is_obvious = scores_parent and run.input_checkpoint == "final"
    if (source := formats.model_input(run)) and not is_obvious:
        parts.append(Text(visible(f"{'resumes' if is_resume(run) else 'from'} {source}")))
    if (data := formats.datasets(run, but_of=parent_id)) and not is_resume(run):
        parts.append(Text(visible(f"on {data}")))
    if opponents := formats.opponents(run):
        parts.append(Text(visible(f"against {opponents}")))
    is_hung_inside = parent_id and run.outer_run == parent_id and (by != "model" or scores_parent)
    if (outer := formats.outer_run(run)) and not is_hung_inside:
        parts.append(Text(visible(f"in {outer}")))
    return parts


def _steps(run: Run) -> str:
    own = formats.own_training(run)
    # Other tools count the training behind a run in their own way, if at all.
    if not run.prior_step_count:
        return own
    return f"+{own} ({formats.number(run.metrics.get('training_step_count'))} in all)"
