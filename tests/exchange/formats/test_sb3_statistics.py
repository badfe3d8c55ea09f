"""An import finds the VecNormalize statistics of its model, and takes no others."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from contrib_envs import TwoBoxes
from helpers import folder_of
from plain_models import PENDULUM, SMALL, imported, pendulums, reward, saved_ppo, score
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize


@pytest.mark.slow
@pytest.mark.parametrize("is_outermost", [True, False])
def test_statistics_are_found_and_take_their_place_among_the_connectors(cli, is_outermost):
    normalized = VecNormalize(VecFrameStack(pendulums(), 2) if is_outermost else pendulums())
    envs = normalized if is_outermost else VecFrameStack(normalized, 2)
    model = PPO("MlpPolicy", envs, **SMALL).learn(48)
    model.save("model.zip")
    flags = "model.zip", *PENDULUM, "--connector", "frame_stack(2)"
    assert "has no vecnormalize.pkl" in cli.refusal("import", *flags)
    normalized.save("vecnormalize.pkl")
    run = imported(cli, *flags)
    stack, scaling = ["frame_stack(num_frames=2)"], ["normalize", "scale_reward"]
    assert [text.partition("(")[0] for text in run["spec"]["agent"]["connectors"]] == [
        text.partition("(")[0] for text in (stack + scaling if is_outermost else scaling + stack)
    ]
    assert reward(cli, run["id"]) == score(model, envs)
    Path("vecnormalize.pkl").rename("elsewhere")
    assert cli.json("import", *flags, "--vecnormalize", "elsewhere")["skipped"] == [run["id"]]
    bare = imported(cli, *flags, "--vecnormalize", "none")
    assert len(bare["spec"]["agent"]["connectors"]) == 1


def test_statistics_of_another_model_are_not_used(cli):
    saved_ppo()
    VecNormalize(pendulums()).save("vec_normalize.pkl")
    run = imported(cli, "model.zip", *PENDULUM)
    assert run["spec"]["agent"]["connectors"] == []
    assert "without VecNormalize" in run["notes"][0]
    VecNormalize(make_vec_env("CartPole-v1")).save("cart.pkl")
    flags = "model.zip", *PENDULUM, "--vecnormalize"
    assert "another shape" in cli.refusal("import", *flags, "cart.pkl")
    assert "absent.pkl" in cli.refusal("import", *flags, "absent.pkl")


def saved_sac(name, statistics=None, seed=0):
    envs = VecNormalize(pendulums()) if statistics else pendulums()
    small = {"learning_starts": 8, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
    trained = SAC("MlpPolicy", envs, buffer_size=100, seed=seed, **small).learn(12)
    trained.save(name)
    if statistics:
        envs.save(statistics)
    return score(trained, envs)


@pytest.mark.slow
def test_each_model_gets_the_statistics_that_are_named_after_it_and_no_others(cli):
    names = {"sac_1": "vecnormalize_1.pkl", "sac_2": "sac_2_env.pkl", "plain": None}
    scores = {name: saved_sac(name, file, seed) for seed, (name, file) in enumerate(names.items())}
    Path("plain.pkl").write_bytes(pickle.dumps({"results": [1, 2]}))
    for name, file in names.items():
        run = imported(cli, f"{name}.zip", *PENDULUM)
        assert reward(cli, run["id"]) == scores[name]
        assert bool(run["spec"]["agent"]["connectors"]) == bool(file)


def saved_dqn(name, statistics, steps=24, seed=0, callback=None):
    envs = VecNormalize(make_vec_env("CartPole-v1", 1, seed=seed))
    trained = DQN("MlpPolicy", envs, buffer_size=100, seed=seed).learn(steps, callback)
    for file in (name, statistics):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
    trained.save(name)
    envs.save(statistics)


def statistics_of(run, checkpoint="final"):
    return (folder_of(run, checkpoint) / "vecnormalize.pkl").read_bytes()


@pytest.mark.parametrize("path", ["proj", "proj/models", "proj/models/dqn.zip"])
def test_statistics_in_another_folder_are_found(cli, path):
    saved_dqn("proj/models/dqn", "proj/stats/vecnormalize.pkl")
    saved_dqn("elsewhere", "proj/models/dqn_stats.pkl", seed=1)
    run = imported(cli, path, "--env", "CartPole-v1")
    assert statistics_of(run) == Path("proj/stats/vecnormalize.pkl").read_bytes()


@pytest.mark.parametrize("later_steps", [32, 64])
@pytest.mark.parametrize("algo", [DQN, A2C])
def test_statistics_that_a_later_training_overwrote_are_refused(cli, algo, later_steps):
    for seed, (name, steps) in enumerate([("first", 32), ("second", later_steps)]):
        envs = VecNormalize(make_vec_env("CartPole-v1", 2, seed=seed))
        small = {"buffer_size": 100} if algo is DQN else {"n_steps": 4}
        algo("MlpPolicy", envs, seed=seed, **small).learn(steps).save(name)
        envs.save("vecnormalize.pkl")
    flags = "--env", "CartPole-v1"
    assert statistics_of(imported(cli, "second.zip", *flags))
    for _ in ("beside the later model", "without it"):
        message = cli.refusal("eval", "--from", "first.zip", *flags)
        assert "32 steps" in message and f"vecnormalize.pkl ({later_steps + 2} samples)" in message
        Path("second.zip").unlink(missing_ok=True)
    assert statistics_of(imported(cli, "first.zip", *flags, "--vecnormalize", "vecnormalize.pkl"))


def test_statistics_that_only_count_right_are_taken_unless_others_are_nearer(cli):
    Path("models").mkdir()
    envs = VecNormalize(pendulums())
    PPO("MlpPolicy", envs, **SMALL).learn(32).save("models/model")
    envs.training = False
    envs.reset()
    envs.save("frozen.pkl")
    assert statistics_of(imported(cli, "models", *PENDULUM)) == Path("frozen.pkl").read_bytes()
    envs.training = True
    envs.step(np.zeros((1, 1)))
    envs.save("models/later.pkl")
    message = cli.refusal("import", "models", *PENDULUM)
    assert "later.pkl (34 samples)" in message and "frozen.pkl (33 samples)" in message


def test_statistics_that_a_callback_saved_are_known_by_their_content(cli):
    saved_dqn("final", "end.pkl", callback=CheckpointCallback(10, ".", save_vecnormalize=True))
    early = Path("rl_model_vecnormalize_10_steps.pkl").rename("a.pkl")
    Path("rl_model_vecnormalize_20_steps.pkl").unlink()
    run = imported(cli, ".", "--env", "CartPole-v1")
    assert statistics_of(run, "step-10") == early.read_bytes()
    assert statistics_of(run, "step-20") == statistics_of(run) == Path("end.pkl").read_bytes()


def test_an_off_policy_model_whose_inputs_were_scaled_needs_its_statistics(cli):
    saved_dqn("dqn", "lost")
    assert "trained with normalisation" in cli.refusal("import", "dqn.zip", "--env", "CartPole-v1")


@pytest.mark.slow
def test_statistics_for_some_of_a_dicts_keys_are_kept_for_those(cli):
    envs = VecNormalize(make_vec_env(TwoBoxes, 1, seed=0), norm_obs_keys=["far"])
    trained = PPO("MultiInputPolicy", envs, **SMALL).learn(32)
    trained.save("model.zip")
    envs.save("vecnormalize.pkl")
    run = imported(cli, "model.zip", "--env", "contrib_envs:TwoBoxes")
    assert run["spec"]["agent"]["connectors"][0] == "normalize(keys=['far'])"
    assert reward(cli, "model") == score(trained, envs)
    assert cli.json("export", "model", "-o", "policy.onnx")["checked_steps"]
    flags = ["--connector", "normalize(keys=['fra'])"]
    assert "no entry 'fra'" in cli.refusal("train", "sb3", "contrib_envs:TwoBoxes", *flags)
