"""Prints a hash of the weights, and a sampled evaluation, for short trainings of every kind.

    python tests/support/known_weights.py [THREADS] > tests/data/known_weights.json

The envs use nothing but NumPy's uniform numbers and sums, so they are the same on any machine.
"""

import json
import sys
import tempfile
from contextlib import chdir

from agentctl import api
from agentctl.agents.engines.fast import kernels

GRADED, STRICT, REACH = "toy_envs:Graded", "contrib_envs:Strict", "resume_envs:Reach"
SHOWN = "network_cases:Shown"
NORMALIZED = {"connectors": ["normalize", "scale_reward"], "n_envs": 2}
PPO = {"n_steps": 64, "batch_size": 32, "n_epochs": 2, "ent_coef": 0.01}
REPLAY = {"learning_starts": 180, "batch_size": 32, "buffer_size": 500}
SDE = {"use_sde": True, "sde_sample_freq": 4}
# Large enough to be shared among threads, and with columns left over by every vector width.
WIDE = {"learning_starts": 250, "batch_size": 48, "policy_kwargs": {"net_arch": [144, 250]}}


def small(activation, **more):
    return {"policy_kwargs": {"net_arch": [24, 17], "activation_fn": f"nn.{activation}", **more}}


def extractor(name, **more):
    return {"policy_kwargs": {"features_extractor_class": f"network_cases.{name}", **more}}


# Algorithm, env, its arguments, hyperparameters, and other settings.
CASES = {
    "ppo": ("ppo", GRADED, {"ends": "truncated"}, PPO, {}),
    "ppo normalized": ("ppo", GRADED, {"acts": "vector"}, PPO, NORMALIZED),
    "ppo saturated": ("ppo", "toy_envs:Unscaled", {}, PPO, {}),
    "ppo wide": ("ppo", GRADED, {}, PPO | {"policy_kwargs": {"net_arch": [200, 200]}}, {}),
    "ppo gsde": ("ppo", GRADED, {"acts": "vector"}, PPO | SDE | small("GELU"), {"n_envs": 6}),
    "ppo bits": ("ppo", GRADED, {"sees": "dict", "acts": "multi_binary"}, PPO | small("SiLU"), {}),
    "a2c": ("a2c", GRADED, {"acts": "multi_discrete"}, small("ELU", ortho_init=False), {}),
    "a2c normalized": ("a2c", GRADED, {"acts": "vector"}, {}, NORMALIZED | {"n_envs": 8}),
    "maskable_ppo": ("maskable_ppo", STRICT, {}, PPO, {}),
    "maskable_ppo normalized": ("maskable_ppo", STRICT, {}, PPO, NORMALIZED),
    "dqn": ("dqn", GRADED, {"sees": "dict_of_all"}, REPLAY | small("LeakyReLU"), {}),
    "dqn normalized": ("dqn", GRADED, {}, REPLAY | {"n_steps": 20}, NORMALIZED),
    "sac": ("sac", GRADED, {"acts": "vector"}, REPLAY | WIDE | {"ent_coef": "auto_0.3"}, {}),
    "sac normalized": ("sac", GRADED, {"acts": "vector"}, REPLAY | SDE | small("ReLU"), NORMALIZED),
    "td3": (
        "td3",
        GRADED,
        {"acts": "vector"},
        REPLAY | WIDE | {"noise_type": "normal", "noise_std": 0.1},
        {},
    ),
    "td3 normalized": ("td3", GRADED, {"acts": "vector"}, REPLAY | small("ReLU"), NORMALIZED),
    "ddpg normalized": ("ddpg", GRADED, {"acts": "matrix"}, REPLAY | small("Tanh"), NORMALIZED),
    "tqc": ("tqc", GRADED, {"acts": "vector"}, REPLAY | WIDE, {}),
    "tqc her normalized": (
        "tqc",
        REACH,
        {},
        REPLAY
        | small("ReLU")
        | {
            "replay_buffer_class": "HerReplayBuffer",
            "replay_buffer_kwargs": {"copy_info_dict": True},
        },
        NORMALIZED,
    ),
    "ppo convolutions": ("ppo", SHOWN, {"sees": "grid"}, PPO | extractor("Pooled"), {}),
    "a2c attention": ("a2c", SHOWN, {"sees": "entities"}, extractor("Transformer"), {}),
    "recurrent_ppo": ("recurrent_ppo", STRICT, {}, PPO | small("Tanh", lstm_hidden_size=21), {}),
    "qrdqn": (
        "qrdqn",
        SHOWN,
        {"sees": "tokens"},
        REPLAY | extractor("Residual", n_quantiles=9),
        {},
    ),
    "crossq": (
        "crossq",
        GRADED,
        {"acts": "vector"},
        REPLAY | small("ReLU", renorm_warmup_steps=9),
        {},
    ),
    "ppo mixed": ("ppo", "mixed_envs:Mixed", {}, PPO, {}),
}


def hashes(algo, env, env_args, hyperparameters, settings, threads):
    run = api.train(
        env,
        **{"algo": algo, "env_args": env_args, "set": hyperparameters, **settings},
        **{"preset": "none", "steps": 256, "seed": 7, "eval_episodes": 0},
        **{"engine": "fast", "threads": threads},
    )
    evaluation = api.evaluate(run, episodes=3, stochastic=algo not in ("td3", "ddpg"))
    return f"{run.checkpoints[0].weights_sha256[:16]} {evaluation.reward!r}"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = {name: hashes(*case, count) for name, case in CASES.items()}
    print(json.dumps({"kernels": kernels.VERSION, "hashes": found}, indent=2))
