"""A name that is both a class and a registered id."""

import gymnasium as gym
import pytest
from stable_baselines3 import A2C

from agentctl import api


def play(env):
    return api.evaluate(baseline="random", env=env, episodes=1)


def test_the_class_keeps_its_meaning_and_a_note_names_the_id(cli):
    run = cli.train(env="habit_envs:Grid")
    (note,) = run["notes"]
    assert run["reward"] == 5
    assert "habit_envs:Grid means the class" in note
    assert list(play("habit_envs:Grid").notes) == [note]
    advised = play(note.rpartition(" ")[2].rstrip("."))
    assert (advised.reward, list(advised.notes)) == (14, [])


def test_an_id_without_a_version_is_noted_too():
    assert "register it as Unnamed-v0" in play("habit_envs:Unnamed").notes[0]


def test_a_class_that_is_no_env_does_not_hide_an_id():
    run = play("habit_envs:Maze")
    assert (run.env, run.reward) == ("habit_envs:Maze-v0", 15)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_script_on_such_an_id_is_evaluated_with_its_arguments():
    model = A2C("MlpPolicy", gym.make("habit_envs:Unnamed"), seed=0)
    model.learn(5, callback=api.RecordingCallback(name="script"))
    assert api.evaluate("script", episodes=1).reward == 6
