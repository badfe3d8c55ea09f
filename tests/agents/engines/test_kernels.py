"""Kernels against the plain version: NumPy in double precision, or torch."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels import batches, elementary, matrices
from agentctl.agents.engines.fast.kernels.activations import ACTIVATIONS
from agentctl.agents.engines.fast.networks.initial_weights import reinitialize
from agentctl.agents.engines.fast.networks.noise import Normals, ReplayRows
from agentctl.agents.engines.fast.networks.observations import Observations


def random(*shape, share=1.0, seed=0):
    generator = np.random.default_rng([seed, *shape])
    values = generator.standard_normal(shape, np.float32)
    return values * (generator.random(shape) < share)


@pytest.mark.parametrize("rows", [1, 3, 4, 37])
@pytest.mark.parametrize("depth", [16, 80])
@pytest.mark.parametrize("width", [16, 64, 112, 128, 240, 336])
def test_products_are_right_and_equal_whatever_the_method_and_the_rows(rows, depth, width):
    a, b, bias = random(rows, depth, share=0.5), random(depth, width), random(width)
    dense, sparse, last_row = zeros(rows, width), zeros(rows, width), zeros(1, width)
    matrices.product(dense, a, b, bias)
    matrices.sparse_product(sparse, a, b, bias)
    matrices.product(last_row, a[-1:], b, bias)
    np.testing.assert_allclose(dense, a.astype(float) @ b + bias, atol=2e-5)
    assert dense.tobytes() == sparse.tobytes()
    assert dense[-1:].tobytes() == last_row.tobytes()


def test_a_deep_product_has_the_bits_of_a_single_row():
    a, b, bias = random(700, 8).T, random(700, 48), random(48)
    whole, last_row = zeros(8, 48), zeros(1, 48)
    matrices.product(whole, a, b, bias)
    matrices.product(last_row, a[-1:], b, bias)
    np.testing.assert_allclose(whole, a.astype(float) @ b + bias, atol=2e-4)
    assert whole[-1:].tobytes() == last_row.tobytes()


def test_a_product_writes_nothing_beside_its_part():
    whole = zeros(7, 112)
    matrices.product(whole[1:6, 16:96], random(3, 5).T, random(3, 80))
    assert np.count_nonzero(whole) == np.count_nonzero(whole[1:6, 16:96]) == 5 * 80


def test_transposing():
    source, out = random(32, 48), zeros(48, 32)
    matrices.transpose(out, source)
    np.testing.assert_array_equal(out, source.T)


@pytest.mark.parametrize(
    "arrays",
    [
        (zeros(32, 16), zeros(32, 16)),
        (zeros(16, 20), zeros(20, 16)),
        (zeros(16, 16), np.zeros((16, 16))),
        (zeros(16, 16), zeros(16, 32)[:, ::2]),
        (zeros(16, 16), zeros(256)),
        (zeros(16, 16), np.zeros((16, 16), ">f4")),
    ],
)
def test_arrays_that_a_kernel_would_misread_are_refused(arrays):
    with pytest.raises(TypeError, match="cannot take"):
        matrices.transpose(*arrays)


@pytest.mark.parametrize(("order", "start"), [([0, 3], 0), ([-1, 0], 0), ([0, 1], 1), ([0, 1], -1)])
def test_rows_outside_a_buffer_are_refused(order, start):
    with pytest.raises(IndexError):
        batches.gather(zeros(2, 1), zeros(3, 1), np.array(order), np.array([start]))


@pytest.mark.parametrize("start", [-1, 2])
def test_nothing_is_written_outside_a_buffer(start):
    with pytest.raises(IndexError):
        batches.put_rows(zeros(3, 1), zeros(2, 1), np.array([start]))


def test_discrete_parts_become_one_hot():
    space = spaces.Dict(
        a=spaces.Discrete(3), b=spaces.Box(-9, 9, (2,)), c=spaces.MultiDiscrete([2, 2])
    )
    observations = Observations(space)
    rows = zeros(1, observations.width)
    observations.writer(rows)({"a": [2], "b": [[-7, 0.5]], "c": [[0, 1]]})
    assert observations.encode(rows)[0, :10].tolist() == [0, 0, 1, -7, 0.5, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("value", [-1, 3, 1e12, math.nan, math.inf])
def test_a_discrete_observation_outside_its_space_is_refused(value):
    with pytest.raises(ValueError, match="not in its observation space"):
        Observations(spaces.Discrete(3)).encode(np.float32([[value]]))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_slopes_are_those_of_torch(name):
    sums = np.float32([[*np.linspace(-12, 12, 4089), -1e30, -200, -1e-20, 0, 1e-20, 200, 1e30]])
    expected = torch.tensor(sums, dtype=torch.float64, requires_grad=True)
    values = getattr(torch.nn, name)()(expected)
    values.sum().backward()
    activation, units, grads = ACTIVATIONS[name], zeros(*sums.shape), np.ones_like(sums)
    activation.forward(units, sums)
    activation.backward(grads, sums if activation.needs_sums else units)
    # Far out, the cut-off exponential times the input is no longer nothing.
    usual = np.abs(sums) < 1e6
    np.testing.assert_allclose(units[usual], values.detach()[usual], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(grads[usual], expected.grad[usual], atol=2e-6)
    assert np.isfinite([units, grads]).all()
    if name == "Tanh":
        assert not grads[np.abs(sums) > 9].any()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_keeps_nan_and_zero(name):
    units = zeros(1, 16)
    ACTIVATIONS[name].forward(units, np.float32([[math.nan, 0] * 8]))
    assert np.isnan(units[0, ::2]).all()
    assert not units[0, 1::2].any()


@pytest.mark.parametrize(
    ("kernel", "function"), [(elementary.exp_each, np.exp), (elementary.tanh_each, np.tanh)]
)
def test_elementary_functions_are_right_to_a_float32(kernel, function):
    source = np.float32([[*np.linspace(-80, 80, 10_001), 1e-3, math.nan]])
    out = zeros(*source.shape)
    kernel(out, source)
    np.testing.assert_allclose(out, function(source.astype(float)), rtol=1e-7)


@pytest.mark.parametrize("shape", [(1,), (3, 5), (16,), (17,), (6, 8), (37, 3)])
def test_normal_numbers_are_those_of_torch(shape):
    torch.manual_seed(1)
    expected = np.array([torch.empty(shape).normal_().numpy() for _ in range(3)])
    state = torch.get_rng_state()
    torch.manual_seed(1)
    normals = Normals(3, *shape)
    normals.draw()
    np.testing.assert_allclose(normals.values, expected, atol=2e-6)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("steps", [1, 2, 3, 64, 65, 1_000_000])
@pytest.mark.parametrize("n_envs", [1, 3])
def test_replay_rows_are_those_of_numpy(steps, n_envs):
    np.random.seed(5)
    expected = np.random.randint(0, steps, 700) * n_envs + np.random.randint(0, n_envs, 700)
    following = np.random.random()
    np.random.seed(5)
    rows, distinct = ReplayRows(700, n_envs), np.zeros(1, np.int64)
    rows.draw(steps)
    assert (rows.values.tolist(), np.random.random()) == (expected.tolist(), following)
    batches.count_distinct(distinct, rows.values, np.zeros(1024, np.int64))
    assert distinct == len(set(expected))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (PPO, {}),
        (PPO, {"use_sde": True, "policy_kwargs": {"net_arch": [2, 70, 5]}}),
        (PPO, {"policy_kwargs": {"ortho_init": False}}),
        (SAC, {"use_sde": True, "buffer_size": 10}),
    ],
)
def test_initial_weights_are_those_of_sb3(algorithm, settings):
    model = algorithm("MlpPolicy", "Pendulum-v1", seed=3, device="cpu", **settings)
    expected = {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}
    state = torch.get_rng_state()
    for tensor in model.policy.parameters():
        tensor.data.mul_(1.005)
    reinitialize(model)
    torch.testing.assert_close(model.policy.state_dict(), expected, atol=1e-5, rtol=0)
    assert torch.get_rng_state().equal(state)


def test_initial_weights_from_elsewhere_than_the_seed_stay():
    model = PPO("MlpPolicy", "Pendulum-v1", seed=3, device="cpu")
    model.policy.action_net.weight.data.fill_(9)
    reinitialize(model)
    assert (model.policy.action_net.weight == 9).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_step_is_finite_unless_any_one_number_is_not(value):
    table = np.full((3, 6), np.finfo(np.float32).max)
    check = batches.is_step_not_finite.bind(table[:, 1:], table[:, 0])
    assert not check.function()()
    for place in np.ndindex(table.shape):
        table[place] = value
        assert check.function(is_brief=True)()
        table[place] = 0
