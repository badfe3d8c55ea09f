"""The gradients that are written out by hand, against autograd on SB3's own policies."""

import numpy as np
import pytest
import torch
from contrib_envs import Strict
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO, SAC
from torch import nn
from toy_envs import Toy

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.compiler.threads import ThreadPool, sharing_work
from agentctl.agents.engines.fast.kernels.discrete import apply_masks
from agentctl.agents.engines.fast.networks.critics import Critics
from agentctl.agents.engines.fast.networks.distributions import distribution_for
from agentctl.agents.engines.fast.networks.lstm import Sequences
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.policy_networks import PolicyNetworks
from agentctl.agents.engines.fast.networks.soft_actors import GaussianActor, StateDependentActor
from agentctl.agents.envs.values import stacked

SDE = {"use_sde": True}


def assert_close(first, second):
    torch.testing.assert_close(torch.as_tensor(first), second.detach(), atol=1e-4, rtol=1e-4)


def assert_same_gradients(parameters, module):
    gradients = dict(parameters.by_tensor(parameters.gradients))
    for tensor in module.parameters():
        assert tensor.grad.abs().max() > 1e-3
        assert_close(gradients[tensor], tensor.grad)
    # The padding has none, and so stays zero.
    assert np.count_nonzero(parameters.gradients) == sum(map(np.count_nonzero, gradients.values()))


def disturbed(algorithm, env, size, spread=0.2, **settings):
    """A model away from its initial weights, and a batch of observations for it and for us."""
    kind = "MultiInput" if env.sees.startswith("dict") else "Mlp"
    model = algorithm(f"{kind}Policy", env, seed=0, device="cpu", **settings)
    with torch.no_grad():
        for tensor in model.policy.parameters():
            tensor += spread * torch.randn_like(tensor)
    model.observation_space.seed(0)
    space = model.observation_space
    batch = stacked(space, [space.sample() for _ in range(size)])
    observations = Observations(model.observation_space)
    rows = zeros(size, observations.width)
    observations.writer(rows)(batch)
    return model, model.policy.obs_to_tensor(batch)[0], rows


@pytest.mark.parametrize(
    ("env", "settings", "network"),
    [
        (Toy(), {}, {}),
        (Toy(sees="discrete"), {}, {"activation_fn": nn.ReLU, "net_arch": [5, 6, 7]}),
        (Toy(sees="dict_of_all", acts="multi_discrete"), {}, {"activation_fn": nn.LeakyReLU}),
        (Toy(acts="multi_binary"), {}, {"activation_fn": nn.GELU}),
        (Toy(acts="vector"), {}, {"activation_fn": nn.SiLU}),
        (Toy(acts="vector"), {}, {"net_arch": []}),
        (Toy(acts="vector"), SDE, {"activation_fn": nn.ELU}),
        (Toy(acts="vector"), SDE, {"use_expln": True, "full_std": False}),
        (Toy(acts="vector"), SDE, {"squash_output": True}),
        (Strict(), {}, {}),
        (Strict(acts="multi_discrete"), {}, {}),
        (Strict(acts="multi_binary"), {}, {}),
    ],
)
def test_the_gradients_of_actor_and_critic(env, settings, network):
    size, has_masks = 11, isinstance(env, Strict)
    model, tensors, rows = disturbed(
        MaskablePPO if has_masks else PPO, env, size, policy_kwargs=network, **settings
    )
    policy, legal = model.policy, {}
    actions = np.float32([model.action_space.sample() for _ in range(size)]).reshape(size, -1)
    if has_masks:
        # Only the first choice is ever illegal, but for one row, in which every choice is.
        masks = np.ones((size, policy.action_net.out_features), np.float32)
        masks[:, 0], masks[-1] = actions[:, 0] == 0, 0
        legal = {"action_masks": masks}
    log_prob_grads, value_grads = torch.randn(size), torch.randn(size, 1)
    taken = torch.tensor(actions).reshape(size, *model.action_space.shape)
    values, log_probs, entropy = policy.evaluate_actions(tensors, taken, **legal)
    entropy = -log_probs if entropy is None else entropy
    (log_probs @ log_prob_grads + (values * value_grads).sum() + 0.7 * entropy.sum()).backward()

    networks = PolicyNetworks(policy)
    both = networks.both(rows, Sequences(size))
    parameters, acting = networks.parameters, both.actor
    if has_masks:
        apply_masks(acting.outputs, masks)
    found = distribution_for(model, parameters, has_masks=has_masks).evaluate(acting, actions)
    assert_close(found.log_probs, log_probs)
    assert_close(found.entropies.sum(1), entropy)
    both.backward(found.backward(log_prob_grads.numpy(), 0.7), value_grads.numpy())
    assert_same_gradients(parameters, policy)


@pytest.mark.parametrize(
    ("settings", "network"),
    [
        ({}, {}),
        (SDE, {}),
        (SDE, {"use_expln": True, "log_std_init": 0, "clip_mean": 0.2, "net_arch": [6]}),
        (SDE, {"clip_mean": 0, "net_arch": []}),
    ],
)
def test_the_gradients_of_a_squashed_sample(settings, network):
    network = {"net_arch": [20, 9]} | network
    model, tensors, rows = disturbed(
        SAC, Toy(acts="vector"), 11, batch_size=11, buffer_size=9, policy_kwargs=network, **settings
    )
    action_grads, state = torch.randn(11, 3), torch.get_rng_state()
    if model.use_sde:
        model.actor.reset_noise()
    actions, log_probs = model.actor.action_log_prob(tensors)
    ((actions * action_grads).sum() + 3 * log_probs.mean()).backward()

    torch.set_rng_state(state)
    actor = (StateDependentActor if model.use_sde else GaussianActor)(model)
    actor.draw_for_update()
    with Program() as program:
        sample = actor.sample(rows)
    sample.draw()
    program.run()
    assert_close(sample.actions, actions)
    assert_close(sample.log_probs, log_probs)
    sample.backward(action_grads.numpy(), np.array([3.0]))
    assert_same_gradients(actor.parameters, model.actor)


@pytest.mark.parametrize(("threads", "count"), [(1, 2), (2, 2), (3, 2), (2, 3)])
@pytest.mark.parametrize("size", [48, 41])
@pytest.mark.parametrize("layers", [[], [144, 250, 130]])
def test_the_gradients_of_critics_on_any_threads(threads, count, size, layers):
    network = {"net_arch": layers, "n_critics": count}
    model, tensors, rows = disturbed(
        SAC, Toy(acts="vector"), size, spread=0.02, buffer_size=9, policy_kwargs=network
    )
    actions, grads = torch.randn(size, 3, requires_grad=True), torch.randn(size, count)
    values = torch.cat(model.critic(tensors, actions), dim=1)
    (values * grads).sum().backward()

    pool, critics = ThreadPool(threads), Critics(model.critic)
    with sharing_work(pool), Program() as program:
        found = critics.forward(rows, actions.detach().numpy())
        found.backward(grads.numpy())
        action_grads = found.action_grads(grads.numpy())
    assert bool(pool.serve) == bool(layers and threads > 1)
    pool.start()
    pool.wake()
    program.run()
    pool.close()
    assert_close(found.values, values)
    assert_close(action_grads, actions.grad)
    assert_same_gradients(critics.parameters, model.critic)
