"""Checks what several agents learn from their presets, and the time that is spent outside the env.

python benchmarks/multi_agent.py tictactoe [--algo dqn]
python benchmarks/multi_agent.py spread
python benchmarks/multi_agent.py speed

`speed` takes the median of 3 runs of 16,384 steps, once with PPO's defaults on one env, and once
with 8 envs, `n_steps=256` and `batch_size=256`.
"""

import argparse
import os
import statistics
import tempfile
import warnings
from time import perf_counter

from learning import agentctl
from pettingzoo.utils.wrappers import BaseParallelWrapper

SEEDS = 5
SPREAD = "mpe2:mpe/simple_spread-v4"
SPEED_STEPS = 16_384
SPEED_ROUNDS = 3


def seeds_of(env, flags):
    """Each seed's run, two at a time."""
    group = agentctl(f"train sb3 {env} --seeds {SEEDS} --jobs 2 {flags}")
    runs = agentctl(f"runs list --outer {group['id']} --type learn --sort seed --reverse")
    return [agentctl(f"runs show {run['id']}") for run in runs]


def seconds(run):
    from agentctl import api

    return api.get_run(run["id"]).timers["wall"][0]


def tictactoe(options):
    print("| Seed | Wins as first | Wins as second | Losses | Seconds |\n|---|---:|---:|---:|---:|")
    for run in seeds_of("classic/tictactoe-v3", f"--algo {options.algo}"):
        rates = agentctl(f"eval --from {run['id']} --episodes 10000")["metrics"]
        keys = "win_rate/player_1", "win_rate/player_2", "loss_rate"
        cells = " | ".join(f"{rates[key]:.1%}" for key in keys)
        print(f"| {run['seed']} | {cells} | {seconds(run):.0f} |", flush=True)


def spread(options):
    print("| Seed | Team return | Seconds |\n|---|---:|---:|")
    for run in seeds_of(SPREAD, ""):
        reward = agentctl(f"eval --from {run['id']} --episodes 200")["reward"]
        print(f"| {run['seed']} | {reward:.1f} | {seconds(run):.0f} |", flush=True)
    baseline = agentctl(f"eval --baseline random --env {SPREAD} --episodes 200")
    print(f"| random | {baseline['reward']:.1f} | |")


class Timed(BaseParallelWrapper):
    """Adds up the time inside all copies of the env."""

    seconds = 0.0

    def reset(self, seed=None, options=None):
        return self._timed(self.env.reset, seed, options)

    def step(self, actions):
        return self._timed(self.env.step, actions)

    def _timed(self, method, *arguments):
        began = perf_counter()
        result = method(*arguments)
        Timed.seconds += perf_counter() - began
        return result


def timed_spread():
    import mpe2  # noqa: F401
    import pettingzoo

    return Timed(pettingzoo.make("parallel", "mpe/simple_spread-v4"))


def with_agentctl(n_envs, settings):
    from agentctl import api

    plain = {"preset": "none", "eval_episodes": 0, "opponents": "none"}
    run = api.train(
        "multi_agent:timed_spread", steps=SPEED_STEPS, n_envs=n_envs, set=settings, **plain
    )
    return run.timers["wall"][0], run.metrics["step_count"]


def with_supersuit(n_envs, settings):
    import supersuit
    import torch
    from stable_baselines3 import PPO
    from supersuit.vector import ConcatVecEnv
    from supersuit.vector.sb3_vector_wrapper import SB3VecEnvWrapper

    torch.set_num_threads(1)
    # `concat_vec_envs_v1` pickles its env, and the copies would add to another class's seconds.
    copies = [supersuit.pettingzoo_env_to_vec_env_v1(timed_spread()) for _ in range(n_envs)]
    envs = SB3VecEnvWrapper(ConcatVecEnv([lambda env=env: env for env in copies]))
    model = PPO("MlpPolicy", envs, device="cpu", **settings)
    agents, began = envs.num_envs // n_envs, perf_counter()
    model.learn(SPEED_STEPS * agents)
    return perf_counter() - began, model.num_timesteps // agents


def speed(options):
    # Under its own name, since that is the module whose `Timed` agentctl will import.
    import multi_agent

    warnings.simplefilter("ignore")
    workloads = {
        "PPO's defaults, 1 env": (1, {}),
        "8 envs, n_steps=256, batch_size=256": (8, {"n_steps": 256, "batch_size": 256}),
    }
    print("| Settings | agentctl | SB3 with SuperSuit | Ratio |\n|---|---:|---:|---:|")
    for name, workload in workloads.items():
        outside = {multi_agent.with_agentctl: [], multi_agent.with_supersuit: []}
        for _ in range(SPEED_ROUNDS):
            for train, times in outside.items():
                multi_agent.Timed.seconds = 0.0
                wall, steps = train(*workload)
                times.append((wall - multi_agent.Timed.seconds) / steps * 1e6)
        ours, theirs = map(statistics.median, outside.values())
        print(f"| {name} | {ours:.0f} µs | {theirs:.0f} µs | 1/{theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (tictactoe, spread, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--algo", default="maskable_ppo")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AGENTCTL_STORE"] = folder
        checks[options.check](options)
