"""What `runs list` picks, and in which order."""


def listed(cli, *flags):
    return [run["name"] for run in cli.json("runs", "list", *flags)]


def test_a_learn_runs_reward_is_that_of_its_evaluation(cli):
    cli.train("--name", "capped", "--eval-max-steps", 3)
    cli.train("--name", "unscored", episodes=0)
    assert listed(cli, "--type", "learn", "--where", "mean_reward=3") == ["capped"]
    assert listed(cli, "--where", "mean_reward=10") == []
    assert listed(cli, "--where", "training_reward=10") == ["unscored", "capped"]
    assert "training_reward" in cli.text("runs", "list", "--sort", "training_reward")


def test_filters_and_limits(cli):
    cli.train("--name", "a", "--tag", "team=red", "--tag", "size=1", episodes=0)
    cli.train("--name", "b", "--tag", "team=red", algo="dqn", env="CartPole-v1", episodes=0)
    cli.train("--name", "c", "--env-arg", "fail_at=1", status=1)
    assert listed(cli, "--tag", "team=red") == ["b", "a"]
    assert listed(cli, "--tag", "team=red", "--tag", "size=1") == ["a"]
    assert listed(cli, "--algo", "DQN") == listed(cli, "--env", "CartPole-v1") == ["b"]
    assert listed(cli, "--status", "failed") == listed(cli, "--limit", 1) == ["c"]
    assert listed(cli, "--where", "train/clip_range>0") == ["a"]
    assert listed(cli, "--sort", "name") == ["a", "b", "c"]
    assert "2 more runs" in cli.text("runs", "list", "--limit", 1)
    assert "Did you mean CartPole-v1?" in cli.text("runs", "list", "--env", "cartpole-v1")
