"""Measures env runners: their speed, what they cost the learner, faults, and the overlap.

python benchmarks/runners.py speed|off_policy|cost|faults|overlap

`cost` fits the learner's own processor time to rollouts of 1 to 16 local runners, with PPO's
default network and epochs. `overlap` trains for 100,000 steps, or 200,000 on Acrobot-v1.
"""

import tempfile
from pathlib import Path
from time import perf_counter

from learning import agentctl, run_chosen

PLAIN = "--preset none --eval-episodes 0 --checkpoint-every 0 --seed 0"


def timed(command):
    """The run's timers in seconds, and the hash of its weights."""
    from agentctl import api

    run = api.get_run(agentctl(f"train sb3 {command} {PLAIN}")["id"])
    timers = {key: seconds for key, (seconds, _) in run.timers.items()}
    return timers, run.checkpoint("final").weights_sha256


def loop_seconds(timers):
    """Rollouts and updates, without starting the processes."""
    return timers["timers/training_step"]


def speed():
    from slow_envs import Waiting
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    print("| Env | Against | There | With runners | Gain | Same weights |")
    print("|---|---|---:|---:|---:|---|")

    def row(env, against, seconds, timers, is_same):
        gains = f"{seconds / loop_seconds(timers):.2f}×"
        cells = f"{seconds:.1f} s | {loop_seconds(timers):.1f} s | {gains} | {is_same}"
        print(f"| {env} | {against} | {cells} |", flush=True)

    busy = "slow_envs:Busy --n-envs 8 --set n_steps=256 --steps 40960"
    (alone, first), (shared, second) = timed(busy), timed(f"{busy} --env-runners 2")
    row("1 ms of CPU", "one process", loop_seconds(alone), shared, first == second)

    model = PPO("MlpPolicy", SubprocVecEnv([Waiting] * 8), n_steps=256, seed=0)
    started = perf_counter()
    model.learn(20_480)
    seconds = perf_counter() - started
    model.env.close()
    waiting = "slow_envs:Waiting --n-envs 8 --set n_steps=256 --steps 20480"
    (lock_step, first), (shared, second) = (
        timed(f"{waiting} {flags}") for flags in ("--subprocess", "--env-runners 8")
    )
    row("Waits 0 to 10 ms", "SB3 with SubprocVecEnv", seconds, shared, "")
    row("Waits 0 to 10 ms", "--subprocess", loop_seconds(lock_step), shared, first == second)


def off_policy():
    """SAC on 8 envs that wait 20 ms, against the pace of the slower of envs and learner."""
    from slow_envs import WaitingPendulum

    rounds, warm_up = 400, 13
    env = WaitingPendulum()
    env.reset()
    began = perf_counter()
    for _ in range(50):
        env.step(env.action_space.sample())
    of_envs = (perf_counter() - began) / 50
    print("| Gradient steps | Envs | Learner | With 8 runners | Share of the pace |")
    print("|---|---:|---:|---:|---:|")
    for name, count in ("One for a step of all envs", 1), ("One for each env's step", 8):
        sac = f"--algo sac --n-envs 8 --steps {8 * rounds} --set gradient_steps={count}"
        alone, first = timed(f"Pendulum-v1 {sac} --overlap")
        shared, second = timed(f"slow_envs:WaitingPendulum {sac} --env-runners 8")
        assert first == second
        of_learner = alone["timers/learner_update_timer"] / (rounds - warm_up + 1)
        allowed = warm_up * of_envs + (rounds - warm_up) * max(of_envs, of_learner)
        times = of_envs, of_learner, loop_seconds(shared) / rounds
        cells = " | ".join(f"{seconds * 1e3:.1f} ms" for seconds in times)
        print(f"| {name} | {cells} | {allowed / loop_seconds(shared):.0%} |", flush=True)


def cost():
    """The learner's own processor time, fitted to the number of runners and of rows."""
    from time import process_time

    import numpy as np

    from agentctl import api

    def per_rollout(runners, n_steps, n_epochs):
        seconds = []
        settings = {"n_steps": n_steps, "n_epochs": n_epochs}
        for rollouts in 4, 44:
            began = process_time()
            api.train(
                "CartPole-v1",
                preset="none",
                eval_episodes=0,
                checkpoint_every=0,
                set=settings,
                n_envs=16,
                env_runners=runners,
                steps=rollouts * n_steps * 16,
            )
            seconds.append(process_time() - began)
        return (seconds[1] - seconds[0]) / 40

    per_rollout(1, 16, 1)
    cases = [(runners, steps, 10) for runners in (1, 4, 16) for steps in (16, 128, 512)]
    terms = np.array([(1, runners, steps * 16) for runners, steps, _ in cases])
    seconds = np.array([per_rollout(*case) for case in cases])
    # By relative error, so that the large rollouts do not drown the cost of a runner.
    fixed, runner, row = np.linalg.lstsq(terms / seconds[:, None], np.ones(len(cases)))[0]
    print(f"A rollout costs {fixed * 1e3:.2f} ms, {runner * 1e6:.0f} µs for each runner, and")
    print(f"{row * 1e6:.1f} µs for each row. With one env and 256 steps for each runner:")
    for step in 0.001, 0.02:
        count = (256 * step - fixed) / (runner + 256 * row)
        print(f"{step * 1e3:g} ms a step: the learner keeps up with {count:.0f} runners.")


def faults():
    with tempfile.TemporaryDirectory() as folder:
        for number in range(120):
            Path(folder, f"{number}-{'kill' if number % 6 else 'hang'}").touch()
        flags = f"--env-arg folder={folder} --env-timeout 1s --max-restarts 200 --eval-every 0"
        settings = (
            "--n-envs 8 --steps 150k --set n_steps=256 --set batch_size=256 --set gamma=0.98 "
            "--set gae_lambda=0.8 --set n_epochs=20 --set learning_rate=lin_1e-3"
        )
        began = perf_counter()
        run = agentctl(
            f"train sb3 slow_envs:Unreliable --env-runners 4 {flags} {settings} --seed 0"
        )
        seconds, left = perf_counter() - began, len(list(Path(folder).iterdir()))
    metrics, episodes = run["metrics"], agentctl(f"runs episodes {run['id']}")
    print(f"{run['status']} after {seconds:.0f} s, with a reward of {run['reward']}.")
    print(*run["notes"], f"Faults left: {left}.")
    assert metrics["step_count"] == metrics["env_runners/num_env_steps_sampled_lifetime"]
    assert metrics["learners/num_env_steps_trained_lifetime"] == 20 * metrics["step_count"]
    assert len(episodes) == metrics["env_runners/num_episodes_lifetime"]
    assert all(episode["reward"] == episode["length"] for episode in episodes)
    scored = sum(episode["length"] for episode in episodes)
    print(f"{metrics['step_count']:,.0f} steps, of which {scored:,} are in whole episodes.")


def overlap():
    """Without runners, which gives the same weights, and leaves a core for each seed."""
    print("| Env | Setting | IQM | 95% interval |\n|---|---|---:|---:|")
    for env, steps in ("CartPole-v1", "100k"), ("Pendulum-v1", "100k"), ("Acrobot-v1", "200k"):
        grid = "--grid overlap=false,true --normalize-every rollout --seeds 10"
        group = agentctl(
            f"sweep sb3 {env} --steps {steps} {grid} --eval-every 0 --eval-episodes 50"
        )
        for row in agentctl(f"compare {group['id']}")["rows"]:
            figures = "{label} | {iqm:.0f} | {ci_low:.0f} to {ci_high:.0f}".format(**row)
            print(f"| {env} | {figures} |", flush=True)


if __name__ == "__main__":
    run_chosen([speed, off_policy, cost, faults, overlap], __doc__)
