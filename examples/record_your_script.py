"""A plain SB3 script, recorded by one callback. Afterwards: agentctl eval --from my-script"""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from agentctl.api import RecordingCallback

env = VecNormalize(make_vec_env("CartPole-v1", n_envs=4, seed=1))
model = PPO("MlpPolicy", env, n_steps=64, n_epochs=5, learning_rate=1e-3, seed=1)
model.learn(1024, callback=RecordingCallback("my-script"))
model.save("cartpole")
