"""Records a model's programs without compiling them, to see if that can be done, and if it pays.

Each function returns an obstacle, as those of obstacles.py do, or None.
"""

import math
from collections.abc import Callable
from typing import Any

from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import rehearsing
from agentctl.agents.engines.fast.graphs.arrays import Work, counting_work
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.learners.base import Algorithm
from agentctl.agents.engines.fast.learners.off_policy import OffPolicyLearner
from agentctl.agents.engines.fast.learners.on_policy import OnPolicyLearner
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.errors import describe

# Torch takes as long over one operation's dispatch, and over what SB3 does around one batch, as the
# kernels take for so many multiplications.
WORK_PER_CALL, WORK_PER_BATCH = 200_000, 5_000_000
# How many multiplications the kernels make in the time that torch takes for one that is needed.
LEAD = 1.25
# The same for dense layers past so many multiplications, where torch's BLAS uses the caches better.
LARGE_DENSE_LEAD, LARGE_DENSE_WORK = 0.6, 300_000_000


def rehearse_acting(kind: type[Algorithm], policy: Any, *, must_pay: bool) -> str | None:
    """Returns why acting cannot be recorded, or with `must_pay` would be slower than torch."""

    def record() -> None:
        network = kind.acting_network(policy)
        width = Observations(policy.observation_space).width + network.memory_width
        network.actor(zeros(1, width))

    return _rehearse(record, must_pay=must_pay)


def rehearse_training(kind: type[Algorithm], model: Any, *, must_pay: bool) -> str | None:
    """Returns why an update cannot be recorded, or with `must_pay` would be slower than torch."""

    def record() -> None:
        if issubclass(kind, OnPolicyLearner):
            learner = kind(model, 0, 1)
            learner.record(min(learner.batch_size or math.inf, model.n_steps * model.n_envs))
            learner.networks.sample(now := learner.networks.steps(model.n_envs))
            learner.networks.values(now.inputs)
        else:
            assert issubclass(kind, OffPolicyLearner)
            observations = Observations(model.observation_space)
            off_policy = kind(model, 0, Batch(model, observations))
            off_policy.record_acting(zeros(1, observations.width))
            owners = [
                *(each.parameters for each in off_policy.optimizers),
                *off_policy.target_parameters,
            ]
            tensors = [id(tensor) for each in owners for tensor, _ in each.by_tensor(each.values)]
            if len(set(tensors)) < len(tensors):
                raise Unsupported("a module that is a part of several of the model's networks")

    return _rehearse(record, must_pay=must_pay)


def _rehearse(record: Callable[[], None], *, must_pay: bool) -> str | None:
    with rehearsing(), counting_work() as work:
        try:
            record()
        except Unsupported as what:
            return f"does not cover {what}"
        except Exception as error:
            return f"cannot record the network ({describe(error).rstrip('.')})"
    return _slowness(work) if must_pay else None


def _slowness(work: Work) -> str | None:
    """An estimate and not a timing, so that every machine makes the same choice."""
    in_torch = work.needed * LEAD + work.calls * WORK_PER_CALL + WORK_PER_BATCH
    if work.made > in_torch:
        return "would be slower than torch, since this network's large layers have few channels"
    if work.made > in_torch - max(work.dense - LARGE_DENSE_WORK, 0) * (LEAD - LARGE_DENSE_LEAD):
        return "would be slower than torch on dense layers as large as this network's"
    return None
