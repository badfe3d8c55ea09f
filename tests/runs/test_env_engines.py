"""`--env-engine` changes no bit of a training, and says what it has done."""

import sys
import time
from pathlib import Path

import pytest
from helpers import each, quick, same_weights, weights
from same_runs import assert_same
from warm_python import run_python

from agentctl import api
from agentctl.agents.envs.tracing import compiled, native
from agentctl.agents.envs.tracing.assembly import PathWriter
from agentctl.agents.envs.tracing.compiled import TIMED_STEPS, CompiledFunction

SHARE = "compiled_step_share"
PERIODIC = ["--eval-every", 128, "--eval-max-steps", 40]
SHORT = ["--wrapper", "gymnasium.wrappers.TimeLimit(max_episode_steps=30)"]
OWN = """\
import functools, time
import gymnasium as gym
import numpy as np

class Sinking(gym.Env):
    observation_space, action_space = gym.spaces.Box(-999, 999, (1,)), gym.spaces.Discrete(2)
    level = 150.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t, self.level = self.t + 1, self.level - 1.0
        reward = abs(self.level) + action
        return np.array([self.t], np.float32), reward, False, self.t >= 20, {}

class Loose(Sinking):
    def __init__(self, kinds):
        self.kinds = kinds

    def step(self, action):
        seen, reward, _, is_over, _ = super().step(action)
        info = {"is_success": seen[0] > 5, "seen": seen, "parts": [reward, None], "name": "a"}
        if self.kinds == "numpy":
            return seen, np.float32(reward), seen[0] > 99, np.bool_(is_over), info
        if self.kinds == "arrays":
            return seen, np.array([reward]), seen > 99, np.array(is_over), info
        return [self.t], int(reward), 0, int(is_over), info

@functools.cache
def table():
    return np.random.rand(20)

class Cached(Sinking):
    def reset(self, *, seed=None, options=None):
        self.table = table()
        return super().reset(seed=seed)

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * self.table[self.t - 1], *rest

class Logged(Sinking):
    def reset(self, *, seed=None, options=None):
        open("log.txt", "a").close()
        return super().reset(seed=seed)

class Failing(Sinking):
    def __init__(self, at):
        self.end = self.level - at

    def step(self, action):
        if self.level == self.end:
            raise KeyError("gone")
        return super().step(action)

class Warming(Sinking):
    def step(self, action):
        if self.level > -150:
            time.time()
        return super().step(action)

class Timed(Sinking):
    def step(self, action):
        self.when = time.time()
        return super().step(action)
"""
CLOCK_LINE = len(OWN.splitlines()) - 1


@pytest.fixture(autouse=True)
def own_envs():
    Path("sinking.py").write_text(OWN)


def both(cli, *flags, share=0.6, **basics):
    basics = {"steps": 384} | basics
    python, ours = (cli.train(*flags, "--env-engine", e, **basics) for e in ("python", "compiled"))
    assert_same(cli, python, ours)
    assert (python["env_engine"], ours["env_engine"]) == ("python", "compiled")
    assert python["metrics"][SHARE] == 0
    assert share < ours["metrics"][SHARE] < 1
    return python, ours


@pytest.mark.parametrize(
    ("env", "algo", "flags"),
    [
        ("CartPole-v1", "ppo", PERIODIC),
        ("Pendulum-v1", "ppo", ["--connector", "normalize", "--n-envs", 3, *SHORT]),
        ("Pendulum-v1", "ppo", ["--set", "use_sde=true", "--set", "sde_sample_freq=5"]),
        ("CartPole-v1", "a2c", ["--connector", "frame_stack(n=2)"]),
        ("CartPole-v1", "dqn", PERIODIC),
        ("Pendulum-v1", "sac", [*SHORT, "--connector", "normalize"]),
        ("CartPole-v1", "ppo", ["--engine", "stock"]),
        ("CartPole-v1", "trpo", []),
        ("styled_envs:JobShopEnv", "maskable_ppo", ["--n-envs", 2]),
        ("styled_envs:RoverEnv", "ppo", [*SHORT]),
        ("resume_envs:GlobalWalk", "ppo", ["--n-envs", 2]),
        ("toy_callbacks:Levels", "ppo", ["--callback", "toy_callbacks.Curriculum"]),
    ],
)
@pytest.mark.slow
def test_a_training_is_the_same_as_in_python(cli, env, algo, flags):
    both(cli, *flags, env=env, algo=algo)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kinds", ["numpy", "arrays", "integers"])
def test_rewards_and_flags_of_any_type_compile(cli, kinds):
    both(cli, "--env-arg", f"kinds={kinds}", env="sinking:Loose", share=0.9)


def test_info_measures_are_the_same(cli):
    flags = [*each("--info", ["cost:sum", "soc"]), *SHORT]
    python, ours = both(cli, *flags, env="styled_envs:BatteryEnv")
    measures = [{k: v for k, v in run["metrics"].items() if "info" in k} for run in (python, ours)]
    assert measures[0] == measures[1] != {}


@pytest.mark.process
@pytest.mark.parametrize(
    ("algo", "flags"),
    [("ppo", ["--subprocess"]), ("ppo", ["--env-runners", 2]), ("dqn", ["--env-runners", 1])],
)
def test_other_processes_compile_too(cli, algo, flags):
    both(cli, "--n-envs", 2, *flags, env="CartPole-v1", algo=algo)


@pytest.mark.parametrize(("first", "second"), [("compiled", "python"), ("python", "compiled")])
def test_a_run_changes_over_when_it_is_resumed(cli, first, second):
    flags = ["--wrapper", "resume_envs.Tripwire(at=[150])", "--env-engine", first]
    basics = {"env": "resume_envs:Walk", "steps": 384}
    stopped = cli.train(*flags, status=130, **basics)
    resumed = cli.json("resume", stopped["id"], "--env-engine", second)
    assert (stopped["env_engine"], resumed["env_engine"]) == (first, second)
    assert same_weights(weights(resumed), weights(cli.train(*flags, **basics)))


def test_a_rerun_repeats_a_compiled_run(cli):
    run = cli.train("--env-engine", "compiled", env="sinking:Sinking", steps=128)
    assert same_weights(weights(run), weights(cli.json("rerun", run["id"])))


def test_auto_compiles_only_a_run_that_is_long_enough(cli, monkeypatch):
    short = cli.train(env="CartPole-v1")
    assert short["env_engine"] == "python"
    assert "too short to gain" in cli.text("runs", "show", short["id"])
    monkeypatch.setattr(compiled, "MIN_SECONDS", 0)
    assert api.train("Pendulum-v1", steps=2048, eval_episodes=0).env_engine == "compiled"


def test_an_obstacle_is_named_before_and_after_a_run(cli, monkeypatch):
    monkeypatch.setattr(compiled, "MIN_SECONDS", 0)
    arguments = quick("sinking:Timed", steps=128)
    place = f"the step calls time.time, at sinking.py, line {CLOCK_LINE}"
    assert place in " ".join(cli.text(*arguments, "--dry-run").split())
    run = cli.json(*arguments)
    assert (run["env_engine"], run["metrics"][SHARE]) == ("python", 0)
    text = " ".join(cli.text("runs", "profile", run["id"]).split())
    assert place in text
    assert "would save" in text
    obstacle = {"construct": "calls time.time", "file": "sinking.py", "line": CLOCK_LINE}
    assert cli.json("runs", "profile", run["id"])["env_obstacle"] == obstacle
    assert cli.json(*arguments, "--dry-run")["env_obstacle"] == obstacle
    cli.json("export", run["id"], "-o", "run.zip")
    cli.json("import", "run.zip", "--store", "there")
    assert cli.json("runs", "profile", run["id"], "--store", "there")["env_obstacle"] == obstacle


def failure(cli, *flags, **basics):
    outcome = cli.run(*quick(**basics), *flags, "--env-engine", "compiled")
    run = cli.json("runs", "show", "last")
    assert (outcome.status, run["status"]) == (1, "failed")
    assert "SpecError" not in outcome.err
    return run


@pytest.mark.parametrize(
    ("steps", "flags"),
    [(128, []), (10**6, []), pytest.param(128, ["--env-runners", 1], marks=pytest.mark.process)],
)
def test_compiled_soon_fails_for_an_env_that_stays_in_python(cli, steps, flags):
    run = failure(cli, *flags, env="sinking:Timed", steps=steps)
    assert f"calls time.time, at sinking.py, line {CLOCK_LINE}" in run["error"]
    assert run["metrics"]["step_count"] < 2100


@pytest.mark.process
def test_nothing_plays_the_env_ahead_of_the_training(cli):
    python = cli.train("--env-engine", "python", env="sinking:Cached", steps=128)
    sys.modules["sinking"].table.cache_clear()
    assert_same(cli, python, cli.train("--env-engine", "compiled", env="sinking:Cached", steps=128))


def test_a_reset_may_write_a_file(cli):
    both(cli, env="sinking:Logged")
    plan = cli.json(*quick("sinking:Logged"), "--dry-run")
    assert plan["env_engine"] is None
    assert "its reset writes a file" in plan["env_engine_reason"]


@pytest.mark.parametrize("at", [1, 310])
def test_an_env_that_raises_fails_as_in_python(cli, at):
    flags, basics = ["--env-arg", f"at={at}"], {"env": "sinking:Failing", "steps": 384}
    python, ours = cli.train(*flags, status=1, **basics), failure(cli, *flags, **basics)
    assert "KeyError: 'gone'" in ours["error"]
    assert ours["metrics"]["step_count"] == python["metrics"]["step_count"] == at
    assert ours["env_engine"] == ("compiled" if at > 1 else "python")


def test_a_dry_run_says_that_the_env_raises(cli):
    text = cli.text(*quick("sinking:Failing"), "--env-arg", "at=1", "--dry-run")
    assert "Env engine unknown, since the env raises KeyError" in " ".join(text.split())


def test_auto_compiles_after_a_warm_up(cli, monkeypatch):
    monkeypatch.setattr(compiled, "MIN_SECONDS", 0)
    monkeypatch.setattr("agentctl.agents.envs.tracing.tree.FREE_SECONDS", 100)
    assert cli.train(env="sinking:Warming", steps=2048)["metrics"][SHARE] > 0.4


def test_an_unknown_system_stays_in_python(cli, monkeypatch):
    monkeypatch.setattr(compiled, "MIN_SECONDS", 0)
    monkeypatch.setattr(native, "obstacle", lambda: "the insides are odd")
    assert "the insides are odd" in failure(cli, env="CartPole-v1")["error"]
    assert (
        cli.json("runs", "profile", cli.train(env="CartPole-v1")["id"])["env_engine_reason"]
        == "the insides are odd"
    )


def miscompile(monkeypatch, old, new):
    write = PathWriter.function
    monkeypatch.setattr(PathWriter, "function", lambda *args: write(*args).replace(old, new))
    monkeypatch.setattr(compiled, "MIN_SECONDS", 0)


def test_a_wrong_path_is_caught_before_it_takes_a_step(cli, monkeypatch):
    python = cli.train("--env-engine", "python", env="sinking:Sinking", steps=128)
    miscompile(monkeypatch, "fsub", "fadd")
    run = cli.train(env="sinking:Sinking", steps=128)
    assert_same(cli, python, run)
    assert run["env_engine"] == "python"
    assert "differed from Python's in" in " ".join(cli.text("runs", "show", run["id"]).split())


@pytest.mark.parametrize(
    "flags", [[], [*PERIODIC, "--keep-checkpoints", "--checkpoint-every", 256]]
)
def test_a_training_starts_over_if_unchecked_steps_may_have_been_wrong(cli, monkeypatch, flags):
    basics = {"env": "sinking:Sinking", "steps": 1024}
    python = cli.train(*flags, "--env-engine", "python", **basics)
    # This is right for as long as the level is positive.
    miscompile(monkeypatch, "@llvm.fabs.f64", "@llvm.ceil.f64")
    run = cli.train(*flags, **basics)
    assert_same(cli, python, run)
    assert run["env_engine"] == "python"
    assert [(c["name"], c["step"]) for c in run["checkpoints"]] == [
        (c["name"], c["step"]) for c in python["checkpoints"]
    ]
    assert "were not checked" in " ".join(cli.text("runs", "show", run["id"]).split())


def test_a_difference_is_not_lost_if_the_env_raises_after_it(cli, monkeypatch):
    flags, basics = ["--env-arg", "at=700"], {"env": "sinking:Failing", "steps": 10**4}
    python = cli.train(*flags, "--env-engine", "python", status=1, **basics)
    miscompile(monkeypatch, "@llvm.fabs.f64", "@llvm.ceil.f64")
    run = cli.train(*flags, status=1, **basics)
    assert "has started over" in " ".join(run["notes"])
    assert same_weights(weights(run, "latest"), weights(python, "latest"))


def test_a_resumed_training_says_how_far_back_it_has_gone(cli, monkeypatch):
    flags = ["--wrapper", "resume_envs.Tripwire(at=[60])"]
    stopped = cli.train(*flags, env="sinking:Sinking", steps=1024, status=130)
    miscompile(monkeypatch, "@llvm.fabs.f64", "@llvm.ceil.f64")
    notes = " ".join(cli.json("resume", stopped["id"])["notes"])
    assert f"went back only to step {stopped['checkpoints'][0]['step']}," in notes


def test_the_final_evaluation_plays_python(cli, monkeypatch):
    traced, start = [], compiled.CompiledFunction._start
    monkeypatch.setattr(compiled.CompiledFunction, "_start", lambda f: traced.append(f) or start(f))
    flags = ["--env-engine", "compiled", "--eval-episodes", 0]
    cli.train(*flags, env="sinking:Sinking")
    without = len(traced)
    assert cli.train(*flags, "--eval-episodes", 5, env="sinking:Sinking")["evaluation"]
    assert len(traced) == 2 * without


SCRIPT = """
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

torch.set_num_threads(1)
model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 2), n_steps=64, seed=0).learn(384)
model.learn(256, reset_num_timesteps=False)
print(model.policy.parameters_to_vector().tobytes().hex(), [e["r"] for e in model.ep_info_buffer])
"""


@pytest.mark.process
def test_a_scripts_env_is_compiled():
    Path("train.py").write_text(SCRIPT)
    done = [
        run_python("-m", "agentctl", "run", "--env-engine", engine, "train.py")
        for engine in ("python", "compiled")
    ]
    assert [each.returncode for each in done] == [0, 0], done[1].stderr
    assert done[0].stdout == done[1].stdout
    shares = [run.metrics[SHARE] for run in api.list_runs(type="learn", reverse=True)]
    assert shares[:2] == [0, 0]
    assert min(shares[2:]) > 0.7


@pytest.mark.process
def test_the_rerun_of_a_script_keeps_its_env_engine(cli):
    Path("train.py").write_text(SCRIPT)
    run_python("-m", "agentctl", "run", "--env-engine", "compiled", "--name", "first", "train.py")
    again = cli.json("rerun", "first")
    assert {run.env_engine for run in api.list_runs(outer=again["id"])} == {"compiled"}


def test_compiled_fails_in_a_short_learn_of_many_envs(monkeypatch):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    monkeypatch.syspath_prepend(Path.cwd())
    from sinking import Timed

    with api.accelerate(env_engine="compiled"), pytest.raises(Exception, match="calls time"):
        PPO("MlpPolicy", make_vec_env(Timed, 4), n_steps=16).learn(64)
    with pytest.raises(api.InputError, match="Unknown env engine 'None'"):
        api.accelerate(env_engine=None)


def test_an_unusual_first_step_does_not_use_up_the_time_for_compiling(monkeypatch):
    monkeypatch.setattr("agentctl.agents.envs.tracing.compiled.MIN_SECONDS", 0)
    for name in ("FREE_SECONDS", "FREE_SHARE"):
        monkeypatch.setattr(f"agentctl.agents.envs.tracing.tree.{name}", 1e-9)

    def step(counts):
        counts[0] += 1
        return time.time() if counts[0] == TIMED_STEPS + 1 else 0.0

    function, counts = CompiledFunction(step, "auto", 100), [0]
    for _ in range(100):
        function.run(counts)
    assert counts == [100] and function.report().compiled_steps > 50
