import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import SUPPORT, each, folder_of, quick, same_weights, weights
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from warm_python import run_python

from agentctl.agents.sb3.machine.devices import usable_cores, using_threads


def plain_script(algo, env_id, n_envs, steps, wrap=lambda env: env, **settings):
    with using_threads(1):
        env = wrap(make_vec_env(env_id, n_envs, seed=7))
        return getattr(sb3, algo.upper())("MlpPolicy", env, seed=7, **settings).learn(steps)


@pytest.mark.parametrize(
    ("algo", "env", "n_envs", "steps"),
    [
        ("ppo", "CartPole-v1", 1, 2048),
        ("a2c", "Pendulum-v1", 3, 900),
        ("dqn", "CartPole-v1", 2, 600),
        ("sac", "Pendulum-v1", 1, 120),
        ("td3", "Pendulum-v1", 1, 120),
        ("ddpg", "Pendulum-v1", 2, 130),
    ],
)
@pytest.mark.slow
def test_stock_engine_gives_the_weights_of_a_plain_script(cli, algo, env, n_envs, steps):
    flags = f"--algo {algo} --n-envs {n_envs} --steps {steps} --eval-every {steps // 8}"
    fixed = "--engine stock --preset none --seed 7 --eval-episodes 1 --eval-max-steps 20"
    run = cli.json("train", "sb3", env, *flags.split(), *fixed.split())
    assert same_weights(weights(run), plain_script(algo, env, n_envs, steps).policy.state_dict())


@pytest.mark.parametrize(
    ("algo", "connectors", "wrap", "settings"),
    [
        ("ppo", ["normalize", "scale_reward"], VecNormalize, {"n_steps": 128, "n_epochs": 2}),
        ("a2c", ["normalize", "frame_stack(3)"], lambda env: stacked(env), {"use_sde": True}),
        ("sac", ["normalize", "scale_reward"], VecNormalize, {"learning_starts": 420}),
        ("td3", ["scale_reward"], lambda env: scaled(env), {"learning_starts": 420}),
    ],
)
@pytest.mark.slow
def test_connectors_train_exactly_as_sb3s_wrappers(cli, algo, connectors, wrap, settings):
    flags = f"--algo {algo} --engine stock --preset none --seed 7 --n-envs 2 --steps 440"
    pairs = each("--set", [f"{key}={value}" for key, value in settings.items()])
    run = cli.json(
        "train", "sb3", "Pendulum-v1", *flags.split(), *pairs, *each("--connector", connectors)
    )
    expected = plain_script(algo, "Pendulum-v1", 2, 440, wrap, **settings)
    assert same_weights(weights(run), expected.policy.state_dict())


def stacked(env):
    return VecFrameStack(VecNormalize(env, norm_reward=False), 3)


def scaled(env):
    return VecNormalize(env, norm_obs=False)


def test_action_noise_is_sb3s(cli):
    flags = "--algo td3 --engine stock --preset none --seed 7 --steps 110 --eval-episodes 0"
    noise = each("--set", ["noise_type=normal", "noise_std=0.3"])
    run = cli.json("train", "sb3", "Pendulum-v1", *flags.split(), *noise)
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.3))
    expected = plain_script("td3", "Pendulum-v1", 1, 110, action_noise=noise)
    assert same_weights(weights(run), expected.policy.state_dict())


@pytest.mark.slow
def test_the_cartpole_preset_solves_it(cli):
    run = cli.json("train", "sb3", "CartPole-v1", "--seed", 0, "--eval-every", 0)
    assert run["evaluation"]["metrics"]["mean_reward"] >= 475
    assert run["evaluation"]["outer_run"] == run["evaluation"]["model_input_run"] == run["id"]


@pytest.mark.parametrize(
    ("algo", "sees", "acts", "policy"),
    [
        ("ppo", "discrete", "multi_discrete", "MlpPolicy"),
        ("ppo", "image", "discrete", "CnnPolicy"),
        ("ppo", "small_image", "discrete", "MlpPolicy"),
        ("ppo", "dict_with_image", "vector", "MultiInputPolicy"),
        ("a2c", "multi_binary", "multi_binary", "MlpPolicy"),
        ("a2c", "multi_discrete", "discrete", "MlpPolicy"),
        ("dqn", "discrete", "discrete", "MlpPolicy"),
        ("dqn", "image", "discrete", "CnnPolicy"),
        ("sac", "dict", "vector", "MultiInputPolicy"),
        ("td3", "vector", "vector", "MlpPolicy"),
        ("ddpg", "dict", "vector", "MultiInputPolicy"),
    ],
)
@pytest.mark.slow
def test_the_policy_is_chosen_from_the_space(cli, algo, sees, acts, policy):
    run = cli.train("--env-arg", f"sees={sees}", "--env-arg", f"acts={acts}", algo=algo, steps=32)
    assert run["spec"]["agent"]["policy"] == policy
    assert run["evaluation"]["metrics"]["mean_reward"] == 10


@pytest.mark.parametrize("connectors", [["normalize", "scale_reward"], ["scale_reward"]])
def test_scaling_works_off_policy_on_a_dict_with_an_image(cli, connectors):
    flags = ["--env-arg", "sees=dict_with_image", *each("--connector", connectors)]
    assert cli.train(*flags, algo="dqn", steps=32)["evaluation"]["metrics"]["mean_reward"] == 10


def test_box2d_with_its_preset(cli):
    flags = "--steps 64 --n-envs 2 --set n_steps=32 --eval-episodes 1"
    run = cli.json("train", "sb3", "LunarLander-v3", *flags.split())
    assert run["spec"]["agent"]["hyperparameters"]["gamma"] == 0.999
    assert cli.episodes(run["evaluation"])[0]["length"] > 40


@pytest.mark.slow
def test_atari_counts_whole_games_and_their_real_score(cli):
    flags = "--steps 800 --n-envs 1 --seed 0 --eval-episodes 1 --eval-max-steps 30"
    small = each("--set", ["n_steps=800", "n_epochs=1", "batch_size=400"])
    run = cli.json("train", "sb3", "ALE/SpaceInvaders-v5", *flags.split(), *small)
    assert run["spec"]["agent"]["policy"] == "CnnPolicy"
    first = cli.episodes(run)[0]
    # Three lives last about 500 decisions. Invaders pay 5 to 30, where the agent is shown 1.
    assert first["length"] > 250
    assert first["reward"] >= 20
    assert first["reward"] % 5 == 0
    assert [(e["length"], e["ended_by"]) for e in cli.episodes(run["evaluation"])] == [
        (30, "capped")
    ]


def test_episodes_are_real_resets_with_real_pay_and_counted_decisions(cli):
    flags = ["--wrapper", "toy_envs.Arcade", "--env-arg", "length=12", "--env-arg", "pay=5"]
    run = cli.train(*flags, "--connector", "scale_reward")
    for played in (cli.episodes(run), cli.episodes(run["evaluation"])):
        assert {(episode["reward"], episode["length"]) for episode in played} == {(60, 6)}
    assert [episode["step"] for episode in cli.episodes(run)] == list(range(6, 64, 6))


def test_a_wrappers_time_limit_ends_an_episode(cli):
    run = cli.train("--wrapper", "TimeLimit(max_episode_steps=4)")
    for played in (cli.episodes(run), cli.episodes(run["evaluation"])):
        assert {(e["reward"], e["length"], e["ended_by"]) for e in played} == {(4, 4, "truncated")}


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_only_truncation_bootstraps_and_episodes_keep_their_cause(cli, algo):
    causes = ("terminated", "truncated", "both")
    runs = {ends: cli.train("--env-arg", f"ends={ends}", algo=algo) for ends in causes}
    assert same_weights(weights(runs["terminated"]), weights(runs["both"]))
    assert not same_weights(weights(runs["terminated"]), weights(runs["truncated"]))
    for ends, expected in zip(causes, ("terminated", "truncated", "terminated"), strict=True):
        for run in (runs[ends], runs[ends]["evaluation"]):
            assert {episode["ended_by"] for episode in cli.episodes(run)} == {expected}


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_periodic_evaluation_changes_nothing_even_if_the_env_uses_global_dice(cli, algo):
    basics = {"env": "toy_envs:GlobalDice", "algo": algo, "steps": 128}
    watched = cli.train("--eval-every", 32, **basics)
    assert len(cli.episodes(watched, "--periodic")) == 8
    assert same_weights(weights(watched), weights(cli.train("--eval-every", 0, **basics)))


@pytest.mark.parametrize("n_envs", [1, 3, 8])
@pytest.mark.slow
def test_evaluations_come_every_n_steps_however_many_envs(cli, n_envs):
    flags = f"--eval-every 1000 --n-envs {n_envs} --set n_steps=25"
    run = cli.train(*flags.split(), algo="a2c", steps=6000, episodes=1)
    steps = [episode["step"] for episode in cli.episodes(run, "--periodic")]
    assert [step // 1000 for step in steps] == [1, 2, 3, 4, 5, 6]
    assert run["metrics"]["episode_count"] == len(cli.episodes(run)) == 600


def test_overshoot_is_recorded_and_no_schedule_goes_negative(cli):
    settings = ["n_steps=2048", "batch_size=1024", "learning_rate=lin_1e-3", "clip_range=lin_0.2"]
    run = cli.train(*each("--set", settings), steps=1000)
    assert (run["spec"]["steps"], run["metrics"]["step_count"]) == (1000, 2048)
    assert run["metrics"]["train/learning_rate"] == run["metrics"]["train/clip_range"] == 0


def test_a_run_with_no_finished_episode_has_no_reward(cli):
    run = cli.train("--env-arg", "length=1000", episodes=0)
    assert run["evaluation"] is None
    assert run["metrics"]["episode_count"] == 0
    assert not [key for key in run["metrics"] if key.endswith("_reward") or "return" in key]


def test_an_omitted_seed_is_drawn_and_repeats_the_run(cli):
    arguments = ["train", "sb3", "CartPole-v1", "--steps", 256, "--eval-episodes", 0]
    first = cli.json(*arguments)
    assert same_weights(weights(first), weights(cli.json(*arguments, "--seed", first["seed"])))
    assert {cli.json(*arguments)["seed"] for _ in range(2)} != {first["seed"]}


@pytest.mark.process
def test_subprocess_workers_find_the_users_env_and_give_the_same_weights(cli, monkeypatch):
    shutil.copy(SUPPORT / "toy_envs.py", "my_envs.py")
    monkeypatch.delenv("PYTHONPATH")
    arguments = [*quick("my_envs:Registered-v0"), "--n-envs", 2, "--connector", "scale_reward"]
    arguments += ["--env-arg", "pay=0.1", "--env-arg", "chatty=true"]
    in_workers = cli.json_from_process(*arguments, "--subprocess")
    assert same_weights(weights(in_workers), weights(cli.json_from_process(*arguments)))
    assert {episode["length"] for episode in cli.episodes(in_workers)} == {7}

    Path("below").mkdir()
    assert cli.json_from_process("eval", "--from", "last", cwd="below")["status"] == "finished"
    with tempfile.TemporaryDirectory() as elsewhere:
        store = Path(".agentctl").absolute()
        process = cli.start("eval", "--from", "last", "--store", store, cwd=elsewhere)
        assert "No module named 'my_envs'" in process.communicate()[1]
        assert process.returncode == 2


@pytest.mark.process
def test_an_env_that_raises_in_a_worker_is_named_not_a_broken_pipe(cli):
    outcome = cli.run(*quick(), "--n-envs", 2, "--subprocess", "--env-arg", "fail_at=5")
    assert outcome.status == 1
    assert "the simulator [broke]" in outcome.err
    assert "toy_envs.py" in cli.json("runs", "show", "last")["error"]


@pytest.mark.process
def test_plain_sb3_loads_a_checkpoint_with_agentctl_absent(cli):
    flags = each("--connector", ["normalize", "scale_reward"])
    run = cli.train(*flags, "--set", "learning_rate=lin_1e-3", env="Pendulum-v1")
    script = f"""
import sys
sys.modules["agentctl"] = None
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
env = VecNormalize.load(r"{folder_of(run) / "vecnormalize.pkl"}", make_vec_env("Pendulum-v1"))
env.training = env.norm_reward = False
model = PPO.load(r"{folder_of(run) / "model.zip"}", env)
env.seed(1_000_000)
observation, total = env.reset(), 0
for _ in range(200):
    observation, reward, _, _ = env.step(model.predict(observation, deterministic=True)[0])
    total += float(reward[0])
model.learn(32)
print(total)
"""
    total = run_python("-c", script)
    assert total.returncode == 0, total.stderr
    assert float(total.stdout) == pytest.approx(cli.rewards(run["evaluation"])[0], rel=1e-4)


def test_nothing_is_unpickled(cli, monkeypatch):
    import cloudpickle

    loads, real_load = [], torch.load

    def refuse(*args, **kwargs):
        raise AssertionError("unpickled")

    def watch(*args, **kwargs):
        loads.append(kwargs["weights_only"])
        return real_load(*args, **kwargs)

    for module in (pickle, cloudpickle):
        monkeypatch.setattr(module, "load", refuse)
        monkeypatch.setattr(module, "loads", refuse)
    monkeypatch.setattr(torch, "load", watch)
    flags = ["--env-arg", "at=40", "--connector", "normalize"]
    stopped = cli.train(*flags, env="toy_envs:Signalling", algo="dqn", status=130)
    cli.json("resume", stopped["id"])
    cli.json("train", "sb3", "--from", "last")
    assert set(loads) == {True}


def test_threads_are_chosen_and_recorded(cli):
    def threads(*flags, algo="ppo"):
        arguments = ["train", "sb3", "Pendulum-v1", "--algo", algo, "--dry-run", *flags]
        return cli.json(*arguments)["threads"]

    assert threads() == threads("--engine", "stock", algo="sac") == 1
    assert threads(algo="sac") == min(usable_cores(), 4)
    assert cli.train("--threads", 2, "--engine", "stock")["provenance"]["threads"] == 2
    assert cli.train()["provenance"]["threads"] == 1


@pytest.mark.process
def test_provenance_names_the_commit_and_its_state(cli, monkeypatch):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "one"], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    cli.train()
    clean = cli.train()["provenance"]
    assert (clean["git_commit"], clean["git_dirty"]) == (commit, False)
    assert clean["versions"]["stable-baselines3"] == sb3.__version__
    Path("my_env.py").touch()
    assert cli.train()["provenance"]["git_dirty"] is True
    Path("far/below").mkdir(parents=True)
    monkeypatch.chdir("far/below")
    assert cli.train()["provenance"]["git_commit"] == commit


def test_identifiers_ignore_seed_budget_and_spelling(cli):
    first = cli.train("--set", "gamma=1", "--connector", "frame_stack(2)", episodes=0)
    flags = ["--set", "gamma=1.0", "--set", "ent_coef=0", "--connector", "frame_stack(n=2)"]
    second = cli.train(*flags, "--seed", 5, steps=32, episodes=0)
    third = cli.train("--env-arg", "length=5", episodes=0)
    assert first["agent_id"] == second["agent_id"] != third["agent_id"]
    assert first["environment_id"] == second["environment_id"] != third["environment_id"]


def test_training_leaves_no_temporary_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cli.train("--engine", "stock")
    assert [each.name for each in tmp_path.iterdir() if "torch" not in each.name] == [".agentctl"]


def test_a_run_that_ends_before_its_first_update_says_so(cli):
    assert "No update will be made" in cli.train(algo="dqn", steps=12)["notes"][0]
    assert cli.train(algo="dqn", steps=24)["notes"] == []
