"""All that `compare` finds: a table for each grid, and the usual ones for what has no grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agentctl.agents.specs.objectives import Objective
from agentctl.analysis.grouping.resumes import latest_part
from agentctl.analysis.grouping.slots import varied_keys
from agentctl.analysis.results.comparison import Comparison, compare
from agentctl.analysis.results.comparison_options import CURVES, CompareOptions
from agentctl.analysis.results.grids.selection import NO_GRID, is_called, select_grids
from agentctl.analysis.results.grids.tables import GridTable, grid_tables
from agentctl.errors import InputError
from agentctl.store.db.connection import Store
from agentctl.store.types import Run


@dataclass(frozen=True)
class Grids:
    tables: list[GridTable]
    # The key that was asked for, which goes along the axis of a figure.
    by: str
    left_out: Mapping[str, str]
    # Groups that scored the same models under other protocols, and keys of other grids.
    outdated: Sequence[Run]
    other_keys: Sequence[str]
    # The ids of the named runs about which the tables say all.
    covered: set[str]

    def axis_of(self, table: GridTable) -> int:
        """Returns which key a figure is drawn against: `by`, or else that with the most values."""

        def claim(index: int) -> tuple[bool, int]:
            values = {point[index] for point in table.points}
            return is_called(table.keys[index], self.by), len(values)

        return max(range(len(table.keys)), key=claim)


@dataclass(frozen=True)
class Findings:
    grids: Grids
    comparison: Comparison
    # Whether the grids are shown in place of some final evaluations.
    hides_final_scores: bool = False


def find_grids(store: Store, named: Sequence[Run], objective: Objective, by: str = "") -> Grids:
    selection = select_grids(store, named, by)
    tables, left_out, outdated = grid_tables(store, selection, objective)
    rows = [row for table in tables for row in table.rows]
    planned = {slot.training for part in selection.parts for slot in part.slots}
    shown = {score.evaluation.id for row in rows for cell in row.cells for score in cell}
    with_parts = {part.named.id for part in selection.parts} if tables else set()
    covered = {
        run_id
        for run_id, models in selection.trainings.items()
        if run_id in with_parts or selection.baselines[run_id]
        if models <= planned and all(run.id in shown for run in selection.baselines[run_id])
    }
    return Grids(tables, by, left_out, outdated, selection.other_keys, covered)


def compare_runs(
    store: Store,
    named: Sequence[Run],
    options: CompareOptions,
    by: str | None,
    *,
    with_final_scores: bool = False,
) -> Findings:
    """Compares by a grid's key, or by the grid that the runs share, or by their final scores.

    A program reads the final scores by their key, so its document has them in any case.
    """
    by = (by or "").strip()
    if options.thresholds or options.ranges or options.curve not in (None, CURVES[0]):
        if by not in ("", NO_GRID):
            raise InputError("A table --by a grid has no --threshold, --range or --curve.")
        by = NO_GRID
    grids = find_grids(store, named, options.objective, by)
    covered = [run for run in named if latest_part(store, run).id in grids.covered]
    hidden = [run for run in covered if varied_keys(run) or not with_final_scores]
    rest = [run for run in named if run not in hidden]
    hides = any(not varied_keys(run) and run.type != "evaluate" for run in hidden)
    return Findings(grids, compare(store, rest, options), hides)
