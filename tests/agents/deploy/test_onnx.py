"""An ONNX file plays the episodes that its run's evaluation played."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import each

from agentctl import api
from agentctl.agents.connectors import onnx_layers
from agentctl.agents.connectors.base import RewardConnector
from agentctl.agents.connectors.registry import BUILT_IN
from agentctl.agents.deploy import onnx_check, onnx_model
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.agents.specs.algorithms import TRAINABLE
from agentctl.agents.specs.recipes import TABLE_SUMMARY

pytestmark = pytest.mark.slow

UNEVEN, STRICT = "contrib_envs:Uneven", "contrib_envs:Strict"
UNSCALED = "toy_envs:Unscaled disable_env_checker=true"
SHAPED = "habit_envs:Shaped graded=true"
PENDULUM = "Pendulum-v1 max_episode_steps=12"
# An algorithm, an env with its arguments, connectors, and settings.
CASES = [
    ("ppo", f"{UNSCALED} acts=matrix", "normalize frame_stack(3) scale_reward", ""),
    ("ppo", PENDULUM, "rescale_actions clip_actions time_feature(5)", "use_sde=true"),
    ("a2c", f"{UNEVEN} sees=dict_of_all acts=multi_binary", "normalize", ""),
    ("trpo", f"{UNEVEN} sees=dict_with_image acts=multi_discrete", "frame_stack(2)", ""),
    ("dqn", f"{UNEVEN} sees=discrete", "", ""),
    ("qrdqn", f"{UNEVEN} sees=tuple", "flatten prev_action_reward frame_stack(1)", ""),
    ("sac", PENDULUM, "prev_action_reward normalize(1)", "use_sde=true"),
    ("td3", f"{UNEVEN} sees=multi_discrete acts=vector", "", ""),
    ("ddpg", PENDULUM, "toy_pieces.SlowPay", ""),
    ("crossq", PENDULUM, "normalize", ""),
    ("tqc", f"{UNEVEN} sees=dict_of_all acts=vector", "flatten", ""),
    ("ppo", f"{SHAPED} sees=with_scalar acts=board", "normalize", ""),
    ("a2c", f"{SHAPED} sees=nested_tuple acts=switches", "flatten prev_action_reward", ""),
    ("maskable_ppo", f"{STRICT} acts=multi_discrete", "", ""),
    ("recurrent_ppo", f"{UNEVEN} sees=image acts=vector", "", "policy_kwargs.n_lstm_layers=2"),
]


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr(onnx_check, "STEPS", 30)


def train(cli, algo="ppo", env=UNEVEN, connectors="", settings="", episodes=0):
    name, *arguments = env.split()
    flags = [*each("--env-arg", arguments), *each("--connector", connectors.split())]
    flags += [*each("--set", settings.split()), "--engine", "stock"]
    return cli.train(*flags, env=name, algo=algo, steps=32, episodes=episodes)


def play(session, env, seed):
    """An episode's return, with the inputs as the manual describes them."""
    inputs = {tensor.name: tensor for tensor in session.get_inputs()}
    state = {name: 0 for name in inputs if name.startswith("state.")}
    # The reward at an episode's start must not matter.
    (observation, _), reward, total, is_over = env.reset(seed=seed), np.nan, 0.0, False
    while not is_over:
        values = {**named(observation), "reward": reward, **state}
        if "action_masks" in inputs:
            values["action_masks"] = env.get_wrapper_attr("action_masks")()
        batch = {
            name: np.full([1, *tensor.shape[1:]], values[name], dtype_of(tensor))
            for name, tensor in inputs.items()
        }
        names = ["action", *(f"next_{name}" for name in state)]
        actions, *states = session.run(names, batch)
        state = dict(zip(state, states, strict=True))
        assert env.action_space.contains(actions[0])
        observation, reward, terminated, truncated, _ = env.step(actions[0])
        total, is_over = total + reward, terminated or truncated
    return total


def named(value, name="observation"):
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in named(part, f"{name}.{key}").items()}


def dtype_of(tensor):
    return tensor.type[len("tensor(") : -1].replace("float", "float32")


def assert_plays_as_evaluated(run):
    session = onnx_check.open_session(Path("policy.onnx").read_bytes())
    episodes = api.episodes(run["evaluation"]["id"])
    with api.load_policy(run["id"]).make_env() as env:
        played = [play(session, env, episode.seed) for episode in episodes]
    assert played == pytest.approx([episode.reward for episode in episodes], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_the_file_gets_the_returns_of_the_evaluation(cli, case):
    run = train(cli, *case, episodes=3)
    assert cli.json("export", "last", "-o", "policy.onnx")["checked_steps"] >= 30
    onnx.checker.check_model("policy.onnx", full_check=True)
    assert_plays_as_evaluated(run)


def test_the_cases_cover_every_algorithm_and_every_connector_that_acts():
    assert {case[0] for case in CASES} == set(TRAINABLE)
    acting = {name for name, kind in BUILT_IN.items() if not issubclass(kind, RewardConnector)}
    assert acting <= {text.partition("(")[0] for case in CASES for text in case[2].split()}


def test_the_table_policy_is_traced_for_any_batch(cli):
    Path("table.csv").write_text("a,b\n" + "".join(f"{i % 3},{i % 5}\n" for i in range(60)))
    flags = [*each("--env-arg", ["table=table.csv", "steps=4"]), "--preset=auto", "--n-envs=1"]
    run = cli.train(*flags, env=TABLE_SUMMARY, algo="maskable_ppo", steps=32, episodes=0)
    assert run["spec"]["agent"]["policy"].endswith("TwoActorPolicy")
    exported = cli.json("export", run["id"], "-o", "policy.onnx")
    assert exported["checked_steps"] >= 30 and len(exported["notes"]) == 1


def test_an_extractor_of_ones_own_is_traced_and_keeps_the_inputs_that_it_ignores(cli):
    extractor = "policy_kwargs.features_extractor_class=own_networks.OnlyWhere"
    run = train(cli, env=f"{UNEVEN} sees=dict acts=vector", settings=extractor, episodes=2)
    exported = cli.json("export", "last", "-o", "policy.onnx")
    assert exported["inputs"] == {
        "observation.where": "float32[batch, 2]",
        "observation.kind": "int64[batch]",
    }
    assert "a Python value at own_networks.py:" in exported["notes"][-1]
    assert_plays_as_evaluated(run)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--connector", "toy_pieces.Tally"], "cannot hold your own connector toy_pieces.Tally."),
        (["--connector", "toy_pieces.SlowHands"], "your own connector toy_pieces.SlowHands."),
        (["--policy", "own_networks.Contrary"], "cannot hold Contrary.predict"),
        (["--env-arg", "sees=with_text", "--connector", "flatten"], "observation.note is a Text"),
        ("Branching", "acts otherwise than the policy"),
        ("Counting", "No file was written.\nA tensor becomes a Python value at own_networks.py"),
        ("Exotic", "torch cannot write this policy as ONNX"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_and_leaves_no_file(cli, flags, expected):
    if isinstance(flags, str):
        flags = ["--set", f"policy_kwargs.features_extractor_class=own_networks.{flags}"]
    flags = *flags, "--engine", "stock", "--env-arg", "acts=vector"
    cli.train(*flags, env="habit_envs:Shaped", steps=32, episodes=0)
    assert expected in cli.refusal("export", "last", "-o", "policy.onnx")
    assert not list(Path().glob("*.onnx*"))


@pytest.mark.parametrize("acts", ["discrete", "vector"])
def test_the_check_catches_a_file_without_the_statistics_or_the_memory(cli, monkeypatch, acts):
    train(cli, env=f"{UNSCALED} acts={acts}", connectors="normalize frame_stack(2)")
    cli.text("export", "last", "-o", "policy.onnx")
    good = Path("policy.onnx").read_bytes()
    stacking = onnx_layers.FrameStackLayer.transform

    def forgetful(self, values, inputs, outputs):
        return stacking(self, values, {name: 0 * part for name, part in inputs.items()}, outputs)

    for layer, wrong in (
        (onnx_layers.NormalizeLayer, lambda self, values, *_: values),
        (onnx_layers.FrameStackLayer, forgetful),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(layer, "transform", wrong)
            assert "acts otherwise" in cli.refusal("export", "last", "-o", "policy.onnx")
    assert Path("policy.onnx").read_bytes() == good


@pytest.mark.parametrize(("algo", "head"), [("dqn", "q_net.q_net.4"), ("ppo", "action_net")])
def test_the_check_lets_rounding_break_a_tie_and_no_more(cli, monkeypatch, algo, head):
    """The file's last layer favours another action than the policy's, by `gap`."""
    train(cli, algo)
    load, trace = TrainedAgent.saved_in, onnx_model._trace

    def with_even_actions(*arguments):
        trained = load(*arguments)
        trained.weights[f"{head}.weight"].zero_()
        trained.weights[f"{head}.bias"].zero_()[0] = gap
        return trained

    def tipped(graph):
        model, notes = trace(graph)
        (bias,) = [each for each in model.graph.initializer if each.name == f"policy.{head}.bias"]
        bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([0, gap, 0]), bias.name))
        return model, notes

    monkeypatch.setattr(TrainedAgent, "saved_in", with_even_actions)
    monkeypatch.setattr(onnx_model, "_trace", tipped)
    gap = 1e-3
    assert "1, not 0, at step 0" in cli.refusal("export", "last", "-o", "policy.onnx")
    gap = 2e-6
    assert cli.json("export", "last", "-o", "policy.onnx")["checked_steps"] >= 30
