"""The tables of a run with several agents: its results by seat, and its rewards by agent."""

from collections.abc import Sequence

from agentctl.agents.metrics import keys
from agentctl.store.measures import RESULT_RATES, measure_keys
from agentctl.store.types import Run
from agentctl.views import formats

# Its headers, and its rows.
Table = tuple[list[str], list[list[str]]]


def tables(run: Run) -> list[Table]:
    """Those that have rows. Either run needs all its metrics."""
    own = [("training" if run.type == "learn" else "evaluation", run)]
    scored = [("evaluation", run.evaluation), *own] if run.evaluation else own
    return [table for table in (_results(scored), _rewards(scored)) if table[1]]


def _results(scored: Sequence[tuple[str, Run]]) -> Table:
    rows = []
    for label, run in scored:
        for key in measure_keys([run.metrics]):
            name, slash, seat = key.partition("/")
            if name == RESULT_RATES[0]:
                rates = (formats.rate(run.metrics.get(r + slash + seat)) for r in RESULT_RATES)
                rows.append([f"  as {seat}" if seat else label, *rates])
    return ["games in", "won", "drawn", "lost"], rows


def _rewards(scored: Sequence[tuple[str, Run]]) -> Table:
    rows = []
    for kind, name in (("policy", keys.POLICY_RETURNS), ("agent", keys.AGENT_RETURNS)):
        prefix = f"env_runners/{name}/"
        found = {key for _, run in scored for key in run.metrics if key.startswith(prefix)}
        for key in sorted(found, key=lambda key: (len(key), key)):
            rewards = (formats.reward(run.metrics.get(key)) for _, run in scored)
            rows.append([f"{kind} {key.removeprefix(prefix)}", *rewards])
    last = f"last {keys.EPISODE_WINDOW} in training"
    return [
        "mean reward of",
        *(last if label == "training" else label for label, _ in scored),
    ], rows
