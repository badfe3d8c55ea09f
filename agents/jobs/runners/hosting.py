"""Starts the runners of a training, sets up each new one, and says how many were lost."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from agentctl.agents.collectors.runners.envs import call_sampler, set_up_sampler, shares_of
from agentctl.agents.collectors.runners.hosts import Host, InlineHost, ProcessHost
from agentctl.agents.collectors.runners.pool import RunnerPool
from agentctl.agents.collectors.runners.service import Request
from agentctl.agents.events import Emit, Notice
from agentctl.agents.jobs.resumption import seed_after_break
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.training import TrainSpec

_NOT_REPEATABLE = "Their episodes were cut off and not scored, so no rerun can repeat this run."


@contextmanager
def training_runners(
    spec: TrainSpec,
    host: Host | None,
    metrics: MetricsLogger,
    emit: Emit,
    *,
    make: Callable[[int, int], Any],
    seed: int,
) -> Iterator[RunnerPool]:
    """Yields the pool. Each runner calls `make` with its number of envs and their first seed."""
    shares = shares_of(spec.agent.n_envs, spec.env_runners)

    def set_up(number: int, restarts: int) -> list[Request]:
        share = shares[number]
        own = seed + share.start
        if restarts:
            # With the first seed again, an env might well repeat its crash.
            own = seed_after_break(own, spec.first_step + restarts)
        first = partial(set_up_sampler, make, share.stop - share.start, own, bool(spec.env_runners))
        return [first, partial(call_sampler, "take_over", ())] if restarts else [first]

    host = host or (ProcessHost() if spec.env_runners else InlineHost())
    pool = RunnerPool(spec, host, len(shares), metrics, lambda text: emit(Notice(text)), set_up)
    with closing(pool):
        try:
            yield pool
        finally:
            if pool.summary:
                emit(Notice(f"{pool.summary} {_NOT_REPEATABLE}"))


def with_restarts(saved: dict[str, Any], pool: RunnerPool) -> dict[str, Any]:
    """Returns a training's saved state, marked as broken if a runner has been replaced."""
    return saved | ({"has_had_break": True} if pool.restarts else {})
