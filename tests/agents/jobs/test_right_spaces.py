"""Whole numbers, masks and several objectives reach the model and the env as they should."""

from contextlib import chdir
from pathlib import Path

import minari
import numpy as np
import pytest
from helpers import checkpoint_of, each, same_weights, weights

from agentctl import api

COUNTS, ORDERS = "fault_envs:Counts", "stateful_envs:StrictOrders"
IMAGES = "Box(0, 255, (36, 36, 1), 'uint8')"
STACKED = each("--connector", ["normalize", "frame_stack(2)"])


def as_a_released_version_trained(monkeypatch):
    monkeypatch.setattr("agentctl.agents.connectors.pipelines.Pipelines.has_whole_numbers", False)


@pytest.mark.slow
def test_normalized_counts_keep_their_fractions(cli):
    flags = each("--set", ["gamma=0", "n_steps=256", "batch_size=64", "n_epochs=10"])
    assert cli.train(*STACKED, *flags, env=COUNTS, steps=20_000, episodes=20)["reward"] > 19.3


@pytest.mark.parametrize("env", [COUNTS, "stateful_envs:CountsInADict"])
def test_the_buffer_of_either_engine_holds_fractions(cli, env):
    class_ = "stateful_envs.SeesFractions"
    for engine in "stock", "auto":
        cli.train("--connector", "normalize", "--engine", engine, "--callback", class_, env=env)


def test_an_older_model_and_its_children_go_on_seeing_whole_numbers(cli, monkeypatch):
    with monkeypatch.context() as patch:
        as_a_released_version_trained(patch)
        old = cli.train(*STACKED, env=COUNTS)
    new = cli.train(*STACKED, env=COUNTS)
    assert old["setting_id"] != new["setting_id"]
    assert not same_weights(weights(old), weights(new))
    assert (
        cli.json("rerun", old["id"])["checkpoints"][0]["weights_sha256"]
        == checkpoint_of(old, "final")["weights_sha256"]
    )
    for parent in old, new:
        child = cli.json("train", "sb3", "--from", parent["id"], "--steps", 32, *STACKED)
        assert child["agent_id"] == parent["agent_id"]


def test_an_env_of_floats_keeps_its_identifiers(cli):
    assert "converts_dtypes" not in cli.train(*STACKED, env="CartPole-v1")["spec"]["agent"]


@pytest.mark.parametrize("flags", [[], ["--connector", "rescale_actions"], ["--engine", "stock"]])
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_env_and_the_dataset_get_the_same_members_of_the_space(cli, algo, flags):
    cli.train(*flags, env=ORDERS, algo=algo)
    cli.json("eval", "--from", "last", "--stochastic", "--episodes", 2, "--dataset", "orders")
    episodes = list(minari.MinariDataset("orders/data"))
    assert np.any(episodes[0].actions)
    for episode in episodes:
        assert episode.actions.sum(1).tolist() == episode.rewards.tolist()


def test_an_older_model_keeps_its_fractions_and_writes_no_dataset(cli, monkeypatch):
    with monkeypatch.context() as patch:
        as_a_released_version_trained(patch)
        old = cli.train(env="fault_envs:Orders")
    assert cli.json("eval", "--from", "last", "--episodes", 2)["reward"] == old["reward"] != 0
    assert "fractions" in cli.refusal("eval", "--from", "last", "--dataset", "orders")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "flags"), [(COUNTS, STACKED), (ORDERS, ["--connector", "rescale_actions"])]
)
def test_exports_convert_as_the_training_did(cli, env, flags):
    run = cli.train(*flags, "--set", "learning_rate=0.01", env=env)
    cli.json("export", "last", "-o", "policy.onnx")
    cli.json("export", "last", "--format", "sb3", "-o", "plain")
    script = Path("plain/README.md").read_text().split("```python")[1].split("```")[0]
    with chdir("plain"):
        exec(script, {"print": (printed := []).append})  # noqa: S102
    assert printed == cli.rewards(run["evaluation"])[:1]


def test_the_default_algorithm_obeys_masks(cli):
    run = cli.json("train", "sb3", "fault_envs:Masked", "--steps", 64, "--set", "n_steps=64")
    assert (run["algo"], run["reward"], run["notes"]) == ("maskable_ppo", 10, [])
    game = cli.json("train", "sb3", "classic/tictactoe-v3", "--steps", 64, "--dry-run")
    assert game["spec"]["agent"]["algo"] == "maskable_ppo"


@pytest.mark.parametrize("env", ["fault_envs:Masked", "classic/tictactoe-v3"])
def test_an_algorithm_that_cannot_obey_them_gets_one_note(cli, caplog, env):
    (note,) = cli.train(env=env)["notes"]
    assert "ignores the env's action masks" in note
    assert "Illegal move" not in caplog.text


@pytest.mark.filterwarnings("ignore:.*The reward returned by")
def test_a_wrapper_weighs_several_objectives(cli):
    env, weighted = "fault_envs:TwoObjectives", ["--wrapper", "fault_envs.Weighted"]
    run = cli.train(*weighted, env=env)
    assert {*cli.rewards(run), run["reward"]} == {3}
    assert "this one has 2" in cli.train(env=env, status=1)["error"]
    clipped = cli.train(*weighted, "--wrapper", "ClipReward(0, 1)", env=env, status=1)
    assert "clip_reward" in clipped["error"]


@pytest.mark.slow
def test_a_clone_is_scored_on_other_episodes_than_its_data(cli):
    demos = cli.json("eval", "--baseline", "random", "--env", "fault_envs:Quiz", "--dataset", "d")
    by_api = api.evaluate(baseline="random", env="fault_envs:Quiz", dataset="e")
    assert demos["seed"] == by_api.seed == 4_000_000
    clone = cli.json("train", "offline", "d", "--steps", 10, "--eval-every", 10)
    played = [*cli.episodes(clone["evaluation"]), *cli.episodes(clone, "--periodic")]
    assert {e["seed"] for e in played}.isdisjoint(e["seed"] for e in cli.episodes(demos))


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    "flags", [("--wrapper", "stateful_envs.Shares"), ("--connector", "stateful_envs.SharesToo")]
)
def test_fractions_that_a_space_would_drop_are_refused(cli, flags):
    assert "dtype float32" in cli.refusal("train", "sb3", COUNTS, *flags)


def test_a_model_that_has_learnt_without_masks_is_said_to_ignore_them(cli):
    run = cli.train(env="fault_envs:Masked")
    assert "ignores the env's action masks" in cli.run("eval", "--from", run["id"]).err
    (note,) = cli.json("train", "sb3", "--from", run["id"], "--steps", 64)["notes"]
    assert "A new maskable_ppo, without --from, obeys them" in note


@pytest.mark.parametrize(("space", "seen"), [("Dict(x=Box(0, 1))", "a Dict"), (IMAGES, "images")])
def test_an_algorithm_without_a_policy_for_the_observations_names_the_way_out(cli, space, seen):
    Path("seeing.py").write_text(
        "from gymnasium import Env\nfrom gymnasium.spaces import Box, Dict\n"
        f"class Seeing(Env):\n observation_space, action_space = {space}, Box(-1, 1)\n"
        " def reset(self, *, seed=None, options=None): return self.observation_space.sample(), {}\n"
        " def step(self, action): return self.reset()[0], 0.0, True, False, {}"
    )
    command = "train", "sb3", "seeing:Seeing", "--algo", "crossq", "--set", "buffer_size=9"
    refusal = cli.refusal(*command)
    assert f"crossq has no policy for {seen}" in refusal and "--connector flatten" in refusal
    cli.text(*command, "--connector", "flatten", "--set", "policy_kwargs.net_arch=[4]", "--dry-run")
