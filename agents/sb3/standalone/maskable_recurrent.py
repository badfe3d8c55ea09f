"""RecurrentPPO that obeys an env's `action_masks()`, as MaskablePPO does.

model = MaskableRecurrentPPO("MlpLstmPolicy", env).learn(10_000)
action, state = model.predict(observation, state, action_masks=env.action_masks())
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.maskable.distributions import MaybeMasks, make_masked_proba_distribution
from sb3_contrib.common.maskable.utils import get_action_masks
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from sb3_contrib.ppo_recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor


def mask_width(space: Space[Any]) -> int:
    """Returns how many flags a mask has. A bit has one for each of its two values."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    if isinstance(space, spaces.MultiBinary):
        return 2 * int(np.prod(space.shape))
    raise ValueError(f"masks need discrete actions, not {space}")


class MaskableLstmPolicy(MlpLstmPolicy):
    """RecurrentPPO's MlpLstmPolicy with sb3-contrib's maskable distributions.

    RecurrentPPO's loops pass no masks on, so the policy asks for them: see `masked_by`.
    """

    _ask_for_masks: Callable[[], MaybeMasks] | None

    @contextmanager
    def masked_by(self, ask: Callable[[], MaybeMasks]) -> Iterator[None]:
        """A block in which each distribution is masked by what `ask` then returns."""
        before, self._ask_for_masks = self._ask_for_masks, ask
        try:
            yield
        finally:
            self._ask_for_masks = before

    def predict(self, *args: Any, action_masks: MaybeMasks = None, **kwargs: Any) -> Any:
        with self.masked_by(lambda: action_masks):
            return super().predict(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self._ask_for_masks = None
        # SB3 builds a layer only for its own distributions, and this one's has the same shape.
        self.action_dist = CategoricalDistribution(mask_width(self.action_space))
        super()._build(lr_schedule)
        self.action_dist = make_masked_proba_distribution(self.action_space)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        distribution: Any = self.action_dist
        distribution.proba_distribution(self.action_net(latent_pi))
        if self._ask_for_masks and (masks := self._ask_for_masks()) is not None:
            distribution.apply_masking(masks)
        return self.action_dist


class MaskableCnnLstmPolicy(MaskableLstmPolicy, CnnLstmPolicy):
    """The maskable recurrent policy for images."""


class MaskableMultiInputLstmPolicy(MaskableLstmPolicy, MultiInputLstmPolicy):
    """The maskable recurrent policy for Dict observations."""


class _KeepsMasks:
    """What a recurrent rollout buffer needs to keep the masks of its steps."""

    action_masks: np.ndarray
    # Those of the batch that `get` gave last, padded as it is.
    batch_masks: Tensor

    def reset(self: Any) -> None:
        self.mask_dims = mask_width(self.action_space)
        self.action_masks = np.ones((self.buffer_size, self.n_envs, self.mask_dims), np.float32)
        super().reset()  # type: ignore[misc]

    def get(self: Any, batch_size: int | None = None) -> Any:
        if not self.generator_ready:
            self.action_masks = self.swap_and_flatten(self.action_masks)
        yield from super().get(batch_size)  # type: ignore[misc]

    def _get_samples(self: Any, batch_inds: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        samples = super()._get_samples(batch_inds, *args, **kwargs)  # type: ignore[misc]
        # Padding is left out of the loss, but its action has to be legal to have a finite ratio.
        padded = self.pad(self.action_masks[batch_inds], padding_value=1.0)
        self.batch_masks = padded.reshape(-1, self.mask_dims)
        return samples


class MaskableRecurrentRolloutBuffer(_KeepsMasks, RecurrentRolloutBuffer):
    """A rollout with the LSTM's states and the masks."""


class MaskableRecurrentDictRolloutBuffer(_KeepsMasks, RecurrentDictRolloutBuffer):
    """The recurrent rollout buffer with masks, for Dict observations."""


class MaskableRecurrentPPO(RecurrentPPO):
    """RecurrentPPO that samples among the legal actions, and learns from those distributions."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpLstmPolicy": MaskableLstmPolicy,
        "CnnLstmPolicy": MaskableCnnLstmPolicy,
        "MultiInputLstmPolicy": MaskableMultiInputLstmPolicy,
    }
    policy: MaskableLstmPolicy
    rollout_buffer: Any

    def _setup_model(self) -> None:
        super()._setup_model()
        if not isinstance(self.policy, MaskableLstmPolicy):
            raise ValueError("the policy has to derive from MaskableLstmPolicy to obey masks")
        is_dict = isinstance(self.observation_space, spaces.Dict)
        kind = MaskableRecurrentDictRolloutBuffer if is_dict else MaskableRecurrentRolloutBuffer
        self.rollout_buffer = kind(
            self.n_steps,
            self.observation_space,
            self.action_space,
            self.rollout_buffer.hidden_state_shape,
            self.device,
            gae_lambda=self.gae_lambda,
            gamma=self.gamma,
            n_envs=self.n_envs,
        )

    def collect_rollouts(
        self, env: VecEnv, callback: Any, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        stored = set()

        def ask_the_envs() -> MaybeMasks:
            if rollout_buffer.full:
                return None
            masks = get_action_masks(env).reshape(env.num_envs, -1)
            # A callback may run the policy again before the step is added, when the masks are new.
            if rollout_buffer.pos not in stored:
                stored.add(rollout_buffer.pos)
                rollout_buffer.action_masks[rollout_buffer.pos] = masks
            return masks

        with self.policy.masked_by(ask_the_envs):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

    def train(self) -> None:
        with self.policy.masked_by(lambda: self.rollout_buffer.batch_masks):
            super().train()

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Takes RecurrentPPO's arguments, and `action_masks` by name."""
        return self.policy.predict(*args, **kwargs)
