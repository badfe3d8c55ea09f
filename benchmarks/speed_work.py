"""The work that `speed.py` times, and how each contender does it.

Run as a script, it makes one measurement and prints it as JSON. Libraries are imported where they
are used, so that a process whose memory is measured holds only what it needs.
"""

import gc
import json
import math
import os
import pkgutil
import resource
import shutil
import sys
import timeit
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import wraps
from time import perf_counter

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
CARTPOLE_PRESET = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": lambda remaining: remaining * 1e-3,
    "clip_range": lambda remaining: remaining * 0.2,
}
PRESET_ENVS = 8
LEARNING_STARTS = 100
# Enough for a few updates of each algorithm. PPO's rollout is cut to this.
WARM_UP_STEPS = 128
# SBX's own defaults are other networks than SB3's.
SBX_LAYERS = {"dqn": [64, 64], "td3": [400, 300]}
EPISODE_LENGTH = 500


@dataclass(frozen=True)
class Work:
    algo: str
    env: str
    steps: int
    is_preset: bool = False
    # Whether the time in the bare env's `step` and `reset` is taken off.
    without_env: bool = False
    is_evaluation: bool = False
    # The steps that an off-policy algorithm's returns sum up.
    return_steps: int = 1

    @property
    def is_ppo(self):
        return self.algo.endswith("ppo")

    @property
    def settings(self):
        return {"n_steps": self.return_steps} if self.return_steps > 1 else {}

    def scaled(self, factor):
        """With more or fewer steps, in whole rollouts or episodes, so that nobody overshoots."""
        unit = 256 if self.is_preset else 2048 if self.is_ppo else 200
        unit = EPISODE_LENGTH if self.is_evaluation else unit
        return replace(self, steps=unit * math.ceil(self.steps * factor / unit))


def make_env(name):
    import gymnasium

    return pkgutil.resolve_name(name)() if ":" in name else gymnasium.make(name)


def warm_up_settings(work):
    return {"n_steps": WARM_UP_STEPS} if work.is_ppo and not work.is_preset else {}


def plain_model(library, work, **settings):
    from stable_baselines3.common.env_util import make_vec_env

    path = f"{library}:{work.algo.upper()}"
    algorithm = pkgutil.resolve_name("sb3_contrib:MaskablePPO" if "mask" in work.algo else path)
    envs = make_vec_env(lambda: make_env(work.env), PRESET_ENVS if work.is_preset else 1, seed=0)
    policy = "MlpPolicy" if envs.observation_space.shape else "MultiInputPolicy"
    settings |= CARTPOLE_PRESET if work.is_preset else work.settings
    return algorithm(policy, envs, seed=0, device="cpu", **settings)


def train(work, steps, store, engine="fast", eval_episodes=0, **settings):
    import torch

    from agentctl import api

    return api.train(
        work.env,
        algo=work.algo,
        steps=steps,
        seed=0,
        preset="auto" if work.is_preset else "none",
        set=work.settings | settings,
        engine=engine,
        threads=torch.get_num_threads(),
        eval_episodes=eval_episodes,
        store=store,
    )


def train_briefly(work, store="warm-up", **options):
    return train(work, WARM_UP_STEPS, store, **options, **warm_up_settings(work))


# Each of these warms up, and returns a function that does the work and returns its steps.


def sb3_training(work):
    plain_model("stable_baselines3", work, **warm_up_settings(work)).learn(WARM_UP_STEPS)
    return lambda: plain_model("stable_baselines3", work).learn(work.steps).num_timesteps


def sbx_training(work):
    layers = SBX_LAYERS.get(work.algo)
    settings = {"policy_kwargs": {"net_arch": layers}} if layers else {}
    # JAX compiles anew for each model, so the one that has warmed up goes on.
    model = plain_model("sbx", work, **settings).learn(WARM_UP_STEPS)
    return lambda: model.learn(work.steps).num_timesteps


def agentctl_training(work):
    train_briefly(work)
    return lambda: train(work, work.steps, "timed").metrics["step_count"]


def sb3_evaluation(work):
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    def evaluate(episodes):
        model, env = PPO.load("../model.zip", device="cpu"), Monitor(make_env(work.env))
        return sum(evaluate_policy(model, env, episodes, return_episode_rewards=True)[1])

    evaluate(1)
    return lambda: evaluate(work.steps // EPISODE_LENGTH)


def agentctl_evaluation(work):
    from agentctl import api

    def evaluate(episodes):
        run = api.evaluate("model", episodes=episodes, engine="fast", store="../models")
        return run.metrics["step_count"]

    evaluate(1)
    return lambda: evaluate(work.steps // EPISODE_LENGTH)


def clock_env(name):
    """Times the bare env's class, beneath anyone's wrappers. Returns a list with the sum so far."""
    kind, total = type(make_env(name).unwrapped), [0.0]
    # LunarLander's reset takes a step, which must not count twice.
    is_inside = False

    def clocked(method):
        @wraps(method)
        def call(*arguments, **keywords):
            nonlocal is_inside
            if is_inside:
                return method(*arguments, **keywords)
            is_inside, began = True, perf_counter()
            result = method(*arguments, **keywords)
            total[0] += perf_counter() - began
            is_inside = False
            return result

        return call

    kind.step, kind.reset = clocked(kind.step), clocked(kind.reset)
    return total


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(contender, work, threads=1):
    """The seconds that the work takes. It confines this process to `threads` cores for good."""
    if hasattr(os, "sched_setaffinity"):
        # It is the one limit that also binds JAX's threads, and the one that writes our store.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    import torch

    torch.set_num_threads(threads)
    in_env = clock_env(work.env) if work.without_env else [0.0]
    trainings = {"sb3": sb3_training, "sbx": sbx_training, "agentctl": agentctl_training}
    evaluations = {"sb3": sb3_evaluation, "agentctl": agentctl_evaluation}
    do_work = (evaluations if work.is_evaluation else trainings)[contender](work)
    gc.collect()
    in_env[0], began = 0.0, perf_counter()
    steps = do_work()
    seconds = perf_counter() - began - in_env[0]
    assert steps == work.steps, f"{contender} took {steps} steps, not {work.steps}."
    return seconds


def first_run(work, engine):
    """How much longer a process's first training takes than its second, and its peak memory."""
    import agentctl.agents.jobs.vector
    import agentctl.api
    import agentctl.experiments.requeue.runs
    import agentctl.runs.execution  # noqa: F401

    first, second = timeit.repeat(
        lambda: train_briefly(work, engine=engine, eval_episodes=1), number=1, repeat=2
    )
    return first - second, peak_megabytes()


def prepare(works):
    """Fills the cache of kernels, and trains the model that the evaluations play."""
    from agentctl import api
    from agentctl.errors import InputError

    for work in works:
        if work.is_evaluation:
            run = api.train(work.env, seed=0, eval_episodes=1, name="model", store="../models")
            shutil.copy(run.checkpoint("final").path / "model.zip", "..")
        else:
            # Where the fast engine refuses the work, its own row says so.
            with suppress(InputError):
                train_briefly(work, eval_episodes=1)


def multiplications(work, env):
    """Those of the networks in all the work. A backward pass costs two forward ones."""
    from gymnasium.spaces import flatdim

    inputs, outputs = flatdim(env.observation_space), flatdim(env.action_space)
    small = 64 * (inputs + 64 + outputs)
    if work.is_evaluation:
        return work.steps * small
    if work.is_ppo or work.algo == "a2c":
        epochs = CARTPOLE_PRESET["n_epochs"] if work.is_preset else 10 if work.is_ppo else 1
        return work.steps * (2 + epochs * 2 * 3) * small
    return (work.steps - LEARNING_STARTS) * {
        "dqn": (1 + 32 / 4 * 4) * small,
        "sac": 16 * 256 * 256 * (inputs + outputs + 256 + 1),
        "td3": 11.5 * 256 * (400 * (inputs + outputs + 300) + 300),
    }[work.algo]


def limit(work):
    """The bare env's time, plus that of the arithmetic at the speed of large matrix products."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    env = make_env(work.env)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(0 if work.without_env else work.steps)]
    began = perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    env_seconds = perf_counter() - began

    left, right = np.ones((2, 512, 512), np.float32)
    with threadpool_limits(1):
        product_seconds = min(timeit.repeat(lambda: left @ right, number=1, repeat=30))
    return env_seconds + multiplications(work, env) * product_seconds / 512**3


if __name__ == "__main__":
    task, request = sys.argv[1], json.loads(sys.argv[2])
    request["work"] = Work(**request["work"])
    print(json.dumps({"measure": measure, "first_run": first_run}[task](**request)))
