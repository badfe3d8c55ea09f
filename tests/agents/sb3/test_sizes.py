"""Absurd sizes get an answer before they take the time or the memory that they ask for."""

import json
import time

import pytest
from helpers import quick, sql

from agentctl.agents.sb3.machine import sizes
from agentctl.experiments import designs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def within_seconds(monkeypatch):
    monkeypatch.setattr(sizes, "memory_bytes", lambda: 16 * 10**9)
    began = time.process_time()
    yield
    assert time.process_time() - began < 10


@pytest.mark.parametrize(("algo", "env"), [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_a_dry_run_fills_no_large_layer(cli, algo, env):
    wide = "--set", "policy_kwargs.net_arch=[10000,10000]"
    spec = cli.json(*quick(env, algo), *wide, "--dry-run")["spec"]
    assert spec["agent"]["hyperparameters"]["policy_kwargs"]["net_arch"] == [10000, 10000]


@pytest.mark.parametrize(
    ("algo", "setting", "expected"),
    [
        ("dqn", "batch_size=1e10", "batch_size is 10,000,000,000, which takes at least"),
        ("qrdqn", "batch_size=1e8", "batch_size is 100,000,000"),
        ("ppo", "n_steps=6e8", "n_steps times n_envs is 600,000,000"),
        (
            "ppo",
            "policy_kwargs.net_arch=[40000,40000]",
            "too many to train in this machine's 16 GB",
        ),
    ],
)
def test_what_no_memory_holds_is_refused(cli, algo, setting, expected):
    message = cli.refusal(*quick("CartPole-v1", algo), "--set", setting)
    # A small machine refuses even the untouched pages.
    assert expected in message or "allocate" in message


@pytest.mark.parametrize("widths", [[20000, 20000], [1] * 30_000], ids=["wide", "deep"])
def test_a_spec_cannot_make_a_small_checkpoint_build_a_huge_network(cli, store, widths):
    run = cli.train("--engine", "stock", steps=32, episodes=0)
    run["spec"]["agent"]["hyperparameters"]["policy_kwargs"]["net_arch"] = widths
    sql(store, f"UPDATE run SET spec = '{json.dumps(run['spec'])}'")
    assert "far larger than the checkpoint's" in cli.refusal("eval", "--from", "last")


def test_a_replay_buffer_is_refused_if_the_run_would_fill_more_than_the_memory(cli):
    arguments = *quick("CartPole-v1", "dqn", steps="1e9"), "--dry-run", "--set"
    message = cli.refusal(*arguments, "buffer_size=4e8")
    assert "400,000,000 transitions takes 19 GB, and there are 16 GB" in message
    assert cli.json(*arguments, message.split()[-1].rstrip("."))["spec"]["steps"] == 10**9


def test_a_replay_buffer_that_cannot_even_be_reserved_names_the_size_that_the_run_needs(cli):
    message = cli.refusal(*quick("CartPole-v1", "dqn", steps=500), "--set", "buffer_size=1e15")
    assert "--set buffer_size=500." in message and "MemoryError" not in message


@pytest.mark.parametrize("env", ["CartPole-v1", "classic/tictactoe-v3"])
def test_a_budget_under_learning_starts_is_said_before_the_run(cli, env):
    for steps, is_said in ((16, True), (17, False)):
        outcome = cli.run(*quick(env, "dqn", steps=steps), "--dry-run")
        assert (outcome.status, "No update will be made" in outcome.err) == (0, is_said)


def grid(*counts):
    keys = "n_steps", "batch_size"
    values = (",".join(map(str, range(11, 11 + count))) for count in counts)
    flags = [f"--grid={key}={text}" for key, text in zip(keys, values, strict=True)]
    return ["sweep", "sb3", "CartPole-v1", "--preset=none", "--dry-run", *flags]


def test_a_bad_value_at_the_end_of_a_huge_grid_is_found_before_the_rest_is_resolved(
    cli, monkeypatch
):
    planned, plan = [], designs.Request.plan
    monkeypatch.setattr(designs.Request, "plan", lambda *a: planned.append(1) or plan(*a))
    sevens = [f"--grid={key}=0.1,0.2,0.3,0.4,0.5,0.6,0.7" for key in ("gae_lambda", "vf_coef")]
    *flags, n_steps, batch_size = grid(7, 7)
    outcome = cli.run(
        *flags, "--grid=gamma=0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,2", *sevens, n_steps, batch_size
    )
    assert outcome.err.startswith("Checking 21,609 settings before the first run. That takes min")
    assert outcome.status == 2 and "gamma must be from 0 to 1" in outcome.err
    assert len(planned) == 33


def test_a_large_grid_says_so_builds_each_value_and_warns_once(cli, monkeypatch):
    monkeypatch.setattr(designs, "MAX_BUILT_IN_FULL", 8)
    monkeypatch.setattr(designs, "MAX_CHECKED_IN_SILENCE", 8)
    built, check = [], designs.check
    monkeypatch.setattr(designs, "check", lambda *a, **k: built.append(check(*a, **k)))
    outcome = cli.run(*grid(3, 4))
    assert outcome.status == 0 and outcome.err.startswith("Checking 12 settings")
    assert (len(built), outcome.err.count("mini-batch size of")) == (6, 1)
    *flags, last = grid(3, 4)
    assert "batch_size=1: ppo refuses" in cli.run(*flags, f"{last},1").err
