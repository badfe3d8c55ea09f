"""The offline algorithms. Each makes an update from the batch, and scores the held-out steps."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces

from agentctl.agents.connectors.actions import to_unit_range
from agentctl.agents.datasets.reader import Episode
from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.buffers.table import Table
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import cloning
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.kernels.logged import Logged
from agentctl.agents.engines.fast.kernels.policy_losses import entropy_loss, policy_gradient
from agentctl.agents.engines.fast.kernels.value_losses import squared_loss
from agentctl.agents.engines.fast.learners.base import Learner
from agentctl.agents.engines.fast.learners.off_policy import Replay
from agentctl.agents.engines.fast.learners.td3 import Td3
from agentctl.agents.engines.fast.networks.actor_critic import ActorCritic
from agentctl.agents.engines.fast.networks.distributions import Evaluation
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.optimizers import Optimizer
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.policy_networks import JointPass
from agentctl.agents.sb3 import internals


class OfflineLearner(Learner):
    """A learner whose model counts gradient steps as its `num_timesteps`.

    `settings` are those that SB3 does not have.
    """

    # See Table.
    WHOLE_RETURNS: ClassVar[bool]
    optimizers: list[Optimizer]
    parameters: list[Parameters]
    losses: Logged

    def __init__(self, model: Any, total_steps: int, settings: Mapping[str, float]) -> None:
        super().__init__(model, total_steps)
        self.batch = Batch(model, Observations(model.observation_space))

    @staticmethod
    def prepared(model: Any, episode: Episode) -> Episode:
        """Returns the episode with its actions on the network's scale."""
        if not model.policy.squash_output:
            return episode
        return episode._replace(actions=to_unit_range(episode.actions, model.action_space))

    @staticmethod
    def initialize(model: Any, table: Table) -> None:
        """Fits a new model's weights to the data, before any program is recorded."""

    def add_noise(self) -> None:
        """Changes a batch that was drawn for an update."""

    def take(self, data: Replay, steps: int) -> None:
        """Sets what the next update draws from, and how many gradient steps it makes."""
        self._data, self._steps = data, steps

    def update(self) -> None:
        model = self.model
        self.losses.restart()
        for _ in range(self._steps):
            self.wake()
            self._data.sample()
            learning_rate = model.lr_schedule(1 - model.num_timesteps / self.total_steps)
            for optimizer in self.optimizers:
                optimizer.learning_rate = learning_rate
            internals.count_update(model)
            model.num_timesteps += 1
            self.gradient_step()
            self.meter.gradients_applied(model.batch_size)

    def sync_to_torch(self) -> None:
        """Brings the weights up to date. The optimizers' moments would mislead a fine-tuning."""
        for parameters in self.parameters:
            parameters.sync_to_torch()

    def logged(self) -> dict[str, float]:
        values = self.losses.means() | {"learning_rate": self.optimizers[0].learning_rate}
        return {f"train/{key}": value for key, value in values.items()}

    @abstractmethod
    def gradient_step(self) -> None: ...

    @abstractmethod
    def validation_loss(self, counts: Iterable[int]) -> float:
        """Returns the loss on the held-out steps.

        `counts` fills the batch before it yields the number of rows that count.
        """


class Marwil(OfflineLearner):
    """Cloning that weighs each step by its advantage (Wang et al., 2018). Without beta, it is bc.

    The critic learns the logged returns either way, for a fine-tuning to start from.
    """

    WHOLE_RETURNS = True

    def __init__(self, model: Any, total_steps: int, settings: Mapping[str, float]) -> None:
        super().__init__(model, total_steps, settings)
        batch, size = self.batch, model.batch_size
        self._beta, self._max_weight = settings.get("beta", 0.0), settings.get("max_weight", 1.0)
        self._smoothing, self._choices = settings["label_smoothing"], _choices(model.action_space)
        networks = ActorCritic(model, 1)
        self.optimizers, self.parameters = [networks.optimizer], [networks.parameters]
        self.losses = losses = Logged("policy_loss", "value_loss", "entropy_loss")
        steps, weights = networks.steps(size), zeros(size)

        def forward(*, is_training: bool) -> tuple[JointPass, Evaluation, np.ndarray]:
            returns = batch.targets(networks.values(batch.next_observations))
            copy(steps.observations, batch.observations)
            both = networks.forward(steps, is_training=is_training)
            return both, networks.distribution.evaluate(both.actor, batch.actions), returns

        with Program() as self._validate:
            both, policy, returns = forward(is_training=False)
            self._scored = policy.log_probs[:, None], returns, both.critic.outputs

        with Program() as self._gradient_step:
            both, policy, returns = forward(is_training=True)
            values = both.critic.outputs
            cloning.advantage_weights(weights, returns, values, self._beta, self._max_weight)
            log_prob_grads, value_grads = zeros(size), zeros(size, 1)
            policy_gradient(log_prob_grads, losses["policy_loss"], policy.log_probs, weights)
            squared_loss(value_grads, losses["value_loss"], values, returns, 1.0)
            entropy_loss(losses["entropy_loss"], policy.entropies)
            both.backward(policy.backward(log_prob_grads, -model.ent_coef / size), value_grads)
            networks.optimizer.step()
            # With gSDE, the noise also depends on the features, so no weight bounds it.
            if isinstance(space := model.action_space, spaces.Box) and not model.use_sde:
                least = settings["min_std"] * (space.high - space.low).ravel() / 2
                floors = np.array([math.log(max(std, 1e-6)) for std in least], np.float32)
                log_std = networks.parameters.of(model.policy.log_std)[0][0, : len(floors)]
                cloning.raise_to(log_std, floors)

    @staticmethod
    def initialize(model: Any, table: Table) -> None:
        """Starts the critic's bias at the dataset's mean return.

        Adam would need thousands of steps to carry it there.
        """
        rewards, discounts = (
            math.fsum(column[: table.training_size]) for column in (table.rewards, table.discounts)
        )
        with torch.no_grad():
            model.policy.value_net.bias.fill_(rewards / max(table.training_size - discounts, 1))

    def add_noise(self) -> None:
        """Label smoothing by sampling: a share of the discrete actions become random ones."""
        if self._smoothing and self._choices is not None:
            actions = self.batch.actions
            # Below 1, a draw is still uniform, and so also picks the action.
            draws = np.random.random(actions.shape) / self._smoothing
            np.copyto(actions, np.floor(draws * self._choices), where=draws < 1)

    def gradient_step(self) -> None:
        self._gradient_step.run()

    def validation_loss(self, counts: Iterable[int]) -> float:
        """The weighted mean of the logged actions' negative log-probabilities."""
        parts = []
        for count in counts:
            self._validate.run()
            parts.append(np.hstack(self._scored)[:count])
        rows = np.concatenate(parts)
        weights = zeros(len(rows))
        cloning.advantage_weights(weights, rows[:, 1:2], rows[:, 2:], self._beta, self._max_weight)
        return -math.fsum(weights * rows[:, 0]) / (math.fsum(weights) or math.nan)


def _choices(space: spaces.Space[Any]) -> Any:
    """How many values each part of a discrete action has. None if actions are continuous."""
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec
    return 2 if isinstance(space, spaces.MultiBinary) else None


class Td3Bc(OfflineLearner):
    """TD3 whose actor also stays near the logged actions (Fujimoto and Gu, 2021)."""

    WHOLE_RETURNS = False

    def __init__(self, model: Any, total_steps: int, settings: Mapping[str, float]) -> None:
        super().__init__(model, total_steps, settings)
        self._td3 = td3 = Td3(model, total_steps, self.batch, settings["alpha"])
        self.optimizers, self.losses = td3.optimizers, td3.losses
        self.parameters = [*td3.parameters, *td3.target_parameters]
        with Program() as self._act:
            self._actions = td3.record_acting(self.batch.observations)

    def gradient_step(self) -> None:
        self._td3.meter = self.meter
        self._td3.gradient_step(0)

    def validation_loss(self, counts: Iterable[int]) -> float:
        """The mean squared distance from the logged actions, on a scale from -1 to 1."""
        total = size = 0.0
        for count in counts:
            self._act.run()
            squares = np.square(self._actions - self.batch.actions)[:count].ravel()
            total, size = total + math.fsum(squares), size + len(squares)
        return total / size


LEARNERS: dict[str, type[OfflineLearner]] = {"bc": Marwil, "marwil": Marwil, "td3_bc": Td3Bc}
