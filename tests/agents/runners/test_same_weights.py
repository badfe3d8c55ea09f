"""The number of runners changes nothing."""

from pathlib import Path

import numpy as np
import pytest
from helpers import folder_of, quick, same_weights, stopping_at, weights
from same_runs import assert_same

from agentctl.agents.engines.fast.kernels.advantages import compute_gae, compute_vtrace

CARTPOLE, PENDULUM, GRADED = "CartPole-v1", "Pendulum-v1", "toy_envs:Graded"
COUNTING, SHORT = "faulty_envs:Counting", "--env-arg max_episode_steps=12"
POOLED = "policy_kwargs.features_extractor_class=network_cases.Pooled"
SCALED = "--connector normalize --connector scale_reward"


def train(cli, runners, flags="", **basics):
    basics = {"steps": 384, "episodes": 3, **basics}
    return cli.train("--n-envs", 4, "--env-runners", runners, *flags.split(), **basics)


@pytest.mark.process
@pytest.mark.parametrize(
    ("algo", "env", "flags"),
    [
        ("ppo", CARTPOLE, f"{SHORT} --eval-every 128"),
        ("a2c", PENDULUM, f"{SHORT} --connector frame_stack(2) --connector scale_reward"),
        ("ppo", PENDULUM, f"{SHORT} --set use_sde=True --set sde_sample_freq=5"),
        ("ppo", GRADED, "--env-arg acts=multi_binary --env-arg sees=dict --env-arg ends=truncated"),
        ("maskable_ppo", "contrib_envs:Strict", "--env-arg acts=multi_discrete"),
        ("ppo", GRADED, "--env-arg sees=discrete --connector count_curiosity(0.5)"),
        ("ppo", COUNTING, "--connector faulty_envs.PayByInfo --callback faulty_envs.Levelling"),
        ("ppo", "network_cases:Shown", f"--env-arg sees=grid --set {POOLED}"),
        ("recurrent_ppo", "mixed_envs:Mixed", ""),
    ],
)
def test_runners_give_the_weights_of_one_process(cli, algo, env, flags):
    alone, shared = (train(cli, count, flags, algo=algo, env=env) for count in (0, 3))
    assert_same(cli, alone, shared)
    assert cli.series(alone).keys() - cli.series(shared).keys() == set()


@pytest.mark.process
@pytest.mark.parametrize("flags", ["--normalize-every rollout", "--overlap"])
def test_with_normalize_and_overlap_too(cli, flags):
    runs = [train(cli, count, f"{SCALED} {SHORT} {flags}", env=PENDULUM) for count in (0, 1, 4)]
    for run in runs[1:]:
        assert_same(cli, runs[0], run)
    plain = train(cli, 0, f"{SCALED} {SHORT}", env=PENDULUM)
    assert plain["setting_id"] != runs[0]["setting_id"]
    assert not same_weights(weights(plain), weights(runs[0]))


@pytest.mark.process
def test_normalize_learns_from_each_step_of_a_rollout_once(cli):
    run = train(cli, 0, "--connector normalize --normalize-every rollout", env=COUNTING, steps=256)
    seen = np.arange(1, 65) % 10
    with np.load(folder_of(run) / "connectors.npz") as state:
        found = [state[f"normalize/{name}"].item() for name in ("count", "mean", "var")]
    assert found == pytest.approx([256, seen.mean(), seen.var()], rel=1e-4)


def test_it_is_another_setting_only_where_there_is_a_normalize(cli):
    def spec(*flags):
        return cli.json(*quick(), "--n-envs", 2, *flags, "--dry-run")["spec"]

    assert "normalize_every" not in spec("--normalize-every", "rollout")
    assert "normalize_every" not in spec("--connector", "normalize", "--normalize-every", "step")
    assert spec("--connector", "normalize", "--env-runners", 2)["normalize_every"] == "rollout"


def test_the_lag_of_an_overlap_is_exactly_one_update(cli, monkeypatch):
    from agentctl.agents.collectors.runners.sampler import Sampler
    from agentctl.agents.engines.fast.learners.ppo import Ppo

    sampled_with, updated_from = [], []
    sample, update = Sampler.sample, Ppo.update

    def noting_sample(self, assignment, service):
        sampled_with.append(assignment.weights.tobytes())
        sample(self, assignment, service)

    def noting_update(self):
        updated_from.append(self.networks.parameters.values.tobytes())
        update(self)

    monkeypatch.setattr(Sampler, "sample", noting_sample)
    monkeypatch.setattr(Ppo, "update", noting_update)
    run = train(cli, 0, "--overlap", env=CARTPOLE, steps=512)
    assert len(set(updated_from)) == 4
    assert sampled_with == [updated_from[0], *updated_from[:-1]]
    series = cli.series(run)
    assert [lag for _, lag in series["learners/diff_num_grad_updates_vs_sampler_policy"]] == [
        0,
        1,
        1,
        1,
    ]
    assert series["num_weight_broadcasts"][-1] == series["learners/weights_seq_no"][-1] == [512, 4]
    assert run["metrics"]["step_count"] == 512


def test_vtrace_by_hand_and_as_gae_on_the_same_policy():
    rewards, values, last = (
        np.float32([[1], [2], [4]]),
        np.float32([[2], [1], [3]]),
        np.float32([8]),
    )
    dones, out, plain = np.array([[False], [False], [False]]), *np.zeros((2, 2, 3, 1), np.float32)
    log_probs = np.log(np.float32([[0.2], [0.9], [0.1]]))
    sampled = np.log(np.float32([[0.4], [0.3], [0.4]]))
    compute_vtrace(*out, rewards, dones, values, last, log_probs, sampled, 0.5, 0.5)
    # The ratios are 1/2, 1 and 1/4, and the TD errors -0.5, 2.5 and 5.
    advantages = [0.5 * (-0.5 + 0.25 * 2.8125), 2.5 + 0.25 * 1.25, 0.25 * 5]
    np.testing.assert_allclose(out[:, :, 0], [advantages, advantages + values[:, 0]], rtol=1e-5)
    dones[1] = True
    compute_vtrace(*out, rewards, dones, values, last, sampled, sampled, 0.9, 0.8)
    compute_gae(*plain, rewards, dones, values, last, 0.9, 0.8)
    np.testing.assert_array_equal(out, plain)


@pytest.mark.process
@pytest.mark.parametrize("overlap", ["", "--overlap"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(cli, overlap):
    flags = f"{overlap} --connector frame_stack(2) {SCALED} --env-arg max_episode_steps=20"
    whole = train(cli, 2, flags, env=PENDULUM, steps=640, episodes=0)
    with stopping_at(256):
        stopped = train(cli, 2, flags, env=PENDULUM, steps=640, episodes=0, status=130)
    resumed = cli.json("resume", stopped["id"])
    assert "Not restored" not in " ".join(resumed["notes"])
    assert same_weights(weights(resumed), weights(whole))
    assert cli.rewards(stopped) + cli.rewards(resumed) == cli.rewards(whole)


@pytest.mark.process
def test_an_evaluation_plays_the_same_episodes_on_runners(cli):
    model = "eval", "--from", cli.train(env=CARTPOLE)["id"], "--episodes", 7, "--stochastic"
    here, there = cli.json(*model), cli.json(*model, "--env-runners", 3)
    assert cli.episodes(here) == cli.episodes(there)
    assert here["protocol_id"] == there["protocol_id"]
    assert "--trace with eval" in cli.refusal(*model, "--env-runners", 2, "--trace", "t.jsonl")
    assert "needs --env-runners" in cli.refusal(*model, "--env-timeout", 2)


@pytest.mark.process
def test_the_profile_shows_the_waiting(cli):
    run = train(cli, 2, "--env-arg sleep=0.01 --overlap", env=COUNTING, episodes=0)
    profile = cli.json("runs", "profile", run["id"])
    (runners,) = [part for part in profile["children"] if part["name"] == "env runners"]
    assert [part["name"] for part in runners["children"]] == ["sending weights", "waiting"]
    assert runners["seconds"] > 0.3
    assert profile["seconds"] == pytest.approx(cli_wall(run), rel=0.02)
    assert cli.series(run)["env_runners/env_step_timer"][-1][1] > 0.01
    documented = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text()
    for key in cli.series(run).keys() - cli.series(cli.train(episodes=0)).keys():
        assert key.rpartition("/")[2] in documented


def cli_wall(run):
    from agentctl import api

    return api.get_run(run["id"]).timers["wall"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--algo trpo", "with an algorithm that the fast engine lacks"),
        ("--env-runners 3", "Add --n-envs 3"),
        ("--subprocess", "Drop --subprocess"),
        ("--engine stock", "--env-runners with --engine stock"),
        ("--set policy_kwargs.optimizer_class=optim.SGD", "does not cover the optimizer SGD"),
        ("--connector toy_pieces.Tally", "the connector Tally, which learns"),
        ("--callback toy_callbacks.Diary", "Diary works in _on_step"),
        ("--connector normalize --normalize-every step", "learns once a rollout"),
        ("--env-runners 0 --env-timeout 5", "needs --env-runners or --subprocess"),
        ("--env-runners 0 --restart-on-error", "needs --env-runners"),
        ("--env-timeout soon", "expected a time above 0"),
    ],
)
def test_what_cannot_work_is_refused(cli, flags, message):
    basics = ["train", "sb3", "toy_envs:Toy", "--n-envs", "2", "--env-runners", "2"]
    assert message in cli.refusal(*basics, *flags.split())
