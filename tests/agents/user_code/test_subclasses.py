"""A subclass trains as in a plain script, and acting needs none of training's functions."""

import sys
from pathlib import Path

import pytest
from helpers import quick
from own_project import edit, forget_project, write

from agentctl import api

pytestmark = pytest.mark.slow

ALGORITHMS = """\
from stable_baselines3 import PPO
from torch import nn

def falling(remaining):
    return remaining / 100

class Choosy(PPO):
    def __init__(self, policy, env, **kwargs):
        kwargs.setdefault("gamma", 0.5)
        kwargs.setdefault("policy_kwargs", {"net_arch": [4], "activation_fn": nn.ReLU})
        kwargs["vf_coef"] = 0.25
        kwargs["gae_lambda"] = kwargs.get("gae_lambda", 1.0) / 2
        super().__init__(policy, env, ent_coef=0.125, **kwargs)

class Scheduled(PPO):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **{"learning_rate": falling, **kwargs})

    def predict(self, *args, **kwargs):
        return super().predict(*args, **kwargs)
"""


@pytest.fixture(autouse=True)
def module():
    write("shaping.py", ALGORITHMS)
    yield
    forget_project()


def test_a_subclass_keeps_its_own_choices_and_the_spec_has_them(cli):
    run = cli.train("--algo", "shaping.Choosy")
    recorded = run["spec"]["agent"]["hyperparameters"]
    chosen = {"gamma": 0.5, "vf_coef": 0.25, "gae_lambda": 0.5, "ent_coef": 0.125}
    assert {name: recorded[name] for name in chosen} == chosen
    assert (recorded["policy_kwargs"]["net_arch"], run["notes"]) == ([4], [])
    assert cli.json("rerun", run["id"])["rerun"]["same_weights"]
    other = cli.train("--algo", "shaping.Choosy", "--set", "gamma=0.99", "--set", "vf_coef=1")
    assert other["spec"]["agent"]["hyperparameters"]["gamma"] == 0.99
    (note,) = other["notes"]
    assert "the spec has: vf_coef is 0.25, not 1" in note


def test_what_no_spec_or_evaluation_can_follow_gets_a_note(cli):
    on_values, on_predict = cli.train("--algo", "shaping.Scheduled")["notes"]
    assert "learning_rate is a schedule, not 0.0003" in on_values
    assert "never call shaping.Scheduled.predict" in on_predict


def test_acting_needs_no_schedule(cli):
    schedules = [f"--set={name}=fn(shaping.falling)" for name in ("learning_rate", "clip_range")]
    run = cli.train(*schedules)
    assert "shaping.py" in run["code"]
    Path("shaping.py").unlink()
    del sys.modules["shaping"]
    assert cli.json("eval", "--from", run["id"])["reward"] == run["reward"]
    with pytest.warns(UserWarning, match="shaping.py"):
        api.load_policy(run["id"])


def test_a_predict_that_changes_the_actions_is_refused(cli):
    edit(
        "shaping.py",
        "return super().predict(*args, **kwargs)",
        "return 1 - super().predict(*args, **kwargs)[0], None",
    )
    assert "predict changes the policy's actions" in cli.refusal(
        *quick(), "--algo", "shaping.Scheduled"
    )
