"""DQN, SAC, TD3 and TQC on env runners."""

import numpy as np
import pytest
from helpers import quick, same_weights, stopping_at, weights
from same_runs import assert_same

from agentctl.agents.collectors.runners.off_policy import LockStepCollector
from agentctl.agents.engines.fast.learners.dqn import Dqn

CARTPOLE, PENDULUM, COUNTING = "CartPole-v1", "Pendulum-v1", "faulty_envs:Counting"
SHORT = "--env-arg max_episode_steps=12"
SCALED = "--connector frame_stack(2) --connector normalize --connector scale_reward"
IN_PARTS = "--set train_freq=4 --set gradient_steps=6 --set target_update_interval=6"


def train(cli, runners, flags="", **basics):
    basics = {"steps": 144, "episodes": 3, **basics}
    return cli.train("--n-envs", 3, "--env-runners", runners, *flags.split(), **basics)


@pytest.fixture
def buffers(monkeypatch):
    found, start = [], LockStepCollector.start

    def noting(self, meter):
        found.append(self.model.replay_buffer)
        start(self, meter)

    monkeypatch.setattr(LockStepCollector, "start", noting)
    return found


@pytest.mark.process
@pytest.mark.parametrize(
    ("algo", "env", "flags", "counts"),
    [
        ("dqn", CARTPOLE, f"{IN_PARTS} --replay prioritized --set n_steps=3", (1, 2, 3)),
        ("sac", PENDULUM, f"{SCALED} --eval-every 72", (3,)),
        ("td3", PENDULUM, "--set noise_type=ornstein-uhlenbeck --set noise_std=0.3", (2,)),
        ("tqc", PENDULUM, f"{IN_PARTS} --set use_sde=True", (2,)),
    ],
)
def test_the_number_of_runners_changes_nothing(cli, algo, env, flags, counts):
    alone = train(cli, 0, f"{SHORT} {flags} --overlap", algo=algo, env=env)
    for count in counts:
        assert_same(cli, alone, train(cli, count, f"{SHORT} {flags}", algo=algo, env=env))
    plain = train(cli, 0, f"{SHORT} {flags}", algo=algo, env=env)
    assert plain["setting_id"] != alone["setting_id"]
    assert not same_weights(weights(plain), weights(alone))
    assert plain["metrics"]["train/n_updates"] == alone["metrics"]["train/n_updates"]
    assert cli.series(plain).keys() - cli.series(alone).keys() == set()


@pytest.mark.process
def test_without_the_lag_they_give_the_weights_of_one_process(cli, monkeypatch):
    monkeypatch.setenv("AGENTCTL_OVERLAP", "false")
    flags = "--connector faulty_envs.PayByInfo --callback faulty_envs.Levelling --info t"
    alone, shared = (train(cli, count, flags, algo="dqn", env=COUNTING) for count in (0, 2))
    assert_same(cli, alone, shared)
    parts = cli.json("runs", "profile", shared["id"])["children"]
    assert {"env runners", "connectors", "inference"} <= {part["name"] for part in parts}


@pytest.mark.process
def test_her_gets_its_rewards_from_a_runner(cli):
    flags = "--set replay_buffer_class=HerReplayBuffer --set learning_starts=90 --overlap"
    runs = (train(cli, count, flags, algo="sac", env="resume_envs:Reach") for count in (0, 2))
    assert_same(cli, *runs)


def test_each_step_has_its_share_of_the_last_rollouts_update(cli, monkeypatch):
    log, targets = [], []
    choose, learn = Dqn.choose_actions, Dqn.gradient_step

    def noting_choice(self, step):
        log.append("a")
        return choose(self, step)

    def noting_step(self, index):
        log.append(str(index))
        targets.append(self.target_parameters[0].values.tobytes())
        learn(self, index)

    monkeypatch.setattr(Dqn, "choose_actions", noting_choice)
    monkeypatch.setattr(Dqn, "gradient_step", noting_step)
    train(cli, 0, f"{IN_PARTS} --overlap", algo="dqn", env=CARTPOLE, steps=48, episodes=0)
    assert "".join(log) == 2 * "aaaa" + 2 * "a01a2a34a5" + "012345"
    # As without runners, the target stays as it is through an update.
    assert len(set(targets)) == 3
    assert all(len(set(targets[first : first + 6])) == 1 for first in (0, 6, 12))


def test_it_learns_with_the_lag(cli):
    flags = "--overlap --set learning_rate=0.003 --set gamma=0.5 --set gradient_steps=8"
    untrained, trained = (
        train(cli, 0, flags, algo="dqn", env="toy_envs:Graded", steps=steps) for steps in (12, 1200)
    )
    assert untrained["reward"] < trained["reward"] == 2 * sum(range(11))


@pytest.mark.process
@pytest.mark.parametrize(
    ("algo", "env", "flags"),
    [("dqn", CARTPOLE, f"{IN_PARTS} --replay prioritized"), ("sac", PENDULUM, SCALED)],
)
def test_a_resumed_run_and_a_rerun_end_with_the_same_weights(cli, algo, env, flags):
    flags, basics = f"{SHORT} {flags}", {"algo": algo, "env": env, "episodes": 0}
    whole = train(cli, 0, f"{flags} --overlap", **basics)
    with stopping_at(66):
        stopped = train(cli, 2, flags, status=130, **basics)
    resumed = cli.json("resume", stopped["id"])
    assert "Not restored" not in " ".join(resumed["notes"])
    assert same_weights(weights(resumed), weights(whole))
    assert cli.rewards(stopped) + cli.rewards(resumed) == cli.rewards(whole)
    assert same_weights(weights(cli.json("rerun", whole["id"])), weights(whole))


@pytest.mark.process
@pytest.mark.parametrize("at", [1, 7, 11])
def test_the_buffer_holds_only_real_transitions_after_a_crash(cli, buffers, at):
    flags = f"--env-arg faults='kill' --env-arg at={at}"
    run = train(cli, 2, flags, algo="dqn", env=COUNTING, episodes=0)
    assert "no rerun can repeat" in run["notes"][-1]
    assert {(each["reward"], each["length"]) for each in cli.episodes(run)} == {(10, 10)}
    (buffer,) = buffers
    rows = slice(buffer.pos)
    seen, following = buffer.observations[rows, :, 0], buffer.next_observations[rows, :, 0]
    assert (following == seen + 1).all()
    assert (buffer.rewards[rows] == 1).all()
    assert ((buffer.dones[rows] > buffer.timeouts[rows]) == (following == 10)).all()
    # An n-step return goes on to the next row wherever an episode is not marked as ended.
    assert ((seen[1:] == following[:-1]) | (buffer.dones[rows][:-1] == 1)).all()


def test_her_draws_no_lost_step():
    from gymnasium import spaces
    from stable_baselines3 import HerReplayBuffer

    from agentctl.agents.collectors.runners.off_policy import drop_last_steps

    keys = "observation", "achieved_goal", "desired_goal"
    space = spaces.Dict({key: spaces.Box(0, 9, (1,)) for key in keys})
    buffer = HerReplayBuffer(8, space, spaces.Discrete(2), env=None, n_envs=2)
    for done in 0, 1, 0, 0, 1:
        seen = dict.fromkeys(keys, np.zeros((2, 1)))
        buffer.add(seen, seen, np.zeros(2), np.zeros(2), np.full(2, done), [{}, {}])
    drop_last_steps(buffer, [1])
    assert buffer.ep_length.T.tolist() == [[3, 0, 3, 3], [0, 0, 2, 2]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--overlap --set train_freq=[1,episode]", "--overlap with a train_freq in episodes"),
        ("--env-runners 1 --connector normalize --normalize-every rollout", "at every step"),
        ("--env-runners 1 --engine stock", "--env-runners with --engine stock"),
    ],
)
def test_what_cannot_work_is_refused(cli, flags, message):
    assert message in cli.refusal(*quick(CARTPOLE, "dqn"), *flags.split())
