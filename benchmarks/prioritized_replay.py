"""Compares prioritized replay with uniform replay: what it learns, and what a step costs.

python benchmarks/prioritized_replay.py sparse|rewards|cost

`cost` times an env step with its share of the updates, with 1,000 rows stored and for DQN also with
1,000,000.
"""

import statistics

import gymnasium
import numpy as np
from learning import agentctl, run_chosen

KINDS = "uniform", "prioritized"
STATES, GAMMA, STORED = 10, 0.9, 10_000
CLIFF = (
    f"prioritized_replay:Cliffwalk --algo dqn --preset none --steps {STORED + 15_000} "
    f"--set learning_starts={STORED} --set buffer_size={STORED} --set gamma={GAMMA} "
    "--set exploration_initial_eps=1 --set exploration_final_eps=1 --set train_freq=1 "
    "--set learning_rate=1e-3 --set target_update_interval=50 "
    "--eval-episodes 0 --checkpoint-every 250 --keep-checkpoints"
)


class Cliffwalk(gymnasium.Env):
    """The Blind Cliffwalk of Schaul et al. (2016): one wrong action ends it with nothing."""

    observation_space = gymnasium.spaces.Discrete(STATES)
    action_space = gymnasium.spaces.Discrete(2)
    RIGHT = np.random.RandomState(0).randint(2, size=STATES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        is_right, is_last = action == self.RIGHT[self.state], self.state == STATES - 1
        self.state += int(is_right and not is_last)
        return self.state, float(is_right and is_last), is_last or not is_right, False, {}


def updates_until_learnt(run):
    """As in the paper, until the mean squared error of the Q-values is under 0.001.

    The greedy policy tells little: first values above 0 make it right before any reward is seen.
    """
    import torch
    from stable_baselines3 import DQN

    truth = np.eye(2)[Cliffwalk.RIGHT] * GAMMA ** np.arange(STATES)[::-1, None]
    for saved in sorted(run.checkpoints, key=lambda saved: saved.step):
        if saved.step > STORED:
            network = DQN.load(saved.path / "model.zip", buffer_size=1).q_net
            if np.mean((network(torch.arange(STATES)).detach().numpy() - truth) ** 2) < 1e-3:
                return saved.step - STORED
    return float("inf")


def sparse():
    from agentctl import api

    print("| Task | Replay | Result |\n|---|---|---|")
    for kind in KINDS:
        group = agentctl(f"train sb3 {CLIFF} --replay {kind} --seeds 10")
        runs = api.list_runs(outer=group["id"], type="learn")
        updates = sorted(map(updates_until_learnt, runs))
        text = f"{statistics.median(updates):,.0f} updates ({updates[0]:,} to {updates[-1]:,})"
        print(f"| Blind Cliffwalk, DQN | {kind} | {text} |", flush=True)


def rewards():
    print("| Task | Replay | Result |\n|---|---|---|")
    for env, seeds in ("MountainCar-v0", 6), ("CartPole-v1 --preset none --steps 100k", 10):
        grid = f"--grid replay={','.join(KINDS)} --seeds {seeds} --eval-episodes 100 --eval-every 0"
        group = agentctl(f"sweep sb3 {env} --algo dqn {grid}")
        for row in agentctl(f"compare {group['id']}")["rows"]:
            result = "IQM {iqm:.0f} ({ci_low:.0f} to {ci_high:.0f})".format(**row)
            print(f"| {env}, DQN | {row['label']} | {result} |", flush=True)


def seconds_per_step(flags, stored, steps):
    """From the first report after `stored` steps, at which learning starts, to the last."""
    plain = "--preset none --eval-episodes 0 --checkpoint-every 0 --threads 1 --seed 0"
    budget = f"--steps {stored + steps} --set learning_starts={stored}"
    run = agentctl(f"train sb3 {flags} {plain} {budget}")
    points = agentctl(f"runs metrics {run['id']}")
    rates = points["env_runners/num_env_steps_sampled_lifetime_throughput"]
    return 1 / statistics.median([rate for step, rate in rates if step > stored][1:])


def cost():
    print("| Work | Rows stored | Uniform | Prioritized | Ratio |\n|---|---:|---:|---:|---:|")
    dqn, sac = "CartPole-v1 --algo dqn --set train_freq=1", "Pendulum-v1 --algo sac"
    cases = [
        ("DQN, fast", dqn, 1_000, 60_000),
        ("DQN, fast", dqn, 1_000_000, 60_000),
        ("DQN, fast, 3-step returns", f"{dqn} --set n_steps=3", 1_000, 20_000),
        ("SAC, fast", sac, 1_000, 3_000),
        ("DQN, stock", f"{dqn} --engine stock --n-envs 8", 1_000_000, 40_000),
        ("SAC, stock", f"{sac} --engine stock", 1_000, 800),
    ]
    for name, flags, stored, steps in cases:
        uniform, prioritized = (
            seconds_per_step(f"{flags} --replay {kind}", stored, steps) for kind in KINDS
        )
        cells = (
            f"{uniform * 1e6:,.0f} µs | {prioritized * 1e6:,.0f} µs | {prioritized / uniform:.2f}"
        )
        print(f"| {name} | {stored:,} | {cells} |", flush=True)


if __name__ == "__main__":
    run_chosen([sparse, rewards, cost], __doc__)
