"""RL Zoo itself writes the log folders, and scores the models that we import."""

import csv
import json
import pickle
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, folder_of, rewrite_zip
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from warm_python import run_python

pytestmark = [pytest.mark.process, pytest.mark.xdist_group("zoo logs")]

SCRIPT = """
import json, sys
from rl_zoo3.train import train
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

def zoo(algo, env, *more):
    flags = "-n 256 --seed 1 --eval-freq 128 --eval-episodes 2 --num-threads 1 --verbose 0"
    sys.argv = ["train.py", "--algo", algo, "--env", env, *flags.split(), *more]
    train()

small = ["-params", "n_envs:2", "n_steps:32", "batch_size:32", "n_epochs:1"]
shape = "policy_kwargs:dict(net_arch=[8],activation_fn=__import__('torch').nn.ReLU)"
zoo("ppo", "CartPole-v1", *small, shape)
zoo("ppo", "CartPole-v1", *small, "-i", "logs/ppo/CartPole-v1_1/CartPole-v1.zip")
lighter = ["--env-kwargs", "g:3.0", "max_episode_steps:20"]
zoo("ppo", "Pendulum-v1", *small, "normalize:dict(clip_obs=1.0)", *lighter)
shorter = ["--eval-env-kwargs", "max_episode_steps:5"]
parent = ["-i", "logs/ppo/Pendulum-v1_1/best_model.zip"]
zoo("ppo", "Pendulum-v1", *small, *lighter, *parent, "-f", "more", *shorter)
zoo("ppo", "CartPoleNoVel-v1", *small, "-f", "more")
zoo("dqn", "CartPole-v1", "--save-freq", "200", "-params", "policy_kwargs:dict(net_arch=[8])")

folder = "logs/ppo/Pendulum-v1_1"
env = make_vec_env("Pendulum-v1", env_kwargs={"g": 3.0, "max_episode_steps": 20})
env = VecNormalize.load(f"{folder}/Pendulum-v1/vecnormalize.pkl", env)
env.training = env.norm_reward = False
model = PPO.load(f"{folder}/Pendulum-v1.zip")
env.seed(1_000_000)
seen, done = env.reset(), [False]
while not done[0]:
    seen, _, done, infos = env.step(model.predict(seen, deterministic=True)[0])
json.dump(infos[0]["episode"]["r"], open("logs/reward.json", "w"))
"""


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    done = run_python("-c", SCRIPT, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "logs"


@pytest.fixture
def logs(originals):
    return Path(shutil.copytree(originals, "copied logs"))


def test_a_model_is_scored_on_the_env_of_the_zoos_evaluations(cli, originals):
    (run_id,) = cli.json("import", originals.with_name("more") / "ppo" / "Pendulum-v1_1")[
        "imported"
    ]
    scored = cli.json("eval", "--from", run_id, "--episodes", 1)
    assert scored["evaluation_env"]["args"] == {"max_episode_steps": 5}
    assert scored["metrics"]["step_count"] == 5


def test_runs_come_with_their_episodes_curves_and_parents(cli, logs):
    before = {file: file.read_bytes() for file in logs.rglob("*") if file.is_file()}
    assert len(cli.json("import", logs)["imported"]) == 4
    first, second = (cli.json("runs", "show", f"ppo/CartPole-v1_{n}") for n in (1, 2))
    assert (first["status"], first["algo"], first["seed"]) == ("finished", "ppo", 1)
    assert (second["model_input_run"], second["input_checkpoint"]) == (first["id"], "final")
    assert (second["metrics"]["step_count"], second["metrics"]["training_step_count"]) == (256, 512)
    folder = logs / "ppo" / "CartPole-v1_1"
    files = [file.read_text().splitlines()[1:] for file in folder.glob("*.monitor.csv")]
    rewards = [float(row["r"]) for lines in files for row in csv.DictReader(lines)]
    assert sorted(cli.rewards(first)) == sorted(rewards)
    assert first["metrics"]["mean_reward"] == pytest.approx(np.mean(rewards))
    scores, series = np.load(folder / "evaluations.npz")["results"], cli.series(first)
    assert cli.rewards(first, "--periodic") == scores.flatten().tolist()
    assert series["evaluation/env_runners/episode_return_mean"] == [
        [128, scores[0].mean()],
        [256, scores[1].mean()],
    ]
    assert series["env_runners/episode_return_mean"][-1][1] == pytest.approx(np.mean(rewards))
    assert "training reward" in cli.text("runs", "plot", second["id"], "--chain")
    assert {file: file.read_bytes() for file in logs.rglob("*") if file.is_file()} == before
    logs.rename("moved")
    assert cli.json("import", "moved")["imported"] == []


def test_models_can_be_evaluated_and_continued(cli, logs):
    receipt = cli.json("import", logs / "ppo" / "CartPole-v1_2")
    assert "comes along" in receipt["notes"][0]
    cli.json("import", logs / "dqn")
    for name, behind in (("ppo/CartPole-v1_2", 512), ("dqn/CartPole-v1_1", 256)):
        scored = cli.json("eval", "--from", name, "--episodes", 2)
        assert scored["metrics"]["training_step_count"] == behind
        child = cli.json("train", "sb3", "--from", name, "--steps", 256, "--eval-episodes", 0)
        assert child["metrics"]["training_step_count"] == behind + 256
    early = cli.json("eval", "--from", "dqn/CartPole-v1_1", "--checkpoint", 200, "--episodes", 1)
    assert early["metrics"]["training_step_count"] == 200
    cli.json("export", scored["id"], "-o", "x.zip")
    cli.json("import", "x.zip", "--store", "there")
    again = cli.json("rerun", scored["id"], "--store", "there")
    assert again["rerun"]["same_rewards"] is True


def test_normalisation_is_read_without_trust_once_its_file_is_there(cli, logs):
    folder, name = logs / "ppo" / "Pendulum-v1_1", "ppo/Pendulum-v1_1"
    statistics = folder / "Pendulum-v1" / "vecnormalize.pkl"
    statistics.rename("aside")
    assert "vecnormalize.pkl" in cli.json("import", folder)["notes"][0]
    run = cli.json("runs", "show", name)
    assert (run["checkpoints"], run["metrics"]["episode_count"]) == ([], 12)
    assert "without a model" in cli.refusal("eval", "--from", name)
    Path("aside").rename(statistics)
    assert cli.json("import", folder)["updated"] == [run["id"]]
    assert cli.json("runs", "show", name)["record_id"] == run["record_id"]
    expected = json.loads((logs / "reward.json").read_text())
    shutil.rmtree(logs)
    scored = cli.json("eval", "--from", name, "--episodes", 1, "--engine", "stock")
    assert scored["reward"] == pytest.approx(expected, abs=1e-5)
    assert cli.json("train", "sb3", "--from", name, "--steps", 64)["status"] == "finished"


def test_a_checkpoint_gets_the_statistics_of_its_own_step_if_they_were_saved(cli, logs):
    folder = logs / "ppo" / "Pendulum-v1_1"
    load = partial(VecNormalize.load, venv=make_vec_env("Pendulum-v1"))
    for step in 64, 128:
        shutil.copy(folder / "best_model.zip", folder / f"rl_model_{step}_steps.zip")
        rewrite_zip(
            folder / f"rl_model_{step}_steps.zip",
            data=lambda data, step=step: json.dumps(json.loads(data) | {"num_timesteps": step}),
        )
    statistics = load(folder / "Pendulum-v1" / "vecnormalize.pkl")
    last, statistics.obs_rms.mean = statistics.obs_rms.mean, np.full(3, 0.25)
    statistics.save(folder / "rl_model_vecnormalize_64_steps.pkl")
    assert "so some share them" in " ".join(cli.json("import", folder)["notes"])
    run = cli.json("runs", "show", "last")
    for name, mean in ("step-64", 0.25), ("step-128", last), ("final", last):
        (file,) = folder_of(run, name).glob("*.pkl")
        assert (load(file).obs_rms.mean == mean).all()


def test_a_wrappers_module_is_not_imported_to_see_whether_it_needs_trust(cli, logs):
    Path("their_wrappers.py").write_text("open('ran', 'w').close()\nclass Spy: ...\n")
    folder = logs / "ppo" / "CartPole-v1_1"
    with (folder / "CartPole-v1" / "config.yml").open("a") as config:
        config.write("  - - env_wrapper\n    - their_wrappers.Spy(1)\n")
    assert "It needs their_wrappers.Spy" in " ".join(cli.json("import", folder)["notes"])
    assert not Path("ran").exists()


def test_a_continued_run_has_the_normalisation_that_its_settings_omit(cli, originals):
    child = originals.parent / "more" / "ppo" / "Pendulum-v1_1"
    cli.json("import", child)
    run = cli.json("runs", "show", "last")
    assert run["spec"]["agent"]["connectors"] == ["normalize(clip=1.0)", "scale_reward"]
    notes = cli.json("import", originals.parent)["notes"]
    assert f"agentctl runs rm {run['id'][:8]}" in " ".join(notes)
    assert "needs rl_zoo3.import_envs" in " ".join(notes)
    cli.json("runs", "rm", run["id"])
    cli.json("import", originals.parent)
    assert cli.json("runs", "show", run["id"])["input_checkpoint"] == "best"


def test_a_run_that_has_finished_since_is_not_half_updated(cli, logs, originals):
    (logs / "dqn" / "CartPole-v1_1" / "CartPole-v1.zip").unlink()
    cli.json("import", logs / "dqn")
    before = contents()
    assert "has gone on" in cli.json("import", originals / "dqn")["notes"][0]
    assert contents() == before


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_nothing_in_a_folder_runs(cli, logs):
    Path("theirs.py").write_text("open('ran', 'w')")
    (logs / "ppo/Pendulum-v1_1/Pendulum-v1/vecnormalize.pkl").write_bytes(pickle.dumps(Bomb()))
    additions = {
        "ppo/CartPole-v1_1": "  - - env_wrapper\n    - theirs.Wrapper\n",
        "ppo/CartPole-v1_2": "  - - gamma\n    - !!python/object/apply:os.mkdir [ran]\n",
        "dqn/CartPole-v1_1": "  - - policy_kwargs\n    - __import__('os').mkdir('ran')\n",
    }
    for name, lines in additions.items():
        with (logs / name / "CartPole-v1" / "config.yml").open("a") as stream:
            stream.write(lines)
    receipt = cli.json("import", logs)
    assert len(receipt["imported"]) == 4
    assert "theirs.Wrapper" in " ".join(receipt["notes"])
    for run_id in receipt["imported"]:
        cli.text("runs", "show", run_id)
        # A continued run's gamma comes from its zip, so its settings file is in nobody's way.
        if cli.json("runs", "show", run_id)["name"] == "ppo/CartPole-v1_2":
            cli.json("eval", "--from", run_id, "--trust", "--episodes", 1)
        else:
            cli.refusal("eval", "--from", run_id, "--trust")
    assert not Path("ran").exists()


def test_a_killed_run_with_a_torn_line_and_a_parent_elsewhere(cli, logs):
    folder = logs / "ppo" / "CartPole-v1_2"
    shutil.rmtree(logs / "ppo" / "CartPole-v1_1")
    (folder / "CartPole-v1.zip").unlink()
    monitors = list(folder.glob("*.monitor.csv"))
    count = sum(len(file.read_text().splitlines()) - 2 for file in monitors)
    with monitors[0].open("a") as stream:
        stream.write("12.0,1")
    cli.json("import", folder)
    run = cli.json("runs", "show", "last")
    assert (run["status"], run["metrics"]["episode_count"]) == ("lost", count)
    assert run["absent_model_input_run"] == "logs/ppo/CartPole-v1_1/CartPole-v1.zip"
    assert "torn" in run["notes"][0]
    assert cli.json("eval", "--from", "last", "--checkpoint", "best", "--episodes", 1)["reward"] > 0


@pytest.mark.parametrize("file", ["CartPole-v1.zip", "evaluations.npz", "0.monitor.csv"])
def test_one_damaged_file_keeps_its_run_out_and_no_other(cli, logs, file):
    cli.json("runs", "new", "earlier")
    before = contents()
    (logs / "dqn" / "CartPole-v1_1" / file).write_text("PK, and no more")
    assert file in cli.refusal("import", logs / "dqn")
    assert contents() == before
    receipt = cli.json("import", logs, status=1)
    (failure,) = receipt["left_out"]
    assert file in failure["reason"] and failure["path"].endswith("dqn/CartPole-v1_1")
    assert {run["algo"] for run in cli.json("runs", "list", "--type", "learn")} == {"ppo"}
    assert len(receipt["imported"]) == 3
    outcome = cli.run("import", logs)
    assert (outcome.status, file in outcome.err, "1 could not be read" in outcome.out) == (1, 1, 1)


def as_of_2020(folder, env, entries):
    """Gives a run the marks of the Zoo and the SB3 of that year."""
    with (folder / env / "config.yml").open("a") as stream:
        stream.writelines(f"  - - {key}\n    - {value}\n" for key, value in entries.items())
    with np.load(folder / "evaluations.npz") as saved:
        arrays = dict(saved)
    np.savez(folder / "evaluations.npz", **arrays | {"results": arrays["results"][..., None]})
    for file in folder.glob("*.zip"):
        rewrite_zip(file, data=lambda text: text.replace(b"'gymnasium.", b"'gym."))


def test_an_old_run_on_a_retired_env_keeps_its_model(cli, logs):
    folder = logs / "ppo" / "Pendulum-v1_1"
    scores = np.load(folder / "evaluations.npz")["results"]
    old = {"n_episodes_rollout": 1, "policy_kwargs": "dict(net_arch=[dict(pi=[64,64],vf=[64,64])])"}
    as_of_2020(folder, "Pendulum-v1", old)
    arguments = folder / "Pendulum-v1" / "args.yml"
    arguments.write_text(arguments.read_text().replace("Pendulum-v1", "Pendulum-v0"))
    expected = pytest.approx(json.loads((logs / "reward.json").read_text()), abs=1e-3)
    assert "--env Pendulum-v1" in " ".join(cli.json("import", folder)["notes"])
    assert cli.rewards(cli.json("runs", "show", "last"), "--periodic") == scores.flatten().tolist()
    scoring = "eval", "--from", "last", "--episodes", 1
    assert cli.json(*scoring, "--env", "Pendulum-v1")["reward"] == expected
    stacked = "--connector", "frame_stack(2)"
    assert "keeps the env" in cli.json("import", folder, "--env", "Pendulum-v1")["notes"][-1]
    assert "trained on Box[3]" in cli.refusal("import", folder, "--env", "Pendulum-v1", *stacked)
    cli.json("import", folder, "--env", "Pendulum-v1", "--store", "there")
    assert cli.json(*scoring, "--store", "there")["reward"] == expected


def test_an_atari_run_without_a_final_model_counts_steps_and_not_frames(cli):
    settings = Path("logs/a2c/Pong_1/Pong")
    settings.mkdir(parents=True)
    (settings / "args.yml").write_text("algo: a2c\nenv: PongNoFrameskip-v4")
    wrapper = "env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]"
    for planned, expected in ((1000, [500, 1000]), (5000, [505, 1010])):
        (settings / "config.yml").write_text(f"{wrapper}\nn_timesteps: {planned}")
        (settings.parent / "0.monitor.csv").write_text(
            '#{"t_start": 1.0}\nr,l,t\n' + "0,2020,1\n" * 2
        )
        run = cli.json("runs", "show", *cli.json("import", "logs")["imported"])
        assert [episode["step"] for episode in cli.episodes(run)] == expected
        assert run["metrics"]["step_count"] == expected[-1]


def test_the_zoos_upload_in_the_hubs_cache_is_one_run(cli, logs):
    source, cache = logs / "ppo" / "Pendulum-v1_1", Path("hub/models--sb3--ppo-Pendulum-v1")
    snapshot = cache / "snapshots" / "0123abc"
    snapshot.mkdir(parents=True)
    with zipfile.ZipFile("packed.zip", "w") as archive:
        for file in (*source.glob("*.monitor.csv"), source / "evaluations.npz"):
            archive.write(file, file.name)
    files = {
        "ppo-Pendulum-v1.zip": source / "Pendulum-v1.zip",
        "vec_normalize.pkl": source / "Pendulum-v1" / "vecnormalize.pkl",
        "train_eval_metrics.zip": "packed.zip",
        **{name: source / "Pendulum-v1" / name for name in ("args.yml", "config.yml")},
    }
    (cache / "blobs").mkdir()
    for number, (name, file) in enumerate(files.items()):
        shutil.copy(file, cache / "blobs" / str(number))
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert len(cli.json("import", "hub")["imported"]) == 1
    run = cli.json("runs", "show", "sb3/ppo-Pendulum-v1")
    assert (run["metrics"]["episode_count"], len(cli.rewards(run, "--periodic"))) == (12, 4)
    scored = cli.json("eval", "--from", snapshot, "--episodes", 1)
    assert scored["model_input_run"] == run["id"]
    assert scored["reward"] == pytest.approx(
        json.loads((logs / "reward.json").read_text()), abs=1e-3
    )


def test_a_monitor_file_that_was_saved_again_gives_the_same_episodes(cli, logs):
    folder = logs / "dqn" / "CartPole-v1_1"
    first, _, *rows = (folder / "0.monitor.csv").read_text().splitlines()
    cells = [row.split(",") for row in rows]
    saved = [f'"{seconds}", "{reward}", {length}.0' for reward, length, seconds in cells]
    (folder / "0.monitor.csv").write_text("\r\n".join([first, '"T", "R", L', ",,", *saved]))
    cli.json("import", folder)
    episodes = cli.episodes(cli.json("runs", "show", "last"))
    expected = [(float(reward), int(length)) for reward, length, _ in cells]
    assert [(each["reward"], each["length"]) for each in episodes] == expected != []
