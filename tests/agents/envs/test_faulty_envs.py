"""Envs that will not close, or that show NaN."""

import threading
from pathlib import Path

import pytest
from helpers import quick, stopping_at

from agentctl import api
from agentctl.agents.envs import shutdown as env_closing


@pytest.mark.parametrize(
    ("how", "said"), [("hangs", "given up"), ("raises", "is gone"), ("exits", "SystemExit")]
)
def test_an_env_that_will_not_close_costs_a_warning(cli, monkeypatch, how, said):
    monkeypatch.setattr(env_closing, "CLOSE_SECONDS", 0.2)
    monkeypatch.setattr(env_closing, "_hung", set())
    outcome = cli.run(*quick("toy_envs:Stubborn"), "--env-arg", f"how={how}", "--eval-every", 32)
    assert (outcome.status, said in outcome.err) == (0, True)
    assert [(run["status"], run["reward"]) for run in cli.json("runs", "list")] == [
        ("finished", 10)
    ] * 2


@pytest.mark.filterwarnings("ignore:.*given up")
def test_a_hang_on_close_is_given_up_outside_the_main_thread_too(monkeypatch):
    monkeypatch.setattr(env_closing, "CLOSE_SECONDS", 0.1)
    monkeypatch.setattr(env_closing, "_hung", set())
    settings = {"baseline": "random", "env": "toy_envs:Stubborn", "env_args": {"how": "hangs"}}
    thread = threading.Thread(target=api.evaluate, kwargs=settings | {"episodes": 1}, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()
    assert api.get_run("last").reward == 10


def test_an_evaluation_says_that_the_policy_was_shown_nan(cli):
    run = cli.train()
    assert run["evaluation"]["notes"] == []
    (note,) = cli.json("eval", "--from", run["id"], "--env", "toy_envs:Blind")["notes"]
    assert "Observations held NaN" in note


def test_a_generator_without_a_state_does_not_stop_a_training(cli):
    Path("entropy.py").write_text(
        "import random, gymnasium\n"
        "from mpe2 import simple_v3\n"
        "def with_entropy(env):\n"
        "    env.unwrapped.entropy = random.SystemRandom()\n"
        "    env.unwrapped.more = [random.SystemRandom()]\n"
        "    return env\n"
        "def one(): return with_entropy(gymnasium.make('CartPole-v1'))\n"
        "def several(): return with_entropy(simple_v3.env())\n"
    )
    for env in "entropy:one", "entropy:several":
        with stopping_at(32):
            cli.json(*quick(env), status=130)
        resumed = cli.json("resume", "last")
        assert resumed["metrics"]["training_step_count"] == 64
        assert ".entropy" in resumed["notes"][0]
