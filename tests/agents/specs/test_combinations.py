"""Every pair of features either trains or evaluates, or is refused as the table says."""

import re
from itertools import combinations

import pytest
from helpers import QUICK, each

from agentctl.agents.specs import combinations as table

# What asks for each feature: an env, an algorithm, or flags.
ENVS = {table.SEVERAL_AGENTS: "game_envs:Relay", table.BATCH: "batch_envs:Walkers"}
ALGOS = {
    table.ON_POLICY: "ppo",
    table.OFF_POLICY: "dqn",
    table.STOCK_ONLY: "trpo",
    table.SUBCLASS: "own_logic.CountingDQN",
}
BUFFER_FLAGS = {
    table.BUFFER_CLASS: "--set replay_buffer_class=stable_baselines3.common.buffers.ReplayBuffer",
    table.SMALL_BUFFER: "--set optimize_memory_usage=true "
    "--set replay_buffer_kwargs.handle_timeout_termination=false",
    table.BY_EPISODE: "--set train_freq=(1,'episode')",
}
FLAGS = {
    table.WRAPPER: "--wrapper ClipReward(0,1)",
    table.RUNNERS: "--env-runners 1",
    table.OVERLAP: "--overlap",
    table.BY_ROLLOUT: "--normalize-every rollout --connector normalize",
    table.SUBPROCESS: "--subprocess",
    table.STOCK: "--engine stock",
    table.COMPILED_ENV: "--env-engine compiled",
    table.CALLBACK: "--callback own_logic.Quiet",
    table.PRIORITIZED: "--replay prioritized",
    **BUFFER_FLAGS,
}
EVALUATION_FLAGS = {
    table.EVAL_RUNNERS: "--env-runners 1",
    table.OUTPUTS["dataset"]: "--dataset demos",
    table.OUTPUTS["trace"]: "--trace steps.jsonl",
    table.OUTPUTS["video"]: "--video film.gif",
}
# The usual env of these pairs cannot be wrapped so, or filmed.
FILMED = table.OUTPUTS["video"]
OTHERWISE = {
    frozenset({table.SEVERAL_AGENTS, table.WRAPPER}): "game_envs:Relay --wrapper game_envs.Unpaid",
    frozenset({table.BATCH, FILMED}): "CartPole-v1 --vectorized --video film.gif",
}
IN_PROCESSES = {table.RUNNERS, table.SUBPROCESS, table.EVAL_RUNNERS, FILMED}


def reasons_for(features):
    return [why for pair, why in table.CONFLICTS.items() if features.issuperset(pair)]


def reason_given(cli, command):
    return re.fullmatch(r"error: Cannot combine .*?: (.*)\.\n", cli.refusal(*command))[1]


def pairs_of(*groups):
    for pair in map(frozenset, combinations([feature for group in groups for feature in group], 2)):
        # A command has one env and one algorithm, and an on-policy one has no buffer to set up.
        is_void = pair <= ENVS.keys() or pair <= ALGOS.keys()
        if not (
            is_void or (pair & {table.ON_POLICY, table.STOCK_ONLY} and pair & BUFFER_FLAGS.keys())
        ):
            marks = [pytest.mark.process] if pair & IN_PROCESSES else []
            yield pytest.param(pair, id=" + ".join(sorted(f.name for f in pair)), marks=marks)


def env_and_flags(pair, flags):
    env = next((ENVS[feature] for feature in pair & ENVS.keys()), "CartPole-v1")
    text = " ".join(flags[feature] for feature in pair & flags.keys())
    return OTHERWISE.get(pair, f"{env} {text}").split()


@pytest.mark.parametrize("pair", [*pairs_of(ENVS, ALGOS, FLAGS)])
def test_a_pair_trains_or_is_refused_with_its_reason(cli, pair):
    env, *flags = env_and_flags(pair, FLAGS)
    needs_buffer = pair & {table.PRIORITIZED, *BUFFER_FLAGS}
    algo = next((ALGOS[f] for f in pair & ALGOS.keys()), "dqn" if needs_buffer else "ppo")
    env = env if algo == "ppo" else env.replace("Relay", "Nim")
    settings = each("--set", QUICK.get(algo, QUICK["dqn"]))
    command = ["train", "sb3", env, "--algo", algo, "--preset", "none", "--n-envs", 1, *settings]
    command += ["--steps", 64, "--eval-episodes", 0, "--seed", 0, *flags]
    if reasons := reasons_for(
        pair | {table.ON_POLICY if algo in ("ppo", "trpo") else table.OFF_POLICY}
    ):
        assert reason_given(cli, command) in reasons
    else:
        assert cli.json(*command)["metrics"]["learners/num_grad_updates_lifetime"] > 0


@pytest.mark.parametrize("pair", [*pairs_of(ENVS, EVALUATION_FLAGS)])
def test_a_pair_evaluates_or_is_refused_with_its_reason(cli, pair):
    command = ["eval", "--baseline", "random", "--episodes", 1]
    command += ["--env", *env_and_flags(pair, EVALUATION_FLAGS)]
    if reasons := reasons_for(pair):
        assert reason_given(cli, command) in reasons
    else:
        assert cli.json(*command)["status"] == "finished"


@pytest.mark.parametrize(
    ("feature", "flags"),
    [(table.STOCK, ["--engine", "stock"]), (table.SEVERAL_AGENTS, ["--env", "game_envs:Relay"])],
)
def test_offline_training_is_refused_with_its_reason(cli, feature, flags):
    cli.json("eval", "--baseline", "random", "--env", "CartPole-v1", "--dataset", "demos")
    refusal = cli.refusal("train", "offline", "demos", *flags)
    assert table.CONFLICTS[table.OFFLINE, feature] in refusal


def test_an_env_that_normalizes_is_evaluated_but_not_trained_on(cli):
    flags = "CartPole-v1", "--wrapper", "NormalizeObservation"
    reason = table.CONFLICTS[table.NORMALIZING_ENV, table.TRAINING]
    assert reason_given(cli, ["train", "sb3", *flags]) == reason
    run = cli.json("eval", "--baseline", "random", "--episodes", 1, "--env", *flags)
    assert run["status"] == "finished"


@pytest.mark.parametrize(
    ("feature", "baseline", "other"),
    [
        (table.GREEDY, "greedy", table.SEVERAL_AGENTS),
        (table.TAKES_ENV, "own_rules.by_env", table.BATCH),
    ],
)
def test_a_baseline_is_refused_with_its_reason(cli, feature, baseline, other):
    command = ["eval", "--baseline", baseline, "--env", *ENVS[other].split()]
    assert reason_given(cli, command) == table.CONFLICTS[feature, other]


@pytest.mark.parametrize("output", table.OUTPUTS.values(), ids=table.OUTPUTS)
def test_an_output_of_many_evaluations_is_refused_with_its_reason(cli, output):
    command = ["eval", "--baseline", "random", "--env", "Pendulum-v1", "--grid", "env_args.g=5,9"]
    reason = reason_given(cli, [*command, *EVALUATION_FLAGS[output].split()])
    assert reason == table.CONFLICTS[output, table.MANY_EVALUATIONS]


def test_every_feature_of_the_table_is_tried():
    tried = {*ENVS, *ALGOS, *FLAGS, *EVALUATION_FLAGS, table.OFFLINE, table.MANY_EVALUATIONS}
    tried |= {table.NORMALIZING_ENV, table.TRAINING, table.GREEDY, table.TAKES_ENV}
    assert {feature for pair in table.CONFLICTS for feature in pair} == tried
