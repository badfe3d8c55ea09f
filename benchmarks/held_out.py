"""Planted mistakes that are held out from the development of `agentctl check`.

A language model wrote and labelled them from the manual alone, without reading or running the
checks. It confirmed each label by playing the env or by training with seed 0. A case may have other
faults besides its label. `python benchmarks/check.py held_out` runs them.
"""


def case(env, mistake=None, steps=40_000, algo=None, connectors=None, **model):
    """Returns the settings for an env. Further keywords are the algorithm's."""
    settings = {
        "env": f"held_out_envs:{env}",
        "env_args": mistake and {"mistake": mistake},
        "steps": steps,
        "algo": algo or ("maskable_ppo" if env == "Knapsack" else None),
        "connectors": connectors,
        "set": model,
    }
    return {key: value for key, value in settings.items() if value}


def split(env, argument, training, validation, **rest):
    """Returns the settings of a training that sees only a part of its task."""
    return case(env, **rest) | {
        "env_args": {argument: training},
        "eval_env_args": {argument: validation},
    }


ENV_MISTAKES = {
    "not_finite": {
        "Reservoir": "log_utility",
        "Reactor": "overdrawn",
        "Autoscaler": "scale_to_zero",
        "Knapsack": "mean_density",
    },
    "actions_ignored": {
        "Arm": "int_speeds",
        "Car": "typo",
        "Autoscaler": "never_applied",
        "Snake": "key_names",
    },
    "observation_frozen": dict.fromkeys(("Reservoir", "Arm", "Car", "Snake"), "stale"),
    "reward_constant": {
        "Arm": "exact_hit",
        "Car": "finish_only",
        "Autoscaler": "clipped",
        "Knapsack": "gain_after_update",
    },
    "reward_scale": {
        "Reservoir": "dollars",
        "Reactor": "squared_error",
        "Autoscaler": "per_second",
        "Knapsack": "cents",
    },
    "action_scale": {
        "Reservoir": "release_m3",
        "Arm": "radians",
        "Car": "degrees",
        "Reactor": "jacket_k",
    },
    "observation_scale": {
        "Reservoir": "cubic_metres",
        "Car": "over_100",
        "Reactor": "kelvin",
        "Autoscaler": "requests",
    },
    "never_ends": {
        "Arm": "no_limit",
        "Reactor": "no_limit",
        "Autoscaler": "clock_wraps",
        "Knapsack": "no_limit",
    },
    "time_limit_as_terminal": dict.fromkeys(
        ("Reservoir", "Arm", "Reactor", "Autoscaler"), "old_done"
    ),
    "seed_ignored": {
        "Reservoir": "own_rng",
        "Car": "seed_42",
        "Knapsack": "global_rng",
        "Snake": "random_module",
    },
    "outside_space": {
        "Arm": "unit_bounds",
        "Car": "added_sensor",
        "Autoscaler": "peak_guessed",
        "Snake": "unsigned",
    },
}
ENV_CASES = [
    (code, case(env, mistake))
    for code, mistakes in ENV_MISTAKES.items()
    for env, mistake in mistakes.items()
]

RUN_MISTAKES = {
    "ending_early_pays": [
        case("Reservoir", "costs_only"),
        case("Car", "lap_time", 30_000, "a2c"),
        case("Reactor", "running_cost"),
        case("Snake", "hunger"),
    ],
    "horizon_too_short": [
        case("Knapsack", gamma=0.5),
        case("Snake", "paid_at_end", 50_000, gamma=0.6),
        case("Autoscaler", gamma=0.1),
        case("Reservoir", "paid_at_end", 50_000, gamma=0.8),
    ],
    "updates_unstable": [
        case("Arm", learning_rate=0.03),
        case("Car", learning_rate=0.01, clip_range=0.8, n_epochs=30),
        case("Knapsack", learning_rate=0.02),
        case("Reactor", learning_rate=0.02),
    ],
    "updates_too_small": [
        case("Arm", learning_rate=1e-6),
        case("Reactor", clip_range=0.002),
        case("Knapsack", learning_rate=1e-5),
        case("Autoscaler", algo="a2c", learning_rate=3e-6),
    ],
    "policy_collapsed": [
        case("Snake", ent_coef=-0.5),
        case("Autoscaler", algo="a2c", learning_rate=0.02),
        case("Arm", policy_kwargs={"log_std_init": -5}),
        case("Knapsack", ent_coef=-0.3, learning_rate=0.003),
    ],
    "overfits": [
        split("Arm", "sector", [0.9, 1.0], [-1.2, 0]),
        split("Autoscaler", "loads", [8, 9], [1, 4]),
        split("Reactor", "setpoints", [335, 335], [350, 365]),
        split("Snake", "food_rows", [6, 7], [0, 1], algo="dqn", steps=30_000),
    ],
    "value_not_learning": [
        case("Reservoir", "dollars"),
        case("Arm", vf_coef=0),
        case("Knapsack", "cents"),
        case("Autoscaler", vf_coef=0),
    ],
    "no_better_than_random": [
        case("Arm", "exact_hit"),
        case("Autoscaler", "clipped"),
        case("Snake", None, 20_000, "dqn", learning_starts=50_000),
        case("Car", "typo", 2000, "sac"),
    ],
    "no_better_than_constant": [
        case("Reservoir", "stale"),
        case("Reactor", "jacket_k"),
        case("Arm", "stale"),
        case("Autoscaler", "requests"),
    ],
    "still_improving": [
        case("Snake", steps=6000),
        case("Knapsack", steps=12_000),
        case("Reservoir", steps=6000, algo="a2c"),
        case("Reactor", steps=10_000),
    ],
}
RUN_CASES = [(code, settings) for code, cases in RUN_MISTAKES.items() for settings in cases]

CLEAN = [
    case(env, steps=200_000)
    for env in ("Reservoir", "Arm", "Car", "Reactor", "Autoscaler", "Knapsack", "Snake")
]
