"""A training is judged on a validation env and a test env, and says which score is of which."""

from pathlib import Path

import pytest
from helpers import quick, same_weights, weights

from agentctl import api

LEVEL = "judged_envs:Level"
THREE = ("--env-arg", "level=1", "--eval-env-arg", "level=2", "--test-env-arg", "level=3")
CURVE = "evaluation/env_runners/episode_return_mean"


def curve(run):
    return {value for _, value in api.series(run["id"], CURVE)}


def rewards(run):
    return run["training_reward"], *curve(run), run["reward"]


def test_each_score_is_of_its_own_env(cli):
    run = cli.train(*THREE, "--eval-every", 32, "--name", "agent", env=LEVEL)
    assert rewards(run) == (2, 4, 6)
    assert run["evaluation_env"] == {
        "id": LEVEL,
        "args": {"level": 3},
        "wrappers": [],
        "role": "test",
    }
    best = run["best_evaluation"]
    assert (best["input_checkpoint"], best["reward"]) == ("best", 6)
    assert api.get_run("agent").best_evaluation.id == best["id"]
    shown = cli.text("runs", "show", "agent")
    assert all(words in shown for words in ("test of best", "Level (level=2)", "on the test env"))
    assert "level=3" in cli.text("runs", "list", "--type", "learn")

    again = cli.json("eval", "--from", "agent", "--episodes", 2)
    baseline = ("--baseline", "random", "--env", LEVEL, "--env-arg", "level=3")
    rule = cli.json("eval", *baseline, "--episodes", 2, "--name", "rule")
    direct = cli.train("--env-arg", "level=3", "--name", "direct", env=LEVEL)["evaluation"]
    protocols = {each["protocol_id"] for each in (run["evaluation"], best, again, rule, direct)}
    assert len(protocols) == 1
    trained_on = {(row["name"], row["trained_on"]) for row in cli.json("leaderboard")}
    assert trained_on == {("agent", "level=1"), ("direct", None), ("rule", None)}
    assert "trained on" in cli.text("compare", "agent", "direct", "rule")


def test_the_pages_name_the_env_of_each_score(cli, serve):
    import httpx

    run, url = cli.train(*THREE, "--eval-every", 32, env=LEVEL), serve().rstrip("/")
    page = httpx.get(f"{url}/runs/{run['id']}", trust_env=False).text
    assert all(words in page for words in ("test of best", f"Validation env: {LEVEL} (level=2)"))
    assert "scored on" in httpx.get(f"{url}/runs", trust_env=False).text
    assert "trained on" in httpx.get(url, trust_env=False).text


def test_batches_games_and_datasets_have_them_too(cli):
    limits = ("--eval-env-arg", "max_episode_steps=2", "--test-env-arg", "max_episode_steps=3")
    batch = cli.train(*limits, "--vectorized", "--eval-every", 32, env="CartPole-v1")
    cli.json("eval", "--from", batch["id"], "--no-vectorized", "--dataset", "demos")
    budget = ("--steps", 4, "--eval-every", 2, "--eval-episodes", 2)
    clone = cli.json("train", "offline", "demos", *limits, *budget)
    assert rewards(batch)[1:] == rewards(clone)[1:] == (2, 3)
    spread = "mpe2:mpe/simple_spread-v4"
    game = cli.train("--test-env-arg", "max_cycles=3", env=spread)
    assert game["evaluation"]["metrics"]["step_count"] == 2 * 3
    assert "agent_2, agent_3" in cli.refusal(*quick(spread), "--eval-env-arg", "N=4")


def test_wrappers_reach_only_their_own_envs(cli):
    paid = "judged_envs.Paid({})".format
    flags = ("--wrapper", paid(1), "--train-wrapper", paid(10), "--eval-wrapper", paid(100))
    run = cli.train(*flags, "--eval-every", 32, env=LEVEL)
    assert rewards(run) == (24, 204, 204)
    child = cli.json("train", "sb3", "--from", run["id"], "--eval-wrapper", "none")
    assert rewards(child) == (24, 4, 4)


def test_a_test_env_changes_neither_the_weights_nor_the_setting(cli):
    plain = cli.train("--eval-every", 32, env=LEVEL)
    tested = cli.train("--eval-every", 32, "--test-env-arg", "level=3", env=LEVEL)
    assert "other_envs" not in plain["spec"]
    assert same_weights(weights(plain), weights(tested))
    assert plain["setting_id"] == tested["setting_id"]
    assert rewards(tested) == (2, 2, 6)


def test_stop_at_goes_by_validation(cli):
    def steps(bound):
        flags = (*THREE, "--eval-every", 32, "--stop-at", f"mean_reward>={bound}")
        return cli.train(*flags, env=LEVEL)["metrics"]["step_count"]

    assert (steps(4), steps(5)) == (32, 64)


def test_each_env_has_its_own_time_limit(cli):
    limits = ("--eval-env-arg", "max_episode_steps=3", "--test-env-arg", "max_episode_steps=7")
    run = cli.train(*limits, "--env-arg", "length=99", "--eval-every", 32, env=LEVEL)
    assert (*curve(run), run["reward"]) == (3, 7)
    assert cli.json("eval", "--from", run["id"])["reward"] == 7
    capped = cli.json("train", "sb3", "--from", run["id"], "--eval-max-steps", 3)
    assert capped["reward"] == cli.json("eval", "--from", capped["id"])["reward"] == 3


def test_unset_gives_the_envs_default(cli):
    run = cli.train("--env-arg", "level=5", "--eval-env-arg", "level=unset", env=LEVEL)
    assert run["evaluation"]["protocol_id"] == cli.train(env=LEVEL)["evaluation"]["protocol_id"]


def test_the_config_and_variables_name_them_for_baselines_too(cli, monkeypatch):
    Path("agentctl.toml").write_text("[train]\neval_env_args = { level = 2 }\n")
    monkeypatch.setenv("AGENTCTL_TEST_ENV_ARGS", "level=3,length=4")
    assert rewards(cli.train("--eval-every", 32, env=LEVEL)) == (2, 4, 12)
    assert cli.json("eval", "--baseline", "random", "--env", LEVEL)["reward"] == 12


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--eval-env-arg", "width=2"], "Box[1] observations, and evaluations would have Box[2]"),
        (["--test-env-arg", "width=2"], "With --test-env-arg: Training has Box[1]"),
        (["--train-wrapper", "TimeAwareObservation", "--env-arg", "max_episode_steps=2"], "Box[2]"),
        (["--test-env-arg", "levle=2"], "Did you mean level?"),
        (["--env-call", "set_levle(2)"], "no method 'set_levle'"),
        (["--env-call", "harder"], "expected NAME=VALUE"),
    ],
)
def test_an_env_that_cannot_judge_the_model_is_refused(cli, flags, words):
    assert words in cli.refusal(*quick(LEVEL), *flags)


def test_each_env_has_the_files_that_it_reads(cli):
    import judged_envs

    for name, text in {"train.csv": "2", "val.csv": "3", "test.csv": "4", "fee.txt": "1"}.items():
        Path(name).write_text(text)
    splits = ("--env-arg", "split=train", "--eval-env-arg", "split=val")
    run = cli.train(*splits, "--test-env-arg", "split=test", env="judged_envs:battery")
    assert (run["training_reward"], run["reward"]) == (2, 6)
    assert {"file test.csv", "file fee.txt"} <= run["spec"]["other_envs"]["test"]["inputs"].keys()
    # As in a process of its own.
    judged_envs.prices.cache_clear()
    judged_envs.fee.cache_clear()
    again = cli.json("eval", "--from", run["id"], "--episodes", 2)
    assert again["protocol_id"] == run["evaluation"]["protocol_id"]
    assert cli.json("rerun", run["id"])["reward"] == 6
    Path("test.csv").write_text("5")
    assert "file test.csv" in cli.refusal("rerun", run["id"])


def test_a_bundle_keeps_them_and_withholds_each_secret(cli, monkeypatch):
    tokens = {"env": "a" * 11, "eval-env": "b" * 12, "test-env": "c" * 13}
    flags = [part for k, v in tokens.items() for part in (f"--{k}-arg", f"api_token={v}")]
    run = cli.train(*flags, "--eval-every", 32, env=LEVEL)
    assert not any(token in str(run) for token in tokens.values())
    cli.text("export", run["id"], "-o", "run.zip")
    cli.text("import", "run.zip", "--store", "other")
    there = (run["id"], "--store", "other")
    assert cli.json("runs", "show", *there)["best_evaluation"]["reward"] == 26
    for name, length in {"": 21, "EVAL_": 22, "TEST_": 23}.items():
        monkeypatch.setenv(f"AGENTCTL_SECRET_{name}API_TOKEN", "x" * length)
    again = cli.json("rerun", *there, "--trust")
    assert (again["training_reward"], again["reward"]) == (42, 46)


@pytest.mark.parametrize(
    "others",
    [
        {"eval_wrappers": ["mine.Wrapper"]},
        {"train_wrappers": ["mine.Wrapper"]},
        {"test_env_args": {"file": "/mine.Wrapper"}},
        {"test": {"id": "CartPole-v1", "args": {}, "wrappers": ["mine.Wrapper"]}},
        {"test": {"id": "CartPole-v1", "args": {}, "wrappers": [], "calls": ["mine_Wrapper()"]}},
    ],
)
def test_what_they_name_needs_trust(cli, others):
    from agentctl.runs.trust import names_needing_trust

    spec = cli.json(*quick("CartPole-v1"), "--dry-run")["spec"]
    (name,) = names_needing_trust("learn", spec | {"other_envs": others})
    assert "Wrapper" in name


@pytest.mark.process
def test_only_the_winner_of_a_search_sees_the_test_env(cli):
    search = ["tune", *quick(LEVEL)[1:], *THREE, "--eval-every", 32, "--trials", 2, "--jobs", 1]
    assert "cannot be searched" in cli.refusal(*search, "--space", "test_env_args.length=2,3")
    group = cli.json(*search, "--space", "gamma=0.8,0.9", "--seeds", 1)
    runs = api.list_runs(type="learn")
    scores = sorted(("trial" in r.provenance, r.reward, bool(r.best_evaluation)) for r in runs)
    assert scores == [(False, 6, True), (True, 4, False), (True, 4, False)]
    assert 'test_env_args = [\n    "level=3",' in group["winner"]["spec"]["config"]
    assert "scored on level=2" in cli.text("runs", "show", group["id"])
    assert len(cli.json("compare", group["id"])["rows"]) == 1


def test_an_argument_that_a_wrapper_overwrites_is_refused(cli):
    random = "judged_envs.RandomGravity"
    run = cli.train("--wrapper", random, env="Pendulum-v1", episodes=1)
    scoring = ("eval", "--from", run["id"], "--episodes", 1)
    for gravity in (15, 10):
        refusal = cli.refusal(*scoring, "--env-arg", f"g={gravity}")
        assert f"g={gravity} changes nothing, since {random} overwrites it" in refusal
    training = (*quick("Pendulum-v1"), "--wrapper", random)
    for flag in ("--env-arg", "--test-env-arg"):
        assert "--train-wrapper" in cli.refusal(*training, flag, "g=15")

    cli.json(*scoring, "--env-arg", "max_episode_steps=5")
    cli.json(*scoring, "--env-arg", "g=15", "--wrapper", f"{random}(is_factor=True)")
    # Random play never comes to this limit under the wrapper, but a model may.
    cli.json(*scoring, "--env-arg", "max_episode_steps=100", "--wrapper", "judged_envs.Fragile")
    robust = cli.train("--train-wrapper", random, env="Pendulum-v1", episodes=1)
    heavy = cli.json("eval", "--from", robust["id"], "--env-arg", "g=15", "--episodes", 1)
    assert heavy["evaluation_env"]["wrappers"] == []
    assert heavy["reward"] != robust["reward"]


@pytest.mark.parametrize("env", [LEVEL, "judged_envs:Noisy"])
def test_randomness_without_a_seed_hides_no_overwriting(cli, env):
    scoring = ("eval", "--baseline", "random", "--env", env, "--env-arg", "level=15", "--wrapper")
    assert "level=15 changes nothing" in cli.refusal(*scoring, "judged_envs.Unseeded")
    cli.json(*scoring, "judged_envs.Unseeded(is_factor=True)")


def test_a_test_score_never_makes_a_model_the_best(cli):
    first, second = (cli.train("--test-env-arg", "pay=5", "--seed", seed) for seed in (0, 1))
    assert "may not pick a model" in cli.refusal("runs", "show", f"best:{first['env']}")
    cli.json("eval", "--from", second["id"], "--env-arg", "pay=2")
    assert cli.json("runs", "show", f"best:{first['env']}")["id"] == second["id"]
