"""Plain SB3 plays an exported folder by the script in its card."""

import base64
import json
import pickle
from contextlib import chdir
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from helpers import each, folder_of, rewrite_zip, same_weights, weights
from markdown_it import MarkdownIt
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import Toy
from warm_python import run_python

pytestmark = pytest.mark.slow

EXPORT = ("--format", "sb3", "-o", "folder")
SHORT = ("--env-arg", "max_episode_steps=12")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def train(cli, *flags, connectors="", **basics):
    flags = *flags, *each("--connector", connectors.split()), "--engine", "stock"
    return cli.train(*flags, **{"steps": 32, "episodes": 1} | basics)


def card():
    """The front matter, and the rest as Markdown's tokens."""
    _, front, body = Path("folder/README.md").read_text("utf-8").split("---\n", 2)
    return yaml.safe_load(front), MARKDOWN.parse(body)


def script():
    (fence,) = [token for token in card()[1] if token.type == "fence"]
    return fence.content


def played():
    scope = {"print": (printed := []).append}
    source = script()
    with chdir("folder"):
        exec(source, scope)  # noqa: S102
    return pytest.approx(*printed, abs=1e-4)


@pytest.mark.process
def test_the_script_runs_without_agentctl(cli):
    connectors = "time_feature frame_stack(2) normalize scale_reward rescale_actions clip_actions"
    run = train(cli, *SHORT, "--env-arg", "g=3", connectors=connectors, env="Pendulum-v1")
    cli.text("export", "last", *EXPORT)
    Path("folder/play.py").write_text(f"import sys; sys.modules['agentctl'] = None\n{script()}")
    done = run_python("play.py", cwd="folder")
    assert float(done.stdout) == pytest.approx(run["reward"], abs=1e-4), done.stderr
    assert Path("folder/model.zip").read_bytes() == (folder_of(run) / "model.zip").read_bytes()


@pytest.mark.parametrize(
    ("algo", "env", "flags", "connectors"),
    [
        ("maskable_ppo", "contrib_envs:Strict", "sees=dict_of_all", "normalize clip_reward"),
        ("recurrent_ppo", "toy_envs:Graded", "sees=image acts=vector", "frame_stack(2)"),
        ("tqc", "toy_envs:Graded", "sees=tuple acts=vector", "flatten scale_reward"),
        ("a2c", "habit_envs:Shaped", "sees=scalar acts=board graded=true", "normalize"),
        ("ppo", "toy_envs:Registered-v0", "ends=never pay=2", "toy_pieces.SlowPay"),
    ],
)
def test_the_script_gets_the_return_of_the_evaluation(cli, algo, env, flags, connectors):
    flags = *each("--env-arg", flags.split()), "--eval-max-steps", 12
    run = train(cli, *flags, connectors=connectors, env=env, algo=algo)
    assert "runs checkout" in cli.json("export", "last", *EXPORT)["notes"][-1]
    assert played() == run["reward"]


@pytest.mark.parametrize(
    ("connectors", "expected"),
    [
        ("prev_action_reward", "the connector prev_action_reward does"),
        ("normalize flatten", "the connector flatten does"),
        ("time_feature(3)", "the connector time_feature does"),
        ("toy_pieces.SlowHands", "your own connector toy_pieces.SlowHands."),
    ],
)
def test_a_connector_without_a_stand_in_is_refused(cli, connectors, expected):
    train(cli, connectors=connectors, episodes=0)
    assert expected in cli.refusal("export", "last", *EXPORT)
    assert not Path("folder").exists()


def test_the_card_has_scores_and_lineage_and_the_folder_can_be_imported(cli):
    parent = train(cli, *SHORT, "--name", "parent", connectors="normalize", env="Pendulum-v1")
    cli.json("export", "parent", *EXPORT)
    # So short a training scores close to its parent, and some seeds match it to two decimals.
    run = cli.json("train", "sb3", "--from", "parent", "--connector", "none", "--seed", 1)
    other = cli.json("eval", "--from", run["id"], "--env-arg", "g=1", "--episodes", 2)
    cli.json("export", run["id"], *EXPORT)
    assert sorted(file.name for file in Path("folder").iterdir()) == ["README.md", "model.zip"]

    front, text = card()[0], Path("folder/README.md").read_text()
    (result,) = front["model-index"][0]["results"]
    assert front["library_name"] == "stable-baselines3"
    assert result["dataset"] == {"name": "Pendulum-v1", "type": "Pendulum-v1"}
    assert [metric["value"] for metric in result["metrics"]] == [f"{run['reward']:.2f} +/- 0.00"]
    assert f"| {other['reward']:.2f} +/- " in text and f"{parent['reward']:.2f}" not in text
    assert f"| {parent['id'][:8]} | parent | new weights |" in text
    assert f"| {run['id'][:8]} |  | {parent['id'][:8]}\\@final |" in text
    assert "| Steps of training in all | 64 |" in text

    (again,) = cli.json("import", "folder", "--store", "there")["imported"]
    again = cli.json("runs", "show", again, "--store", "there")
    assert again["env"] == "Pendulum-v1" and same_weights(weights(again), weights(run))


def test_a_folder_comes_back_with_the_env_of_its_training(cli):
    run = train(cli, *SHORT, "--env-arg", "g=3", "--wrapper", "ClipReward(-1)", env="Pendulum-v1")
    cli.json("export", run["id"], *EXPORT, "--env-arg", "g=1")
    again = cli.json("eval", "--from", "folder", "--episodes", 1, "--store", "there")
    assert again["spec"]["environment"] == run["spec"]["environment"]
    assert again["reward"] == pytest.approx(run["reward"])
    card = Path("folder/README.md")
    card.write_text(card.read_text().replace("gymnasium.wrappers.", "theirs."))
    assert "It needs theirs.ClipReward" in cli.refusal("import", "folder")


def test_the_users_text_stays_text(cli):
    name = "x: [y](http://z) | <b>*a*</b> `c` _d_ ~~e~~ &amp; #1 --- 温度"
    label = "'''\n```\n\"\"\"); raise SystemExit #"
    seen = []
    gym.register("Labelled-v0", lambda **arguments: seen.append(arguments) or Toy())
    try:
        arguments = [f"label={label!r}", "not-a-name=(1e999, -1e999)", "hook=fn(math.sqrt)"]
        train(cli, "--name", name, *each("--env-arg", arguments), env="Labelled-v0")
        cli.json("export", "last", *EXPORT)
        source = script().replace(f"{__name__}:", "")
        with chdir("folder"):
            exec(source, {})  # noqa: S102
    finally:
        del gym.registry["Labelled-v0"]
    assert seen[-1] == seen[0] and seen[0]["label"] == label
    front, tokens = card()
    assert front["model-index"][0]["name"] == name
    texts = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in texts for child in children} == {"text"}
    assert [children[0].content for children in texts if children].count(name) == 2


class Bomb:
    def __reduce__(self):
        return Path("exploded").absolute().touch, ()


def test_a_strangers_pickles_are_neither_loaded_nor_passed_on(cli):
    envs = VecNormalize(make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 12}))
    small = {"learning_starts": 8, "batch_size": 4, "policy_kwargs": {"net_arch": [8]}}
    model = SAC("MlpPolicy", envs, buffer_size=5000, seed=0, **small).learn(16)
    model.save("model.zip")
    envs.trap = Bomb()
    envs.save("vecnormalize.pkl")
    bomb = {"trap": {":serialized:": base64.b64encode(pickle.dumps(Bomb())).decode()}}
    rewrite_zip("model.zip", data=lambda content: json.dumps(json.loads(content) | bomb))
    cli.json("import", "model.zip", "--env", "Pendulum-v0", *SHORT)

    assert "--env Pendulum-v1" in cli.refusal("export", "model", *EXPORT)
    cli.json("export", "model", "--env", "Pendulum-v1", *EXPORT)
    cli.json("export", "model", "--env", "Pendulum-v1", "-o", "policy.onnx")
    scored = cli.json("eval", "--from", "model", "--env", "Pendulum-v1", "--episodes", 1)
    assert played() == scored["reward"]
    again = SAC.load("folder/model.zip")
    assert same_weights(again.policy.state_dict(), model.policy.state_dict())
    assert again.log_ent_coef == model.log_ent_coef
    assert (again.num_timesteps, again.buffer_size) == (16, 5000)
    assert not Path("exploded").exists()


@pytest.mark.parametrize(
    "connectors",
    [["rescale_actions", "normalize", "scale_reward"], ["normalize", "frame_stack(2)"]],
)
def test_an_export_imports_back_with_its_connectors(cli, connectors):
    run = cli.train(*(f"--connector={text}" for text in connectors), env="Pendulum-v1")
    cli.json("export", run["id"], "-o", "plain", "--format", "sb3")
    (imported,) = cli.json("import", "plain")["imported"]
    assert cli.json("eval", "--from", imported, "--episodes", 2)["reward"] == run["reward"]
