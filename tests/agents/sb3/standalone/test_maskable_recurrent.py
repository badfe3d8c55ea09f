"""recurrent_ppo obeys an env's masks."""

import numpy as np
import pytest
import sb3_contrib
import torch
from contrib_envs import Strict
from helpers import folder_of, quick, same_weights, weights
from stable_baselines3.common.env_util import make_vec_env

from agentctl import api
from agentctl.agents.sb3.standalone.maskable_recurrent import MaskableRecurrentPPO

STRICT, ALL_LEGAL = "contrib_envs:Strict", "toy_envs:AllLegal"
RECURRENT = {"algo": "recurrent_ppo", "steps": 32}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sees", "acts"),
    [("vector", "discrete"), ("dict", "multi_discrete"), ("vector", "multi_binary")],
)
def test_an_env_that_raises_on_illegal_actions_is_played_everywhere(cli, sees, acts):
    flags = ["--env-arg", f"acts={acts}", "--env-arg", f"sees={sees}", "--set", "n_epochs=1"]
    run = cli.train(*flags, env=STRICT, **RECURRENT)
    assert (run["spec"]["agent"]["masked"], run["notes"]) == (True, [])
    sampled = cli.json("eval", "--from", run["id"], "--stochastic", "--episodes", 3, "--n-envs", 2)
    assert sampled["status"] == "finished"
    exported = cli.json("export", run["id"], "-o", "policy.onnx")
    assert {"action_masks", "state.lstm_hidden"} < exported["inputs"].keys()
    policy = api.load_policy(run["id"])
    with pytest.raises(ValueError, match="pass action_masks"):
        policy.act(policy.make_env().reset()[0])


def test_each_row_of_a_padded_batch_gets_the_mask_of_its_step():
    envs = make_vec_env(Strict, 2, seed=0, env_kwargs={"acts": "multi_discrete"})
    small = {"n_steps": 12, "batch_size": 9, "n_epochs": 1, "learning_rate": 0.0}
    model = MaskableRecurrentPPO(
        "MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 4}, seed=0, **small
    )

    def run_the_policy_again(local, _):
        model.policy(local["obs_tensor"], local["lstm_states"], local["episode_starts"])
        return True

    model.learn(24, run_the_policy_again)
    # The weights have not moved, so only another mask could change a probability.
    assert model.logger.name_to_value["train/approx_kl"] == pytest.approx(0, abs=1e-6)
    assert not model.rollout_buffer.action_masks.all()
    batch = next(model.rollout_buffer.get(None))
    with torch.no_grad():
        _, unmasked, _ = model.policy.evaluate_actions(
            batch.observations, batch.actions, batch.lstm_states, batch.episode_starts
        )
    is_real = batch.mask.bool()
    assert not is_real.all() and np.all((unmasked < batch.old_log_prob)[is_real].numpy())


@pytest.mark.slow
def test_a_model_that_was_trained_without_masks_and_its_children_stay_so(cli, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr("agentctl.agents.sb3.model_classes.can_be_masked", lambda *_: False)
        parent = cli.train(env=ALL_LEGAL, **RECURRENT)
    child = cli.json("train", "sb3", "--from", parent["id"], "--set", "learning_rate=0")
    assert "masked" not in child["spec"]["agent"] and "ignores the env's" in child["notes"][0]
    assert same_weights(weights(child), weights(parent))
    model = sb3_contrib.RecurrentPPO.load(folder_of(child) / "model.zip")
    assert type(model.policy) is sb3_contrib.ppo_recurrent.MlpLstmPolicy
    (imported,) = cli.json("import", folder_of(child) / "model.zip", "--env", ALL_LEGAL)["imported"]
    assert "masked" not in cli.json("runs", "show", imported)["spec"]["agent"]


def test_a_masked_model_needs_masks_and_an_env_without_them_gets_the_plain_class(cli):
    run = cli.train("--set", "n_epochs=1", env=ALL_LEGAL, episodes=0, **RECURRENT)
    for command in ["eval", "--env"], ["train", "sb3"]:
        assert "action_masks()" in cli.refusal(*command, "toy_envs:Toy", "--from", run["id"])
    assert "masked" not in cli.json(*quick(**RECURRENT), "--dry-run")["spec"]["agent"]
