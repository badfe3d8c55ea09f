"""SB3 callbacks as a user would write them, and an env with a curriculum."""

import copy
import threading
from pathlib import Path

import numpy as np
import torch
from resume_envs import Walk
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize


class Levels(Walk):
    """It drifts by its level, and pays its `length`. It has a part that cannot be saved."""

    def __init__(self):
        super().__init__()
        self.level, self.length, self.simulator = 0, 0.0, threading.Lock()

    def set_level(self, level):
        self.level = level

    def step(self, action):
        self.state += self.level / 10
        observation, _, *rest = super().step(action)
        return observation, self.length, *rest


class Curriculum(BaseCallback):
    """Raises the level at each rollout, and sets the pay."""

    def _on_training_start(self):
        self.level = 0
        self.training_env.env_method("set_level", 0)

    def _on_rollout_start(self):
        self.level += 1
        self.training_env.env_method("set_level", self.level)
        self.training_env.set_attr("length", float(self.level))

    def _on_step(self):
        self.logger.record("curriculum/level", self.training_env.get_attr("level")[0])
        return True


class Diary(BaseCallback):
    """Logs what it sees."""

    def __init__(self, scale=1):
        super().__init__()
        self.scale, self.calls = scale, []

    def _on_rollout_start(self):
        self.calls.append("start")

    def _on_step(self):
        for info, done in zip(self.locals["infos"], self.locals["dones"], strict=True):
            if done:
                self.logger.record("seen/episode", info["episode"]["r"] * self.scale)
        self.logger.record_mean("seen/step", self.num_timesteps)
        self.logger.record("seen/action", np.sum(self.locals["actions"]))
        self.logger.record("seen/observation", self.locals["new_obs"].sum())
        self.logger.record("seen/episodes", len(self.model.ep_info_buffer))
        self.logger.record("mean_reward", -1)
        self.logger.record("seen/mood", "good")
        return True

    def _on_rollout_end(self):
        self.calls.append("end")

    def _on_training_end(self):
        self.logger.record("seen/calls", len(self.calls))


class Annealing(BaseCallback):
    def _on_step(self):
        self.model.ent_coef += self.n_calls / 100
        return True


def annealing_now_and_then():
    return EveryNTimesteps(10, Annealing())


class Enough(BaseCallback):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def _on_step(self):
        return self.num_timesteps < self.at

    def _on_training_end(self):
        self.logger.record("ended_at", self.num_timesteps)


class Misspelling(BaseCallback):
    def _on_step(self):
        return self.training_env.env_method("set_levle", 1)


class Pretraining(BaseCallback):
    """Starts with an update of its own, and with demonstrations if there is a buffer for them."""

    def _on_training_start(self):
        optimizer = self.model.policy.optimizer
        optimizer.zero_grad()
        sum(weight.square().sum() for weight in optimizer.param_groups[0]["params"]).backward()
        optimizer.step()
        if buffer := getattr(self.model, "replay_buffer", None):
            seen, one = np.ones((1, *buffer.obs_shape)), np.ones(1)
            for _ in range(9):
                buffer.add(seen, seen, one, one, one, [{}])

    def _on_step(self):
        return True


class Tinkering(BaseCallback):
    """Changes one thing inside the model, once."""

    def __init__(self, what):
        super().__init__()
        self.what = what

    def _on_step(self):
        policy = self.model.policy
        if self.n_calls != 10:
            return True
        if self.what == "freeze":
            next(policy.parameters()).requires_grad_(False)
        elif self.what == "gamma":
            self.model.rollout_buffer.gamma = 0.5
        elif self.what == "decay":
            policy.optimizer.param_groups[0]["weight_decay"] = 0.1
        else:
            policy.optimizer = torch.optim.SGD(policy.parameters(), 0.1)
        return True


class Watching(BaseCallback):
    def _on_step(self):
        return "train/loss" not in self.logger.name_to_value


class Copying(BaseCallback):
    """Keeps a frozen opponent, as in self-play."""

    def _on_step(self):
        opponent = copy.deepcopy(self.model.policy)
        return opponent.predict.__self__ is opponent.forward.__self__ is opponent


class FailingAtTheEnd(Enough):
    def _on_training_end(self):
        Path("needed").read_text()
        super()._on_training_end()


def normalized_evaluation():
    envs = VecNormalize(make_vec_env("CartPole-v1", seed=5), training=False)
    return EvalCallback(envs, SavingEvaluationEnv(), eval_freq=64, n_eval_episodes=1, verbose=0)


class SavingEvaluationEnv(BaseCallback):
    def _on_step(self):
        self.parent.eval_env.save("evaluation.pkl")
        return True
