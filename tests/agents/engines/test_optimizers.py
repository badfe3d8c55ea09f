"""Each of the fast engine's optimizers, against the one in torch that it stands for."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn, optim

from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.networks.optimizers import OPTIMIZERS, optimizer_for
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.errors import Diverged

# Each `eps` is large enough for it to matter on which side of the root it is added.
SETTINGS = {
    optim.Adam: {"betas": (0.8, 0.9), "eps": 0.1},
    optim.AdamW: {"betas": (0.8, 0.9), "eps": 0.1},
    optim.RMSprop: {"alpha": 0.9, "eps": 0.1},
    RMSpropTFLike: {"alpha": 0.9, "eps": 0.1},
}
every_optimizer = pytest.mark.parametrize("kind", OPTIMIZERS, ids=lambda kind: kind.__name__)


class TrainedNetwork:
    """A small network, stepped by either engine. The gradients depend on the step alone."""

    def __init__(self, kind, **settings):
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        self.network.log_std = nn.Parameter(torch.ones(2))
        self.optimizer = kind(self.network.parameters(), lr=0.01, **SETTINGS[kind], **settings)

    def parameters(self):
        return Parameters(list(self.network), tensors=[self.network.log_std])

    def gradients(self, step):
        generator = torch.Generator().manual_seed(step)
        return {
            tensor: torch.randn(tensor.shape, generator=generator)
            for tensor in self.network.parameters()
        }

    def with_torch(self, steps, max_norm=math.inf):
        for step in steps:
            self.optimizer.param_groups[0]["lr"] = 0.05 / (1 + step)
            for tensor, gradient in self.gradients(step).items():
                tensor.grad = gradient
            nn.utils.clip_grad_norm_(self.network.parameters(), max_norm)
            self.optimizer.step()
        return self

    def with_kernels(self, steps, max_norm=math.inf):
        parameters = self.parameters()
        optimizer = optimizer_for(self.optimizer, parameters)
        for step in steps:
            optimizer.learning_rate = 0.05 / (1 + step)
            gradients = self.gradients(step)
            for tensor, view in parameters.by_tensor(parameters.gradients):
                view[...] = gradients[tensor].numpy()
            optimizer.step(max_norm)
        optimizer.sync_to_torch()
        return self


def assert_alike(ours, theirs):
    close = {"atol": 1e-6, "rtol": 1e-5}
    torch.testing.assert_close(ours.network.state_dict(), theirs.network.state_dict(), **close)
    found, expected = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    torch.testing.assert_close(found["state"], expected["state"], **close)
    assert found["param_groups"] == expected["param_groups"]


@every_optimizer
@pytest.mark.parametrize("weight_decay", [0, 0.3])
@pytest.mark.parametrize("max_norm", [0.5, 100, math.inf])
def test_steps_are_those_of_torch(kind, weight_decay, max_norm):
    ours, theirs = (TrainedNetwork(kind, weight_decay=weight_decay) for _ in range(2))
    assert_alike(ours.with_kernels(range(5), max_norm), theirs.with_torch(range(5), max_norm))


@every_optimizer
def test_state_passes_from_torch_and_back(kind):
    ours = TrainedNetwork(kind).with_torch(range(3)).with_kernels(range(3, 6))
    # As through a checkpoint.
    ours.optimizer.load_state_dict(deepcopy(ours.optimizer.state_dict()))
    assert_alike(ours.with_torch(range(6, 9)), TrainedNetwork(kind).with_torch(range(9)))


@every_optimizer
def test_without_a_step_torch_gets_no_state(kind):
    assert_alike(TrainedNetwork(kind).with_kernels([]), TrainedNetwork(kind))


@every_optimizer
def test_moments_never_decay_into_denormal_numbers(kind):
    learner = TrainedNetwork(kind, weight_decay=0).with_kernels(range(3))
    optimizer = optimizer_for(learner.optimizer, learner.parameters())
    with Program() as step:
        optimizer.step()
    for _ in range(900):
        step.run()
    optimizer.sync_to_torch()
    moments = [
        state[name] for state in learner.optimizer.state.values() for name in optimizer.MOMENTS
    ]
    assert not any(moment.any() for moment in moments)


@every_optimizer
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_gradient_that_is_not_finite_raises_and_changes_no_weight(kind, bad):
    learner = TrainedNetwork(kind)
    parameters = learner.parameters()
    before = parameters.values.copy()
    parameters.gradients[3] = bad
    with pytest.raises(Diverged, match="NaN or infinity"):
        optimizer_for(learner.optimizer, parameters).step(0.5)
    np.testing.assert_array_equal(parameters.values, before)
