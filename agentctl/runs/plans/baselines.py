"""What planning a baseline adds: its name in the spec, and the env that it shares with models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agentctl.agents.specs.baselines import BUILT_IN_BASELINES, baseline_call
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.user_code.identity import holds_baseline, is_same_env, seal
from agentctl.agents.user_code.imports import import_object, naming_secrets
from agentctl.runs.specs import evaluation_spec
from agentctl.store.db.connection import Store
from agentctl.store.read.code import read_code
from agentctl.store.read.leaderboards import leaderboards


def baseline_text(baseline: str | Callable[..., Any]) -> str:
    """Returns a baseline as a spec names it, and imports the user's own.

    That comes before the env is made, so that an import which changes the env makes it another.
    """
    call = baseline_call(baseline)
    if call.name in BUILT_IN_BASELINES:
        return call.name
    import_object(call.name)
    return str(naming_secrets(call))


def on_known_env(store: Store, spec: EvalSpec) -> tuple[EvalSpec, list[str]]:
    """Returns the spec on the env of earlier scores, if the baseline's code is all that differs.

    It also returns a remark on that. Of several such envs, that of the newest model counts.
    """
    if not holds_baseline(spec):
        return spec, []
    env = spec.environment
    boards = [board for board in leaderboards(store, env.id, 1) if board.entries]
    boards.sort(key=lambda board: (bool(board.model_count), board.entries[0][0].created_at))
    for board in reversed(boards):
        run = board.entries[0][0]
        earlier = evaluation_spec(run)
        if not (earlier and earlier.protocol == spec.protocol and earlier.environment.code):
            continue
        if earlier.environment.identifier == env.identifier:
            break
        if env.code and is_same_env(env, earlier.environment, read_code(store, run)):
            pinned = replace(spec, equal_env_codes=(env.code, earlier.environment.code))
            return seal(pinned), [
                f"The env is that of run {run.short_id}: its files differ only in code that it "
                "does not use."
            ]
    return spec, []
