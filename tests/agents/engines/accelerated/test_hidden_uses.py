"""Uses of a model that do not go the usual way, and scripts that kernels would slow down."""

import threading

import meddling
import pytest
import torch
from accelerated_models import MODELS, assert_alike, learn, plain, state_of
from meddling import At
from stable_baselines3.common.callbacks import BaseCallback, EveryNTimesteps
from stable_baselines3.common.policies import ActorCriticPolicy

from agentctl.agents.engines.accelerated.accelerator import Accelerator
from agentctl.agents.engines.accelerated.predict import predict


class Each(BaseCallback):
    """Keeps what a function of the model gives at each step."""

    def __init__(self, function):
        super().__init__()
        self.function, self.seen = function, []

    def _on_step(self):
        self.seen.append(self.function(self.model))
        return True


def seen_on_both(name, function, **more):
    callbacks = Each(function), Each(function)
    for callback in callbacks:
        assert not learn(name, callback, is_fast=callback is callbacks[0], **more)[1]
    return [plain(callback.seen) for callback in callbacks]


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_parameters_that_are_held_from_before_the_first_update_lose_none(name):
    held = []
    ours, theirs = (
        learn(name, is_fast=is_fast, before=lambda m: held.append(m.get_parameters()))[0]
        for is_fast in (True, False)
    )
    assert_alike(state_of(ours), state_of(theirs))


def test_weights_with_unlike_numbers_of_updates_keep_them():
    def pretrain(model):
        for weights in (model.policy.parameters(), model.policy.action_net.parameters()):
            model.policy.optimizer.zero_grad()
            sum(weight.sum() for weight in weights).backward()
            model.policy.optimizer.step()

    (ours, reasons), (theirs, _) = (learn("ppo", is_fast=f, before=pretrain) for f in (True, False))
    assert reasons == ["the fast engine does not cover weights with unlike numbers of updates"]
    assert_alike(state_of(ours), state_of(theirs))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_network_has_the_newest_weights():
    def trace(model):
        model.traced = torch.jit.trace(model.policy.q_net.q_net, torch.ones(4))

    assert_alike(*seen_on_both("dqn", lambda model: model.traced(torch.ones(4)), before=trace))


@pytest.mark.parametrize("name", ["ppo", "a2c", "masks"])
def test_the_policy_has_the_distribution_of_its_last_step(name):
    assert_alike(*seen_on_both(name, lambda model: model.policy.action_dist.entropy()))


def test_predict_in_training_has_the_newest_weights():
    def act(model):
        observation, policy = model._last_obs, model.policy
        if "train" in vars(model) and model.train.__self__.choice.name == "fast":
            return predict(None, policy, observation, deterministic=True)[0]
        return policy.predict(observation, deterministic=True)[0]

    assert_alike(*seen_on_both("td3", act))


def test_a_thread_that_reads_the_model_changes_no_bit():
    is_over, readers = threading.Event(), []

    def start_reading(model):
        def read():
            while not is_over.wait(0.0001):
                meddling.first_weight(model).sum()

        readers.append(threading.Thread(target=read))
        readers[0].start()

    try:
        read, _ = learn("dqn", is_fast=True, steps=600, before=start_reading)
    finally:
        is_over.set()
        readers[0].join()
    alone, _ = learn("dqn", is_fast=True, steps=600)
    torch.testing.assert_close(state_of(read), state_of(alone), atol=0, rtol=0, equal_nan=True)


def test_a_class_that_is_patched_during_the_training_is_noticed(monkeypatch):
    original = ActorCriticPolicy.evaluate_actions

    def patch(model):
        monkeypatch.setattr(ActorCriticPolicy, "evaluate_actions", lambda *given: original(*given))

    (reason,) = learn("ppo", At(3, patch), is_fast=True)[1]
    assert reason.endswith("your own ActorCriticPolicy.evaluate_actions")


def test_a_method_that_a_callback_puts_on_the_model_stays():
    def train():
        pass

    model, _ = learn("ppo", At(3, lambda model: setattr(model, "train", train)), is_fast=True)
    assert (model.train, model._n_updates) == (train, 0)


def test_a_setting_that_changes_at_every_step_is_left_to_sb3_unless_updates_are_long():
    def anneal(model):
        model.gamma *= 0.999

    ours, reasons = learn("dqn", Each(anneal), is_fast=True)
    assert reasons == ["the fast engine would be slower under settings that change so often"]
    assert_alike(state_of(ours), state_of(learn("dqn", Each(anneal), is_fast=False)[0]))
    now_and_then = EveryNTimesteps(16, Each(anneal))
    with_epochs = {"steps": 200, "before": lambda model: setattr(model, "n_epochs", 5)}
    assert not learn("ppo", now_and_then, is_fast=True, **with_epochs)[1]


@pytest.mark.parametrize(
    ("name", "steps", "engine"),
    [("dqn", 6, "stock"), ("dqn", 60, "fast"), ("a2c", 10, "stock"), ("ppo", 1, "fast")],
)
def test_a_learn_that_is_over_before_kernels_would_start_is_left_to_sb3(name, steps, engine):
    with Accelerator(MODELS[name](), steps=steps) as accelerator:
        assert accelerator.choice.name == engine
