"""`api.accelerate`: what it patches, what it records, and what it leaves alone."""

import importlib
import inspect
import random
import sys
import threading
import zipfile

import api_envs
import numpy as np
import pytest
import torch
from helpers import same_weights
from sb3_contrib import ARS, MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from toy_envs import Toy

from agentctl import api
from agentctl.agents.sb3.machine.devices import using_threads
from agentctl.store.errors import StoreError
from agentctl.store.write.writer import RunWriter


@pytest.fixture(autouse=True)
def plain_script(monkeypatch, tmp_path):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path / "logs"))
    with using_threads(1):
        yield


def ppo(kind=PPO, env=None):
    return kind("MlpPolicy", env or Toy(), n_steps=16, batch_size=16, n_epochs=1, seed=0)


def runs():
    return api.list_runs(reverse=True)


def test_blocks_nest_and_leave_sb3_as_it_was():
    def parts():
        return OnPolicyAlgorithm.learn, BasePolicy.predict, evaluate_policy.__code__

    before, signature = parts(), inspect.signature(evaluate_policy)
    with api.accelerate("outer"):
        assert inspect.signature(evaluate_policy) == signature
        inner = api.accelerate("inner", engine="stock")
        ppo().learn(16)
        inner.close()
        inner.close()
        ppo().learn(16)
    ppo().learn(16)
    assert parts() == before
    assert [(run.name, run.engine) for run in runs()] == [("inner", "stock"), ("outer", "fast")]
    for mistake in ({"engine": "quick"}, {"outer": "nowhere"}, {"info": "cost:never"}):
        with pytest.raises(api.InputError):
            api.accelerate(**mistake)
    assert parts() == before


def test_the_recording_changes_no_weight_no_generator_and_no_zip():
    def train():
        model = ppo().learn(32, callback=CheckpointCallback(20, "."))
        score = evaluate_policy(model, Monitor(Toy()), 2)
        with zipfile.ZipFile("rl_model_20_steps.zip") as archive:
            assert b"agentctl" not in (data := archive.read("data"))
            assert b"collect_rollouts" not in data
        drawn = random.random(), np.random.random(), torch.rand(1).item()
        return model.policy.state_dict(), (score, drawn, torch.get_num_threads(), set(vars(model)))

    weights, rest = train()
    with api.accelerate(engine="stock"):
        recorded, same = train()
    assert same_weights(weights, recorded) and same == rest
    assert [run.type for run in runs()] == ["learn", "evaluate"]


def test_a_zip_from_the_middle_of_a_training_is_known_and_fresh_weights_are_not():
    scoring = EvalCallback(
        Monitor(Toy()), n_eval_episodes=1, eval_freq=20, best_model_save_path="."
    )
    with api.accelerate():
        ppo().learn(48, callback=[scoring, CheckpointCallback(40, ".")])
        for file in ("best_model", "rl_model_40_steps"):
            PPO.load(file, Toy()).learn(16)
        for _ in range(2):
            A2C("MlpPolicy", Toy(), learning_rate=0.0, seed=0).learn(5)
    first, *later = runs()
    assert api.series(first, "eval/mean_reward") == [(20, 10), (40, 10)]
    assert [(run.input_checkpoint, run.prior_step_count) for run in later] == [
        *(("best", 20), ("latest", 40)),
        *[(None, 0)] * 2,
    ]


@pytest.mark.parametrize("reset", [True, False])
def test_a_loop_of_calls_ends_up_in_one_run(capsys, reset):
    model = A2C("MlpPolicy", Toy(length=5), seed=0)
    with api.accelerate():
        for call in range(40):
            model.learn(10, reset_num_timesteps=reset)
            if call >= 38:
                evaluate_policy(model, Monitor(Toy()), 1)
    *_, before, shared = found = runs()
    first = 0 if reset else 90
    assert len(found) == 10 and len(capsys.readouterr().err.splitlines()) == 11
    assert (shared.status, shared.model_input_run) == ("finished", before.id)
    assert (shared.metrics["step_count"], shared.metrics["training_step_count"]) == (310, 400)
    assert [each.step - first for each in api.episodes(shared)] == list(range(5, 311, 5))
    assert api.series(shared, "eval/mean_reward") == [(first + 300, 10), (first + 310, 10)]
    assert same_weights(
        PPO.load(shared.checkpoint("final").path / "model.zip").policy.state_dict(),
        model.policy.state_dict(),
    )


def test_what_is_not_fast_says_why_and_is_recorded_all_the_same(capsys):
    class Changed(PPO):
        def train(self):
            super().train()

    with api.accelerate():
        ppo(Changed).learn(16)
        ARS("LinearPolicy", Toy(acts="vector"), n_delta=2, seed=0).learn(40)
    changed, unknown = runs()
    assert "with SB3's own code, since the fast engine" in capsys.readouterr().err
    assert (changed.engine, changed.status) == ("stock", "finished") and changed.checkpoints
    assert "train" in changed.provenance["engine_reason"]
    assert (unknown.algo, unknown.status, unknown.metrics["step_count"]) == ("ars", "finished", 40)
    with api.accelerate(engine="fast"), pytest.raises(api.InputError, match="fast engine"):
        ppo(Changed).learn(16)


def test_masked_evaluations_are_heard():
    scoring = MaskableEvalCallback(Monitor(api_envs.Masked()), n_eval_episodes=2, eval_freq=16)
    with api.accelerate():
        ppo(MaskablePPO, api_envs.Masked()).learn(16, callback=scoring)
    (run,) = runs()
    assert api.series(run, "eval/mean_reward") == [(16, scoring.last_mean_reward)]
    assert len(api.episodes(run, periodic=True)) == 2


def test_no_failure_of_the_recording_reaches_the_script(capsys, monkeypatch):
    def fail(*args, **kwargs):
        raise StoreError("The disk is gone.")

    unsaveable = ppo()
    unsaveable.lock = threading.Lock()
    with api.accelerate():
        assert unsaveable.learn(32).num_timesteps == 32
        monkeypatch.setattr(RunWriter, "add_episode", fail)
        assert ppo().learn(32).num_timesteps == 32
        monkeypatch.setattr(RunWriter, "__init__", fail)
        assert evaluate_policy(ppo().learn(32), Monitor(Toy()), 1) == (10, 0)
    said = capsys.readouterr().err
    assert [run.status for run in runs()] == ["failed"] * 2
    assert "could not save the model" in said and said.count("The disk is gone.") == 3


def test_agentctls_own_jobs_are_left_alone():
    with api.accelerate():
        run = api.train("CartPole-v1", steps=8, algo="a2c", engine="stock", eval_episodes=0)
    assert [(each.id, each.engine) for each in runs()] == [(run.id, "stock")]


def test_a_second_import_of_sb3s_evaluation_leaves_the_first_its_own_code(monkeypatch):
    import stable_baselines3.common as package

    name = "stable_baselines3.common.evaluation"
    with api.accelerate():
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(package, "evaluation")
        importlib.import_module(name).VecEnv = None
        model = PPO("MlpPolicy", "CartPole-v1", seed=0)
        assert evaluate_policy(model, model.env, n_eval_episodes=1)[0] > 0
