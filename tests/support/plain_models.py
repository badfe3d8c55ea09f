"""Small models that plain SB3 trains, saves and scores, for the tests of importing them."""

import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

PENDULUM = ["--env", "Pendulum-v1", "--env-arg", "max_episode_steps=20"]
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 3}


def pendulums(count=1):
    return make_vec_env("Pendulum-v1", count, seed=0, env_kwargs={"max_episode_steps": 20})


def score(model, envs):
    """The reward of our protocol's first episode."""
    if normalized := model.get_vec_normalize_env():
        normalized.training = False
    envs.seed(1_000_000)
    seen, done = envs.reset(), [False]
    while not done[0]:
        seen, _, done, infos = envs.step(model.predict(seen, deterministic=True)[0])
    return pytest.approx(infos[0]["episode"]["r"], abs=1e-3)


def imported(cli, *arguments):
    (run_id,) = cli.json("import", *arguments)["imported"]
    return cli.json("runs", "show", run_id)


def reward(cli, run, *flags):
    return cli.json("eval", "--from", run, "--episodes", 1, *flags)["reward"]


def saved_ppo():
    """Returns a PPO that has trained on Pendulum for 32 steps, and is saved as model.zip."""
    trained = PPO("MlpPolicy", pendulums(), **SMALL).learn(32)
    trained.save("model.zip")
    return trained
