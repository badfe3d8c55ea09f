"""What a training ends with, and what `check --from` finds in a run."""

import warnings
from pathlib import Path

import httpx
import pytest
from helpers import sql, stopping_at
from mistakes import planted

from agentctl import api

pytestmark = [pytest.mark.usefixtures("quick_checks"), pytest.mark.slow]
SMALL = {"n_steps": 256, "n_epochs": 4, "policy_kwargs.net_arch": [16]}
DRAFT = planted("tank", "rewards", 1e6, steps=4_000)
DRAFT_FLAGS = [f"--env-arg={key}={value}" for key, value in DRAFT["env_args"].items()]
DRAFT_FLAGS += ["--steps=4000", "--set=n_steps=256", "--set=n_epochs=2", "--eval-episodes=3"]
OF_DRAFT = ["reward_scale", "updates_too_small", "value_not_learning", "no_better_than_random"]


def train(settings, steps=6_000, **values):
    own = {"steps": steps, "set": SMALL | values, "seed": 0, "eval_episodes": 5}
    return api.train(**settings | own, env_engine="python")


def codes(findings):
    return [finding["code"] for finding in findings]


@pytest.mark.parametrize(
    ("code", "settings", "values", "flags"),
    [
        ("no_better_than_random", planted("tank"), {"learning_rate": 0.0}, []),
        ("no_better_than_constant", {"env": "mistakes:Savings"}, {"learning_rate": 3e-3}, []),
        (
            "policy_collapsed",
            planted("tank"),
            {"policy_kwargs.log_std_init": -7},
            ["--set", "policy_kwargs.log_std_init=0"],
        ),
        (
            "updates_too_small",
            planted("cart"),
            {"learning_rate": 1e-7},
            ["--set", "learning_rate=0.0003"],
        ),
        (
            "updates_unstable",
            planted("cart"),
            {"learning_rate": 0.5},
            ["--set", "learning_rate=0.0003"],
        ),
        ("value_not_learning", planted("tank"), {"vf_coef": 0}, ["--set", "vf_coef=0.5"]),
        ("horizon_too_short", {"env": "mistakes:Savings"}, {"gamma": 0.6}, ["--set", "gamma=0.99"]),
        ("ending_early_pays", planted("cart", "rewards", -1), {"learning_rate": 3e-3}, []),
        (
            "overfits",
            {"env": "mistakes:Market", "env_args": {"days": 20}, "eval_env_args": {"year": 3}},
            {"learning_rate": 1e-2, "gamma": 0},
            [],
        ),
    ],
)
def test_a_planted_mistake_is_named_with_its_flags(code, settings, values, flags):
    report = api.check(from_run=(run := train(settings, **values)))
    assert report["run"] == run.id
    assert {own["code"]: own["flags"] for own in report["findings"]}.get(code) == flags
    assert api.list_runs(limit=1)[0].id == run.evaluation.id


def test_a_training_that_is_still_improving_is_told_so_only_when_asked():
    run = api.train(**planted("cart", steps=12_000), seed=0, eval_episodes=5)
    (finding,) = api.check(from_run=run)["findings"]
    assert (finding["code"], finding["flags"]) == ("still_improving", ["--steps", "24000"])
    assert api.findings(run) == []


def test_a_training_that_goes_well_says_nothing(cli):
    text = cli.text("train", "sb3", "CartPole-v1", "--seed=1", "--eval-every=0")
    assert text.splitlines()[-1].startswith("next")
    assert cli.json("runs", "show", "last")["reward"] == 500
    assert cli.json("check", "--from", "last")["findings"] == api.findings("last") == []


def test_a_bad_training_has_its_findings_everywhere(cli, serve):
    text = cli.text("train", "sb3", "mistakes:Planted", *DRAFT_FLAGS, "--seed=0", "--name=draft")
    run = api.get_run("draft")
    assert [code for code in OF_DRAFT if f"\n{code}\n" in text] == OF_DRAFT[:3]
    assert text.count("--connector scale_reward") == 1
    assert text.endswith(f"agentctl check --from {run.short_id} --try\n")
    assert codes(findings := api.findings(run)) == OF_DRAFT
    assert cli.json("runs", "show", "draft")["findings"] == findings
    assert "\nreward_scale\n" in cli.text("runs", "show", "draft")
    url = serve()
    assert httpx.get(f"{url}/api/v1/runs/{run.id}/").json()["findings"] == findings
    assert "<code>--connector scale_reward</code>" in httpx.get(f"{url}/runs/{run.id}").text


def test_the_records_tell_the_scale_of_observations_and_actions():
    for code, settings in (
        ("observation_scale", planted("tank", "shifted", 5000)),
        ("action_scale", planted("tank", "actions", (0, 500))),
    ):
        assert codes(api.findings(train(settings, 4_000, learning_rate=0.0)))[0] == code


def test_a_resumed_training_is_judged_as_a_whole(cli):
    with stopping_at(3_500):
        stopped = cli.json("train", "sb3", "mistakes:Planted", *DRAFT_FLAGS, "--seed=0", status=130)
    assert stopped["findings"] == []
    resumed = cli.json("resume", "last")
    assert codes(resumed["findings"]) == OF_DRAFT
    assert api.check(from_run=stopped["id"])["run"] == resumed["id"]


def test_a_failed_run_is_checked_without_a_checkpoint():
    with pytest.raises(api.RunFailed) as failure:
        train(planted("tank", "nan_reward", 50))
    assert codes(api.findings(failure.value.run)) == ["not_finite"]
    report = api.check(from_run="last")
    assert "50 steps after reset" in report["findings"][0]["evidence"]
    assert "no checkpoint" in report["notes"][0]


def test_a_time_limit_that_only_the_policy_reaches_is_found():
    settings = planted("cart", "late_terminal")
    assert api.check(**settings)["findings"] == []
    run = train(settings, 15_000, learning_rate=3e-3)
    assert "time_limit_as_terminal" in codes(api.check(from_run=run)["findings"])


def test_an_imported_run_has_its_findings_and_is_played_only_with_trust(cli):
    run = train(DRAFT, 4_000)
    cli.json("export", run.id, "-o", "bundle.zip")
    cli.json("import", "bundle.zip", "--store", "other")
    assert api.findings(run.id, store="other") == api.findings(run) != []
    with pytest.raises(api.InputError, match="--trust"):
        api.check(from_run=run.id, store="other")
    assert api.check(from_run=run.id, store="other", trust=True)["step_count"]


def test_the_records_are_still_told_if_the_env_fails_in_play():
    run = train(DRAFT, 4_000)
    report = api.check(from_run=run, env_args={"mistake": "scaled", "size": "large"})
    assert report["findings"] == api.findings(run) != []
    assert "failed in reset(seed=100)" in report["notes"][0]


def test_the_shortest_way_to_a_goal_is_no_failure():
    Path("corridor.py").write_text(
        "import gymnasium as gym\n"
        "class Corridor(gym.Env):\n"
        "    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None):\n"
        "        self.place = self.steps = 0\n"
        "        return 0, {}\n"
        "    def step(self, action):\n"
        "        self.place, self.steps = max(self.place + 2 * action - 1, 0), self.steps + 1\n"
        "        return self.place, -1.0, self.place == 6, self.steps == 50, {}\n"
    )
    run = train({"env": "corridor:Corridor"}, learning_rate=1e-2)
    assert run.reward == -6
    assert codes(api.check(from_run=run)["findings"]) == ["no_better_than_constant"]


def test_a_run_without_a_training_is_refused(cli):
    baseline = cli.json("eval", "--baseline", "random", "--env", "CartPole-v1", "--episodes", 1)
    assert "no training" in cli.refusal("check", "--from", baseline["id"])


@pytest.mark.process
def test_a_script_ends_with_its_findings_on_stderr(cli):
    Path("train.py").write_text(
        "from mistakes import Planted\nfrom stable_baselines3 import PPO\n"
        "PPO('MlpPolicy', Planted('tank', 'rewards', 1e6), n_steps=512, n_epochs=1).learn(2048)\n"
    )
    out, err = cli.start("run", "train.py").communicate(timeout=120)
    assert (out, "\nreward_scale\n" in err) == ("", True)


@pytest.mark.parametrize("flags", [[], pytest.param(["--seeds=2"], marks=pytest.mark.process)])
def test_gymnasiums_warnings_about_an_observation_are_one_line(cli, flags):
    given = ["--env-arg=base=cart", "--env-arg=mistake=float64", "--steps=64", "--set=n_steps=64"]
    with warnings.catch_warnings(action="always"):
        err = cli.run("train", "sb3", "mistakes:Planted", *given, *flags).err
    assert err.count("observation_space") == 1
    assert "The obs returned" not in err


def test_rewards_whose_sum_would_overflow_do_not_break_a_listing(cli, store):
    run = train(DRAFT, 4_000)
    sql(store, "UPDATE episode SET reward = 1.7e308")
    assert "no_better_than_random" not in codes(cli.json("runs", "show", run.id)["findings"])


@pytest.mark.process
def test_a_search_of_a_required_env_argument_is_checked_by_its_winner():
    Path("paid.py").write_text(
        "import gymnasium as gym\n"
        "class Paid(gym.Env):\n"
        "    observation_space = action_space = gym.spaces.Discrete(2)\n"
        "    def __init__(self, pay): self.pay = pay\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, float(self.pay), True, False, {}\n"
    )
    tiny = {"algo": "a2c", "steps": 10, "eval_episodes": 1, "jobs": 1}
    space = {"env_args.pay": "uniform(0, 1)"}
    search = api.tune("paid:Paid", trials=2, seeds=1, space=space, metric="mean_reward:min", **tiny)
    low, high = sorted({run.reward for run in api.list_runs(type="learn")})
    checked = api.get_run(api.check(from_run=search)["run"])
    assert checked.reward == low < high and checked.outer_run != search.id


def test_the_api_refuses_what_only_a_trial_uses():
    with pytest.raises(api.InputError, match="seeds is for the runs of a trial"):
        api.check("CartPole-v1", seeds=range(3))
    with pytest.raises(api.InputError, match="Name an env or a run"):
        api.check()
