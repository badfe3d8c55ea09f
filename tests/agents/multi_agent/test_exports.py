"""One policy of several agents, as ONNX and for plain SB3."""

from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import pytest
from game_envs import NIM, RELAY, TUG
from helpers import each

from agentctl import api
from agentctl.agents.connectors import onnx_layers
from agentctl.agents.connectors.scaling import Normalize
from agentctl.agents.deploy import onnx_check

pytestmark = pytest.mark.slow

STACKED = each("--connector", ["normalize", "frame_stack(2)"])
NOISY = "--env-arg", "noise=0.5"
CASES = [
    ("game_envs:make_nim", "dqn", "second", "second", []),
    ("mpe/simple_adversary-v3", "a2c", "agent", "agent_0", ["--env-arg", "max_cycles=5"]),
    ("game_envs:Stones-v2", "maskable_ppo", "shared", "first", []),
    (TUG, "td3", "second", "second", [*STACKED, "--policy-map", "separate"]),
    (RELAY, "ppo", "late", "late", [*NOISY, "--connector", "normalize"]),
]


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr(onnx_check, "STEPS", 20)


@pytest.mark.parametrize(("env", "algo", "name", "agent", "flags"), CASES)
def test_both_formats_act_as_the_agents_policy(cli, env, algo, name, agent, flags):
    run = cli.train(*flags, env=env, algo=algo, episodes=0)
    written = cli.json("export", run["id"], "--agent", name, "-o", "policy.onnx")
    assert written["checked_steps"] >= 20
    assert ("action_masks" in written["inputs"]) == (algo in ("dqn", "maskable_ppo"))
    metadata = {entry.key: entry.value for entry in onnx.load("policy.onnx").metadata_props}
    assert metadata["agentctl.agent"] == agent

    cli.text("export", run["id"], "--agent", name, "--format", "sb3", "-o", "folder")
    card = Path("folder/README.md").read_text()
    assert f"as the agent {agent}" in card
    policy, compared = api.load_policy(run["id"], agent=name), []

    def compare(env, action):
        expected = policy.act_on_parts(env.observation, env.mask)
        np.testing.assert_allclose(action, expected, atol=1e-5)
        compared.append(action)

    step = "    def step(self, action):\n"
    script = (
        card.split("```")[1]
        .removeprefix("python")
        .replace(step, f"{step}        compare(self, action)\n")
    )
    for seed in range(4):
        policy.reset()
        with chdir("folder"):
            exec(script.replace("seed(1000000)", f"seed({seed})"), {"compare": compare})  # noqa: S102
    assert len(compared) >= 4


def test_dqn_as_onnx_takes_the_best_legal_action(cli):
    cli.text("export", cli.train(env=NIM, algo="dqn")["id"], "--agent", "first", "-o", "q.onnx")
    session = onnx_check.open_session(Path("q.onnx").read_bytes())
    inputs = {"observation": np.full(3, 5), "action_masks": np.eye(3, dtype=bool)}
    assert session.run(["action"], inputs)[0].tolist() == [0, 1, 2]


def test_a_file_that_acts_otherwise_is_not_written(cli, monkeypatch):
    run = cli.train("--connector", "normalize", "--connector", "prev_action_reward", env=TUG)
    command = "export", run["id"], "--agent", "second", "-o"
    assert "reward" in cli.json(*command, "right.onnx")["inputs"]
    layer = onnx_layers.LAYERS[Normalize]
    monkeypatch.setattr(layer, "transform", lambda self, observations, *_: observations)
    assert "acts otherwise" in cli.refusal(*command, "wrong.onnx")
    assert not Path("wrong.onnx").exists()


def test_the_agent_has_to_be_one_of_the_envs(cli):
    several, one = cli.train(env=NIM, algo="dqn")["id"], cli.train()["id"]
    assert "Did you mean second" in cli.refusal(
        "export", several, "--agent", "secon", "-o", "a.onnx"
    )
    assert "Drop --agent" in cli.refusal("export", one, "--agent", "first", "-o", "a.onnx")
    assert "--agent is for" in cli.refusal("export", several, "--agent", "first", "-o", "a.zip")
