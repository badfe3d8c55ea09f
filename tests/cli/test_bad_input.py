"""Each mistake gets a short message that names its cause, and records nothing."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

CARTPOLE = "train sb3 CartPole-v1"
TOY = "train sb3 toy_envs:Toy"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train sb3", "Name an environment"),
        ("train sb3 cartpol-v1", "Did you mean CartPole-v1?"),
        ("train sb3 LunarLander-v2", "Did you mean LunarLander-v3?"),
        ("train sb3 Hopper-v2", "Use Hopper-v5"),
        ("train sb3 'no such thing'", "Unknown environment"),
        ("train sb3 MiniGrid-Empty-5x5-v0", "Install the package of minigrid"),
        ("train sb3 absent:Env", "No module named 'absent'"),
        ("train sb3 toy_envs.py:Toy", "toy_envs:Toy"),
        ("train sb3 toy_envs:Gradd", "Did you mean Graded?"),
        ("train sb3 Blackjack-v1", "--connector flatten"),
        (f"{TOY} --env-arg sees=nested", "nested. Add --connector flatten"),
        (f"{TOY} --env-arg acts=unbounded", "finite action bounds"),
        (f"{TOY} --env-arg sees=dict --policy MlpPolicy", "--policy MultiInputPolicy"),
        (f"{TOY} --env-arg sees=image --connector normalize", "other than images"),
        (f"{TOY} --env-arg lenght=3", "Did you mean length?"),
        (f"{TOY} --env-arg sees=nothing", "KeyError"),
        (f"{CARTPOLE} --algo pp0", "Did you mean ppo?"),
        (f"{CARTPOLE} --algo sac", "sac needs Box actions, but CartPole-v1 has Discrete(2)"),
        ("train sb3 Pendulum-v1 --algo dqn", "Try --algo ppo, a2c, sac"),
        (f"{CARTPOLE} --set learning_rat=0.1", "Did you mean learning_rate?"),
        (f"{CARTPOLE} --set net_arch=[8]", "Did you mean policy_kwargs.net_arch?"),
        (f"{CARTPOLE} --set policy_kwargs.net_arc=[8]", "Did you mean net_arch?"),
        (f"{CARTPOLE} --set policy_kwargs.net_arch=[0]", "layer widths"),
        (f"{CARTPOLE} --set policy_kwargs.activation_fn=nn.Relu", "Did you mean ReLU?"),
        (f"{CARTPOLE} --set seed=1", "Use --seed"),
        (f"{CARTPOLE} --set gamma=high", "gamma must be a number, not 'high'"),
        (f"{CARTPOLE} --set gamma=1.5", "from 0 to 1"),
        (f"{CARTPOLE} --set gamma=0,99", "gamma must be a number"),
        (f"{CARTPOLE} --set n_steps=2.5", "whole number"),
        (f"{CARTPOLE} --set n_epochs=0", "1 or more"),
        (f"{CARTPOLE} --set n_epochs=true", "whole number"),
        (f"{CARTPOLE} --set use_sde=true", "continuous actions"),
        (f"{CARTPOLE} --set learning_rate=lin_fast", "linear schedule"),
        (f"{CARTPOLE} --set learning_rate=nan", "0 or more"),
        (f"{CARTPOLE} --set gamma", "KEY=VALUE"),
        (f"{CARTPOLE} --algo dqn --set train_freq=[1,episode] --n-envs 2", "one env only"),
        ("train sb3 Pendulum-v1 --algo sac --set noise_std=0.1", "go together"),
        (f"{CARTPOLE} --steps 0", "--steps: expected 1 or more"),
        (f"{CARTPOLE} --steps many", "--steps: expected a whole number"),
        (f"{CARTPOLE} --seed 5000000000", "--seed: expected 0 to"),
        (f"{CARTPOLE} --engine turbo", "--engine: expected one of"),
        (f"{CARTPOLE} --device toaster", "Unknown device"),
        (f"{CARTPOLE} --device cuda:{torch.cuda.device_count()}", "--device cpu"),
        (f"{CARTPOLE} --policy Mlp", "ppo policy"),
        (f"{CARTPOLE} --connector normalise", "Did you mean normalize?"),
        (f"{CARTPOLE} --connector frame_stack", "missing a required argument: 'n'"),
        (f"{CARTPOLE} --connector 'frame_stack(0)'", "from 1 to"),
        (f"{CARTPOLE} --connector 'frame_stack(x)'", "whole number"),
        (f"{CARTPOLE} --connector 'frame_stack(4'", "Cannot read"),
        (f"{CARTPOLE} --wrapper TimeLimt", "Did you mean TimeLimit?"),
        (f"{CARTPOLE} --wrapper TimeLimit", "max_episode_steps"),
        (f"{CARTPOLE} --wrapper builtins.str", "no Gymnasium wrapper"),
        (f"{CARTPOLE} --tag nothing", "KEY=VALUE"),
        (f"{CARTPOLE} --name last", "already has a meaning"),
        (f"{CARTPOLE} --outer absent", "matches 'absent'"),
        (f"{CARTPOLE} --checkpoint best", "Add --from"),
        (f"{CARTPOLE} --stpes 5", "--steps"),
        (f"{CARTPOLE} --policy CnnPolicy", "--policy MlpPolicy"),
        ("train sb3 Pendulum-v1 --algo sac --set ent_coef=atuo", "a number or auto"),
        ("train CartPole-v1 --steps 5", "agentctl train sb3 CartPole-v1 --steps 5"),
        ("eval mine", "agentctl eval --from mine"),
        ("eval", "--from RUN"),
        ("eval --from last", "no run with a checkpoint"),
        ("eval --from ''", "matches ''"),
        ("eval --from best:CartPole-v1", "No model has a finished evaluation"),
        ("eval --baseline random", "Add --env"),
        ("eval --baseline rando --env CartPole-v1", "Did you mean random?"),
        ("runs list --status done", "Unknown status"),
        ("runs list --where reward", "Cannot read --where"),
        ("runs list --where 'mean_rewrd>1'", "Did you mean mean_reward?"),
        ("runs list --sort nonsense", "No run has a metric"),
        ("runs tree --by size", "outer, model"),
        ("presets CartPol-v1", "Did you mean CartPole-v1?"),
    ],
)
def test_refusal(cli, command, message):
    assert message in cli.refusal(*shlex.split(command))
    assert not list(Path().iterdir())


def test_runs_that_cannot_be_a_model(cli):
    for _ in range(2):
        group = cli.json("runs", "new", "twin")
    assert group["id"][:8] in cli.refusal("eval", "--from", "twin")
    assert "It is a group" in cli.refusal("train", "sb3", "--from", group["id"])
    assert "has no model to score" in cli.refusal("eval", "--from", group["id"])
    assert "Did you mean twin?" in cli.refusal("eval", "--from", "twim")
    baseline = cli.json("eval", "--baseline", "random", "--env", "CartPole-v1")
    assert "has no weights" in cli.refusal("train", "sb3", "--from", baseline["id"])
    cli.train(algo="td3", env="Pendulum-v1", steps=20, episodes=0)
    assert "Drop --stochastic" in cli.refusal("eval", "--from", "last", "--stochastic")


def test_a_users_module_that_fails_to_import(cli):
    Path("needy.py").write_text("import absent_package")
    Path("faulty.py").write_text("def broken(:")
    Path("script.py").write_text("raise SystemExit(3)")
    assert "script exits when it is imported" in cli.refusal("train", "sb3", "script:Env")
    assert "needy imports 'absent_package'" in cli.refusal("train", "sb3", "needy:Env")
    assert "SyntaxError" in cli.refusal("train", "sb3", "faulty:Env")


@pytest.mark.parametrize(
    ("package", "env", "extra"),
    [
        ("Box2D", "LunarLander-v3", "box2d"),
        ("mujoco", "Hopper-v5", "mujoco"),
        ("ale_py", "ALE/Pong-v5", "atari"),
    ],
)
@pytest.mark.process
def test_a_missing_extra_gives_the_install_command_before_torch_loads(package, env, extra):
    script = f"""
import sys
sys.modules[{package!r}] = None
from agentctl.cli.main import main
assert main(["train", "sb3", {env!r}]) == 2
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("\n") == 1
    assert f'pip install "agentctl-rl[{extra}]"' in result.stderr
