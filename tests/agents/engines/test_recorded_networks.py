"""Networks other than an MLP: which engine they get, and how they work with the other features."""

import network_cases
import numpy as np
import pytest
import torch
from datasets_by_hand import offline
from gymnasium import spaces
from helpers import each, quick, same_weights, stopping_at, weights

from agentctl.agents.engines.fast import obstacles
from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.compiler.program import rehearsing
from agentctl.agents.engines.fast.compiler.target import Target
from agentctl.agents.engines.fast.graphs import arrays
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.rehearsals import rehearse_training

SHOWN, OWN = "network_cases:Shown", "policy_kwargs.features_extractor_class=network_cases."


def test_an_image_takes_a_byte_for_each_pixel_and_comes_back_whole():
    space = spaces.Dict(image=spaces.Box(0, 255, (3, 7, 5), np.uint8), mode=spaces.Discrete(2))
    layout = Observations(space)
    # Four of these bytes together are a signalling NaN as a float.
    images = np.resize(np.uint8([1, 0, 128, 255, 7]), (4, 7, 5, 3))
    rows = zeros(4, layout.width)
    layout.writer(rows)({"image": images, "mode": np.ones(4)})
    assert layout.width == 27 + 1
    expected = np.hstack(
        [images.transpose(0, 3, 1, 2).reshape(4, -1) / np.float32(255), [[0, 1]] * 4]
    )
    np.testing.assert_array_equal(layout.encode(rows)[:, : layout.size], expected)


@pytest.mark.parametrize("rows", [2, 13, 200])
def test_the_product_for_wide_registers_has_the_same_bits(rows, monkeypatch):
    left, right = (
        np.random.default_rng(0).random(s, np.float32) for s in ((rows, 300), (300, 128))
    )
    results = []
    for features in ("", "+avx512f"):
        monkeypatch.setattr(arrays, "target", lambda features=features: Target("", "", features))
        results.append(arrays.contract(zeros(rows, 128), left, np.asfortranarray(right), right[0]))
    np.testing.assert_allclose(results[0], left @ right + right[0], rtol=1e-5)
    assert results[0].tobytes() == results[1].tobytes()


def test_a_rehearsal_copies_no_weights_of_an_mlp():
    mlp = [torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)]
    with rehearsing():
        assert not Parameters(mlp).values.any()
    assert Parameters(mlp).values.any()


def test_auto_leaves_to_torch_a_network_that_would_waste_the_vectors(cli):
    command = [*quick(SHOWN), "--env-arg", "sees=screen", "--set", f"{OWN}Depthwise", "--dry-run"]
    plan = cli.json(*command)
    assert plan["engine"] == "stock" and "would be slower than torch" in plan["engine_reason"]
    assert cli.json(*command, "--engine", "fast")["engine"] == "fast"


@pytest.mark.parametrize(("units", "engine"), [(256, "fast"), (1024, "stock")])
def test_auto_leaves_to_torch_the_largest_dense_layers(cli, units, engine):
    command = ["train", "sb3", "Pendulum-v1", "--algo", "crossq", "--preset", "none", "--dry-run"]
    plan = cli.json(*command, "--set", f"policy_kwargs.net_arch=[{units},{units}]")
    assert plan["engine"] == engine


@pytest.mark.parametrize(("algo", "acts"), [("bc", "discrete"), ("td3_bc", "box")])
def test_a_cnn_learns_from_a_dataset_of_images(cli, algo, acts):
    env = ["--env", SHOWN, "--env-arg", "sees=grid", "--env-arg", f"acts={acts}"]
    cli.json("eval", "--baseline", "network_cases:expert", *env, "--episodes", 8, "--dataset", "d")
    settings = ["--set", f"{OWN}Pooled", "--set", "learning_rate=3e-3", "--set", "batch_size=32"]
    run = cli.json(*offline("d", algo=algo, steps=300), *settings)
    assert run["engine"] == "fast"
    # Random actions get 3.7 and -9.
    assert run["reward"] > (10 if acts == "discrete" else -4)


def test_a_run_that_the_fast_engine_did_not_cover_then_is_repeated_and_resumed_on_stock(
    cli, monkeypatch
):
    basics = {"algo": "recurrent_ppo", "env": "CartPole-v1", "steps": 96}
    with monkeypatch.context() as patch:
        patch.delitem(obstacles.FAST_ALGORITHMS, "recurrent_ppo")
        whole = cli.train(**basics)
        with stopping_at(40):
            stopped = cli.train(**basics, status=130)
    again, rest = cli.json("rerun", whole["id"]), cli.json("resume", stopped["id"])
    assert whole["engine"] == again["engine"] == rest["engine"] == "stock"
    assert again["rerun"]["same_weights"] and again["rerun"]["same_rewards"]
    assert same_weights(weights(rest), weights(whole))
    assert cli.train(**basics)["engine"] == "fast"


def test_a_recurrent_policy_starts_afresh_after_a_batchs_idle_step(cli, monkeypatch):
    from agentctl.agents.engines.fast.learners.recurrent_ppo import RecurrentPpo

    seen, train = [], RecurrentPpo.train

    def noting(learner):
        table = learner.networks.rollout
        seen.append((table.observations[learner.rows, 2], table.memory[learner.rows].any(axis=1)))
        train(learner)

    monkeypatch.setattr(RecurrentPpo, "train", noting)
    cli.train("--n-envs", 2, algo="recurrent_ppo", env="batch_envs:Walkers", episodes=0)
    steps, remembers = seen[0]
    assert len(steps) < 64 and (steps == 0).sum() > 4
    np.testing.assert_array_equal(remembers, steps > 0)


def test_the_model_is_as_it_was_after_its_network_is_recorded():
    from accelerated_models import MODELS

    model = MODELS["cnn"]()
    before = {name: t.clone() for name, t in model.policy.state_dict().items()}
    tensors, generator = list(model.policy.parameters()), torch.get_rng_state()
    assert rehearse_training(obstacles.FAST_ALGORITHMS["ppo"], model, must_pay=False) is None
    assert same_weights(model.policy.state_dict(), before)
    assert list(map(id, model.policy.parameters())) == list(map(id, tensors))
    assert torch.get_rng_state().equal(generator)


@pytest.mark.parametrize(
    ("algo", "extractor", "settings", "reason"),
    [
        ("ppo", "Pretrained", [], None),
        ("ppo", "Pretrained", ["policy_kwargs.optimizer_class=optim.AdamW"], "weight decay beside"),
        ("dqn", "WithOneEncoder", [], "a part of several of the model's networks"),
        ("ppo", "Rotated", [], None),
    ],
)
def test_auto_trains_an_unusual_network_as_stock_does(
    cli, monkeypatch, algo, extractor, settings, reason
):
    runs, flags = [], each("--set", [f"{OWN}{extractor}", *settings])
    for engine in ("auto", "stock"):
        monkeypatch.setattr(network_cases.WithOneEncoder, "encoder", None)
        runs.append(cli.train(*flags, "--engine", engine, algo=algo, env=SHOWN, episodes=0))
    assert runs[0]["engine"] == ("stock" if reason else "fast")
    assert (reason or "") in (runs[0]["provenance"]["engine_reason"] or "")
    torch.testing.assert_close(*map(weights, runs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("sees", ["board", "image"])
def test_several_agents_keep_boards_and_images_of_bytes_in_a_replay_buffer(cli, sees):
    flags = each("--env-arg", [f"sees={sees}", "acts=choice"])
    run = cli.train(*flags, algo="dqn", env="mixed_envs:Pair")
    assert run["metrics"]["train/n_updates"] > 0


@pytest.mark.parametrize("is_masked_first", [True, False])
def test_a_recurrent_policy_obeys_masks_where_only_some_agents_have_them(cli, is_masked_first):
    flags = "--env-arg", f"is_masked_first={is_masked_first}"
    run = cli.train(*flags, algo="recurrent_ppo", env="mixed_envs:HalfMasked")
    # The env raises at an illegal action.
    assert run["spec"]["agent"]["masked"] and run["evaluation"]["status"] == "finished"
