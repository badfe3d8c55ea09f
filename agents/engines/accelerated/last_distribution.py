"""The distribution that SB3 leaves in a policy after acting, made only if someone looks at it."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch

from agentctl.agents.sb3 import internals


class LastDistribution:
    """A stand-in for `action_dist.distribution`, whose first use has the policy act again."""

    def __init__(self, policy: Any) -> None:
        head = getattr(getattr(policy, "actor", policy), "action_dist", None)
        self._policy, self._attributes = weakref.ref(policy), vars(head) if head else {}
        # sb3-contrib has another name for that of several parts.
        self._name = "distributions" if "distributions" in self._attributes else "distribution"

    def note(self, observations: Any, masks: Any = None) -> None:
        """Stands for the distribution at these observations from now on."""
        self._given, self._attributes[self._name] = (observations, masks), self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def __iter__(self) -> Iterator[Any]:
        yield from self._real()

    def __getitem__(self, index: Any) -> Any:
        return self._real()[index]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real())

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """Returns None, since a copy of the policy has not acted yet."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(None), ()

    def _real(self) -> Any:
        if self._attributes[self._name] is self:
            policy: Any = self._policy()
            observations, masks = self._given
            more = {} if masks is None else {"action_masks": masks}
            with torch.no_grad():
                internals.likeliest_actions(policy, policy.obs_to_tensor(observations)[0], **more)
        return self._attributes[self._name]
