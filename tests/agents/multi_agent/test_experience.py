"""What each policy learns from, against numbers that were worked out by hand."""

import numpy as np
import pytest
import torch
from game_envs import NIM, RELAY, policy_weights
from helpers import each, folder_of, stopping_at, weights

from agentctl.agents.engines.fast.learners.dqn import Dqn
from agentctl.agents.engines.fast.learners.ppo import Ppo
from agentctl.agents.jobs.multi_agent import training
from agentctl.agents.sb3.checkpoints import REPLAY_BUFFER

THREE_MOVES = "game_envs:ThreeMoves"
HALVES = ["gamma=0.5", "gae_lambda=0.5", "learning_rate=0", "policy_kwargs.net_arch=[]"]


@pytest.fixture
def rollouts(monkeypatch):
    """The rows of each update, as the observation, advantage and log-probability of each."""
    seen, run = [], Ppo.train

    def spy(self):
        table, rows = self.networks.rollout, self.rows
        columns = table.observations, table.advantages, table.log_probs, table.actions
        seen.append([column[rows].copy() for column in columns])
        run(self)

    monkeypatch.setattr(Ppo, "train", spy)
    return seen


@pytest.fixture
def value_is_observation(monkeypatch):
    def set_critic(model):
        torch.nn.init.ones_(model.policy.value_net.weight)
        torch.nn.init.zeros_(model.policy.value_net.bias)

    monkeypatch.setattr(training, "reinitialize", set_critic)


def advantages(rollouts):
    return [
        list(zip(observations[:, 0].tolist(), advantages.tolist(), strict=True))
        for observations, advantages, *_ in rollouts
    ]


def train(cli, env, n_steps, steps, *flags):
    settings = each("--set", [*HALVES, f"n_steps={n_steps}"])
    return cli.train(*settings, *flags, env=env, steps=steps, episodes=0)


@pytest.mark.parametrize("wrappers", [[], ["--wrapper", "pettingzoo.utils.OrderEnforcingWrapper"]])
@pytest.mark.parametrize(
    "habit", ["clears", "clears_the_last", "clears_and_leaves", "never_adds", "never_takes"]
)
def test_rewards_are_right_if_only_last_or_only_rewards_tells_them(
    cli, rollouts, value_is_observation, habit, wrappers
):
    run = train(cli, "game_envs:Sloppy", 3, 3, "--env-arg", f"habit={habit}", *wrappers)
    assert advantages(rollouts) == [[(1, 3.75), (3, 1), (2, -22)]]
    assert cli.rewards(run) == [(1 + 2 + 4) + (10 + 20 - 40)]


def test_an_envs_own_last_tells_the_rewards(cli, rollouts, value_is_observation):
    run = train(cli, "game_envs:Doubling", 3, 3, "--env-arg", "habit=clears")
    assert advantages(rollouts) == [[(1, 3.75), (3, 1), (2, -22)]]
    assert cli.rewards(run) == [(1 + 2 + 4) + (10 + 20 - 40)]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        # first: 1 + 2 + 3/2 - 1 = 3.5, plus a quarter of its next, 4 - 3. second: 20 - 40 - 2.
        ("terminations", [(1, 3.75), (3, 1), (2, -22)]),
        # Both last steps gain half the value of the last observation, 4.
        ("truncations", [(1, 4.25), (3, 3), (2, -20)]),
    ],
)
def test_a_transition_runs_from_one_decision_to_the_agents_next(
    cli, rollouts, value_is_observation, ending, expected
):
    run = train(cli, THREE_MOVES, 3, 3, "--env-arg", f"ending={ending}")
    assert advantages(rollouts) == [expected]
    # What `second` was paid before its first move counts for the episode alone.
    (episode,) = cli.episodes(run)
    assert (episode["reward"], episode["length"]) == (-3, 3)
    assert episode["agents"] == {"first": 7, "second": -10}
    assert episode["ended_by"] == ending.replace("ions", "ed")


def test_a_move_whose_outcome_is_open_waits_for_the_next_rollout(
    cli, rollouts, value_is_observation
):
    train(cli, THREE_MOVES, 2, 4)
    assert advantages(rollouts) == [[(1, 3.5)], [(3, 1), (2, -22)]]


def test_a_waiting_move_keeps_the_probability_that_it_was_taken_with(cli, rollouts):
    for rate in (0, 0.5):
        train(
            cli,
            THREE_MOVES,
            2,
            4,
            "--set",
            f"learning_rate={rate}",
            "--set",
            "normalize_advantage=false",
        )
    (later, waited), (later_after_update, waited_after_update) = rollouts[1][2], rollouts[3][2]
    assert waited == waited_after_update
    assert later != later_after_update


def test_agents_that_die_early_or_join_late_have_rows_for_their_own_steps(
    cli, rollouts, value_is_observation
):
    run = train(cli, RELAY, 4, 4)
    # runner_0: 1 + (t + 1)/2 - t for t from 0 to 3. runner_1: 10 - 0, with no future.
    runners = [(0, 1.78125), (1, 1.125), (2, 0.5), (3, 0), (0, 10)]
    # 100 + 3/2 - 2, plus a quarter of 100 + 4/2 - 3.
    assert advantages(rollouts) == [runners, [(2, 124.25), (3, 99)]]
    expected = {
        "step_count": 4,
        "env_runners/num_env_steps_sampled_lifetime": 4,
        "env_runners/episode_return_mean": 214,
        "env_runners/agent_episode_returns_mean/runner_1": 10,
        "env_runners/agent_steps/late": 2,
        "env_runners/module_episode_returns_mean/runner": 14,
        "env_runners/num_agent_steps_sampled_lifetime/runner_0": 4,
        "env_runners/num_agent_steps_sampled/runner_1": 1,
        "env_runners/num_module_steps_sampled/runner": 5,
        "env_runners/num_module_steps_sampled_lifetime/late": 2,
        "learners/runner/num_module_steps_trained_lifetime": 10,
        "learners/late/num_module_steps_trained": 4,
        "learners/num_env_steps_trained_lifetime": 14,
    }
    assert {key: run["metrics"].get(key) for key in expected} == expected


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_an_env_with_one_agent_trains_as_its_gymnasium_twin(cli, rollouts, name):
    flags = "--n-envs", 2, "--env-arg", "max_episode_steps=20"
    twin = cli.train(*flags, env=name, steps=128, episodes=0)
    solo = cli.train(
        *flags, "--env-arg", f"name={name}", env="game_envs:Solo", steps=128, episodes=0
    )
    assert len(rollouts) == 4
    for theirs, ours in zip(rollouts[:2], rollouts[2:], strict=True):
        for their_column, our_column in zip(theirs, ours, strict=True):
            np.testing.assert_allclose(our_column, their_column, rtol=1e-4, atol=1e-4)
    assert cli.rewards(solo) == pytest.approx(cli.rewards(twin), rel=1e-4)
    for key, tensor in weights(twin).items():
        torch.testing.assert_close(policy_weights(solo)[f"shared/{key}"], tensor)


@pytest.mark.parametrize(
    ("algo", "flags"),
    [
        ("a2c", []),
        ("sac", []),
        ("sac", ["--set", "use_sde=true", "--set", "train_freq=4", "--set", "sde_sample_freq=3"]),
        ("td3", ["--set", "noise_type=ornstein-uhlenbeck", "--set", "noise_std=0.5"]),
        ("ddpg", ["--set", "noise_type=normal", "--set", "noise_std=0.1"]),
        ("tqc", ["--replay", "prioritized"]),
        ("crossq", ["--set", "policy_kwargs.optimizer_kwargs=dict(eps=1e-4)"]),
        ("recurrent_ppo", ["--set", "n_steps=16", "--set", "batch_size=8"]),
    ],
)
def test_a_lone_agent_learns_the_weights_of_its_gymnasium_twin(cli, algo, flags):
    flags = *flags, "--env-arg", "max_episode_steps=10"
    basics = {"algo": algo, "steps": 60, "episodes": 0}
    twin = cli.train(*flags, env="Pendulum-v1", **basics)
    solo = cli.train(*flags, "--env-arg", "name=Pendulum-v1", env="game_envs:Solo", **basics)
    assert cli.rewards(solo) == pytest.approx(cli.rewards(twin), rel=1e-5)
    expected = {f"shared/{key}": tensor for key, tensor in weights(twin).items()}
    torch.testing.assert_close(policy_weights(solo), expected)


def test_each_new_transition_of_each_agent_gets_a_priority(cli):
    flags = "--replay", "prioritized", "--opponent", "late=random", "--n-envs", 2
    with stopping_at(40):
        run = cli.train(*flags, env=RELAY, algo="td3", status=130)
    with np.load(folder_of(run, "latest") / "shared" / REPLAY_BUFFER) as buffer:
        stored, priorities = buffer["pos"], buffer["priorities"][:, 0]
    # In four steps, the runners make five decisions.
    assert stored == 50
    assert priorities[:stored].all()
    assert not priorities[stored:].any()
    assert len(set(priorities)) > 10
    assert cli.series(run)["learners/shared/td_error"][-1][1] > 0


@pytest.mark.parametrize(
    ("ending", "n_steps", "expected"),
    [
        # The observation, the reward, whether it is terminal, the discount, and any next one.
        ("terminations", 1, [(1, 3, 0, 0.5, 3), (2, -20, 1, 0.5), (3, 4, 1, 0.5)]),
        ("truncations", 1, [(1, 3, 0, 0.5, 3), (2, -20, 0, 0.5, 4), (3, 4, 0, 0.5, 4)]),
        ("truncations", 2, [(1, 5, 0, 0.25, 4), (2, -20, 0, 0.5, 4), (3, 4, 0, 0.5, 4)]),
    ],
)
def test_dqn_stores_the_same_transitions(cli, ending, n_steps, expected):
    settings = each("--set", ["gamma=0.5", "train_freq=3", f"n_steps={n_steps}"])
    with stopping_at(3):
        run = cli.train(
            *settings, "--env-arg", f"ending={ending}", env=THREE_MOVES, algo="dqn", status=130
        )
    with np.load(folder_of(run, "latest") / "shared" / REPLAY_BUFFER) as buffer:
        names = "observations", "rewards", "dones", "discounts", "next_observations"
        rows = np.column_stack([buffer[name].reshape(-1)[:3] for name in names]).tolist()
    assert sorted(tuple(row[: 4 if row[2] else 5]) for row in rows) == expected


def test_dqn_bootstraps_from_legal_actions_alone(cli, monkeypatch):
    """With one stone left, only the first action is legal, and it is worth 1 against 7 and 9."""
    learners, update = [], Dqn.update

    def set_values(model):
        for network in (model.q_net, model.q_net_target):
            torch.nn.init.zeros_(network.q_net[0].weight)
            network.q_net[0].bias.data = torch.tensor([1.0, 7.0, 9.0])

    monkeypatch.setattr(training, "reinitialize", set_values)
    monkeypatch.setattr(Dqn, "update", lambda self: (learners.append(self), update(self)))
    settings = ["gamma=1", "learning_rate=0", "policy_kwargs.net_arch=[]", "batch_size=64"]
    run = cli.train(*each("--set", settings), env=NIM, algo="dqn", steps=200)
    batch = learners[-1].batch
    values, stones = np.array([1, 7, 9]), batch.next_observations[:, 0].astype(int)
    assert (stones[batch.dones == 0] < 3).any()
    targets = batch.rewards + (1 - batch.dones) * values[stones.clip(1, 3) - 1]
    errors = abs(values[batch.actions[:, 0].astype(int)] - targets)
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5).mean()
    assert run["metrics"]["learners/shared/loss"] == pytest.approx(huber)


def test_the_replay_buffer_is_counted_by_agent_and_by_policy(cli):
    settings = each(
        "--set", ["buffer_size=6", "train_freq=3", "learning_starts=0", "batch_size=200"]
    )
    run = cli.train(*settings, env=THREE_MOVES, algo="dqn", steps=12, episodes=0)
    expected = {
        "num_agent_steps_added_lifetime/first": 8,
        "num_agent_steps_evicted_lifetime/second": 2,
        "num_agent_steps_stored/first": 4,
        "num_agent_episodes_added_lifetime/first": 4,
        "num_agent_episodes_stored/second": 2,
        "num_agent_steps_per_sample/second": 2,
        "num_agent_episodes_per_sample/first": 2,
        "agent_actual_n_step/first": 1,
        "num_module_steps_added/shared": 3,
        "num_module_steps_stored/shared": 6,
        "num_module_episodes_evicted_lifetime/shared": 4,
        "num_module_episodes_per_sample/shared": 4,
        "module_step_utilization/shared": 6 / 200,
    }
    assert {key: run["metrics"].get(f"replay_buffer/{key}") for key in expected} == expected


def test_connectors_remember_per_agent_and_learn_per_policy(cli, rollouts):
    connectors = each("--connector", ["frame_stack(2)", "game_envs.Counting"])
    run = train(cli, THREE_MOVES, 6, 6, *connectors, "--n-envs", 2)
    first, second = [[0, 1], [1, 3]] * 2, [[0, 2]] * 2
    assert rollouts[0][0].tolist() == [*first, *second] * 2
    with np.load(folder_of(run) / "shared" / "connectors.npz") as state:
        # Six decisions in each copy, and the first observation of its next episode.
        assert state["Counting/seen"] == 14

    run = train(cli, THREE_MOVES, 6, 6, "--connector", "normalize", "--policy-map", "separate")
    with np.load(folder_of(run) / "second" / "connectors.npz") as state:
        assert state["normalize/mean"] == pytest.approx([2], abs=1e-3)


def test_rewards_are_recorded_beneath_wrappers_and_connectors(cli, rollouts, value_is_observation):
    run = train(cli, RELAY, 4, 4, "--wrapper", "game_envs.Unpaid", "--info", "late.cost:sum")
    assert advantages(rollouts)[0][-1] == (0, 0)
    (episode,) = cli.episodes(run)
    assert episode["agents"] == {"runner_0": 4, "runner_1": 10, "late": 200}
    assert episode["info"] == {"is_success": pytest.approx(2 / 3), "late.cost": 6}
    run = train(cli, RELAY, 4, 4, "--connector", "clip_reward")
    assert advantages(rollouts)[2][-1] == (0, 1)
    assert cli.rewards(run) == [214]


def test_a_reward_of_nan_fails_the_run_and_names_the_agent(cli):
    flags = "--env-arg", "broken=reward"
    run = cli.train(*flags, env=RELAY, status=1)
    assert "runner_0 got a reward of nan" in run["error"]
