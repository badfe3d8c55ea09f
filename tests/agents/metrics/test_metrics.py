"""Counters against values worked out by hand, and every key for every algorithm."""

import re
from fnmatch import fnmatchcase

import pytest
from helpers import ROOT, each, quick

from agentctl.agents.engines.fast.registry import FAST_ALGORITHMS
from agentctl.agents.specs.algorithms import ALGORITHMS, TRAINABLE
from agentctl.api import get_run

UPDATES = "learners/num_grad_updates_lifetime"
TARGET_UPDATES = "learners/num_target_updates"
CONTINUOUS = ["--env-arg", "acts=vector"]
ENGINES = ["stock", "fast"]


def expand(patterns):
    """`a_{b,c}` is `a_b` and `a_c`."""
    for pattern in patterns:
        if braces := re.search(r"\{(.*?)\}", pattern):
            yield from expand(pattern.replace(braces[0], part, 1) for part in braces[1].split(","))
        else:
            yield pattern


ALWAYS = """
    {,evaluation/}env_runners/episode_{return,len}_{mean,min,max}
    {,evaluation/}env_runners/{episode_duration_sec_mean,num_episodes}
    env_runners/num_episodes_lifetime
    env_runners/num_env_steps_sampled{,_lifetime,_lifetime_throughput}
    env_runners/{sample,time_between_sampling,env_step_timer,env_reset_timer,weights_seq_no}
    env_runners/rlmodule_inference_timer env_runners/env_to_module_sum_episodes_length_{in,out}
    env_runners/env_to_module_connector/{connector_pipeline_timer,timers/connectors/flatten}
    learners/num_{,non_}trainable_parameters learners/num_env_steps_trained{,_lifetime}
    learners/{module_train_batch_size_mean,num_grad_updates_lifetime}
    learners/learner_connector/{connector_pipeline_timer,timers/connectors/batch_building}
    learners/learner_connector_sum_episodes_length_{in,out} train/{learning_rate,n_updates}
    timers/{training_iteration,training_step,env_runner_sampling_timer,learner_update_timer}
    timers/{evaluation_iteration,synch_eval_env_connectors}
"""
ON_POLICY = "learners/learner_connector/timers/connectors/advantage_estimation"
OFF_POLICY = """
    replay_buffer/num_env_steps_{stored,added,evicted,per_sample} replay_buffer/actual_n_step
    replay_buffer/num_env_steps_{added,evicted,per_sample}_lifetime
    replay_buffer/num_episodes_{stored,added,evicted}
    replay_buffer/num_episodes_{added,evicted}_lifetime
    replay_buffer/env_step_utilization{,_lifetime}
    learners/{num_target_updates,last_target_update_ts}
    timers/replay_buffer_{add_data,sampling}_timer
"""


def documented_keys():
    """Each table row of docs/metrics.md names keys beneath the prefix in its heading."""
    prefix = ""
    for line in (ROOT / "docs" / "metrics.md").read_text().splitlines():
        if line.startswith("#"):
            prefix = "".join(re.findall(r"`(.*?)`", line))
        elif line.startswith("| `"):
            names = expand(re.findall(r"`(.*?)`", line.split("|")[1]))
            yield from (prefix + re.sub(r"<.*>", "*", name) for name in names)


@pytest.fixture(params=ENGINES)
def train(cli, request):
    def train(*flags, settings=(), episodes=0, **basics):
        flags = ["--engine", request.param, *each("--set", settings), *flags]
        return cli.train(*flags, episodes=episodes, **basics)

    return train


def values(cli, run, key):
    return [value for _, value in cli.series(run)[key]]


@pytest.mark.parametrize(
    ("algo", "engine"),
    [(algo, "stock") for algo in TRAINABLE] + [(algo, "fast") for algo in FAST_ALGORITHMS],
)
@pytest.mark.slow
def test_every_key_is_there_where_it_has_a_meaning_and_is_documented(cli, algo, engine):
    entry = ALGORITHMS[algo]
    flags = ["--engine", engine, "--eval-every", 32, "--connector", "flatten"]
    flags += CONTINUOUS * ("Discrete" not in entry.action_spaces)
    flags += ["--set", "target_update_interval=8"] * algo.endswith("dqn")
    env = "toy_envs:AllLegal" if entry.uses_masks else "toy_envs:Toy"
    found = {
        key for key in cli.train(*flags, algo=algo, env=env, steps=96)["metrics"] if "/" in key
    }
    own, others = (OFF_POLICY, ON_POLICY) if entry.off_policy else (ON_POLICY, OFF_POLICY)
    # CrossQ has no target network.
    absent = {"learners/num_target_updates", "learners/last_target_update_ts"}
    missing = set(expand(f"{ALWAYS} {own}".split())) - found
    assert missing == (absent if algo == "crossq" else set())
    assert set(expand(others.split())) & found == set()
    assert not [key for key in found if "module_to_env" in key]
    documented = list(documented_keys())
    assert [key for key in found if not any(fnmatchcase(key, name) for name in documented)] == []


def test_ppo_makes_twelve_updates_per_rollout(cli, train):
    run = train(settings=["n_steps=64", "batch_size=16", "n_epochs=3"], steps=192)
    assert cli.series(run)[UPDATES] == [[64, 12], [128, 24], [192, 36]]
    assert [step for step, _ in cli.series(run)["train/value_loss"]] == [64, 128, 192]
    assert values(cli, run, "learners/num_env_steps_trained") == [192] * 3
    assert values(cli, run, "learners/module_train_batch_size_mean") == [16] * 3
    assert values(cli, run, "learners/learner_connector_sum_episodes_length_in") == [64] * 3
    assert values(cli, run, "learners/learner_connector_sum_episodes_length_out") == [192] * 3
    assert values(cli, run, "env_runners/weights_seq_no") == [1, 2, 3]
    assert values(cli, run, "env_runners/num_episodes") == [6, 6, 7]
    assert values(cli, run, "env_runners/num_env_steps_sampled_lifetime") == [64, 128, 192]
    # Two networks of 3 to 64 to 64, with heads of 3 and of 1.
    trainable = 2 * (4 * 64 + 65 * 64) + 65 * 3 + 65
    assert run["metrics"]["learners/num_trainable_parameters"] == trainable
    assert run["metrics"]["learners/num_non_trainable_parameters"] == 0


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_only_rows_and_minibatches_that_were_used_count(train):
    ragged = train(settings=["n_steps=50", "batch_size=20", "n_epochs=1"], steps=50)["metrics"]
    assert (ragged[UPDATES], ragged["learners/module_train_batch_size_mean"]) == (3, 50 / 3)
    # The first minibatch of a rollout has no divergence, and the second has too much.
    early = train(settings=["target_kl=1e-6", "learning_rate=0.05"], steps=32)["metrics"]
    assert (early[UPDATES], early["learners/num_env_steps_trained_lifetime"]) == (1, 16)


def test_a_buffer_of_100_has_evicted_150_after_250_steps(train):
    settings = ["buffer_size=100", "train_freq=5", "target_update_interval=60"]
    metrics = train(settings=settings, algo="dqn", steps=250)["metrics"]
    for kind, counts in {"env_steps": (100, 250, 150), "episodes": (10, 25, 15)}.items():
        names = ("stored", "added_lifetime", "evicted_lifetime")
        assert tuple(metrics[f"replay_buffer/num_{kind}_{name}"] for name in names) == counts
    assert (metrics[TARGET_UPDATES], metrics["learners/last_target_update_ts"]) == (4, 240)
    # One at every fifth step from 20 on.
    assert metrics[UPDATES] == metrics["env_runners/weights_seq_no"] == 47
    assert metrics["learners/num_env_steps_trained_lifetime"] == 47 * 8
    network = 4 * 64 + 65 * 64 + 65 * 3
    assert metrics["learners/num_trainable_parameters"] == network
    assert metrics["learners/num_non_trainable_parameters"] == network


@pytest.mark.parametrize("n_envs", [1, 2])
def test_a_sample_counts_distinct_rows(train, n_envs):
    settings = ["buffer_size=4", "batch_size=200"]
    metrics = train("--n-envs", n_envs, settings=settings, algo="dqn")["metrics"]
    assert metrics["replay_buffer/num_env_steps_per_sample"] == 4
    assert metrics["replay_buffer/env_step_utilization"] == 4 / 200


@pytest.mark.parametrize(("length", "expected"), [(1, 1), (2, 1.5), (4, 2.25)])
def test_n_steps_stop_at_the_end_of_an_episode(train, length, expected):
    settings = ["n_steps=3", "batch_size=4000", "learning_starts=60"]
    metrics = train("--env-arg", f"length={length}", settings=settings, algo="dqn")["metrics"]
    assert metrics["replay_buffer/actual_n_step"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("algo", "setting", "target_updates"),
    [("sac", "tau=0.1", 30), ("td3", "policy_delay=3", 10), ("ddpg", "tau=0.1", 30)],
)
def test_actor_and_critic_are_one_update(cli, algo, setting, target_updates):
    metrics = cli.train(*CONTINUOUS, "--set", setting, algo=algo, steps=46, episodes=0)["metrics"]
    assert (metrics[UPDATES], metrics[TARGET_UPDATES]) == (30, target_updates)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.slow
def test_lifetime_counters_go_on_across_a_resume_and_not_across_a_fork(cli, train, algo):
    settings = ["buffer_size=100", "target_update_interval=50"] * (algo == "dqn")
    basics = {"settings": settings, "env": "toy_envs:Signalling", "algo": algo, "steps": 320}
    train("--env-arg", "at=160", **basics, status=130)
    resumed = cli.json("resume", "last")["metrics"]
    forked = cli.json("train", "sb3", "--from", "last")["metrics"]
    unbroken = train("--env-arg", "at=160", **basics)["metrics"]
    exact = [
        key
        for key in unbroken
        if key.endswith(("_lifetime", "weights_seq_no", "num_target_updates"))
        # These two depend on which rows were drawn.
        if "per_sample" not in key and "utilization" not in key
    ]
    assert len(exact) >= 5
    for other in (resumed, forked):
        assert {key: other[key] for key in exact} == {key: unbroken[key] for key in exact}


def test_episode_keys_are_over_the_last_hundred_episodes(cli, train):
    run = train("--env-arg", "length=2", env="toy_envs:GlobalDice", steps=320)
    recent = cli.rewards(run)[-100:]
    found = [run["metrics"][f"env_runners/episode_return_{k}"] for k in ("mean", "min", "max")]
    assert found == pytest.approx([sum(recent) / 100, min(recent), max(recent)])


@pytest.mark.slow
def test_reports_are_bounded_however_short_the_rollouts(cli, train):
    run = train(settings=["train_freq=1", "learning_starts=4990"], algo="dqn", steps=5001)
    series = cli.series(run)
    assert 400 < max(map(len, series.values())) <= 501
    assert sum(value for _, value in series["env_runners/num_env_steps_sampled"]) == 5001
    assert series["train/loss"][-1][0] == 5001


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.slow
def test_the_profile_adds_up_and_puts_time_where_it_went(cli, train, steady_timers, algo):
    flags = ["--env-arg", "sleep=0.004", "--connector", "toy_pieces.SlowEyes", "--eval-every", 64]
    run = train(*flags, algo=algo, steps=128, episodes=2)
    rows = [line.split(",") for line in cli.text("runs", "profile", "last", "--csv").split("\n")]
    seconds = {row[0].removeprefix("wall time/"): float(row[1]) for row in rows[1:-1]}
    calls = {row[0].removeprefix("wall time/"): row[3] for row in rows[1:-1]}
    parts = ["env", "connectors", "inference", "update", "evaluation", "checkpoints", "recording"]
    assert all(seconds[part] > 0 for part in parts)
    assert sum(seconds[part] for part in [*parts, "other"]) == pytest.approx(seconds["wall time"])
    assert (calls["env/step"], calls["env/reset"], calls["evaluation"]) == ("128", "13", "2")
    assert seconds["env/step"] >= 128 * 0.004
    assert seconds["connectors/SlowEyes"] >= 128 * 0.002
    assert seconds["evaluation"] >= 2 * 20 * 0.004
    assert seconds["other"] < seconds["wall time"] / 4
    # The parts are measured, not shared out: their sum is the wall time that the job saw.
    stored = get_run(run["id"])
    assert seconds["wall time"] == pytest.approx(stored.timers["wall"][0])
    assert seconds["wall time"] <= stored.ended_at - stored.created_at


def test_an_evaluation_has_a_profile_and_a_group_has_none(cli):
    cli.text(*quick())
    scored = cli.json("eval", "--from", "last")
    parts = cli.json("runs", "profile", scored["id"])["children"]
    assert [part["name"] for part in parts] == ["env", "inference", "other"]
    assert "no timings" in cli.refusal("runs", "profile", cli.json("runs", "new", "empty")["id"])
