"""Trains with two learning rates inside one group, and scores the better model on new episodes."""

from agentctl import api

with api.open_run("learning-rates") as group:
    runs = [
        api.train(
            "CartPole-v1",
            preset="none",
            steps=1024,
            seed=1,
            set={"learning_rate": rate, "n_steps": 256, "n_epochs": 5},
            name=f"lr-{rate}",
            eval_episodes=5,
        )
        for rate in (1e-6, 1e-3)
    ]
    for run in runs:
        print(f"{run.name}: {run.reward:.1f}")
    best = max(runs, key=lambda run: run.reward)

    # The episodes that picked the winner would flatter it.
    test = api.evaluate(best, episodes=10, seed=7, name="test")
    group.log({"test_reward": test.reward})

print(f"{best.name} on new episodes: {test.reward:.1f}")
for step, reward in api.series(best, "env_runners/episode_return_mean"):
    print(f"step {step}: training reward {reward:.1f}")
