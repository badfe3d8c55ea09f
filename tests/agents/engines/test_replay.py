"""Kernels store and draw the transitions that SB3's replay buffer would, scaled or not."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import same_weights, weights
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Graded

from agentctl.agents.collectors.vector import off_policy
from agentctl.agents.engines.fast.buffers import replay_samplers
from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.prioritized.batches import gather_rows
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter
from agentctl.agents.sb3 import internals

GRADED = "toy_envs:Graded"
BOTH = "--connector normalize(clip=1) --connector scale_reward(clip=0.5)"
DOUBLES = "--env-arg sees=matrix --env-arg acts=vector --env-arg ends=truncated"


def forbidden(*args, **kwargs):
    raise AssertionError("This is SB3's slower way.")


@pytest.mark.parametrize(
    ("algo", "env", "flags", "stores_with_kernels"),
    [
        ("dqn", "CartPole-v1", "--connector normalize", True),
        ("dqn", "batch_envs:Walkers", f"{BOTH} --env-arg mode=SameStep --n-envs 3", True),
        ("sac", GRADED, f"{BOTH} {DOUBLES} --n-envs 2", True),
        ("td3", GRADED, f"{BOTH} {DOUBLES} --set n_steps=3 --replay prioritized", True),
        ("dqn", GRADED, f"{BOTH} --env-arg sees=dict_of_all", False),
        ("dqn", GRADED, "--connector scale_reward --set n_steps=9", False),
    ],
)
def test_kernels_scale_a_batch_and_give_the_weights_of_sb3s_buffer(
    cli, monkeypatch, algo, env, flags, stores_with_kernels
):
    def train():
        return cli.train(*flags.split(), "--engine", "fast", algo=algo, env=env, episodes=0)

    with monkeypatch.context() as patches:
        patches.setattr(replay_samplers.Sb3ReplaySampler, "sample", forbidden)
        if stores_with_kernels:
            patches.setattr(internals, "store_transition", forbidden)
        compiled = train()
    for module in (off_policy, replay_samplers):
        monkeypatch.setattr(module, "has_plain_buffer", lambda model: False)
    assert same_weights(weights(compiled), weights(train()))


def test_a_subclass_of_normalize_scales_its_batches_itself(cli, tmp_path):
    (tmp_path / "own_scaling.py").write_text(
        "from agentctl.agents.connectors.scaling import Normalize\n"
        "class Halved(Normalize):\n"
        "    def transform(self, observations):\n"
        "        return super().transform(observations) / 2\n"
    )
    fast, stock = (
        cli.train("--connector", "own_scaling.Halved", "--engine", engine, algo="dqn", env=GRADED)
        for engine in ("fast", "stock")
    )
    losses = [cli.series(run)["train/loss"] for run in (fast, stock)]
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.parametrize("n_steps", [2, 3, 8, 21])
def test_compiled_returns_are_numpys_to_the_bit(n_steps):
    envs = make_vec_env(lambda: Graded(ends="both"), n_envs=3, seed=0)
    model = DQN("MlpPolicy", envs, buffer_size=90, learning_starts=999, n_steps=n_steps, seed=0)
    buffer = model.learn(132).replay_buffer
    buffer.rewards[...] = np.random.default_rng(0).normal(size=buffer.rewards.shape)
    buffer.dones[:, 0] = buffer.timeouts[:, 0] = 0
    batch = Batch(model, Observations(envs.observation_space))
    sampler = replay_samplers.CompiledReplaySampler(model, batch)
    meter = ReplayMeter(buffer, MetricsLogger())
    sampler.report_to(SimpleNamespace(replay=meter, batches_built=lambda rows, seconds: None))
    for _ in range(10):
        sampler.sample()
        right = gather_rows(buffer, sampler._rows, None)
        assert (batch.dones > batch.timeouts).tolist() == right.dones.bool().ravel().tolist()
        for name in ("rewards", "discounts", "next_observations"):
            assert getattr(batch, name).ravel().tolist() == getattr(right, name).ravel().tolist()
