"""Policies for actions that mix choices, bits and continuous numbers, for PPO and A2C.

The model acts in one flat Box: the index of each choice, then the bits, then the numbers.

    PPO(MixedPolicy, env, policy_kwargs={"choices": [3, 5], "n_bits": 2})
"""

from importlib.util import find_spec
from typing import Any, Self

import torch
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.policies import (
    ActorCriticCnnPolicy,
    ActorCriticPolicy,
    MultiInputActorCriticPolicy,
)
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn
from torch.distributions import Bernoulli, Categorical, Normal


class MixedDistribution(Distribution):
    """The product of a categorical for each of `choices`, a Bernoulli and a diagonal Gaussian.

    Its parameters are one row: the logits of each choice, those of the bits, and the means.
    """

    distribution: list[Any]

    def __init__(self, choices: list[int], n_bits: int, n_continuous: int) -> None:
        self.choices, self.n_bits, self.n_continuous = choices, n_bits, n_continuous
        self.n_parameters = sum(choices) + n_bits + n_continuous

    def proba_distribution_net(self, latent_dim: int) -> nn.Module:
        return nn.Linear(latent_dim, self.n_parameters)

    def proba_distribution(self, parameters: Tensor, log_std: Tensor | None = None) -> Self:
        widths = [*self.choices, self.n_bits, self.n_continuous]
        *logits, bit_logits, means = torch.split(parameters, widths, dim=1)
        # With an axis of one, a choice gives a column, as the other parts give several.
        self.distribution = [Categorical(logits=each.unsqueeze(1)) for each in logits]
        if self.n_bits:
            self.distribution.append(Bernoulli(logits=bit_logits))
        if log_std is not None:
            self.distribution.append(Normal(means, torch.ones_like(means) * log_std.exp()))
        return self

    def log_prob(self, actions: Tensor) -> Tensor:
        columns = torch.split(actions, [part.batch_shape[1] for part in self.distribution], dim=1)
        pairs = zip(self.distribution, columns, strict=True)
        return torch.cat([part.log_prob(values) for part, values in pairs], dim=1).sum(dim=1)

    def entropy(self) -> Tensor:
        return torch.cat([part.entropy() for part in self.distribution], dim=1).sum(dim=1)

    def sample(self) -> Tensor:
        return torch.cat([part.sample().float() for part in self.distribution], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([_likeliest(part).float() for part in self.distribution], dim=1)

    def actions_from_params(
        self, parameters: Tensor, log_std: Tensor | None = None, deterministic: bool = False
    ) -> Tensor:
        return self.proba_distribution(parameters, log_std).get_actions(deterministic)

    def log_prob_from_params(
        self, parameters: Tensor, log_std: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        actions = self.actions_from_params(parameters, log_std)
        return actions, self.log_prob(actions)


def _likeliest(part: Categorical | Bernoulli | Normal) -> Tensor:
    if isinstance(part, Normal):
        return part.mean
    return part.probs.argmax(dim=-1) if isinstance(part, Categorical) else part.probs.round()


class MixedPolicy(ActorCriticPolicy):
    """SB3's MlpPolicy with a `MixedDistribution`.

    `choices` has the number of options of each choice. What is left of the Box after those and
    the bits is continuous.
    """

    def __init__(self, *args: Any, choices: list[int], n_bits: int, **kwargs: Any) -> None:
        self.choices, self.n_bits = list(choices), n_bits
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        if self.use_sde:
            raise ValueError("use_sde needs actions that are one Box")
        (width,) = self.action_space.shape or ()
        mixed = MixedDistribution(
            self.choices, self.n_bits, width - len(self.choices) - self.n_bits
        )
        if mixed.n_continuous:
            self.log_std = nn.Parameter(torch.ones(mixed.n_continuous) * self.log_std_init)
        # SB3 builds a layer only for its own distributions, and this one's has the same shape.
        self.action_dist = CategoricalDistribution(mixed.n_parameters)
        super()._build(lr_schedule)
        self.action_dist = mixed

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        log_std = getattr(self, "log_std", None)
        return self.action_dist.proba_distribution(self.action_net(latent_pi), log_std)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"choices": self.choices, "n_bits": self.n_bits}
        return super()._get_constructor_parameters() | own


class MixedCnnPolicy(MixedPolicy, ActorCriticCnnPolicy):
    """The policy with mixed actions, for images."""


class MixedMultiInputPolicy(MixedPolicy, MultiInputActorCriticPolicy):
    """The policy with mixed actions, for Dict observations."""


# Only RecurrentPPO needs sb3-contrib.
if find_spec("sb3_contrib"):
    from sb3_contrib.ppo_recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

    class MixedLstmPolicy(MixedPolicy, MlpLstmPolicy):
        """RecurrentPPO's MlpLstmPolicy with a `MixedDistribution`."""

    class MixedCnnLstmPolicy(MixedPolicy, CnnLstmPolicy):
        """The recurrent policy with mixed actions, for images."""

    class MixedMultiInputLstmPolicy(MixedPolicy, MultiInputLstmPolicy):
        """The recurrent policy with mixed actions, for Dict observations."""
