"""Times trainings with networks other than an MLP, against plain SB3 on the same cheap env.

    python benchmarks/networks.py [--repeats 3] [CASE ...]

Each figure is the time of `learn` for each step on one thread.
"""

import argparse
import statistics
import sys
import tempfile
from copy import deepcopy
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import gymnasium as gym
import network_cases
import torch
from stable_baselines3.common.env_util import make_vec_env

from agentctl import api
from agentctl.agents.engines.fast.loop import FastEngine
from agentctl.agents.sb3.hyperparameters import algorithm_class


class Case(NamedTuple):
    algo: str
    steps: int
    sees: str | None = None
    extractor: str | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    n_envs: int = 1
    policy: str = "MlpPolicy"
    env: str = "CartPole-v1"


LSTM = "MlpLstmPolicy"
CASES = {
    "grid": Case("ppo", 4096, "grid", "GridCnn"),
    "series": Case("ppo", 4096, "series", "SeriesCnn"),
    "attention": Case("ppo", 4096, "entities", "Attention"),
    "lstm": Case("recurrent_ppo", 1024, policy=LSTM),
    "small lstm": Case(
        "recurrent_ppo",
        3072,
        settings={"policy_kwargs": {"lstm_hidden_size": 64}},
        n_envs=8,
        policy=LSTM,
    ),
    "qrdqn": Case("qrdqn", 3000),
    "nature": Case("ppo", 2048, "screen", None, {"n_steps": 128, "n_epochs": 4}, 8, "CnnPolicy"),
    "crossq": Case("crossq", 200, env="Pendulum-v1"),
    "small crossq": Case(
        "crossq", 500, settings={"policy_kwargs": {"net_arch": [256, 256]}}, env="Pendulum-v1"
    ),
    "transformer": Case("ppo", 4096, "entities", "Transformer"),
    "residual": Case("ppo", 4096, "tokens", "Residual"),
    "pooled": Case("ppo", 4096, "grid", "Pooled"),
    "gru": Case("ppo", 4096, "entities", "Recurrent"),
}


def with_extractor(case: Case, extractor: Any) -> dict[str, Any]:
    own = {"policy_kwargs": {"features_extractor_class": extractor}} if case.extractor else {}
    # SB3 writes into the `policy_kwargs` that it is given.
    return deepcopy(case.settings) | own


def plain_seconds(case: Case) -> float:
    def make() -> gym.Env:
        return network_cases.Shown(case.sees, length=100) if case.sees else gym.make(case.env)

    settings = with_extractor(case, getattr(network_cases, case.extractor or "Shown"))
    model = algorithm_class(case.algo)(
        case.policy, make_vec_env(make, case.n_envs), seed=0, **settings
    )
    began = perf_counter()
    model.learn(case.steps)
    return (perf_counter() - began) / model.num_timesteps


def fast_seconds(case: Case) -> float:
    learn, times = FastEngine.learn, []

    def timed(engine: FastEngine, callback: Any) -> None:
        began = perf_counter()
        learn(engine, callback)
        times.append((perf_counter() - began) / engine.collector.learners[0].model.num_timesteps)

    FastEngine.learn = timed
    try:
        with tempfile.TemporaryDirectory() as folder:
            api.train(
                "network_cases:Shown" if case.sees else case.env,
                algo=case.algo,
                policy=case.policy,
                steps=case.steps,
                n_envs=case.n_envs,
                seed=0,
                preset="none",
                engine="fast",
                threads=1,
                eval_episodes=0,
                checkpoint_every=0,
                env_args={"sees": case.sees, "length": 100} if case.sees else {},
                set=with_extractor(case, f"network_cases.{case.extractor}"),
                store=folder,
            )
    finally:
        FastEngine.learn = learn
    return times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Case | SB3, ms a step | Fast, ms a step | Times as fast |\n|---|---:|---:|---:|")
    for name in arguments.cases:
        pairs = [
            (plain_seconds(CASES[name]), fast_seconds(CASES[name]))
            for _ in range(arguments.repeats)
        ]
        plain, fast = (1e3 * statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"| {name} | {plain:.2f} | {fast:.3f} | {plain / fast:.1f} |", flush=True)


if __name__ == "__main__":
    main()
