"""Plain SB3 saves the zips, and scores them as we should."""

import base64
import json
import pickle
import shutil
from pathlib import Path

import fault_envs
import numpy as np
import pytest
import torch
from helpers import TOY, contents, each, rewrite_zip, same_weights, weights
from plain_models import PENDULUM, SMALL, imported, pendulums, reward, saved_ppo, score
from sb3_contrib import ARS
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule, constant_fn, get_schedule_fn
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from agentctl import api
from agentctl.agents.specs.algorithms import ALGORITHMS, TRAINABLE


@pytest.fixture
def model():
    return saved_ppo()


def with_data(**items):
    return lambda content: json.dumps(json.loads(content) | items)


def pickled(value):
    return {":serialized:": base64.b64encode(pickle.dumps(value)).decode()}


@pytest.mark.slow
@pytest.mark.parametrize("algo", TRAINABLE)
def test_a_zip_gives_back_the_algorithm_and_settings_that_made_it(cli, algo):
    env = {"maskable_ppo": "contrib_envs:Strict"}.get(algo, "CartPole-v1")
    env = env if "Discrete" in ALGORITHMS[algo].action_spaces else "Pendulum-v1"
    flags = each("--set", ["learning_rate=lin_0.002", "gamma=0.9"])
    ours = cli.train(*flags, "--engine", "stock", env=env, algo=algo, steps=32, episodes=0)
    shutil.copy(Path(ours["checkpoints"][0]["path"], "model.zip"), "model.zip")
    run = imported(cli, "model.zip", "--env", env)
    assert (run["algo"], run["seed"], run["notes"]) == (algo, 0, [])
    asked, found = (each["spec"]["agent"]["hyperparameters"] for each in (ours, run))
    # SB3 writes what it has made of these two into their attributes.
    differing = {name for name in asked if asked[name] != found[name]}
    assert differing <= {"policy_kwargs", "target_entropy"}
    assert asked["policy_kwargs"].items() <= found["policy_kwargs"].items()
    assert same_weights(weights(run), weights(ours))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["MlpPolicy", "LinearPolicy"])
def test_an_ars_model_acts_and_leaves_but_does_not_train(cli, policy):
    envs = VecNormalize(pendulums(), norm_reward=False)
    trained = ARS(policy, envs, n_delta=2, delta_std=0.3, zero_policy=False, seed=0).learn(80)
    trained.save("model.zip")
    envs.save("vecnormalize.pkl")
    run = imported(cli, "model.zip", *PENDULUM)
    assert (run["algo"], run["spec"]["agent"]["hyperparameters"]["delta_std"]) == ("ars", 0.3)
    assert reward(cli, "model") == score(trained, envs)
    assert cli.json("export", "model", "-o", "policy.onnx")["checked_steps"]
    cli.json("export", "model", "--format", "sb3", "-o", "plain")
    assert same_weights(ARS.load("plain/model.zip").policy.state_dict(), weights(run))
    anew = ["sb3", "Pendulum-v1", "--algo", "ars"]
    for line in (
        ["train", "sb3", "--from", "model"],
        ["train", *anew],
        ["tune", *anew, "--trials", 2],
    ):
        assert "does not train the algorithm ars" in cli.refusal(*line)


@pytest.mark.slow
def test_a_model_is_evaluated_continued_and_shared_and_its_steps_count(cli, model):
    first = cli.json("eval", "--from", "model.zip", *PENDULUM, "--episodes", 1)
    assert first["reward"] == score(model, pendulums())
    assert first["metrics"]["training_step_count"] == 32
    again = api.evaluate(
        Path("model.zip"), env="Pendulum-v1", env_args={"max_episode_steps": 20}, episodes=1
    )
    assert (again.model_input_run, again.reward) == (first["model_input_run"], first["reward"])
    assert "agentctl import" in cli.refusal("train", "sb3", "--from", "model.zip")
    Path("model.zip").unlink()
    child = cli.json(
        "train", "sb3", "Pendulum-v1", "--from", "model", "--steps", 16, "--eval-episodes", 0
    )
    assert child["metrics"]["training_step_count"] == 48
    cli.json("export", first["id"], "-o", "bundle.zip")
    cli.json("import", "bundle.zip", "--store", "there")
    assert cli.json("rerun", first["id"], "--store", "there")["rerun"]["same_rewards"]
    assert "has its own settings" in cli.refusal("import", "bundle.zip", "--env", "CartPole-v1")


@pytest.mark.parametrize(("env", "frames"), [("Counts", 0), ("Counts", 2), ("Orders", 0)])
def test_a_model_of_whole_numbers_acts_as_in_sb3(cli, env, frames):
    normalized = VecNormalize(make_vec_env(getattr(fault_envs, env), 1, seed=0))
    envs = VecFrameStack(normalized, frames) if frames else normalized
    trained = PPO("MlpPolicy", envs, 0.01, **SMALL).learn(64)
    trained.save("model")
    normalized.save("vecnormalize.pkl")
    stack = ["--connector", f"frame_stack({frames})"] * bool(frames)
    run = imported(cli, "model.zip", "--env", f"fault_envs:{env}", *stack)
    for engine in ("auto", "stock"):
        assert reward(cli, run["id"], "--engine", engine) == score(trained, envs)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_what_is_only_a_pickle_is_named_and_the_rest_is_read(cli):
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))
    shape = {"net_arch": [8], "activation_fn": torch.nn.ELU, "optimizer_kwargs": {"eps": 0.1}}
    arguments = {"train_freq": (2, "episode"), "policy_kwargs": shape, "buffer_size": 10}
    TD3("MlpPolicy", pendulums(), lambda left: left, action_noise=noise, **arguments).save("td3")
    run = imported(cli, "td3.zip", *PENDULUM)
    found = run["spec"]["agent"]["hyperparameters"]
    assert (found["noise_type"], found["noise_std"]) == ("ornstein-uhlenbeck", 0.3)
    assert (found["train_freq"], run["seed"]) == ([2, "episode"], None)
    assert found["policy_kwargs"] == shape | {"activation_fn": "torch.nn.modules.activation.ELU"}
    (note,) = run["notes"]
    assert note.startswith("learning_rate is only there as a pickle") and "0.001" in note
    assert imported(cli, "td3.zip", *PENDULUM, "--set", "learning_rate=lin_1")["notes"] == []

    model = PPO("MlpPolicy", pendulums(), LinearSchedule(0.1, 0.05, 0.5), **SMALL)
    # As SB3 held a constant before 2.6.
    model.clip_range = get_schedule_fn(constant_fn(0.15))
    model.save("ppo")
    run = imported(cli, "ppo.zip", *PENDULUM)
    assert run["spec"]["agent"]["hyperparameters"]["clip_range"] == 0.15
    assert [note.split()[0] for note in run["notes"]] == ["learning_rate"]


def test_models_whose_schedules_cannot_be_read_are_one_setting_only_if_those_are_equal(cli):
    settings = []
    for seed, end in enumerate([0.05, 0.05, 0.01]):
        schedule = LinearSchedule(0.1, end, 0.5)
        PPO("MlpPolicy", pendulums(), schedule, **SMALL | {"seed": seed}).save(f"ppo{seed}")
        settings.append(imported(cli, f"ppo{seed}.zip", *PENDULUM)["setting_id"])
    assert settings[0] == settings[1] != settings[2]


def test_an_env_with_other_spaces_is_refused(cli, model):
    assert "Name that with --env" in cli.refusal("import", "model.zip")
    message = cli.refusal("eval", "--from", "model.zip", "--env", "CartPole-v1")
    assert "trained on Box[3] observations, but CartPole-v1 has Box[4]" in message
    rescaled = "--wrapper", "ClipAction"
    assert "from -2 to 2 actions" in cli.refusal("import", "model.zip", *PENDULUM, *rescaled)
    wider = "--set", "policy_kwargs.net_arch=[8]"
    assert "network's shape" in cli.refusal("import", "model.zip", *PENDULUM, *wider)


class Command:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_only_the_names_that_the_user_gives_are_run(cli, model):
    Path("theirs.py").write_text("open('ran', 'w')")
    original = Path("model.zip").read_bytes()
    theirs = {":serialized:": base64.b64encode(b"ctheirs\nPolicy\n.").decode()}
    for items in (
        {"policy_class": theirs},
        {"policy_kwargs": {"activation_fn": "theirs.Activation"}},
        {"ent_coef": "fn(theirs.schedule)"},
    ):
        Path("model.zip").write_bytes(original)
        rewrite_zip("model.zip", data=with_data(**items))
        assert "--trust" in cli.refusal("import", "model.zip", *PENDULUM)
    Path("model.zip").write_bytes(original)
    rewrite_zip(
        "model.zip", data=with_data(learning_rate=pickled(Command()), env=pickled(Command()))
    )
    assert reward(cli, "model.zip", *PENDULUM) == score(model, pendulums())
    rewrite_zip("model.zip", policy=lambda _: pickle.dumps(Command()))
    assert "other than plain tensors" in cli.refusal("import", "model.zip", *PENDULUM)
    assert not Path("ran").exists()


def test_the_users_own_env_and_classes_need_no_trust_here_but_do_elsewhere(cli):
    from toy_envs import Toy

    extractor = type("Mine", (FlattenExtractor,), {"__module__": "__main__"})
    A2C("MlpPolicy", Toy(), policy_kwargs={"features_extractor_class": extractor}).save("a2c")
    flags = "a2c.zip", "--env", TOY
    assert "features_extractor_class=MODULE.Mine" in cli.refusal("import", *flags)
    Path("extractors.py").write_text(
        "from stable_baselines3.common.torch_layers import FlattenExtractor as Mine"
    )
    named = "--set", "policy_kwargs.features_extractor_class=extractors.Mine"
    receipt = cli.json("import", *flags, *named)
    assert receipt["notes"] == []
    assert cli.json("eval", "--from", "a2c", "--episodes", 1)["status"] == "finished"
    cli.json("export", "a2c", "-o", "bundle.zip")
    cli.json("import", "bundle.zip", "--store", "there")
    assert "--trust" in cli.refusal("eval", "--from", "a2c", "--store", "there")


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: content[:-30], "cut short"),
        (lambda content: content[:30_000] + b"\0\1\2" + content[30_003:], "damaged"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_zip_changes_nothing(cli, model, damage, expected):
    cli.json("runs", "new", "earlier")
    before = contents()
    Path("model.zip").write_bytes(damage(Path("model.zip").read_bytes()))
    assert expected in cli.refusal("import", "model.zip", *PENDULUM)
    assert contents() == before


def test_a_retired_env_keeps_the_weights_and_names_its_successor(cli):
    envs = VecFrameStack(VecNormalize(pendulums()), 2)
    model = PPO("MlpPolicy", envs, **SMALL).learn(32)
    model.save("model")
    envs.venv.save("vecnormalize.pkl")
    flags = "--env", "Pendulum-v0", *PENDULUM[2:], "--connector", "frame_stack(2)"
    run = imported(cli, "model.zip", *flags)
    assert "--env Pendulum-v1" in run["notes"][0]
    assert "--env Pendulum-v1" in cli.refusal("eval", "--from", "model")
    assert reward(cli, "model", "--env", "Pendulum-v1") == score(model, envs)


def test_the_shared_layers_of_an_old_sb3_go_into_both_branches(cli):
    model = PPO("MlpPolicy", pendulums(), policy_kwargs={"net_arch": [8, 4]}, **SMALL)
    layers = model.policy.mlp_extractor
    layers.value_net[0] = layers.policy_net[0]
    model.save("model")

    def as_then(_):
        old = {
            name.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0"): tensor
            for name, tensor in model.policy.state_dict().items()
            if "value_net.0" not in name
        }
        torch.save(old, "old.pth")
        return Path("old.pth").read_bytes()

    shape = {"net_arch": [8, {"pi": [4], "vf": [4]}]}
    rewrite_zip("model.zip", policy=as_then, data=with_data(policy_kwargs=shape))
    assert reward(cli, "model.zip", *PENDULUM) == score(model, pendulums())


def test_the_settings_of_an_old_sb3_get_todays_names(cli):
    SAC("MlpPolicy", pendulums(), buffer_size=10, policy_kwargs={"net_arch": [8]}).save("sac")
    shape = {"net_arch": [8], "device": "cpu", "use_sde": False}
    rewrite_zip("sac.zip", data=with_data(train_freq=-1, n_episodes_rollout=1, policy_kwargs=shape))
    found = imported(cli, "sac.zip", *PENDULUM)["spec"]["agent"]["hyperparameters"]
    assert (found["train_freq"], found["policy_kwargs"]) == ([1, "episode"], {"net_arch": [8]})


@pytest.mark.slow
def test_an_atari_model_gets_the_usual_preprocessing(cli):
    import ale_py  # noqa: F401

    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    small = {"features_extractor_kwargs": {"features_dim": 4}}
    A2C("CnnPolicy", envs, policy_kwargs=small).save("pong")
    run = imported(cli, "pong.zip", "--env", "PongNoFrameskip-v4")
    assert "AtariWrapper, frame_stack(4)" in run["notes"][0]
    scored = cli.json("eval", "--from", "pong", "--episodes", 1, "--max-steps", 3)
    assert scored["metrics"]["step_count"] == 3
    flags = "--env", "PongNoFrameskip-v4", "--episodes", 1, "--max-steps", 3
    assert cli.json("eval", "--from", "pong.zip", *flags)["protocol_id"] == scored["protocol_id"]


def test_the_env_of_an_evaluation_is_not_taken_for_that_of_the_training(cli, model):
    on_the_moon = cli.json("eval", "--from", "model.zip", *PENDULUM, "--env-arg", "g=1.6")
    learnt = cli.json("runs", "show", on_the_moon["model_input_run"])
    assert learnt["spec"]["environment"] == {"id": "none", "args": {}, "wrappers": []}
    assert learnt["env"] == "none" and "unknown" in learnt["notes"][0]
    assert "names none" in cli.refusal("eval", "--from", "model")
    at_home = cli.json("eval", "--from", "model.zip", *PENDULUM, "--episodes", 1)
    assert (at_home["model_input_run"], at_home["reward"]) == (
        learnt["id"],
        score(model, pendulums()),
    )

    PPO("MlpPolicy", pendulums(), **SMALL | {"seed": 4}).learn(32).save("other")
    other = cli.json("eval", "--from", "other.zip", *PENDULUM, "--episodes", 1)
    assert other["setting_id"] != at_home["setting_id"]


def test_a_zip_is_the_same_run_whatever_its_env_reads_today(cli, monkeypatch):
    Path("prices.csv").write_text("2")
    PPO("MlpPolicy", fault_envs.Shop(), **SMALL).learn(16).save("model.zip")
    arguments = "model.zip", "--env", "fault_envs:Shop"
    with monkeypatch.context() as patch:
        # Version 0.2 noted no inputs.
        patch.setattr("agentctl.agents.jobs.survey._with_inputs", lambda found, search: found)
        run = imported(cli, *arguments)
    assert "inputs" not in run["spec"]["environment"]
    for price in "2", "3":
        Path("prices.csv").write_text(price)
        assert cli.json("import", *arguments)["skipped"] == [run["id"]]
    assert cli.ids() == {run["id"]}
