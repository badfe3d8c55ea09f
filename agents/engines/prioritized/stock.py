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

# The losses of DQN, and of SAC and TD3.
LOSSES = (functional.smooth_l1_loss, functional.mse_loss)
# The loss of TQC and QR-DQN begins with the difference of each target from each quantile.
DIFFERENCES = (torch.Tensor.sub, torch.Tensor.__sub__)


def prioritize(model: Any, priorities: Priorities, meter: LearnerMeter) -> None:
    """Makes the model draw by `priorities`, weigh its rows, and report their errors."""
    assert meter.replay
    critic_count = len(model.critic.q_networks) if hasattr(model, "critic") else 1
    errors: list[torch.Tensor] = []
    is_awaiting_loss = False

    def on_loss(values: torch.Tensor, targets: torch.Tensor) -> None:
        nonlocal is_awaiting_loss
        weights = torch.tensor(priorities.weights, device=values.device)
        weights = weights.reshape(-1, *[1] * (values.ndim - 1))
        values.register_hook(lambda grads: grads * weights)  # type: ignore[no-untyped-call]
        # A critic with quantiles is judged by their mean. Other critics have one value each.
        axes = 2 if hasattr(model, "critic") else 1
        means = [
            each.reshape(*each.shape[:axes], -1).mean(-1).reshape(len(each), -1)
            for each in (values.detach(), targets)
        ]
        errors.append((means[0] - means[1]).abs())
        if sum(each.shape[1] for each in errors) == critic_count:
            priorities.errors[...] = torch.cat(errors, dim=1).mean(dim=1).cpu().numpy()
            priorities.update()
            errors.clear()
            is_awaiting_loss = False

    class Targets(torch.Tensor):
        @classmethod
        def __torch_function__(
            cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not (func in LOSSES or func in DIFFERENCES):
                return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
            values, targets = args if func in LOSSES else args[::-1]
            targets = targets.as_subclass(torch.Tensor)
            on_loss(values, targets)
            return func(values, targets, **kwargs) if func in LOSSES else targets - values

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
