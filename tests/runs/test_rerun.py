"""`rerun` repeats a run, and says whether it came out the same."""

import pytest
from helpers import DATA, quick

from agentctl import api


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_rerun_is_the_same_whatever_the_config_now_says(cli, tmp_path, engine):
    first = cli.train("--engine", engine, "--connector", "normalize", env="toy_envs:Graded")
    (tmp_path / "agentctl.toml").write_text("[train]\nsteps = 32\nset = { gamma = 0.5 }\n")
    again = cli.json("rerun", "last")
    assert again["id"] != first["id"]
    assert again["setting_id"] == first["setting_id"]
    assert again["provenance"]["rerun_of"] == first["id"]
    verdict = again["rerun"]
    assert (verdict["same_weights"], verdict["same_rewards"]) == (True, True)
    assert verdict["episodes"]["training"] == {"original": 6, "rerun": 6, "first_difference": None}
    assert verdict["differences"] == {}
    assert [row["n"] for row in cli.json("leaderboard")] == [1]


def test_a_fork_and_a_sampled_evaluation_repeat(cli):
    cli.train(env="toy_envs:Graded")
    fork = cli.json("train", "sb3", "--from", "last", "--steps", 32)
    scored = cli.json("eval", "--from", "last", "--stochastic", "--episodes", 3)
    assert "the same, bit for bit" in cli.text("rerun", fork["id"])
    verdict = cli.json("rerun", scored["id"])["rerun"]
    assert (verdict["same_weights"], verdict["same_rewards"]) == (None, True)


def test_a_rerun_says_what_came_out_differently_and_what_has_changed(cli, monkeypatch):
    import toy_envs

    from agentctl.system import provenance

    run = cli.train()
    monkeypatch.setattr(toy_envs.Toy, "reward", lambda self, _: 1.0 + (self.total_steps > 20))
    monkeypatch.setattr(provenance, "__version__", "9.9")
    verdict = cli.json("rerun", run["id"])["rerun"]
    assert (verdict["same_weights"], verdict["same_rewards"]) == (False, False)
    assert verdict["episodes"]["training"]["first_difference"] == 2
    assert verdict["differences"] == {
        "agentctl": [run["provenance"]["versions"]["agentctl"], "9.9"]
    }
    text = cli.text("rerun", run["id"])
    assert "came out different" in text
    assert "differ from episode 2 on" in text


def test_an_interrupted_run_is_compared_as_far_as_it_got(cli):
    flags = [*quick("toy_envs:Signalling", steps=128), "--env-arg", "at=40"]
    stopped = cli.json(*flags, status=130)
    verdict = cli.json("rerun", stopped["id"])["rerun"]
    assert (verdict["same_weights"], verdict["same_rewards"]) == (None, True)
    resumed = cli.json("resume", stopped["id"])
    assert cli.json("rerun", resumed["id"])["rerun"]["same_weights"] is True


def test_a_scripts_run_is_repeated_on_sb3s_own_code(cli):
    from stable_baselines3 import PPO

    from agentctl.agents.sb3.machine.devices import using_threads

    with using_threads(1):
        model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1, seed=1)
        model.learn(128, callback=api.RecordingCallback())
    again = cli.json("rerun", "last")
    assert (again["engine"], again["rerun"]["same_weights"]) == ("stock", True)


def test_what_cannot_be_repeated(cli):
    cli.json("runs", "new", "folder")
    assert "is a group" in cli.refusal("rerun", "folder")
    cli.json("import", DATA / "agentos-components.json")
    assert "Another tool" in cli.refusal("rerun", "2db95e8e")


def test_a_rerun_takes_its_originals_place_and_name_on_the_leaderboard(cli):
    cli.train("--name", "first")
    again = cli.json("rerun", "first")
    (row,) = cli.json("leaderboard")
    assert (row["model_input_run"], row["name"], row["n"]) == (again["id"], "first", 1)
