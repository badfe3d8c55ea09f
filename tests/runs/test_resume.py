"""`train --from` and `resume`."""

import hashlib

import numpy as np
import pytest
from helpers import checkpoint_of, each, folder_of, same_weights, weights
from stable_baselines3.common.save_util import load_from_zip_file

STOPS = "toy_envs:Signalling"


def hashes(run):
    files = folder_of(run).parent.rglob("*.*")
    return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def fork(cli, parent, *flags):
    return cli.json("train", "sb3", "--from", parent["id"], *flags)


def test_a_child_starts_with_its_parents_weights_and_statistics(cli):
    parent = cli.train("--connector", "normalize", "--env-arg", "g=3", env="Pendulum-v1")
    before = hashes(parent)
    child = fork(cli, parent, "--steps", 32, "--set", "learning_rate=0")
    assert same_weights(weights(child), weights(parent))
    counts = [
        np.load(folder_of(run) / "connectors.npz")["normalize/count"] for run in (parent, child)
    ]
    assert counts[1] - counts[0] == pytest.approx(33)
    assert hashes(parent) == before
    assert child["spec"]["environment"] == parent["spec"]["environment"]
    assert child["seed"] != parent["seed"]
    assert child["input_sha256"] == checkpoint_of(parent, "final")["sha256"]


def test_a_child_takes_nothing_from_config_variables_or_presets(cli, monkeypatch, tmp_path):
    parent = cli.train(env="CartPole-v1", episodes=0)
    (tmp_path / "agentctl.toml").write_text("[train]\nalgo = 'a2c'\nset = { gamma = 0.5 }")
    monkeypatch.setenv("AGENTCTL_STEPS", "32")
    child = cli.json("train", "sb3", "CartPole-v1", "--from", parent["id"])
    assert (child["spec"]["agent"], child["spec"]["steps"]) == (parent["spec"]["agent"], 64)


@pytest.mark.slow
def test_training_counts_follow_the_chain_up_to_each_checkpoint(cli):
    # No evaluation falls on the last step, so `best` is an earlier checkpoint.
    flags = ["--eval-every", 384, "--set", "learning_rate=0.03", "--connector", "normalize"]
    parent = cli.train(*flags, env="toy_envs:Drifting", steps=1024)
    cli.train(env="toy_envs:Drifting", steps=96)
    child = fork(cli, parent, "--steps", 512)
    assert (child["metrics"]["step_count"], child["metrics"]["training_step_count"]) == (512, 1536)
    assert child["metrics"]["training_episode_count"] == 102 + 51
    assert child["evaluation"]["metrics"]["training_step_count"] == 1536

    step = checkpoint_of(parent, "best")["step"]
    assert step < 1024
    early = fork(cli, parent, "--steps", 32, "--checkpoint", "best")
    grandchild = fork(cli, early, "--steps", 32)
    assert grandchild["metrics"]["training_step_count"] == step + 64
    assert grandchild["metrics"]["training_episode_count"] == step // 10 + 3 + 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "a2c"], "is a ppo model"),
        (["--set", "policy_kwargs.net_arch=[32]"], "change the network's shape"),
        (["--set", "policy_kwargs.log_std_init=-2"], "no effect"),
        (["--connector", "frame_stack(2)"], "trained on Box[3] observations"),
        (["--env-arg", "acts=multi_binary"], "trained on Discrete(3) actions"),
        (["CartPole-v1"], "trained on Box[3] observations"),
        (["--checkpoint", "best"], "final (step 64)"),
    ],
)
def test_overrides_that_cannot_work_are_refused_up_front(cli, flags, message):
    parent = cli.train(episodes=0)
    assert message in cli.refusal("train", "sb3", "--from", parent["id"], *flags)


def test_overrides_take_effect_although_the_checkpoint_has_other_values(cli):
    def optimizer(run):
        _, parts, _ = load_from_zip_file(folder_of(run) / "model.zip", load_data=False)
        return parts["policy.optimizer"]

    parent = cli.train(algo="a2c", steps=50, episodes=0)
    assert optimizer(fork(cli, parent))["state"][0]["step"] == 20
    changed = fork(cli, parent, *each("--set", ["rms_prop_eps=0.5", "learning_rate=0.25"]))
    group = optimizer(changed)["param_groups"][0]
    assert (group["eps"], group["lr"]) == (0.5, 0.25)

    sac = cli.train("--env-arg", "acts=vector", "--set", "ent_coef=0.5", algo="sac", steps=24)
    assert fork(cli, sac, "--set", "ent_coef=0.25")["metrics"]["train/ent_coef"] == 0.25


@pytest.mark.parametrize(
    ("algo", "settings", "keys"),
    [
        ("ppo", ["clip_range=lin_0.2"], ["train/clip_range", "train/n_updates"]),
        ("dqn", ["exploration_fraction=0.9"], ["rollout/exploration_rate", "train/n_updates"]),
    ],
)
def test_a_resumed_runs_schedules_match_an_unbroken_one(cli, algo, settings, keys):
    flags = ["--env-arg", "at=120", *each("--set", ["learning_rate=lin_1e-3", *settings])]
    stopped = cli.train(*flags, env=STOPS, algo=algo, steps=256, status=130)
    resumed = cli.json("resume", "last")
    unbroken = cli.train(*flags, env=STOPS, algo=algo, steps=256)
    for key in ["train/learning_rate", *keys]:
        assert cli.series(stopped)[key] + cli.series(resumed)[key] == cli.series(unbroken)[key]
    assert stopped["metrics"]["step_count"] + resumed["metrics"]["step_count"] == 256
    assert resumed["metrics"]["training_step_count"] == 256
    assert (resumed["seed"], resumed["setting_id"]) == (0, unbroken["setting_id"])
    assert resumed["model_input_run"] == stopped["id"]
    assert same_weights(weights(resumed), weights(unbroken))


def test_the_name_of_a_stopped_run_leads_to_the_run_that_finished_it(cli, tmp_path):
    cli.train("--env-arg", "at=100", "--name", "long", env=STOPS, steps=280, status=130)
    cli.json("train", "sb3", "--from", "long", "--steps", 32, "--eval-episodes", 0)
    assert "resumed as" not in cli.text("runs", "show", "long")

    (tmp_path / "signalled").unlink()
    cli.json("resume", "long", status=130)
    heir = cli.json("resume", "last")["id"][:8]
    assert [row["name"] for row in cli.json("leaderboard")] == ["long"]
    assert f"{heir}, finished" in cli.text("runs", "show", "long")
    for command in (["eval", "--from", "long"], ["resume", "long"]):
        assert f"It was resumed as {heir}, which is finished." in cli.run(*command).err


def test_sac_resumes_with_its_buffer_and_without_a_second_warm_up(cli, tmp_path):
    flags = [*each("--env-arg", ["at=500", "acts=vector"]), "--set", "learning_starts=490"]
    stopped = cli.train(*flags, env=STOPS, algo="sac", steps=1020, episodes=0, status=130)
    first = dict(np.load(folder_of(stopped, "latest") / "replay_buffer.npz"))
    assert first["pos"] == 500

    (tmp_path / "signalled").unlink()
    again = cli.json("resume", stopped["id"], status=130)
    second = np.load(folder_of(again, "latest") / "replay_buffer.npz")
    assert second["pos"] == 1000
    assert np.array_equal(second["observations"][:500], first["observations"][:500])
    assert not np.array_equal(second["observations"][500:1000], first["observations"][:500])
    assert again["metrics"]["train/n_updates"] == 10 + 500

    (folder_of(again, "latest") / "replay_buffer.npz").unlink()
    finished = cli.json("resume", again["id"])
    assert "the replay buffer" in finished["notes"][0]
    assert finished["metrics"]["training_step_count"] == 1020


def test_a_finished_run_keeps_no_buffer_and_no_replaced_checkpoint(cli):
    run = cli.train("--eval-every", 32, algo="dqn", steps=128)
    assert sorted(each["name"] for each in run["checkpoints"]) == ["best", "final", "latest"]
    on_disk = set(folder_of(run).parent.iterdir())
    assert on_disk == {folder_of(run, "best"), folder_of(run, "final")}
    assert not list(folder_of(run).parent.rglob("replay_buffer.npz"))


def test_only_unfinished_training_resumes(cli):
    finished = cli.train()
    assert "train sb3 --from" in cli.refusal("resume", finished["id"])
    assert "Only learn runs" in cli.refusal("resume", finished["evaluation"]["id"])
    failed = cli.train("--env-arg", "fail_at=3", status=1)
    assert "no checkpoint to resume from" in cli.refusal("resume", failed["id"])
    assert "has no checkpoint" in cli.refusal("eval", "--from", failed["id"])


def test_dropping_a_parents_connector_is_pointed_out(cli):
    cli.train("--connector", "normalize", episodes=0)
    outcome = cli.run("train", "sb3", "--from", "last", "--connector", "none", "--dry-run")
    assert "drops normalize" in outcome.err
