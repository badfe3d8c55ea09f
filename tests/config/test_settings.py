"""Settings from flags, variables, the config file and presets."""

import re
from pathlib import Path

import pytest
from helpers import ROOT

from agentctl.agents.specs.literals import from_json_value

DRY_RUN = ["train", "sb3", "CartPole-v1", "--dry-run"]
CONFIG = """\
# Réglages – “équipe”
[store]
path = 'données'
[train]
steps = "3k"
"""


def test_each_layer_wins_over_the_one_below_and_is_named(cli, monkeypatch):
    Path("agentctl.toml").write_text("""
[eval]
episodes = 7
[train]
steps = 1000
n-envs = 2
set = { gamma = 0.1, vf_coef = 0.1, ent_coef = 0.1, policy_kwargs = { ortho_init = false } }
[train.ppo]
set = { vf_coef = 0.2, ent_coef = 0.2 }
[env."CartPole-v1".ppo]
seed = 1
eval_every = "2k"
set = { ent_coef = 0.3, policy_kwargs = "dict(net_arch=[8])" }
[env."CartPole-v1".dqn]
n_envs = 9
""")
    monkeypatch.setenv("AGENTCTL_SEED", "2")
    monkeypatch.setenv("AGENTCTL_STEPS", "2000")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    plan = cli.json("train", "sb3", "CartPole", "--dry-run", "--steps", "3k")
    spec, sources = plan["spec"], plan["sources"]
    found = {**spec, **spec["agent"], **spec["agent"]["hyperparameters"]}
    for key, value, source in [
        ("steps", 3000, "flag"),
        ("seed", 2, "AGENTCTL_SEED"),
        ("eval_every", 2000, 'agentctl.toml [env."CartPole-v1".ppo]'),
        ("set.ent_coef", 0.3, 'agentctl.toml [env."CartPole-v1".ppo]'),
        ("set.vf_coef", 0.2, "agentctl.toml [train.ppo]"),
        ("n_envs", 2, "agentctl.toml [train]"),
        ("eval_episodes", 7, "agentctl.toml [eval]"),
        ("set.n_steps", 32, "preset"),
        ("set.max_grad_norm", 0.5, "SB3 default"),
    ]:
        assert (found[key.removeprefix("set.")], sources[key]) == (value, source)
    assert found["policy_kwargs"] == {"ortho_init": False, "net_arch": [8]}
    assert not list(Path("..").rglob(".agentctl"))


def test_a_flag_that_replaces_a_presets_list_says_so(cli):
    arguments = ["train", "sb3", "Acrobot-v1", "--dry-run", "--connector"]
    assert "drops normalize, scale_reward" in cli.run(*arguments, "frame_stack(2)").err
    assert cli.json(*arguments, "none")["spec"]["agent"]["connectors"] == []


def test_tuples_reach_the_env_and_wrappers_as_tuples_in_later_commands(cli):
    flags = ["--env-arg", "sees=image", "--wrapper", "ResizeObservation(shape=(8, 8))"]
    run = cli.train(*flags, "--env-arg", "ends=(1, 2)", "--eval-max-steps", 12, episodes=0)
    scored = cli.json("eval", "--from", run["id"], "--episodes", 1)
    assert from_json_value(scored["spec"]["environment"]["args"])["ends"] == (1, 2)
    assert scored["reward"] == 12


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_config_as_windows_editors_save_it(cli, encoding):
    Path("agentctl.toml").write_text(CONFIG, encoding=encoding, newline="\r\n")
    assert cli.json(*DRY_RUN)["spec"]["steps"] == 3000
    cli.json("runs", "new", "x")
    assert Path("données/agentctl.db").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[train\n", "not valid TOML"),
        ("[trian]\n", "Did you mean train?"),
        ("steps = 5\n", "not a table that agentctl knows"),
        ("train = 5\n", "should be a table"),
        ("[train]\nstpes = 5\n", "Did you mean steps?"),
        ("[train]\ngamma = 0.9\n", "Hyperparameters go in its `set` table"),
        ("[train]\nsteps = [1]\n", "[train]: steps: expected a whole number"),
        ("[train]\nn-envs = 1\nn_envs = 2\n", "given twice"),
        ("[train]\nenv_args = { day = 2024-01-01 }\n", "cannot be stored"),
        ("[eval]\nepisodes = 0\n", "[eval]: episodes: expected 1 to"),
        ("[env.Other-v0.pppo]\nsteps = 5\n", "Did you mean ppo?"),
        ('[store]\npath = "C:\\runs"\n', "single quotes"),
        ('[store]\npath = "C:\\Users"\n', "single quotes"),
    ],
)
def test_mistakes_in_the_config_are_named(cli, text, message):
    Path("agentctl.toml").write_text(text)
    error = cli.refusal(*DRY_RUN)
    assert message in error
    assert "agentctl.toml" in error


def test_the_store_is_found_by_flag_variable_config_then_nearest(cli, monkeypatch, tmp_path):
    def store_of_new_run(*flags):
        before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("agentctl.db")}
        cli.json("runs", "new", "x", *flags)
        after = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("agentctl.db")}
        ((file, _),) = after.items() - before.items()
        return file.parent.relative_to(tmp_path).as_posix()

    assert store_of_new_run() == ".agentctl"
    Path("a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    assert store_of_new_run() == ".agentctl"
    Path("../agentctl.toml").touch()
    assert store_of_new_run() == "a/.agentctl"
    monkeypatch.setenv("AGENTCTL_STORE", "named")
    assert store_of_new_run() == "a/b/named"
    assert store_of_new_run("--store", "flagged") == "a/b/flagged"


def test_init_writes_the_repositorys_file_and_its_examples_work(cli):
    cli.text("init")
    file = Path("agentctl.toml")
    assert file.read_bytes() == (ROOT / "agentctl.toml").read_bytes()
    assert "--force" in cli.refusal("init")
    file.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", file.read_text()))
    Path("assets").mkdir()
    Path("assets/arm.xml").touch()
    assert cli.json("train", "sb3", "LunarLander-v3", "--dry-run")["spec"]["steps"] == 500_000
    assert cli.json("train", "sb3", "Pendulum-v1", "--dry-run")["spec"]["agent"]["algo"] == "sac"


@pytest.mark.parametrize("table", ["set = {}", "env_args = {}", "set = { policy_kwargs = {} }"])
def test_an_empty_table_leaves_the_other_settings_alone(cli, table):
    arguments = ["train", "sb3", "CartPole-v1", "--algo", "dqn", "--dry-run"]
    expected = cli.json(*arguments)["spec"]["agent"]["hyperparameters"]
    assert expected["policy_kwargs"] == {"net_arch": [64, 64]}
    Path("agentctl.toml").write_text(f"[train]\n{table}")
    plan = cli.json(*arguments)
    if "policy_kwargs" in table:
        expected["policy_kwargs"] = {}
    assert plan["spec"]["agent"]["hyperparameters"] == expected
    assert plan["sources"]["set.learning_rate"] == "preset"


def test_none_clears_a_table_and_its_sources(cli):
    Path("agentctl.toml").write_text("[train]\nenv_args = { g = 3 }\nset = { gamma = 0.5 }")
    flags = ["--env-arg", "none", "--env-arg", "max_episode_steps=9", "--set", "none"]
    plan = cli.json("train", "sb3", "Pendulum-v1", "--dry-run", *flags)
    assert plan["spec"]["environment"]["args"] == {"max_episode_steps": 9}
    assert plan["spec"]["agent"]["hyperparameters"]["gamma"] == 0.99
    assert plan["sources"]["set.gamma"] == "SB3 default"


@pytest.mark.parametrize(
    ("name", "is_slip"),
    [("CartPole", True), ("cartpole-v1", True), ("CartPole-v0", False), ("my:Walker", False)],
)
def test_a_table_that_nearly_names_the_env_is_pointed_out(cli, name, is_slip):
    Path("agentctl.toml").write_text(f'[env."{name}"]\nsteps = 5')
    outcome = cli.run("train", "sb3", "CartPole-v1", "--dry-run")
    assert ('Did you mean [env."CartPole-v1"]?' in outcome.err) == is_slip


def test_init_says_when_it_hides_a_store_further_up(cli, monkeypatch):
    cli.json("runs", "new", "earlier")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert "To keep using the runs in" in cli.run("init").err
