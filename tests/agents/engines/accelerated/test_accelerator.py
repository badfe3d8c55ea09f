"""SB3's own `learn` on kernels, held to the same script without them."""

import copy
import functools
import io
import pickle

import meddling
import network_cases
import numpy as np
import pytest
import torch
from accelerated_models import MODELS, assert_alike, envs, learn, plain, state_of
from meddling import At
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
)

from agentctl.agents.engines.accelerated.accelerator import Accelerator
from agentctl.agents.errors import SpecError


class Diary(BaseCallback):
    """Keeps all that a callback is shown."""

    def __init__(self):
        super().__init__()
        self.entries = []

    def _on_step(self):
        kinds = (np.ndarray, torch.Tensor, int, list, dict)
        seen = {k: v for k, v in self.locals.items() if isinstance(v, kinds)}
        # Left over from an earlier episode's end.
        for name in ("terminal_obs", "terminal_value", "kwargs"):
            seen.pop(name, None)
        grads = [weight.grad for weight in self.model.policy.parameters()][:2]
        is_actor_critic = hasattr(self.model, "rollout_buffer") or hasattr(self.model, "q_net")
        entry = [seen, state_of(self.model), grads if is_actor_critic else []]
        self.entries.append(plain(entry))
        assert self.locals["self"] is self.model
        assert self.locals["callback"] is self
        return True


@pytest.mark.parametrize("name", MODELS)
def test_a_script_finds_what_sb3_would_have_left(name):
    ours, reasons = learn(name, is_fast=True)
    theirs, _ = learn(name, is_fast=False)
    assert not reasons
    assert_alike(state_of(ours), state_of(theirs))
    tables = [model.logger.output_formats[0].rows for model in (ours, theirs)]
    assert_alike(*map(plain, tables))
    assert vars(ours).keys() == vars(theirs).keys()
    assert {type(weight) for weight in ours.policy.parameters()} == {torch.nn.Parameter}


@pytest.mark.parametrize("name", ["ppo", "dqn", "a2c", "masks", "td3", "cnn"])
def test_a_callback_sees_at_each_step_what_sb3_would_show_and_changes_no_bit(name):
    ours, theirs = Diary(), Diary()
    watched, _ = learn(name, ours, is_fast=True, steps=24)
    learn(name, theirs, is_fast=False, steps=24)
    assert_alike(ours.entries, theirs.entries)
    alone, _ = learn(name, is_fast=True, steps=24)
    torch.testing.assert_close(state_of(watched), state_of(alone), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda extractor, patch: setattr(extractor, "temperature", 0.2),
        lambda extractor, patch: extractor.settings.update(gain=3.0),
        lambda extractor, patch: setattr(extractor.layers[1], "negative_slope", 0.9),
        lambda extractor, patch: patch.setattr(network_cases, "OFFSET", 2.0),
    ],
)
def test_a_number_that_a_recorded_network_reads_may_change(change, capsys):
    models = []
    for is_fast in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            callback = At(
                16, lambda model, patch=patch: change(model.policy.features_extractor, patch)
            )
            models.append(learn("tuned", callback, is_fast=is_fast))
    assert not models[0][1] and "differ from torch's" not in capsys.readouterr().err
    assert_alike(*(state_of(model) for model, _ in models))


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_a_layer_that_a_script_has_frozen_before_stays_on_kernels(name):
    (ours, reasons), (theirs, _) = (
        learn(name, is_fast=f, before=meddling.freeze) for f in (True, False)
    )
    assert not reasons
    assert_alike(state_of(ours), state_of(theirs))


def test_a_callback_finds_the_locals_of_a_recurrent_model_and_may_predict():
    def look(seen):
        def callback(names, _):
            seen.append(plain([names["episode_starts"], tuple(names["lstm_states"])]))
            names["self"].predict(names["new_obs"], deterministic=True)
            return True

        return callback

    ours, theirs = [], []
    assert not learn("masked lstm", look(ours), is_fast=True)[1]
    learn("masked lstm", look(theirs), is_fast=False)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("step", [3, 8])
def test_sb3_takes_over_a_recurrent_model_in_the_middle_of_a_rollout(step):
    hook = At(step, lambda model: model.policy.value_net.register_forward_hook(lambda *_: None))
    (ours, reasons), (theirs, _) = (learn("lstm", hook, is_fast=f, steps=16) for f in (True, False))
    assert len(reasons) == 1
    names = ["hidden_states_pi", "cell_states_vf", "values", "episode_starts"]
    # Later actions differ, since the kernels have drawn the whole rollout's noise.
    for name in names:
        first = [
            getattr(m.rollout_buffer, name).reshape(2, 8, -1)[:, :step] for m in (ours, theirs)
        ]
        np.testing.assert_allclose(*first, atol=1e-5)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize("change", [*meddling.FOLLOWED, *meddling.LEFT_TO_SB3])
def test_what_a_callback_changes_takes_effect(name, change):
    # At its last step, no noise of a rollout is left over.
    step = 16 if name == "ppo" else 14
    ours, reasons = learn(name, At(step, change), is_fast=True)
    theirs, _ = learn(name, At(step, change), is_fast=False)
    if (name, change) != ("ppo", meddling.act_and_copy):
        assert_alike(state_of(ours), state_of(theirs))
    expected = meddling.LEFT_TO_SB3.get(change)
    assert [expected in reason for reason in reasons] == [True] * bool(expected)


def test_sb3_finishes_a_rollout_that_kernels_have_begun():
    diary = Diary()
    callbacks = [At(3, meddling.hook_a_layer)]
    model, reasons = learn("ppo", [*callbacks, Steps(diary.entries)], is_fast=True, steps=32)
    assert diary.entries == ["start", *range(8), "end"] * 2
    assert (len(reasons), model.num_timesteps, model._n_updates) == (1, 32, 4)
    assert "reset" not in vars(model.rollout_buffer)


class Steps(BaseCallback):
    def __init__(self, entries):
        super().__init__()
        self.entries = entries

    def _on_rollout_start(self):
        self.entries.append("start")

    def _on_step(self):
        assert self.locals["n_rollout_steps"] == 8
        assert self.locals["rollout_buffer"].pos == self.locals["n_steps"]
        self.entries.append(self.locals["n_steps"])
        return True

    def _on_rollout_end(self):
        self.entries.append("end")


def test_edits_of_a_finished_rollout_are_learnt_from():
    callback = meddling.AtTheEnd(meddling.add_a_bonus)
    ours, theirs = (learn("ppo", callback, is_fast=is_fast)[0] for is_fast in (True, False))
    assert_alike(state_of(ours), state_of(theirs))


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_view_of_the_weights_stays_true_in_both_directions(name):
    class Holding(BaseCallback):
        def _on_training_start(self):
            self.view, self.seen = meddling.first_weight(self.model).detach().numpy(), []

        def _on_step(self):
            self.seen.append(self.view.copy())
            self.view *= 0.99
            return True

    ours, theirs = Holding(), Holding()
    models = [learn(name, held, is_fast=held is ours)[0] for held in (ours, theirs)]
    assert_alike(plain(ours.seen), plain(theirs.seen))
    assert_alike(*map(state_of, models))


def test_an_env_that_holds_the_model_finds_its_newest_weights():
    def watch(model):
        env, model.seen = model.env.envs[0], []
        step = env.step

        def stepping(action):
            model.seen.append(meddling.first_weight(model).sum().item())
            return step(action)

        env.step = stepping

    ours, theirs = (learn("dqn", is_fast=f, before=watch)[0].seen for f in (True, False))
    assert len(set(ours)) > 3
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_second_learn_goes_on_from_the_first_with_a_new_env():
    models = []
    for engine in ("fast", "stock"):
        model = MODELS["dqn"]()
        for part in range(2):
            with Accelerator(model, engine):
                model.learn(24, reset_num_timesteps=not part)
            model.set_env(envs())
        models.append(state_of(model))
    assert_alike(*models)


def test_what_a_callback_saves_needs_no_agentctl():
    def save(model):
        model.save(zipped := io.BytesIO())
        assert b"agentctl" not in zipped.getvalue() + pickle.dumps(model.replay_buffer)
        assert b"agentctl" not in pickle.dumps(model.policy)
        zipped.seek(0)
        saved.append(DQN.load(zipped).policy.state_dict())
        saved.append(copy.deepcopy(model.policy.state_dict()))

    saved = []
    learn("n_step", At(17, save), is_fast=True)
    torch.testing.assert_close(saved[0], saved[1], atol=0, rtol=0)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_sb3s_own_callbacks_evaluate_save_and_stop_as_under_sb3(name):
    results = []
    for is_fast in (True, False):
        evaluation = EvalCallback(envs(count=1), eval_freq=5, n_eval_episodes=1, verbose=0)
        callbacks = [evaluation, CheckpointCallback(17, f"{is_fast}"), StopTrainingOnMaxEpisodes(3)]
        model, _ = learn(name, callbacks, is_fast=is_fast, steps=99)
        saved = type(model).load(f"{is_fast}/rl_model_34_steps.zip")
        results.append([state_of(model), plain([saved.get_parameters(), evaluation.n_calls])])
    assert_alike(*results)


def test_nan_ends_in_sb3s_own_error():
    def spoil(model):
        model.policy.action_net.bias.data.fill_(np.nan)

    with pytest.raises(ValueError, match="to satisfy the constraint"):
        learn("ppo", At(3, spoil), is_fast=True)


class Logging(PPO):
    def dump_logs(self, iteration=0):
        pass


class Changed(PPO):
    def train(self):
        super().train()


def reason_for(model):
    with Accelerator(model) as accelerator:
        return accelerator.choice.reason


def test_only_a_subclass_that_changes_the_algorithm_is_left_to_sb3():
    assert reason_for(Logging("MlpPolicy", envs())) is None
    changed = Changed("MlpPolicy", envs())
    assert reason_for(changed) == "the fast engine does not cover your own Changed.train"
    with pytest.raises(SpecError, match=r"Changed\.train"), Accelerator(changed, "fast"):
        pass
    assert "train" not in vars(changed)


@pytest.mark.parametrize(
    "path",
    [
        "stable_baselines3.SAC.train",
        "stable_baselines3.common.off_policy_algorithm.OffPolicyAlgorithm._store_transition",
        "stable_baselines3.sac.sac.polyak_update",
        "stable_baselines3.sac.policies.Actor.get_action_dist_params",
        "stable_baselines3.common.policies.preprocess_obs",
        "stable_baselines3.common.buffers.ReplayBuffer._get_samples",
        "stable_baselines3.common.distributions.SquashedDiagGaussianDistribution.log_prob",
        "torch.nn.functional.mse_loss",
        "torch.nn.Linear.forward",
        "torch.optim.Adam.step",
    ],
)
def test_a_patch_is_noticed_even_if_it_passes_for_the_original(monkeypatch, path):
    from pkgutil import resolve_name

    model, original = MODELS["sac"](), resolve_name(path)
    monkeypatch.setattr(path, functools.wraps(original)(lambda *a, **k: original(*a, **k)))
    assert reason_for(model).endswith(path.rpartition(".")[2])


def test_a_changed_constant_is_noticed(monkeypatch):
    monkeypatch.setattr("stable_baselines3.sac.policies.LOG_STD_MAX", 0)
    assert reason_for(MODELS["sac"]()).endswith("LOG_STD_MAX")
