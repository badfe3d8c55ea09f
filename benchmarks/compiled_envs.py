"""Times trainings whose env is compiled, against plain SB3 and against `--env-engine python`.

    python benchmarks/compiled_envs.py [rltools] [own] [costs] [--repeats 3]

Each measurement is a new process on one core, with recording on and periodic evaluation off. A tiny
run on Python's engine comes first, so imports and kernels are left out, and compiling the env is
not. SB3 trains for fewer steps, since its time for a step does not change. The package `rltools` is
timed too if it is installed. It needs a C++ compiler, pybind11 and OpenBLAS.

RLtools' benchmark trains on 4 copies of Pendulum-v1 for 307,200 steps, with `n_steps=1024`,
`batch_size=256`, `n_epochs=2`, `gamma=0.9`, ReLU and normalised observations.
"""

import argparse
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter

from speed import PRELOADED, print_line

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

# The settings of RLtools' benchmark of PPO on Pendulum-v1.
RLTOOLS = {"n_steps": 1024, "batch_size": 256, "n_epochs": 2, "gamma": 0.9}
RLTOOLS_STEPS, RLTOOLS_ENVS = 307_200, 4
OWN_STEPS, SB3_STEPS = 204_800, 12_288
NATIVE_PENDULUM = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<
    rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""


def make_env(name):
    import gymnasium

    return pkgutil.resolve_name(name)() if ":" in name else gymnasium.make(name)


def has_masks(name):
    return make_env(name).has_wrapper_attr("action_masks")


def sb3(name, steps, is_rltools):
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def learn(steps):
        envs, settings = make_vec_env(lambda: make_env(name), RLTOOLS_ENVS if is_rltools else 1), {}
        if is_rltools:
            envs = VecNormalize(envs, norm_reward=False)
            settings = RLTOOLS | {"policy_kwargs": {"activation_fn": torch.nn.ReLU}}
        policy = "MlpPolicy" if envs.observation_space.shape else "MultiInputPolicy"
        kind = MaskablePPO if has_masks(name) else PPO
        kind(policy, envs, seed=0, device="cpu", **settings).learn(steps)

    learn(1)
    began = perf_counter()
    learn(steps)
    return (perf_counter() - began) / steps, None


def ours(name, steps, is_rltools, engine):
    from agentctl import api
    from agentctl.agents.engines.fast.kernels import rollouts

    settings = {"algo": "maskable_ppo" if has_masks(name) else "ppo"}
    if is_rltools:
        more = {"policy_kwargs": {"activation_fn": "ReLU"}}
        settings |= {"n_envs": RLTOOLS_ENVS, "connectors": ["normalize"], "set": RLTOOLS | more}

    def train(steps, engine):
        common = {"seed": 0, "preset": "none", "threads": 1, "eval_episodes": 0, "store": "store"}
        return api.train(name, steps=steps, env_engine=engine, **common, **settings)

    train(1, "python")
    rollouts.take_steps.compile()
    began = perf_counter()
    run = train(steps, engine)
    return (perf_counter() - began) / run.metrics["step_count"], run


def rltools(name, steps, is_native):
    """Its PPO on its own C++ Pendulum, or on the Python env. Building it is not timed."""
    os.environ["RL_TOOLS_DISABLE_MKL"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from gymnasium.wrappers import RescaleAction
    from rltools import CACHE_PATH, PPO

    Path(CACHE_PATH).mkdir(exist_ok=True)
    Path(CACHE_PATH, "environment.h").write_text(NATIVE_PENDULUM)
    loop = PPO(
        {"path": CACHE_PATH} if is_native else lambda: RescaleAction(make_env(name), -1, 1),
        interface_name="native" if is_native else "python",
        NORMALIZE_OBSERVATIONS=True,
        EPISODE_STEP_LIMIT=200,
        N_ENVIRONMENTS=RLTOOLS_ENVS,
        ON_POLICY_RUNNER_STEPS_PER_ENV=RLTOOLS["n_steps"],
        BATCH_SIZE=RLTOOLS["batch_size"],
        N_EPOCHS=RLTOOLS["n_epochs"],
        GAMMA=RLTOOLS["gamma"],
        TOTAL_STEP_LIMIT=steps,
        enable_evaluation=False,
    )
    state, began = loop.State(0), perf_counter()
    while not state.step():
        pass
    return (perf_counter() - began) / steps, None


def on_one_core(function, *arguments):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    import torch

    torch.set_num_threads(1)
    seconds, run = function(*arguments)
    facts = run and dict(run.stepping) | {"weights": run.checkpoint("final").weights_sha256}
    return seconds, facts


def measure(function, *arguments):
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(PRELOADED)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, forks, os.chdir, [folder]) as pool,
    ):
        return pool.submit(on_one_core, function, *arguments).result()


def in_turns(repeats, **contenders):
    """Returns each contender's median time for a step in µs, and its last run's facts."""
    results = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, call in contenders.items():
            results[name].append(measure(*call))
    times = {name: 1e6 * median(time for time, _ in each) for name, each in results.items()}
    return times, {name: each[-1][1] for name, each in results.items()}


def against_sb3(name, steps, repeats, *, is_rltools=False):
    peers = (
        {"its C++ env": True, "the Python env": False}
        if is_rltools and find_spec("rltools")
        else {}
    )
    times, facts = in_turns(
        repeats,
        sb3=(sb3, name, SB3_STEPS * (3 if is_rltools else 1), is_rltools),
        python=(ours, name, steps, is_rltools, "python"),
        auto=(ours, name, steps, is_rltools, "auto"),
        **{peer: (rltools, name, steps, is_native) for peer, is_native in peers.items()},
    )
    auto = facts["auto"]
    assert auto["weights"] == facts["python"]["weights"], f"The weights differ on {name}."
    print_line(
        name.rpartition(":")[2],
        f"{1e6 * auto['python_step_seconds']:.0f} µs",
        f"{auto['compiled_step_share']:.1%}",
        *(f"{times[each]:.1f} µs" for each in ("sb3", "python", "auto")),
        *(f"{times['sb3'] / times[engine]:.1f}×" for engine in ("python", "auto")),
    )
    for peer in peers:
        print(f"RLtools on {peer}: {times[peer]:.1f} µs, {times['sb3'] / times[peer]:.1f}× SB3")


def print_header(*headers):
    print()
    print_line(*headers)
    print("|---|" + "---:|" * (len(headers) - 1))


def costs(repeats):
    print_header("Work", "Steps", "`python`", "`auto`", "Ratio")
    for name, steps in (
        ("speed_envs:ReadsTheClock", 204_800),
        ("speed_envs:BranchesOnEachCell", 204_800),
        ("speed_envs:ReadsTheClock", 10_240),
        ("CartPole-v1", 10_240),
        ("styled_envs:BatteryEnv", 10_240),
    ):
        times, _ = in_turns(
            repeats, **{e: (ours, name, steps, False, e) for e in ("python", "auto")}
        )
        ratio = times["auto"] / times["python"]
        print_line(
            name, f"{steps:,}", *(f"{time:.1f} µs" for time in times.values()), f"{ratio:.3f}"
        )


def main():
    from styled_envs import ENVS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["rltools", "own", "costs"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    headers = (
        "Env",
        "Its step",
        "Compiled",
        "SB3",
        "`python`",
        "`auto`",
        "Gain with `python`",
        "With `auto`",
    )
    if "rltools" in options.tasks:
        print_header(*headers)
        against_sb3("Pendulum-v1", RLTOOLS_STEPS, options.repeats, is_rltools=True)
    if "own" in options.tasks:
        print_header(*headers)
        for env in ENVS:
            against_sb3(f"styled_envs:{env.__name__}", OWN_STEPS, options.repeats)
    if "costs" in options.tasks:
        costs(options.repeats)


if __name__ == "__main__":
    main()
