"""`leaderboard`."""


def test_the_leaderboard_ranks_each_model_once_with_forks_and_their_cost(cli):
    basics = {"env": "toy_envs:Graded", "episodes": 20}
    parent = cli.train(**basics)
    child = cli.json("train", "sb3", "--from", parent["id"], "--steps", 32)
    cli.train(env="toy_envs:Graded", episodes=0)
    for _ in range(2):
        cli.json("eval", "--from", parent["id"])
        cli.json("eval", "--baseline", "random", "--env", "toy_envs:Graded")
    rows = cli.json("leaderboard", "toy_envs:Graded")
    costs = {row["model_input_run"]: row["training_step_count"] for row in rows}
    assert (len(rows), costs) == (3, {parent["id"]: 64, child["id"]: 96, None: 0})
    rewards = [row["mean_reward"] for row in rows]
    assert rewards == sorted(rewards, reverse=True)
    cli.json("eval", "--from", parent["id"], "--episodes", 3)
    assert [row["rank"] for row in cli.json("leaderboard")] == [1, 2, 3, 1]
