"""What each piece does, and that each is timed apart."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import each
from stable_baselines3.common.running_mean_std import RunningMeanStd

from agentctl.agents.connectors.base import Context, Step
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.metrics.logger import MetricsLogger

NUMBER = spaces.Box(-9, 9, (1,))
TWO_CHOICES = spaces.Discrete(2)


class OneEnv:
    def __init__(self, *pieces, sees=NUMBER, acts=TWO_CHOICES, training=True):
        self.metrics = MetricsLogger()
        self.pipelines = Pipelines(pieces, Context(sees, acts, 1, 0.9, 4, training, self.metrics))

    def reset(self, value, **info):
        return self.pipelines.reset(np.array([[value]], np.float32), [info])[0].tolist()

    def step(self, value, action=0, reward=0.0, last=None, **info):
        """With `last`, the episode ended on that, and `value` starts the next."""
        ending = {} if last is None else {"terminal_observation": np.array([last], np.float32)}
        arrays = np.array([[value]], np.float32), np.array([action]), np.array([reward], "f4")
        step = Step(*arrays, np.array([bool(ending)]), [info | ending], [{}])
        self.pipelines.to_module(step)
        self.reward, self.last = step.rewards[0], step.infos[0].get("terminal_observation")
        return step.observations[0].tolist()


def test_frame_stack_starts_each_episode_empty():
    env = OneEnv("frame_stack(3)")
    assert (env.reset(1), env.step(2), env.step(7, last=3)) == ([0, 0, 1], [0, 1, 2], [0, 0, 7])
    assert env.last.tolist() == [1, 2, 3]


def test_prev_action_reward_shows_the_envs_own_reward():
    env = OneEnv("prev_action_reward", "clip_reward")
    assert env.reset(1) == [1, 0, 0, 0]
    assert (env.step(2, action=1, reward=5), env.reward) == ([2, 0, 1, 5], 1)
    assert env.step(7, reward=-4, last=3) == [7, 0, 0, 0]
    assert (env.last.tolist(), env.reward) == ([3, 1, 0, -4], -1)


def test_time_feature_counts_down_the_envs_limit():
    env = OneEnv("time_feature")
    assert (env.reset(1), env.step(2), env.step(7, last=3)) == ([1, 1], [2, 0.75], [7, 1])
    assert (env.last.tolist(), env.step(8)) == ([3, 0.5], [8, 0.75])


def test_flatten_makes_discrete_parts_one_hot():
    pipelines = OneEnv("flatten", sees=spaces.Dict(a=spaces.Discrete(3), b=NUMBER)).pipelines
    seen = pipelines.reset({"a": np.array([2]), "b": np.array([[0.5]])}, [{}])
    assert (seen.tolist(), pipelines.observation_space.shape) == ([[0, 0, 1, 0.5]], (4,))


def test_pieces_run_in_the_order_given():
    assert OneEnv("time_feature", "frame_stack(2)").reset(5) == [0, 0, 5, 1]
    assert OneEnv("frame_stack(2)", "time_feature").reset(5) == [0, 5, 1]


def test_actions_are_stretched_and_clipped():
    pipelines = OneEnv("rescale_actions", "clip_actions", acts=spaces.Box(2, 6, (3,))).pipelines
    assert pipelines.action_space == spaces.Box(-1, 1, (3,))
    assert pipelines.to_env(np.array([[-1, 0.5, 3]])).tolist() == [[2, 5, 6]]


def test_evaluation_freezes_statistics_and_has_no_learner_pipeline():
    trained = OneEnv("normalize", "clip_reward")
    trained.reset(1)
    trained.step(3)
    frozen = OneEnv("normalize", "clip_reward", training=False)
    frozen.pipelines.load_state(trained.pipelines.state())
    frozen.reset(9)
    assert frozen.step(4, reward=5) == frozen.step(4, reward=5) == pytest.approx([2], abs=1e-3)
    assert frozen.reward == 5


def test_curiosity_counts_each_state_and_action_and_goes_on_from_its_state():
    env, paid = OneEnv("count_curiosity(0.25)"), []
    env.reset(1)
    for action in (0, 0, 1, 0):
        env.step(1.01, action, reward=4)
        paid.append(env.reward)
    assert paid == pytest.approx([3 + 0.25 / count for count in (1, 2, 1, 3)])
    assert env.metrics.peek("learners/count_curiosity/bonus_mean") == pytest.approx(
        np.mean(paid) - 3, abs=1e-6
    )
    resumed = OneEnv("count_curiosity(0.25)")
    resumed.pipelines.load_state(env.pipelines.state())
    resumed.reset(1)
    resumed.step(1)
    assert resumed.reward == 0.25 / 4


def test_curiosity_prefers_the_envs_state_key_and_forgets_the_oldest_pair():
    env, paid = OneEnv("count_curiosity(1, capacity=2)"), []
    env.reset(0, state_key="a")
    for index, key in enumerate("abcaa"):
        env.step(index, state_key=key)
        paid.append(env.reward)
    assert paid == [1, 0.5, 1, 1, 1]
    assert len(env.pipelines.state()["count_curiosity/pairs"]) == 2


@pytest.mark.parametrize(
    ("pipeline", "slow", "neighbours"),
    [
        ("env_runners/env_to_module_connector", "SlowEyes", ["flatten", "time_feature"]),
        ("env_runners/module_to_env_connector", "SlowHands", ["rescale_actions", "clip_actions"]),
        ("learners/learner_connector", "SlowPay", ["clip_reward", "scale_reward"]),
    ],
)
@pytest.mark.usefixtures("steady_timers")
def test_a_piece_that_sleeps_shows_it_and_its_neighbours_do_not(cli, pipeline, slow, neighbours):
    pieces = [neighbours[0], f"toy_pieces.{slow}", neighbours[1]]
    flags = [*each("--connector", pieces), "--env-arg", "acts=vector"]
    series = cli.series(cli.train(*flags, steps=160, episodes=0))

    def least(key):
        # The first report also has the reset, in which no piece sleeps.
        return min(value for _, value in series[key][1:])

    assert 0.002 <= least(f"{pipeline}/timers/connectors/{slow}") < 0.004
    assert least(f"{pipeline}/connector_pipeline_timer") >= 0.002
    for key in [f"{pipeline}/timers/connectors/{name}" for name in neighbours]:
        assert 0 < least(key) < 0.001
    assert least("env_runners/env_step_timer") < 0.001


def test_a_users_piece_logs_its_own_values_and_keeps_its_state(cli):
    parent = cli.train("--connector", "toy_pieces.Tally")
    assert cli.series(parent)["tally/seen"] == [[32, 32], [64, 64]]
    assert parent["evaluation"]["metrics"]["tally/seen"] == 64
    assert cli.json("train", "sb3", "--from", "last")["metrics"]["tally/seen"] == 128


def test_recorded_rewards_are_the_envs_whatever_is_trained_on(cli):
    pieces = ["count_curiosity(0.5)", "clip_reward", "scale_reward", "prev_action_reward"]
    run = cli.train(*each("--connector", pieces), "--env-arg", "pay=7")
    assert set(cli.rewards(run)) == set(cli.rewards(run["evaluation"])) == {70}


def test_what_is_no_piece_is_refused(cli):
    arguments = ["train", "sb3", "CartPole-v1", "--connector"]
    assert "is no connector" in cli.refusal(*arguments, "toy_envs.Toy")
    assert "continuous" in cli.refusal(*arguments, "rescale_actions")


@pytest.mark.parametrize("n_envs", [1, 3, 11])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int32])
@pytest.mark.parametrize("shape", [(), (1,), (2, 5)])
def test_scaling_has_the_bits_of_sb3s_statistics(n_envs, dtype, shape):
    space, generator = spaces.Box(-999, 999, shape, dtype), np.random.default_rng(0)
    context = Context(space, TWO_CHOICES, n_envs, 0.9, None, True, MetricsLogger())
    pipelines = Pipelines(["normalize(2)", "scale_reward(2)"], context, for_model=False)
    seen, paid, returns = RunningMeanStd(shape=shape), RunningMeanStd(), np.zeros(n_envs)
    pipelines.reset(first := np.ones((n_envs, *shape), dtype), [{}] * n_envs)
    seen.update(first)
    for _ in range(50):
        observations = generator.normal(3, 7, (n_envs, *shape)).astype(dtype)
        rewards = generator.standard_cauchy(n_envs).astype(np.float32)
        dones = generator.random(n_envs) < 0.2
        infos = [{"terminal_observation": row} for row in observations]
        pipelines.to_module(step := Step(observations, dones, rewards, dones, infos, infos))
        seen.update(observations)
        paid.update(returns := returns * 0.9 + rewards)
        returns[dones] = 0
        standard = (observations - seen.mean) / np.sqrt(seen.var + 1e-8)
        assert np.array_equal(step.observations, standard.clip(-2, 2).astype(np.float32))
        scaled = rewards / np.sqrt(paid.var + 1e-8)
        assert np.array_equal(step.rewards, scaled.clip(-2, 2).astype(np.float32))
    state = pipelines.state()
    for label, expected in (("normalize", seen), ("scale_reward", paid)):
        assert all(np.array_equal(state[f"{label}/{k}"], v) for k, v in vars(expected).items())
