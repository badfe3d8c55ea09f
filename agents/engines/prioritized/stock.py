"""Makes SB3's own `train` weigh its rows and give away its TD errors, without a copy of it.

A batch's rewards are a subclass of Tensor, and so are the targets that SB3 makes of them. Torch
hands a loss function's call to that class, where the values and their targets meet.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from agentctl.agents.engines.instrumentation import wrap_method
from agentctl.agents.engines.learner_metrics import LearnerMeter
from agentctl.agents.engines.prioritized.batches import sample_by_priority
from agentctl.agents.engines.prioritized.priorities import Priorities

# DQN's and SAC's.
LOSSES = (functional.smooth_l1_loss, functional.mse_loss)


def prioritize(model: Any, priorities: Priorities, meter: LearnerMeter) -> None:
    assert meter.replay
    loss_count = len(model.critic.q_networks) if hasattr(model, "critic") else 1
    errors: list[torch.Tensor] = []
    is_awaiting_loss = False

    def on_loss(values: torch.Tensor, targets: torch.Tensor) -> None:
        nonlocal is_awaiting_loss
        weights = torch.tensor(priorities.weights, device=values.device)[:, None]
        values.register_hook(lambda grads: grads * weights)  # type: ignore[no-untyped-call]
        errors.append((values.detach() - targets).abs())
        if len(errors) == loss_count:
            priorities.errors[...] = torch.cat(errors, dim=1).mean(dim=1).cpu().numpy()
            priorities.update()
            errors.clear()
            is_awaiting_loss = False

    class Targets(torch.Tensor):
        @classmethod
        def __torch_function__(
            cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func not in LOSSES:
                return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
            values, targets = args[0], args[1].as_subclass(torch.Tensor)
            on_loss(values, targets)
            return func(values, targets, **kwargs)

    def sample(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal is_awaiting_loss
        if is_awaiting_loss:
            raise RuntimeError(
                "Prioritized replay saw no loss on the last batch. Only SB3's own update may "
                "sample the replay buffer."
            )
        batch, is_awaiting_loss = original(*args, **kwargs), True
        return batch._replace(rewards=batch.rewards.as_subclass(Targets))

    priorities.report_to(meter)
    sample_by_priority(model.replay_buffer, priorities, meter.replay)
    wrap_method(model.replay_buffer, "sample", sample)
