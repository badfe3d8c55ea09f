"""A model with a class that SB3 lacks is exported, imported and bundled like any other."""

from pathlib import Path

import pytest
from contrib_envs import Strict
from helpers import each, quick
from warm_python import run_python

from agentctl.agents.sb3.introspection import describe_model
from agentctl.agents.sb3.model_classes import model_class
from agentctl.agents.sb3.standalone.double_dqn import DoubleDQN
from agentctl.agents.sb3.standalone.maskable_recurrent import MaskableRecurrentPPO
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.recipes import AgentRecipe

MIXED = "mixed_envs:Mixed"
DUELING = "--set double_q=True --set policy_kwargs.dueling=True"
OFFSETS = "--env-arg sees=with_offset --env-arg acts=offset"
RUNS = {
    "mixed": ("a2c", MIXED, "--connector normalize", "mixed_actions.py"),
    "masked": ("recurrent_ppo", "contrib_envs:Strict", "--set n_epochs=1", "maskable_recurrent.py"),
    "dueling": ("dqn", "CartPole-v1", DUELING, "double_dqn.py"),
    "batch": ("a2c", "mixed_envs:batch", "--connector rescale_actions", "mixed_actions.py"),
    "shifted": ("a2c", MIXED, f"{OFFSETS} --connector normalize", None),
}
TRAINING_ON = """
model = type(model).load("model.zip", envs)
before = model.policy.parameters_to_vector().copy()
model.learn(32, reset_num_timesteps=False)
assert (model.policy.parameters_to_vector() != before).any()
"""
EACH_FOLDER = """
import contextlib, runpy, sys
import contrib_envs, mixed_envs
for name in [name for name in sys.modules if name.startswith("agentctl")]:
    del sys.modules[name]
sys.modules["agentctl"] = None
for folder in sys.argv[1:]:
    with contextlib.chdir(folder):
        sys.path.insert(0, ".")
        sys.path_importer_cache.clear()
        runpy.run_path("play.py")
"""


def export(cli, name):
    algo, env, flags, _ = RUNS[name]
    moving = each("--set", ["learning_rate=0.02"])
    run = cli.train(*flags.split(), *moving, algo=algo, env=env, steps=32, episodes=1)
    cli.json("export", run["id"], "--format", "sb3", "-o", name)
    return run


@pytest.mark.process
def test_an_export_plays_and_trains_on_without_agentctl(cli):
    rewards = []
    for name, (*_, module) in RUNS.items():
        rewards.append(export(cli, name)["reward"])
        assert [file.name for file in Path(name).glob("*.py")] == ([module] if module else [])
        script = Path(name, "README.md").read_text().split("```python")[1].split("```")[0]
        Path(name, "play.py").write_text(script + TRAINING_ON)
    done = run_python("-c", EACH_FOLDER, *RUNS)
    assert done.returncode == 0, done.stderr
    assert list(map(float, done.stdout.split())) == pytest.approx(rewards, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mixed", "masked", "dueling"])
def test_an_export_comes_back_as_the_same_agent_which_needs_no_trust(cli, name):
    run = export(cli, name)
    again = cli.json("eval", "--from", name, "--env", run["env"], "--episodes", 1)
    assert again["reward"] == pytest.approx(run["reward"])
    before, after = (AgentRecipe.from_dict(each["spec"]["agent"]) for each in (run, again))
    assert (after.algo, after.policy, after.masked) == (before.algo, before.policy, before.masked)
    assert after.hyperparameters.get("double_q") == before.hyperparameters.get("double_q")
    assert unlisted_names(before, after) == []


@pytest.mark.parametrize("spaces", [OFFSETS, "--env-arg acts=whole"])
def test_an_export_comes_back_with_its_spaces_shifted_or_rounded(cli, spaces):
    run = cli.train(
        *spaces.split(), "--set", "learning_rate=0.3", algo="a2c", env=MIXED, episodes=1
    )
    cli.json("export", run["id"], "--format", "sb3", "-o", "out")
    again = cli.json("eval", "--from", "out", "--env", MIXED, *spaces.split(), "--episodes", 1)
    assert again["reward"] == run["reward"]
    assert again["spec"]["agent"]["converts_dtypes"]


def test_a_scripts_own_use_of_the_classes_is_recorded_with_its_switches():
    masked = MaskableRecurrentPPO("MlpLstmPolicy", Strict(), policy_kwargs={"lstm_hidden_size": 4})
    agent = describe_model(masked, 1)[0].agent
    assert (agent.algo, agent.policy, agent.masked) == ("recurrent_ppo", "MlpLstmPolicy", True)
    double = DoubleDQN("MlpPolicy", "CartPole-v1", double_q=True, buffer_size=9)
    assert model_class(describe_model(double, 1)[0].agent) is DoubleDQN


def test_the_cnn_for_grids_trains_needs_no_trust_and_is_exported_with_its_file(cli):
    policy = "--policy", "agentctl.agents.sb3.standalone.grid_cnn.GridCnnPolicy"
    run = cli.train(*policy, "--env-arg", "sees=grid", env="network_cases:Shown")
    assert run["engine"] == "fast"
    assert unlisted_names(AgentRecipe.from_dict(run["spec"]["agent"])) == []
    cli.json("export", run["id"], "--format", "sb3", "-o", "out")
    assert [file.name for file in Path("out").glob("*.py")] == ["grid_cnn.py"]
    again = cli.json(
        "eval", "--from", "out", "--env", run["env"], "--env-arg", "sees=grid", "--episodes", 2
    )
    assert again["reward"] == run["reward"]
    assert "a grid of 4×4 cells or more" in cli.refusal(*quick(), *policy)


def test_an_export_does_not_overwrite_a_module_that_was_edited(cli):
    run = export(cli, "dueling")
    command = ["export", run["id"], "--format", "sb3", "-o", "dueling"]
    cli.json(*command)
    Path("dueling/double_dqn.py").write_text("# Mine.")
    assert "double_dqn.py exists" in cli.refusal(*command)
    assert Path("dueling/double_dqn.py").read_text() == "# Mine."
