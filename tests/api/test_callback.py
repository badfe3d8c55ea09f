"""RecordingCallback, in scripts that know nothing else of agentctl."""

import threading
import zipfile
from functools import partial
from pathlib import Path

import api_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import same_weights, weights
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)
from toy_envs import Arcade, Signalling, Toy
from warm_python import run_python

from agentctl import api
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.api import RecordingCallback

ON = {"n_steps": 32, "batch_size": 16, "n_epochs": 2}
OFF = {"learning_starts": 16, "batch_size": 8, "buffer_size": 500}


def small():
    """Fresh each time, because SB3 writes into policy_kwargs."""
    return OFF | {"policy_kwargs": {"net_arch": [8], "activation_fn": torch.nn.ELU}}


@pytest.fixture(autouse=True)
def plain_script(monkeypatch, tmp_path):
    # SB3 makes a log folder for each learn().
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "logs"))
    with using_threads(1):
        yield


def ppo(env=None, **settings):
    return PPO("MlpPolicy", env or gym.make("Registered-v0"), seed=0, **ON | settings)


def graded(n_envs=1, **args):
    return make_vec_env(partial(gym.make, "Graded-v0", **args), n_envs, seed=0)


def record(model, steps=64, **options):
    callback = RecordingCallback()
    model.learn(steps, callback=callback, **options)
    return api.get_run(callback.run_id)


SCRIPTS = {
    "ppo": lambda: ppo(VecNormalize(graded(2)), learning_rate=1e-3),
    "a2c": lambda: A2C("MlpPolicy", graded(), n_steps=8, use_rms_prop=False, seed=0),
    "dqn": lambda: DQN("MlpPolicy", graded(2), seed=0, **small()),
    "sac": lambda: SAC("MlpPolicy", VecNormalize(graded(acts="vector")), seed=0, **small()),
    "td3": lambda: TD3(
        "MlpPolicy",
        graded(acts="vector"),
        action_noise=NormalActionNoise(np.zeros(3), np.full(3, 0.1)),
        seed=0,
        **small(),
    ),
    "ddpg": lambda: DDPG("MlpPolicy", graded(acts="vector"), seed=0, **small()),
    "tqc": lambda: TQC("MlpPolicy", graded(acts="vector"), seed=0, **small()),
    "qrdqn": lambda: QRDQN("MlpPolicy", graded(), seed=0, **small()),
    "trpo": lambda: TRPO("MlpPolicy", graded(), n_steps=32, batch_size=16, seed=0),
    "recurrent_ppo": lambda: RecurrentPPO(
        "MlpLstmPolicy", graded(), policy_kwargs={"lstm_hidden_size": 8}, seed=0, **ON
    ),
}


@pytest.mark.parametrize("algo", SCRIPTS)
@pytest.mark.slow
def test_recording_changes_no_weight_and_the_spec_trains_the_same_ones(cli, algo):
    unrecorded = SCRIPTS[algo]().learn(64).policy.state_dict()
    run = record(model := SCRIPTS[algo]())
    assert same_weights(model.policy.state_dict(), unrecorded)
    assert same_weights(weights(cli.json("runs", "show", run.id)), unrecorded)
    assert (run.status, run.algo, run.seed, run.notes) == ("finished", algo, 0, ())
    assert (run.metrics["step_count"], run.metrics["episode_count"]) == (64, 6)
    assert any(key.startswith("train/") for key in run.metrics)

    agent = run.spec["agent"]
    again = api.train(
        run.env,
        **{key: agent[key] for key in ("algo", "policy", "n_envs", "connectors")},
        set=agent["hyperparameters"],
        env_args=run.spec["environment"]["args"],
        steps=64,
        seed=0,
        engine="stock",
        eval_episodes=0,
    )
    assert same_weights(weights(cli.json("runs", "show", again.id)), unrecorded)
    assert api.evaluate(run, episodes=1).metrics["training_step_count"] == 64


def test_a_masked_script_is_scored_with_masks():
    run = record(MaskablePPO("MlpPolicy", api_envs.Masked(), **ON))
    assert (run.algo, run.seed) == ("maskable_ppo", None)
    assert api.evaluate(run, env=run.env, episodes=2).metrics["step_count"] == 20


@pytest.mark.parametrize(
    ("sees", "policy", "wrap"),
    [
        ("vector", "MlpPolicy", VecNormalize),
        ("vector", "MlpPolicy", lambda envs: VecFrameStack(VecNormalize(envs, clip_obs=1), 3)),
        ("vector", "MlpPolicy", lambda envs: VecNormalize(VecFrameStack(envs, 2))),
        ("dict", "MultiInputPolicy", lambda envs: VecNormalize(envs, norm_obs_keys=["where"])),
        ("image", "CnnPolicy", lambda envs: VecFrameStack(envs, 2)),
    ],
)
def test_eval_scores_a_script_as_its_own_wrappers_would(cli, sees, policy, wrap):
    model = PPO(policy, wrap(graded(sees=sees, acts="vector")), seed=0, **ON)
    run = record(model)
    scored = cli.json("eval", "--from", run.id, "--episodes", 1, "--seed", 5)

    if scaler := model.get_vec_normalize_env():
        scaler.training = False
    model.env.seed(5)
    observations = model.env.reset()
    for _ in range(10):
        observations, _, _, infos = model.env.step(model.predict(observations, None, None, True)[0])
    assert scored["reward"] == pytest.approx(infos[0]["episode"]["r"], abs=1e-6)
    assert abs(scored["reward"]) > 1e-3


@pytest.mark.parametrize(
    "envs",
    [
        lambda make: DummyVecEnv([make]),
        lambda make: VecNormalize(DummyVecEnv([make])),
        lambda make: VecMonitor(VecNormalize(DummyVecEnv([make]))),
        lambda make: VecNormalize(DummyVecEnv([lambda: api_envs.Doubling(Monitor(make()))])),
    ],
)
def test_episodes_have_the_envs_own_rewards_with_or_without_a_monitor(envs):
    run = record(ppo(envs(partial(gym.make, "Registered-v0", pay=3, ends="truncated"))), 32)
    found = [(e.step, e.reward, e.length, e.ended_by) for e in api.episodes(run)]
    assert found == [(step, 21, 7, "truncated") for step in (7, 14, 21, 28)]
    assert run.notes == ()


def test_a_lost_life_is_no_episode():
    run = record(ppo(DummyVecEnv([lambda: Arcade(Monitor(Toy(length=8, pay=5)))])), 32)
    assert [(each.reward, each.length) for each in api.episodes(run)] == [(40, 4)] * 8


def test_wrappers_are_rebuilt_and_changed_rewards_are_noted():
    env = gym.wrappers.FrameStackObservation(gym.make("Registered-v0", max_episode_steps=5), 2)
    run = record(ppo(api_envs.Doubling(env)))
    assert run.metrics["mean_reward"] == 10
    assert "as the wrapper Doubling gives them" in run.notes[0]
    assert api.evaluate(run, episodes=1).reward == 5


def test_an_unregistered_env_without_arguments_is_found_again():
    run = record(ppo(api_envs.WithoutArguments()))
    assert api.evaluate(run, episodes=1).env == "api_envs:WithoutArguments"


@pytest.mark.process
def test_an_id_is_found_again_through_the_module_that_registers_it():
    Path("bits.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Bits-v0', 'stable_baselines3.common.envs:BitFlippingEnv')"
    )
    script = """
import bits, stable_baselines3, agentctl.api
model = stable_baselines3.A2C("MultiInputPolicy", "Bits-v0")
model.learn(5, callback=agentctl.api.RecordingCallback())
"""
    assert run_python("-c", script).returncode == 0
    run = api.get_run("last")
    assert (run.env, list(run.code)) == ("bits:Bits-v0", ["bits.py"])
    done = run_python("-m", "agentctl", "eval", "--from", "last", "--episodes", 1)
    assert done.returncode == 0, done.stderr


def test_an_env_that_cannot_be_rebuilt_has_to_be_named(cli):
    run = record(ppo(Toy(pay=2)))
    assert "Name the env" in cli.refusal("eval", "--from", run.id)
    with pytest.raises(api.InputError, match="Name the env"):
        api.load_policy(run)
    recipe = {"env": "toy_envs:Toy", "env_args": {"pay": 2}}
    assert api.evaluate(run, episodes=1, **recipe).reward == 20
    assert api.load_policy(run, **recipe).make_env().unwrapped.pay == 2


@pytest.mark.parametrize(
    ("model", "lacks"),
    [
        (lambda: ppo(VecNormalize(graded(), epsilon=0.1)), "VecNormalize"),
        (lambda: ppo(VecNormalize(graded(), clip_obs=np.inf, clip_reward=0)), "VecNormalize"),
        (lambda: ppo(policy_kwargs={"activation_fn": lambda: torch.nn.ReLU()}), "activation_fn"),
    ],
)
def test_a_model_that_cannot_be_rebuilt_is_recorded_but_never_scored_wrongly(model, lacks):
    run = record(model())
    assert run.checkpoint("final") and lacks in run.notes[0]
    with pytest.raises(api.InputError):
        api.evaluate(run)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("has_lambda", [False, True])
@pytest.mark.process
def test_envs_in_other_processes(has_lambda):
    def make():
        env = gym.make("CartPole-v1", max_episode_steps=5)
        return gym.wrappers.TransformReward(env, lambda paid: paid) if has_lambda else env

    envs = SubprocVecEnv([make], start_method="fork")
    try:
        run = record(ppo(envs))
    finally:
        envs.close()
    assert (run.env, run.metrics["mean_reward"]) == ("CartPole-v1", 5)
    assert bool(run.spec["env_gaps"]) == has_lambda
    assert has_lambda or api.evaluate(run, episodes=1).reward == 5


@pytest.mark.parametrize("reset", [True, False])
def test_two_learn_calls_chain(reset):
    model, callback = ppo(DummyVecEnv([lambda: gym.make("Registered-v0")])), RecordingCallback()
    with api.open_run("both") as group:
        model.learn(32, callback=callback)
        first = api.get_run(callback.run_id)
        model.learn(32.0, callback=callback, reset_num_timesteps=reset)
    second = api.get_run(callback.run_id)
    assert first.outer_run == second.outer_run == group.id
    assert second.model_input_run == first.id
    assert (second.metrics["step_count"], second.metrics["training_step_count"]) == (32, 64)
    assert [(e.reward, e.length) for e in api.episodes(second)] == [(7, 7)] * (4 if reset else 5)
    assert api.evaluate(second, episodes=1).metrics["training_step_count"] == 64


def test_other_weights_break_the_chain():
    record(model := ppo())
    model.set_parameters(ppo().get_parameters())
    run = record(model)
    assert run.model_input_run is None
    assert "not counted" in run.notes[0]


def test_an_exception_fails_the_run_even_if_the_script_catches_it():
    model = ppo(Toy(fail_at=45))
    attributes = set(vars(model))
    with pytest.raises(RuntimeError, match="simulator"):
        record(model)
    run = api.get_run("last")
    assert (run.status, run.metrics["step_count"], run.metrics["episode_count"]) == (
        "failed",
        44,
        4,
    )
    assert "the simulator [broke]" in run.error
    assert set(vars(model)) - {"_logger"} == attributes
    assert record(model).status == "finished"


def test_a_failed_update_fails_the_run():
    with pytest.raises(ValueError, match="nan"):
        record(ppo(Toy(pay="nan")))
    run = api.get_run("last")
    assert run.status == "failed" and "in train" in run.error


def test_ctrl_c_interrupts_the_run():
    with pytest.raises(KeyboardInterrupt):
        record(ppo(Signalling(at=45)))
    run = api.get_run("last")
    assert (run.status, run.error, run.metrics["episode_count"]) == ("interrupted", None, 4)
    assert run.checkpoint("latest").step == 44


@pytest.mark.process
def test_a_script_that_dies_after_its_last_update_fails_at_exit():
    script = """
import gymnasium
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback
from agentctl.api import RecordingCallback
from toy_envs import Toy

class Own(Toy): pass
class Dying(ConvertCallback):
    def _on_training_end(self): raise OSError("no upload")

gymnasium.register("Own-v0", Own)
A2C("MlpPolicy", "Own-v0").learn(10, callback=[Dying(None), RecordingCallback()])
"""
    done = run_python("-c", script)
    assert done.stderr.endswith("OSError: no upload\n")
    run = api.get_run("last")
    assert (run.status, run.env, run.metrics["step_count"]) == ("failed", "Own-v0", 10)
    assert "no upload" in run.error
    assert "the script itself defines the env" in run.notes[0]


def test_a_model_that_cannot_be_saved_is_still_the_scripts():
    model = ppo()
    model.lock = threading.Lock()
    with pytest.warns(UserWarning, match="could not save the model"):
        run = record(model)
    assert (run.status, run.checkpoints, model.num_timesteps) == ("failed", (), 64)


@pytest.mark.process
def test_beside_other_callbacks_whose_zips_load_without_agentctl(tmp_path):
    def learn(*more):
        scoring = callbacks.EvalCallback(Monitor(Toy()), n_eval_episodes=1, eval_freq=32, verbose=0)
        saving, stopping = (
            callbacks.CheckpointCallback(40, "."),
            callbacks.StopTrainingOnMaxEpisodes(7),
        )
        return ppo().learn(1000, callback=[scoring, stopping, *more, saving])

    unrecorded, model = learn(), learn(RecordingCallback("mine", tags={"a": 1}))
    run = api.get_run("mine")
    assert same_weights(model.policy.state_dict(), unrecorded.policy.state_dict())
    assert (run.status, run.tags) == ("finished", {"a": "1"})
    assert (run.metrics["step_count"], run.metrics["episode_count"]) == (49, 7)

    model.save("after")
    zips = ["rl_model_40_steps.zip", "after.zip", run.checkpoint("final").path / "model.zip"]
    for file in zips:
        with zipfile.ZipFile(file) as archive:
            assert b"collect_rollouts" not in archive.read("data")
    script = """
import sys, warnings
warnings.simplefilter("error", UserWarning)
sys.modules["agentctl"] = None
from stable_baselines3 import PPO
print([PPO.load(file).num_timesteps for file in sys.argv[1:]])
"""
    done = run_python("-c", script, *zips)
    assert done.stdout == "[40, 49, 49]\n", done.stderr


def test_mistakes_show_before_any_training():
    model = ppo()
    with pytest.raises(api.InputError, match="matches 'nowhere'"):
        model.learn(32, callback=RecordingCallback(outer="nowhere"))
    assert api.list_runs() == []
    with pytest.raises(api.InputError, match="one RecordingCallback"):
        model.learn(32, callback=[RecordingCallback(), RecordingCallback()])
    assert model.num_timesteps == 0
    assert api.list_runs(status="running") == []
