"""Plain SB3 and its callbacks write the folders and the logs."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, same_weights, weights
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("sb3 folders")]

TRAINING = "env_runners/episode_return_mean"
EVALUATION = f"evaluation/{TRAINING}"
CARD = """---
library_name: stable-baselines3
model-index:
- name: PPO
  results:
  - dataset: {name: CartPole-v1, type: CartPole-v1}
---
# An agent
"""


def train(folder, seed):
    def envs(count, logs):
        return VecNormalize(make_vec_env("CartPole-v1", count, seed, monitor_dir=folder / logs))

    training = envs(2, "monitors")
    model = PPO("MlpPolicy", training, n_steps=32, batch_size=64, n_epochs=1, seed=seed)
    model.set_logger(configure(str(folder / "logs"), ["csv", "tensorboard"]))
    places = {"best_model_save_path": folder / "best", "log_path": str(folder / "results")}
    callbacks = [
        CheckpointCallback(48, folder / "checkpoints", save_vecnormalize=True),
        EvalCallback(envs(1, "eval"), eval_freq=64, n_eval_episodes=2, verbose=0, **places),
    ]
    model.learn(256, callbacks).save(folder / "model")
    model.logger.close()
    training.save(folder / "vecnormalize.pkl")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for seed in (0, 1):
        train(folder / f"seed{seed}", seed)
    return folder


@pytest.fixture
def study(originals):
    return Path(shutil.copytree(originals, "study"))


def one_run(cli, *arguments):
    (run_id,) = cli.json("import", *arguments)["imported"]
    return cli.json("runs", "show", run_id)


def logged(folder, key):
    with (folder / "logs" / "progress.csv").open() as stream:
        rows = [row for row in csv.DictReader(stream) if row[key]]
    return [[int(row["time/total_timesteps"]), float(row[key])] for row in rows]


def test_the_folders_of_one_training_make_one_run(cli, study):
    receipt = cli.json("import", study)
    assert (len(receipt["imported"]), receipt["left_out"]) == (2, [])
    assert "eval/0.monitor.csv is not read" in receipt["notes"][0]
    run, folder = cli.json("runs", "show", "study/seed1"), study / "seed1"
    assert (run["env"], run["algo"], run["seed"]) == ("CartPole-v1", "ppo", 1)
    saved = {each["name"]: Path(each["path"]) for each in run["checkpoints"]}
    assert saved.keys() == {"step-96", "step-192", "best", "final"}
    for name, original in (
        ("step-96", "checkpoints/rl_model_vecnormalize_96_steps.pkl"),
        ("final", "vecnormalize.pkl"),
    ):
        assert (saved[name] / "vecnormalize.pkl").read_bytes() == (folder / original).read_bytes()
    assert same_weights(weights(run), PPO.load(folder / "model").policy.state_dict())
    series = cli.series(run)
    assert len(series[TRAINING]) == run["metrics"]["episode_count"]
    assert series[TRAINING][-1][1] == pytest.approx(logged(folder, "rollout/ep_rew_mean")[-1][1])
    assert series["train/loss"] == logged(folder, "train/loss")
    assert series[EVALUATION] == logged(folder, "eval/mean_reward")
    scores = np.load(folder / "results" / "evaluations.npz")["results"]
    assert cli.rewards(run, "--periodic") == scores.flatten().tolist()
    lines = [line for file in folder.glob("monitors/*") for line in file.open().readlines()[2:]]
    assert sorted(cli.rewards(run)) == sorted(float(line.split(",")[0]) for line in lines)
    early = cli.json("eval", "--from", run["id"], "--checkpoint", 96, "--episodes", 1)
    assert early["metrics"]["training_step_count"] == 96
    ours = cli.train(env="CartPole-v1")
    plot = cli.text("runs", "plot", run["id"], ours["id"])
    assert "training reward" in plot and run["id"][:8] in plot and ours["id"][:8] in plot
    study.rename("moved")
    assert cli.json("import", "moved")["imported"] == []


def test_a_training_that_was_killed_can_be_evaluated_and_resumed(cli, study):
    folder = study / "seed0" / "checkpoints"
    assert "--env" in cli.refusal("import", folder)
    run = one_run(cli, folder, "--env", "CartPole-v1")
    assert (run["status"], run["metrics"]["step_count"]) == ("lost", 192)
    assert cli.json("eval", "--from", run["id"])["metrics"]["training_step_count"] == 192
    assert cli.json("resume", run["id"])["metrics"]["training_step_count"] == 256


def test_models_in_one_folder_are_told_apart_by_their_training(cli):
    Path("models").mkdir()
    model = A2C("MlpPolicy", "CartPole-v1", seed=0)
    for name in ("first", "second"):
        model.learn(10, reset_num_timesteps=False).save(f"models/{name}")
    A2C("MlpPolicy", "CartPole-v1", seed=0).learn(5).save("models/other")
    assert "not one model" in cli.refusal("eval", "--from", "models", "--env", "CartPole-v1")
    cli.json("import", "models", "--env", "CartPole-v1")
    runs = {name: cli.json("runs", "show", f"models/{name}") for name in ("second", "other")}
    steps = {name: sorted(c["step"] for c in run["checkpoints"]) for name, run in runs.items()}
    assert steps == {"second": [10, 20], "other": [5]}


def test_each_log_gives_its_curve_on_its_own(cli, study):
    folder = study / "seed0"
    expected = logged(folder, "rollout/ep_rew_mean")
    assert cli.series(one_run(cli, folder / "logs" / "progress.csv"))[TRAINING] == expected
    (events,) = folder.glob("logs/events.*")
    Path("tb/PPO_1").mkdir(parents=True)
    shutil.copy(events, "tb/PPO_1")
    run = one_run(cli, "tb")
    assert (run["name"], run["algo"], run["metrics"]["step_count"]) == ("tb/PPO_1", "ppo", 256)
    np.testing.assert_allclose(cli.series(run)[TRAINING], expected, rtol=1e-6)
    assert "train/loss" in cli.series(run)
    run = one_run(cli, folder / "monitors" / "0.monitor.csv")
    assert run["env"] == "CartPole-v1"
    assert cli.series(run)[TRAINING][-1][1] == pytest.approx(np.mean(cli.rewards(run)))
    assert "without a model" in cli.refusal("eval", "--from", run["id"])


def test_logs_that_begin_alike_are_different_runs(cli):
    for name, reward in (("a", 2), ("b", 3)):
        Path(name).write_text(f"time/total_timesteps,rollout/ep_rew_mean\n1,1\n2,{reward}\n")
        assert cli.series(one_run(cli, name))[TRAINING] == [[1, 1], [2, reward]]


def test_a_column_of_text_is_passed_over_but_not_text_among_numbers(cli):
    Path("log").write_text("time/total_timesteps,phase,cost\n1,warm,2\n2,cold,3\n")
    series = cli.series(one_run(cli, "log"))
    assert (series["cost"], "phase" in series) == ([[1, 2], [2, 3]], False)
    Path("log").write_text("time/total_timesteps,cost\n1,2\n2,(3)\n")
    assert "(3)" in cli.refusal("import", "log")


def test_an_atari_monitor_counts_frames(cli):
    Path("log").write_text('#{"t_start": 1.5, "env_id": "PongNoFrameskip-v4"}\nr,l,t\n0,400,1\n')
    run = one_run(cli, "log")
    assert (run["metrics"]["step_count"], "4 frames" in run["notes"][0]) == (100, True)


def resaved(text, delimiter=",", quoting=csv.QUOTE_MINIMAL, decimal="."):
    """As a spreadsheet saves it: every line is a row of cells, the monitor's JSON too."""
    first, *rows = csv.reader(io.StringIO(text))
    rows = [[cell.replace(".", decimal) for cell in row] for row in rows]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows([first, *rows])
    return saved.getvalue()


@pytest.mark.parametrize("name", ["monitors/0.monitor.csv", "logs/progress.csv"])
def test_a_csv_log_reads_the_same_however_it_was_saved(cli, study, name):
    file = study / "seed0" / name
    original, text = one_run(cli, file), file.read_text()
    for content in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        f"My results\n\n{text.rstrip()}".encode(),
        resaved(text, ";", decimal=",").encode(),
        resaved(text, "\t", csv.QUOTE_ALL).encode() + b"\t\t\r\n",
    ):
        file.write_bytes(content)
        assert cli.json("import", file)["skipped"] == [original["id"]]
        copy = cli.json("import", file, "--store", "there")["imported"]
        assert cli.json("runs", "metrics", *copy, "--store", "there") == cli.series(original)
        shutil.rmtree("there")


def cut_in_the_last_row(content):
    return content[: content.rstrip().rindex(b"\n") + 3]


@pytest.mark.parametrize(
    ("pattern", "damage", "expected"),
    [
        ("monitors/0.monitor.csv", cut_in_the_last_row, "cut short"),
        ("monitors/0.monitor.csv", lambda content: content + b"Total,9,9\n", "Total"),
        ("logs/progress.csv", cut_in_the_last_row, "cut short"),
        ("logs/progress.csv", lambda content: content.replace(b"256", b"x"), "not SB3's"),
        ("logs/events.*", lambda content: content[:-5], "cut short"),
        ("logs/events.*", lambda content: content.replace(b"rollout", b"rollOut"), "damaged"),
        ("results/evaluations.npz", lambda content: content[:-30], "cut short"),
        ("model.zip", lambda content: content[:-30], "cut short"),
    ],
)
def test_a_damaged_file_keeps_its_training_out_whole(cli, study, pattern, damage, expected):
    cli.json("runs", "new", "earlier")
    before, (file,) = contents(), (study / "seed0").glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    for path in (file, study / "seed0"):
        assert expected in cli.refusal("import", path)
    assert contents() == before
    receipt = cli.json("import", study, status=1)
    assert [file.name in failure["reason"] for failure in receipt["left_out"]] == [True]
    assert [cli.json("runs", "show", each)["name"] for each in receipt["imported"]] == [
        "study/seed1"
    ]


def test_a_model_card_names_the_env(cli, study):
    repository = Path("ppo-CartPole-v1")
    shutil.copytree(study / "seed0" / "logs", repository / "logs")
    shutil.copy(study / "seed0" / "model.zip", repository / "ppo-CartPole-v1.zip")
    shutil.copy(study / "seed0" / "vecnormalize.pkl", repository / "vec_normalize.pkl")
    (repository / "README.md").write_text(CARD.replace("CartPole-v1", "theirs:Env"))
    assert "--trust" in cli.refusal("import", repository)
    (repository / "README.md").write_bytes(CARD.replace("\n", "\r\n").encode("utf-8-sig"))
    run = one_run(cli, repository)
    assert (run["env"], run["source"]["format"]) == ("CartPole-v1", "hugging_face")
    assert run["spec"]["agent"]["connectors"] == ["normalize", "scale_reward"]
    assert len(cli.series(run)[TRAINING]) == 4


def test_a_link_draws_no_other_file_into_the_store(cli, study):
    folder = study / "seed0"
    (folder / "vecnormalize.pkl").rename("private")
    (folder / "vecnormalize.pkl").symlink_to(Path("private").absolute())
    assert "not a plain file inside" in cli.refusal("import", folder)
