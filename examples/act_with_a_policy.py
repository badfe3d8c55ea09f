"""Plays a trained model in a loop of your own, and gets the returns that its evaluation got."""

from agentctl import api

run = api.train(
    "CartPole-v1",
    preset="none",
    steps=512,
    seed=0,
    set={"n_steps": 256, "n_epochs": 2},
    connectors=["normalize", "frame_stack(2)"],
    eval_episodes=3,
    eval_n_envs=1,
)

policy = api.load_policy(run)
with policy.make_env() as env:
    for episode in api.episodes(run.evaluation):
        observation, _ = env.reset(seed=episode.seed)
        policy.reset()
        total, is_over = 0.0, False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, is_over = total + reward, terminated or truncated
        print(f"seed {episode.seed}: played {total}, recorded {episode.reward}")
