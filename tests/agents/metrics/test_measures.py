"""The env's own measures, from its `info` to the store and on into bundles."""

import pytest
from helpers import each, quick, same_weights, sql, weights
from measured_envs import Courier
from stable_baselines3 import PPO

from agentctl import api

COURIER = "measured_envs:Courier"
ODD_KEY = "[b]<i>:%'"


def baseline(cli, *flags):
    return cli.json("eval", "--baseline", "random", "--env", COURIER, "--episodes", 4, *flags)


@pytest.mark.parametrize(
    ("reducer", "cost"), [("", 4), (":sum", 10), (":mean", 2.5), (":min", 1), (":max", 4)]
)
def test_a_reducer_makes_one_number_of_an_episodes_steps(cli, reducer, cost):
    run = baseline(cli, "--info", f"cost{reducer}")
    assert [episode["info"] for episode in cli.episodes(run)] == [
        {"is_success": success, "cost": cost} for success in (1, 0, 1, 0)
    ]
    assert (run["metrics"]["info/cost"], run["metrics"]["success_rate"]) == (cost, 0.5)


def test_nested_and_odd_keys_and_nan(cli):
    keys = ["arm.force:min", "arm.a.b:sum", f"{ODD_KEY}:last", "odd:max"]
    run = baseline(cli, *each("--info", keys))
    first, second, *_ = (episode["info"] for episode in cli.episodes(run))
    assert first == {"is_success": 1, "arm.force": -4, "arm.a.b": 1, ODD_KEY: 7, "odd": "NaN"}
    assert second["odd"] == run["metrics"]["info/odd"] == 3
    assert run["notes"] == [
        "The mean of info/odd leaves out 2 of 4 episodes, where it was absent or NaN."
    ]


def test_a_missing_key_and_text_get_a_warning_with_the_keys_there_are(cli):
    missing, text = baseline(cli, "--info", "cots", "--info", "phase")["notes"]
    assert missing.startswith("No episode had 'cots' in its info. Did you mean cost?")
    assert "arm.a.b, arm.force, cost, is_success" in missing
    assert "'phase' is of type str" in text


def test_a_long_training_is_warned_early_and_once(cli):
    (note,) = cli.train("--info", "cots", env=COURIER, steps=416, episodes=0)["notes"]
    assert note.startswith("None of the first 100 episodes had 'cots'")


def test_an_episode_without_is_success_has_failed(cli):
    flags = "--env-arg", "only_on_success=True", "--seed", 1
    assert baseline(cli, *flags)["metrics"]["success_rate"] == 0.5
    run = cli.train(*flags, env=COURIER, episodes=0)
    assert cli.series(run)["success_rate"] == [[32, 0.5], [64, 0.5]]


def test_skipped_frames_and_lost_lives_count_within_the_real_episode(cli):
    flags = "--wrapper", "measured_envs.Lives", "--info", "cost:sum", "--info", "decisions:sum"
    run = cli.train(*flags, env=COURIER)
    for played in (run, run["evaluation"]):
        assert [episode["info"] for episode in cli.episodes(played)[:2]] == [
            {"is_success": success, "cost": 10, "decisions": 2} for success in (1, 0)
        ]


def test_a_capped_episode_has_what_its_steps_had(cli):
    run = baseline(cli, "--info", "cost:sum", "--max-steps", 2, "--n-envs", 1)
    assert [episode["info"] for episode in cli.episodes(run)] == [{"is_success": 0, "cost": 3}] * 4


def test_training_records_curves_changes_no_weight_and_hands_the_keys_on(cli):
    plain = cli.train("--eval-every", 32, env=COURIER)
    run = cli.train("--eval-every", 32, "--info", "cost:sum", env=COURIER)
    assert same_weights(weights(plain), weights(run))
    assert run["setting_id"] == plain["setting_id"]
    series = cli.series(run)
    for prefix in ("", "evaluation/"):
        assert series[f"{prefix}info/cost"] == [[32, 10], [64, 10]]
        assert series[f"{prefix}success_rate"] == [[32, 0.5], [64, 0.5]]
    assert cli.episodes(run, "--periodic")[0]["info"] == {"is_success": 1, "cost": 10}
    assert api.episodes(run["id"])[1].info == {"is_success": 0, "cost": 10}
    later = cli.json("eval", "--from", run["id"]), cli.json("train", "sb3", "--from", run["id"])
    for inheritor in (run["evaluation"], *later):
        assert inheritor["metrics"]["info/cost"] == 10


@pytest.mark.process
def test_envs_in_workers_report_the_same(cli):
    run = cli.train("--info", "cost:sum", "--subprocess", env=COURIER, episodes=0)
    assert (run["metrics"]["info/cost"], run["metrics"]["success_rate"]) == (10, 0.5)


def test_a_script_has_sb3s_own_success_rate():
    model = PPO("MlpPolicy", Courier(), n_steps=20, batch_size=20, n_epochs=1, seed=0)
    callback = api.RecordingCallback(info=["cost:sum"])
    model.learn(20, callback=callback)
    metrics = api.get_run(callback.run_id).metrics
    assert metrics["success_rate"] == sum(model.ep_success_buffer) / 5 == 0.6
    assert metrics["info/cost"] == 10


def test_an_env_without_measures_gets_none(cli):
    run = cli.train()
    assert not [key for key in cli.series(run) if "success" in key or "info/" in key]
    assert cli.episodes(run)[0]["info"] == {}
    assert "success" not in cli.text("runs", "show", "last") + cli.text("leaderboard")


def test_bad_keys_are_refused(cli):
    assert "one reducer" in cli.refusal(*quick(), "--info", "a:sum", "--info", "a")
    assert "after the colon" in cli.refusal(*quick(), "--info", "a:avg")


def test_infos_travel_in_bundles_and_are_part_of_the_record(cli, store):
    run = baseline(cli, "--info", "odd:sum")
    cli.text("export", run["id"], "-o", "run.zip")
    cli.text("import", "run.zip", "--store", "other")
    assert cli.portrait(run["id"], "other") == cli.portrait(run["id"])
    sql(store, "UPDATE episode SET info = replace(info, '12.0', '13.0')")
    assert "does not match its record" in cli.run("export", run["id"], "-o", "again.zip").err


def test_infos_survive_a_rescue(cli, store):
    run = baseline(cli, "--info", "cost:sum")
    before = cli.episodes(run)
    sql(store, "INSERT INTO tag VALUES (999, 'of a run', 'that is gone')")
    store.close()
    cli.json("doctor", "--repair")
    assert list(store.folder.glob("*.damaged-*"))
    assert cli.episodes(run) == before
    cli.text("export", run["id"], "-o", "run.zip")


def test_a_resumed_run_goes_on_with_its_open_episode_and_its_curves(cli):
    flags = ["--wrapper", "resume_envs.Tripwire([20])", "--set", "n_steps=7", "--info", "cost:sum"]
    command = *quick(COURIER, "a2c", steps=42, episodes=0), *flags
    stopped = cli.json(*command, status=130)
    resumed, unbroken = cli.json("resume", stopped["id"]), cli.json(*command)
    infos = [episode["info"] for run in (stopped, resumed) for episode in cli.episodes(run)]
    assert infos == [episode["info"] for episode in cli.episodes(unbroken)]
    assert cli.series(resumed)["success_rate"][-1] == cli.series(unbroken)["success_rate"][-1]
    assert "Not restored" not in " ".join(resumed["notes"])
