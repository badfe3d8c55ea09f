"""What `check ENV` finds by playing."""

import shlex
from pathlib import Path

import pytest
from mistakes import BASES, ENV_CASES, planted

from agentctl import api

pytestmark = pytest.mark.usefixtures("quick_checks")
ODD = """
import numpy as np
from gymnasium import spaces
from mistakes import Tank

class Timed(Tank):
    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.steps += 1
        observation, reward, *_ = super().step(action)
        return self.seen(observation), reward, False, self.steps == 10, {}

    def seen(self, observation):
        return observation

class Longer(Timed):
    action_space = spaces.Box(0, 500, (1,))

    def seen(self, observation):
        return np.append(observation, np.float32(0))

class Raising(Timed):
    def seen(self, observation):
        if self.steps == 3:
            raise KeyError("[red]price[/red]")
        return observation

class Unbounded(Timed):
    action_space = spaces.Box(-np.inf, np.inf, (1,))

class OwnGenerator(Timed):
    def reset(self, *, seed=None, options=None):
        self.np_random  # Gymnasium makes one, which this env never seeds or uses.
        self.steps, (self.level, self.demand) = 0, np.random.default_rng(seed).uniform(-1, 1, 2)
        return np.float32([self.level, self.demand]), {}

class Reseeding(Timed):
    def reset(self, *, seed=None, options=None):
        np.random.seed(0)
        return super().reset(seed=seed)

class FixedStart(Timed):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.demand = np.random.default_rng(7).uniform(-1, 1, 2)
        return np.float32([self.level, self.demand]), {}

class FixedMap(FixedStart):
    def step(self, action):
        return super().step(action + self.np_random.normal())

class PaidAtTheEnd(Timed):
    def step(self, action):
        self.steps, self.level = self.steps + 1, self.level + action[0]
        is_over = self.steps == 600
        return np.float32([self.steps / 600, 0]), self.level * is_over, is_over, False, {}

class Ragged(Timed):
    def seen(self, observation):
        return [observation[0], observation[1:]]

class Worded(Timed):
    def seen(self, observation):
        return "low"

class Locked(Timed):
    action_space = spaces.Discrete(2)

    def __init__(self, api_key):
        self.key = api_key

    def action_masks(self):
        raise PermissionError(f"{self.key} was refused")

class Mixed(Timed):
    action_space = spaces.Dict({"on": spaces.Discrete(2), "flow": spaces.Box(0, 500, (1,))})

    def step(self, action):
        return super().step(action["on"] * action["flow"] / 500)
"""


def codes(report):
    return [finding["code"] for finding in report["findings"]]


@pytest.fixture
def odd():
    Path("odd.py").write_text(ODD)


@pytest.mark.parametrize(("code", "settings"), ENV_CASES)
@pytest.mark.slow
def test_a_planted_mistake_comes_first(code, settings):
    assert codes(api.check(**settings))[0] == code


@pytest.mark.parametrize(
    "settings",
    [
        *map(planted, BASES),
        {"env": "MountainCar-v0", "preset": "none"},
        {"env": "Blackjack-v1", "connectors": ["flatten"]},
        # Their ends are terminal, and their observations tell the time.
        {"env": "mistakes:Savings"},
        {"env": "classic/tictactoe-v3"},
        {"env": "CartPole-v1", "vectorized": True},
    ],
)
@pytest.mark.slow
def test_a_sound_env_has_no_findings(settings, monkeypatch):
    if settings["env"] == "MountainCar-v0":
        # Its reward is constant until the goal, which only long play comes upon.
        monkeypatch.setattr("agentctl.agents.checks.exploration.MAX_STEPS", 30_000)
    assert api.check(**settings)["findings"] == []


@pytest.mark.parametrize(
    "settings",
    [
        planted("cart", "scaled", 2000),
        planted("tank", "actions", (0, 500)),
        planted("tank", "rewards", 1e6),
        planted("tank", "endless"),
    ],
)
@pytest.mark.slow
def test_the_flags_of_a_finding_make_it_go_away(cli, settings):
    given = [f"--env-arg={key}={value}" for key, value in settings["env_args"].items()]
    (finding,) = cli.json("check", "mistakes:Planted", *given, status=1)["findings"]
    assert "no findings" in cli.text("check", "mistakes:Planted", *given, *finding["flags"])
    assert not Path(".agentctl").exists()


def test_the_evidence_is_in_the_envs_numbers_and_the_flags_keep_the_other_connectors(cli):
    given = ["--env-arg=base=tank", "--env-arg=mistake=actions", "--env-arg=size=(18,26)"]
    outcome = cli.run("check", "mistakes:Planted", *given, "--connector", "frame_stack(2)")
    assert outcome.status == 1
    assert "action[0] runs from 18 to 26." in outcome.out
    flags = ["--connector", "frame_stack(2)", "--connector", "rescale_actions"]
    assert f"\n  {shlex.join(flags)}\n" in outcome.out


def test_an_algorithm_that_scales_its_own_actions_is_not_blamed():
    assert codes(api.check(**planted("tank", "actions", (0, 500), algo="sac"))) == []


def test_gymnasiums_warnings_are_one_finding(cli):
    given = ["--env-arg=base=cart", "--env-arg=mistake=float64"]
    outcome = cli.run("check", "mistakes:Planted", *given)
    assert outcome.out.count("float64") == 1
    assert (outcome.status, outcome.err) == (1, "")


def test_a_fault_that_training_would_fail_on_ranks_first(odd):
    report = api.check("odd:Longer")
    assert codes(report) == ["outside_space", "action_scale"]
    assert "the shape (3,), and its space (2,)" in report["findings"][0]["evidence"]


def test_a_seed_counts_by_what_it_does(odd):
    assert codes(api.check("odd:OwnGenerator")) == []
    assert codes(api.check("odd:FixedStart")) == ["seed_ignored"]
    assert codes(api.check("odd:Reseeding")) == ["seed_ignored"]


def test_a_part_of_a_mixed_action_is_named(odd):
    (finding,) = api.check("odd:Mixed")["findings"]
    assert finding["evidence"].startswith("action['flow'][0] runs from 0 to 500.")


def test_an_env_that_train_refuses_is_still_checked(odd):
    assert codes(api.check("odd:Unbounded")) == ["action_scale"]
    (finding,) = api.check("Blackjack-v1", preset="none")["findings"]
    assert finding["code"] == "cannot_train" and "flatten" in finding["advice"]
    assert codes(api.check("odd:Timed", set={"gamma": "high"})) == ["cannot_train"]


@pytest.mark.parametrize("env", ["Ragged", "Worded"])
def test_an_observation_that_is_no_array_is_outside_its_space(odd, env):
    assert codes(api.check(f"odd:{env}")) == ["outside_space"]


@pytest.mark.parametrize("env", ["FixedMap", "PaidAtTheEnd"])
def test_what_only_looks_like_a_mistake_is_none(odd, env):
    assert codes(api.check(f"odd:{env}")) == []


def test_a_slow_env_is_played_only_for_its_time(odd, monkeypatch):
    monkeypatch.setattr("agentctl.agents.checks.exploration.SECONDS", 0)
    report = api.check("odd:Timed")
    assert (report["step_count"], report["findings"]) == (1, [])
    assert ["slow" in note for note in report["notes"]] == [True, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name an env or a run"),
        ("CartPole-v1 --seeds 2", "--seeds is for the runs of --try"),
        ("CartPole-v1 --try --max-time soon", "--max-time"),
        ("CartPole-v1 --code stored", "Add --from RUN"),
        ("odd:Raising", "failed in step 3 after reset(seed=100), on the action ["),
        ("--from last --connector normalize", "Drop --connector"),
        ("odd:Locked --env-arg api_key=Zq7-made-up", "$AGENTCTL_SECRET_API_KEY was refused"),
        ("odd:Raising", "KeyError: '[red]price[/red]'"),
    ],
)
def test_bad_input_is_refused(cli, odd, words, message):
    assert message in cli.refusal("check", *words.split())
