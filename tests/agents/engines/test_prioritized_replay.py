"""Prioritized replay: what is drawn, how it is weighed, and that it survives a break."""

from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium
import numpy as np
import pytest
import torch
from helpers import each, folder_of, quick, same_weights, stopping_at, weights
from sb3_contrib import TQC
from stable_baselines3 import DDPG, DQN, SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn import functional
from toy_envs import Graded

from agentctl.agents.engines.fast.buffers.priorities import CompiledPriorities
from agentctl.agents.engines.fast.buffers.replay import Batch
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.engines.prioritized.batches import gather_rows
from agentctl.agents.engines.prioritized.priorities import Priorities, reserve_priorities
from agentctl.agents.engines.prioritized.stock import prioritize
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.replay import ReplayMeter

both_kinds = pytest.mark.parametrize("kind", [Priorities, CompiledPriorities])
both_engines = pytest.mark.parametrize("engine", ["fast", "stock"])
CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"


def prioritized(kind, model, replay, steps=100):
    spec = SimpleNamespace(replay=replay, steps=steps, agent=SimpleNamespace(algo_name="dqn"))
    reserve_priorities(model)
    metrics = MetricsLogger()
    replay_meter = ReplayMeter(model.replay_buffer, metrics)
    meter = SimpleNamespace(metrics=metrics, more_reports=[], replay=replay_meter)
    priorities = kind(spec, model)
    priorities.report_to(meter)
    return priorities, meter


def blank_model(rows, batch_size, n_envs=1):
    space = gymnasium.spaces.Box(0, 1, (1,))
    buffer = ReplayBuffer(rows, space, space, n_envs=n_envs)
    return SimpleNamespace(replay_buffer=buffer, batch_size=batch_size, num_timesteps=0)


def add_steps(model, count):
    zeros = np.zeros(model.replay_buffer.n_envs)
    for _ in range(count):
        column = zeros[:, None]
        model.replay_buffer.add(column, column, column, zeros, zeros, [{}] * len(zeros))
        model.num_timesteps += len(zeros)


def with_errors(kind, errors, replay, capacity=None, n_envs=1, steps=100):
    """Priorities whose rows have had these errors, in a batch of as many rows."""
    model = blank_model(capacity or len(errors), len(errors), n_envs)
    priorities, _ = prioritized(kind, model, replay, steps)
    add_steps(model, len(errors) // n_envs)
    priorities.draw()
    priorities.rows[...], priorities.errors[...] = np.arange(len(errors)), errors
    priorities.update()
    return priorities, model


@both_kinds
@pytest.mark.parametrize("alpha", [0, 0.6, 1])
def test_rows_are_drawn_in_proportion_to_their_priority_to_the_power_alpha(kind, alpha):
    np.random.seed(0)
    errors = np.array([0.1, 5, 1, 0.01, 2, 0.5])
    priorities, _ = with_errors(kind, errors, f"prioritized(alpha={alpha})", 22, n_envs=2)
    counts = np.zeros(22)
    for _ in range(4000):
        priorities.draw()
        np.add.at(counts, priorities.rows, 1)
        assert alpha or (priorities.weights == 1).all()
    expected = errors**alpha / (errors**alpha).sum()
    np.testing.assert_allclose(counts[:6] / counts.sum(), expected, atol=0.004)
    assert not counts[6:].any()


@both_kinds
def test_weights_are_normalised_by_the_largest_of_the_batch(kind):
    # Row 0 is all but never drawn, and would make every weight tiny if it set the scale.
    replay = "prioritized(alpha=1, beta=0, eps=1e-12)"
    priorities, _ = with_errors(kind, [0, 1, 4, 11], replay, steps=8)
    np.random.seed(1)
    seen = set()
    for _ in range(50):
        priorities.draw()
        seen.add(tuple(priorities.rows))
        # Half of the plan is over, so beta is 1/2.
        first = {1: [1, 1 / 2, 11**-0.5], 2: [None, 1, (4 / 11) ** 0.5]}[priorities.rows[0]]
        np.testing.assert_allclose(
            priorities.weights, [first[r - 1] for r in priorities.rows], 1e-6
        )
    assert {(1, 3, 3, 3), (2, 2, 3, 3)} <= seen


@both_kinds
def test_new_rows_get_the_highest_priority_so_far_also_around_the_buffers_end(kind):
    priorities, model = with_errors(kind, [1, 9, 2, 3], "prioritized(alpha=0.5, eps=1e-12)", 5)
    priorities.rows[...], priorities.errors[...] = [1, 1, 2, 3], [4, 4, 1, 0.25]
    priorities.update()
    add_steps(model, 2)
    priorities.draw()
    np.testing.assert_allclose(model.replay_buffer.priorities[:, 0], [3, 2, 1, 0.5, 3])


@both_kinds
def test_a_draw_that_rounding_takes_past_the_last_row_is_rejected(kind, monkeypatch):
    model = blank_model(64, 3)
    priorities, meter = prioritized(kind, model, "prioritized")
    add_steps(model, 5)
    monkeypatch.setattr(np.random, "random", lambda size: np.full(size, 1 - 2**-53))
    priorities.draw()
    priorities.update()
    assert priorities.rows.tolist() == [1, 3, 4]
    assert meter.more_reports[0]()["replay_buffer/num_resamples"] > 0


@pytest.mark.parametrize(
    ("sees", "n_steps", "is_scaled"),
    [("vector", 1, False), ("vector", 3, False), ("vector", 4, True), ("dict", 1, True)],
)
def test_a_batch_is_the_one_that_sb3_gathers_from_those_rows(sees, n_steps, is_scaled):
    envs = make_vec_env(lambda: Graded(sees=sees, ends="both"), n_envs=3, seed=0)
    boxes = None
    if sees == "dict":
        boxes = [k for k, s in envs.observation_space.items() if type(s).__name__ == "Box"]
    envs = VecNormalize(envs, norm_obs_keys=boxes) if is_scaled else envs
    policy = "MultiInputPolicy" if sees == "dict" else "MlpPolicy"
    model = DQN(policy, envs, buffer_size=90, learning_starts=999, n_steps=n_steps, seed=0)
    buffer, scaling = model.learn(132).replay_buffer, model.get_vec_normalize_env()
    assert buffer.dones.any()
    positions = np.arange(300) % 30
    np.random.seed(0)
    theirs = buffer._get_samples(positions, scaling)
    np.random.seed(0)
    ours = gather_rows(buffer, positions * 3 + np.random.randint(0, 3, 300), scaling)
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours._asdict(), theirs._asdict())


def filled(algorithm, env):
    sizes = {"buffer_size": 64, "batch_size": 16, "policy_kwargs": {"net_arch": [16]}}
    model = algorithm("MlpPolicy", env, learning_starts=999, seed=0, **sizes)
    model.learn(40).set_logger(Logger(None, []))
    return model


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3, DDPG, TQC])
def test_with_weights_of_one_the_update_is_sb3s_on_an_equal_batch(algorithm):
    env = CARTPOLE if algorithm is DQN else PENDULUM
    ours, theirs = filled(algorithm, env), filled(algorithm, env)
    priorities, meter = prioritized(Priorities, ours, "prioritized(alpha=0)")
    prioritize(ours, priorities, meter)
    theirs.replay_buffer.sample = lambda *_, **__: theirs.replay_buffer._get_samples(
        priorities.rows
    )
    for seed in range(3):
        for model in ours, theirs:
            torch.manual_seed(seed)
            model.train(1, 16)
    assert same_weights(ours.policy.state_dict(), theirs.policy.state_dict())


def test_on_stock_the_gradient_is_that_of_the_weighted_loss():
    model = filled(DQN, CARTPOLE)
    model.max_grad_norm, model.lr_schedule = 1e9, lambda _: 0.0
    priorities, meter = prioritized(Priorities, model, "prioritized(alpha=1, beta=1)")
    prioritize(model, priorities, meter)
    model.train(4, 16)
    assert priorities.weights.min() < 0.9
    found = [weights.grad.clone() for weights in model.q_net.parameters()]

    batch = model.replay_buffer._get_samples(priorities.rows)
    following = model.q_net_target(batch.next_observations).max(1, keepdim=True)[0].detach()
    targets = batch.rewards + 0.99 * (1 - batch.dones) * following
    values = model.q_net(batch.observations).gather(1, batch.actions)
    losses = functional.smooth_l1_loss(values, targets, reduction="none")[:, 0]
    loss = (losses * torch.tensor(priorities.weights)).mean()
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, model.q_net.parameters())))
    errors = (values - targets).abs().detach().numpy()[:, 0]
    stored = model.replay_buffer.priorities[priorities.rows, 0]
    np.testing.assert_allclose(stored, errors + 1e-6, rtol=1e-5)


@pytest.mark.parametrize("algorithm", [TD3, DDPG, TQC])
def test_both_engines_find_the_same_errors_and_make_the_same_weighted_update(algorithm):
    stock, fast = (filled(algorithm, PENDULUM) for _ in range(2))
    replay = "prioritized(alpha=1, beta=1)"
    prioritize(stock, *prioritized(Priorities, stock, replay))
    priorities, _ = prioritized(CompiledPriorities, fast, replay)
    batch = Batch(fast, Observations(fast.observation_space), priorities)
    learner = FAST_ALGORITHMS[algorithm.__name__.lower()](fast, 100, batch)

    def sample():
        priorities.draw()
        drawn = gather_rows(fast.replay_buffer, priorities.rows, None)
        for name in "observations", "next_observations", "actions", "rewards", "dones":
            ours = getattr(batch, name)
            ours[...] = getattr(drawn, name).numpy().reshape(ours.shape)

    learner.meter, fast.learning_starts, fast.gradient_steps = Mock(), 0, 6
    learner.take(SimpleNamespace(sample=sample), 0)
    for update in learner.update, lambda: stock.train(6, 16):
        set_random_seed(0)
        update()
    learner.sync_to_torch()
    assert priorities.weights.min() < 0.5
    stored = [model.replay_buffer.priorities for model in (fast, stock)]
    np.testing.assert_allclose(*stored, atol=1e-4)
    torch.testing.assert_close(fast.policy.state_dict(), stock.policy.state_dict())


@both_engines
@pytest.mark.parametrize(
    ("algo", "env"), [("dqn", CARTPOLE), ("sac", PENDULUM), ("td3", PENDULUM), ("tqc", PENDULUM)]
)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(cli, engine, algo, env):
    flags = [
        "--replay",
        "prioritized",
        "--n-envs",
        "2",
        "--set",
        "buffer_size=50",
        "--set",
        "n_steps=2",
    ]
    basics = {"algo": algo, "env": env, "steps": 120, "episodes": 0}
    whole = cli.train(*flags, "--engine", engine, **basics)
    with stopping_at(72):
        stopped = cli.train(*flags, "--engine", engine, **basics, status=130)
    assert same_weights(weights(cli.json("resume", stopped["id"])), weights(whole))
    assert not same_weights(weights(cli.train(*flags[2:], **basics)), weights(whole))


def test_it_is_a_setting_that_is_logged_and_leaves_a_plain_model(cli):
    spellings = "Prioritized", "prioritized(beta=.4, alpha=0.6)", "uniform"
    first, second, uniform = (cli.train("--replay", text, algo="dqn") for text in spellings)
    assert first["spec"]["replay"] == "prioritized(alpha=0.6, beta=0.4)"
    assert first["setting_id"] == second["setting_id"] != uniform["setting_id"]
    assert uniform["setting_id"] == cli.train(algo="dqn")["setting_id"]
    added = cli.series(first).keys() - cli.series(uniform).keys()
    assert added == {
        *("learners/td_error", "replay_buffer/num_resamples"),
        "timers/replay_buffer_update_prios_timer",
    }
    assert "priorities" in cli.text("runs", "profile", first["id"])
    assert type(DQN.load(folder_of(first) / "model.zip").replay_buffer) is ReplayBuffer
    assert cli.json("rerun", first["id"])["rerun"]["same_weights"]


def test_dqn_on_images_has_it_too(cli):
    flags = ["--replay", "prioritized", "--env-arg", "sees=image"]
    run = cli.train(*flags, algo="dqn", env="toy_envs:Graded", episodes=0)
    assert run["engine"] == "fast"
    assert cli.series(run)["learners/td_error"][-1][1] > 0


@pytest.mark.parametrize(
    ("algo", "replay", "settings", "message"),
    [
        ("ppo", "prioritized", "", "an on-policy algorithm: it has no replay buffer"),
        ("dqn", "prioritised", "", "expected uniform or 'prioritized("),
        ("dqn", "prioritized(0.5)", "", "expected uniform or"),
        ("dqn", "prioritized(alfa=1)", "", "has no alfa"),
        ("dqn", "prioritized(alpha=2)", "", "alpha is a number from 0 to 1"),
        ("dqn", "prioritized(eps=0)", "", "eps is a number above 0"),
        (
            "dqn",
            "prioritized",
            "optimize_memory_usage=True replay_buffer_kwargs.handle_timeout_termination=False",
            "with --set optimize_memory_usage",
        ),
    ],
)
def test_what_cannot_work_is_refused(cli, algo, replay, settings, message):
    flags = ["--replay", replay, *each("--set", settings.split())]
    assert message in cli.refusal(*quick(algo=algo), *flags)
