"""Double Q-learning and dueling networks, as settings of dqn."""

import numpy as np
import pytest
import torch
from helpers import each, quick, same_weights, weights
from stable_baselines3 import DQN
from torch import nn
from torch.nn import functional

from agentctl.agents.sb3.model_classes import model_class
from agentctl.agents.sb3.standalone.double_dqn import DoubleDQN, DuelingLayers
from agentctl.agents.specs.recipes import AgentRecipe

ON = each("--set", ["double_q=True", "policy_kwargs.dueling=True"])
OFF = each("--set", ["double_q=False", "policy_kwargs.dueling=False"])
CARTPOLE = {"env": "CartPole-v1", "algo": "dqn", "episodes": 0}


@pytest.mark.parametrize("n_steps", [1, 3])
def test_the_online_network_picks_and_the_target_network_values(n_steps):
    model = DoubleDQN("MlpPolicy", "CartPole-v1", double_q=True, n_steps=n_steps, seed=0).learn(64)
    with torch.no_grad():
        # The two networks then disagree on every state.
        model.q_net.q_net[-1].bias += torch.tensor([5.0, 0])
        model.q_net_target.q_net[-1].bias += torch.tensor([0, 5.0])
        np.random.seed(0)
        batch = model.replay_buffer.sample(32)
        following = model.q_net_target(batch.next_observations)[:, :1]
        discounts = 0.99 if n_steps == 1 else batch.discounts
        targets = batch.rewards + discounts * following * (1 - batch.dones)
        values = model.q_net(batch.observations)[range(32), batch.actions[:, 0]]
    np.random.seed(0)
    model.train(1, 32)
    expected = functional.huber_loss(values, targets[:, 0])
    assert model.logger.name_to_value["train/loss"] == pytest.approx(expected)


def test_with_equal_networks_it_learns_as_dqn_does():
    settings = {"learning_starts": 16, "target_update_interval": 1, "buffer_size": 99, "seed": 0}
    plain = DQN("MlpPolicy", "CartPole-v1", **settings).learn(64)
    double = DoubleDQN("MlpPolicy", "CartPole-v1", double_q=True, **settings).learn(64)
    assert same_weights(plain.policy.state_dict(), double.policy.state_dict())


@pytest.mark.parametrize("net_arch", [[], [8], [8, 6]])
def test_the_mean_of_dueling_values_is_the_states_value(net_arch):
    layers, features = DuelingLayers(4, 3, net_arch, nn.Tanh), torch.randn(5, 4)
    values = layers(features)
    assert values.shape == (5, 3) and values.std(1).min() > 0
    torch.testing.assert_close(values.mean(1, keepdim=True), layers.value(layers.shared(features)))


def test_with_both_off_the_spec_and_the_class_are_plain(cli):
    plain, off, on = (
        cli.json(*quick(**CARTPOLE), *flags, "--dry-run")["spec"]["agent"]
        for flags in ([], OFF, ON)
    )
    assert off == plain and "double_q" not in plain["hyperparameters"]
    assert [model_class(AgentRecipe.from_dict(agent)) for agent in (off, on)] == [DQN, DoubleDQN]


@pytest.mark.slow
def test_each_switch_works_alone(cli):
    flags = ["--set", "learning_rate=0.01", "--engine", "stock"]
    runs = [cli.train(*flags, *on, **CARTPOLE) for on in ([], ON[:2], ON[2:], ON)]
    assert len({run["checkpoints"][0]["weights_sha256"] for run in runs}) == 4
    assert len({run["setting_id"] for run in runs}) == 4


@pytest.mark.slow
def test_priorities_change_what_is_learnt(cli):
    flags = [*ON, "--set", "n_steps=3", "--engine", "stock"]
    uniform = cli.train(*flags, **CARTPOLE)
    prioritized = cli.train(*flags, "--replay", "prioritized", **CARTPOLE)
    assert not same_weights(weights(uniform), weights(prioritized))


@pytest.mark.parametrize(
    ("algo", "setting", "said"),
    [
        ("dqn", "dueling=True", "Did you mean policy_kwargs.dueling?"),
        ("dqn", "double_q=2", "double_q must be"),
        ("qrdqn", "double_q=True", "qrdqn has no setting 'double_q'"),
    ],
)
def test_a_wrong_setting_is_refused(cli, algo, setting, said):
    assert said in cli.refusal(*quick(algo=algo), "--set", setting)
