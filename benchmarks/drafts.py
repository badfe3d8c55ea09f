"""Mistakes in first drafts of envs, on which the checks were developed: `check.py drafts`.

A model wrote and labelled them. Each label was confirmed with seed 0, by playing the env or by
reading the run's curves and scores.

`ENV_CASES` has settings for `api.check`, and `RUN_CASES` and `CLEAN` for `api.train`.
"""


def case(env, steps, algo="ppo", *, validation=None, hyper=None, **env_args):
    """Returns the settings for an env of `draft_envs.py`."""
    settings = {"env": f"draft_envs:{env}", "algo": algo, "steps": steps}
    extras = {"env_args": env_args, "eval_env_args": validation, "set": hyper}
    return settings | {key: value for key, value in extras.items() if value}


def labelled(cases):
    return [(code, settings) for code, group in cases.items() for settings in group]


ENV_CASES = labelled(
    {
        "not_finite": [
            case("Trading", 40_000, bug="rolling_warm_up", days=1000),
            case("Queue", 40_000, bug="empty_share"),
            case("Dosing", 40_000, bug="log_of_zero"),
        ],
        "actions_ignored": [
            case("Battery", 40_000, bug="min_max_swapped"),
            case("Hvac", 40_000, bug="typo"),
            case("Trading", 40_000, bug="enum"),
        ],
        "observation_frozen": [
            case("Maze", 40_000, bug="shows_start"),
            case("Queue", 40_000, bug="stale_state"),
            case("Drone", 40_000, bug="local_state"),
        ],
        "reward_constant": [
            case("Maze", 40_000, bug="list_is_no_tuple"),
            case("Drone", 40_000, bug="millimetre"),
            case("Trading", 40_000, bug="worth_overwritten"),
        ],
        "reward_scale": [
            case("Hvac", 40_000, bug="joules"),
            case("Queue", 40_000, bug="cents"),
            case("Trading", 40_000, bug="log_returns"),
        ],
        "action_scale": [
            case("Battery", 40_000, bug="watts"),
            case("Drone", 40_000, bug="rpm"),
            case("Dosing", 40_000, bug="grams"),
        ],
        "observation_scale": [
            case("Trading", 40_000, bug="raw_prices"),
            case("Hvac", 40_000, bug="kelvin"),
            case("Dosing", 40_000, bug="molar"),
        ],
        "never_ends": [
            case("Battery", 40_000, bug="clock_wraps"),
            case("Hvac", 40_000, bug="no_tick"),
            case("Queue", 40_000, bug="open_all_hours"),
        ],
        "time_limit_as_terminal": [
            case("Queue", 40_000, bug="done"),
            case("Drone", 40_000, bug="done"),
            case("Dosing", 40_000, bug="done"),
        ],
        "seed_ignored": [
            case("Battery", 40_000, bug="fixed_rng"),
            case("Queue", 40_000, bug="global_rng"),
            case("Maze", 40_000, bug="stdlib_random"),
        ],
        "outside_space": [
            case("Battery", 40_000, bug="price_spikes"),
            case("Hvac", 40_000, bug="scalar"),
            case("Drone", 40_000, bug="unit_box"),
        ],
    }
)

RUN_CASES = labelled(
    {
        "ending_early_pays": [
            case("Maze", 40_000, bug="step_cost_only"),
            case("Drone", 50_000, bug="distance_cost"),
            case("Dosing", 40_000, "a2c", bug="penalties_only"),
        ],
        "horizon_too_short": [
            case("Battery", 60_000, hyper={"gamma": 0.5}),
            case("Hvac", 60_000, tariff=0.05, hyper={"gamma": 0.6}),
            case("Maze", 40_000, hyper={"gamma": 0.1}),
        ],
        "updates_unstable": [
            case("Drone", 60_000, hyper={"learning_rate": 0.03}),
            case(
                "Battery", 60_000, hyper={"learning_rate": 0.01, "clip_range": 0.8, "n_epochs": 20}
            ),
            case("Dosing", 50_000, "a2c", hyper={"learning_rate": 0.03}),
        ],
        "updates_too_small": [
            case("Hvac", 40_000, hyper={"learning_rate": 1e-6}),
            case("Queue", 40_000, "a2c", hyper={"learning_rate": 1e-6}),
            case("Battery", 50_000, hyper={"clip_range": 0.002}),
        ],
        "policy_collapsed": [
            case("Maze", 40_000, hyper={"ent_coef": -0.5}),
            case("Queue", 40_000, "a2c", hyper={"learning_rate": 0.03}),
            case("Battery", 50_000, hyper={"policy_kwargs": {"log_std_init": -5}}),
        ],
        "overfits": [
            case(
                "Trading",
                60_000,
                days=150,
                momentum=0.0,
                window=20,
                validation={"market": 1, "days": 5000},
            ),
            case("Maze", 40_000, validation={"goals": [[0, 0], [0, 5], [5, 0], [2, 2]]}),
            case("Battery", 60_000, validation={"peak": 11}),
        ],
        "value_not_learning": [
            case("Hvac", 50_000, bug="joules"),
            case("Battery", 50_000, hyper={"vf_coef": 0.0}),
            case("Queue", 50_000, "a2c", bug="cents"),
        ],
        "no_better_than_random": [
            case("Trading", 40_000, momentum=0.0),
            case("Maze", 20_000, "dqn", hyper={"learning_starts": 50_000}),
            case("Hvac", 50_000, bug="kelvin"),
        ],
        "no_better_than_constant": [
            case("Queue", 50_000, bug="stale_state"),
            case("Drone", 40_000, bug="local_state"),
            case("Dosing", 50_000, bug="molar"),
        ],
        "still_improving": [
            case("Battery", 12_000),
            case("Queue", 25_000),
            case("Hvac", 14_000),
        ],
    }
)

CLEAN = [
    case("Battery", 200_000),
    case("Hvac", 200_000),
    case("Trading", 160_000),
    case("Queue", 200_000),
    case("Maze", 160_000),
    case("Drone", 160_000),
    case("Dosing", 160_000),
]
