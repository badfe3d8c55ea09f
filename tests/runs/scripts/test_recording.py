"""What `agentctl run` records of a script, and what can be done with that."""

import signal
from pathlib import Path

import httpx
import pytest
from warm_python import run_python

from agentctl import api

pytestmark = pytest.mark.process

TRAIN = """
import os, sys
os.environ["OMP_NUM_THREADS"] = "1"
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from settings import STEPS

os.mkdir("out")
model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, gamma=float(open("gamma.txt").read()), seed=0)
env = Monitor(gym.make("CartPole-v1"))
env.reset(seed=1)
model.learn(STEPS, callback=EvalCallback(env, n_eval_episodes=2, eval_freq=50, verbose=0))
model.learn(64, reset_num_timesteps=False)
model.save("out/model")
print(evaluate_policy(model, env, 3)[0], sys.argv[1:])
"""
SECRET = "hunter2hunter2"


def run(*arguments, status=0):
    done = run_python("-m", "agentctl", "run", *arguments)
    assert done.returncode == status, done.stderr
    return done


def inside(outer):
    return api.list_runs(outer=outer, reverse=True)


@pytest.fixture
def trained():
    Path("train.py").write_text(TRAIN)
    Path("settings.py").write_text("STEPS = 128\n")
    Path("gamma.txt").write_text("0.9")
    return run("--name", "mine", "train.py", "--api-key", SECRET)


def test_a_script_is_an_outer_run_that_every_command_takes(cli, serve, trained):
    outer = api.get_run("last")
    first, second, scored = inside(outer)
    reward = float(trained.stdout.split()[0])
    assert trained.stderr.count("with the fast engine") == 2
    assert (outer.name, outer.status, outer.metrics) == ("mine", "finished", {"exit_status": 0})
    assert sorted(outer.code) == ["__main__.py", "settings.py"]
    assert [used.role for used in outer.inputs] == ["file gamma.txt", "no folder out"]
    assert (first.engine, first.spec["agent"]["hyperparameters"]["gamma"]) == ("fast", 0.9)
    assert (second.model_input_run, scored.model_input_run) == (first.id, second.id)

    # Its own evaluations are drawn and listed, and are nobody's reward.
    assert scored.metrics["eval/mean_reward"] == reward and len(cli.episodes(vars(scored))) == 3
    assert [each.reward for each in (first, second, scored)] == [None] * 3
    frame = api.curves_frame("mine", metrics="eval/mean_reward")
    assert list(frame["step"]) == [50, 100, 192] and list(frame["value"])[-1] == reward
    assert "script's own eval" in cli.text("runs", "plot", "mine")
    assert "script's eval" in cli.text("runs", "show", "mine")
    assert "over 3 episodes, the script's own" in cli.text("runs", "tree")
    assert "not evaluated by agentctl eval" in cli.refusal("compare", "mine")
    ours = cli.json("eval", "--from", "mine")
    assert ours["model_input_run"] == second.id
    assert second.short_id in cli.text("leaderboard") and "mine" in cli.text("compare", "mine")
    assert scored.id not in str([api.leaderboard(), api.compare("mine")])

    url = serve()
    pages = [
        "/",
        "/runs",
        f"/compare?run={outer.id}",
        *(f"/runs/{r.id}" for r in (outer, first, scored)),
    ]
    texts = [httpx.get(url + page, trust_env=False).raise_for_status().text for page in pages]
    assert "train.py --api-key" in texts[3] and "script&#39;s own eval" in texts[3]
    assert SECRET not in "".join([*texts, cli.text("runs", "show", "mine", "--json")])

    assert "only it knows how to go on" in cli.refusal("resume", "last")
    assert f"agentctl rerun {outer.short_id}" in cli.refusal("rerun", first.id)

    Path("more.py").write_text(
        "from stable_baselines3 import PPO\n"
        "import gymnasium\n"
        "PPO.load('out/model', gymnasium.make('CartPole-v1')).learn(64)"
    )
    run("more.py")
    (more,) = inside("last")
    assert (more.model_input_run, more.metrics["training_step_count"]) == (second.id, 256)
    cli.text("runs", "rm", "mine", "--cascade")
    assert [each.type for each in api.list_runs()] == ["group"]


def test_a_bundle_is_repeated_elsewhere_with_trust_and_changes_no_file(cli, monkeypatch, trained):
    cli.text("export", "mine", "-o", "mine.zip")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("AGENTCTL_STORE", str(Path(".agentctl").absolute()))
    cli.text("import", "../mine.zip")
    assert "the script train.py" in cli.refusal("rerun", "mine")
    assert "Set AGENTCTL_SECRET_API_KEY" in cli.refusal("rerun", "mine", "--trust")
    monkeypatch.setenv("AGENTCTL_SECRET_API_KEY", "another-key")
    assert "file gamma.txt" in cli.refusal("rerun", "mine", "--trust")
    Path("gamma.txt").write_text("0.9")
    Path("settings.py").write_text("STEPS = 1")

    # This process starts cold, so SB3 is patched as the script imports it.
    outcome = cli.run("rerun", "mine", "--trust")
    assert outcome.status == 0, outcome.err
    assert outcome.out.startswith(trained.stdout.replace(SECRET, "another-key"))
    assert "It came out the same" in outcome.out and "bit for bit" in outcome.out
    assert "the same rewards in all 7 episodes" in outcome.out
    assert sorted(map(str, Path().iterdir())) == [".agentctl", "gamma.txt", "settings.py"]
    assert [each.engine for each in inside("last")] == ["fast", "fast", None]


def test_a_file_under_another_path_is_no_difference_in_a_rerun(cli):
    Path("price.txt").write_text("2")
    Path("train.py").write_text(
        "import gymnasium as gym, stable_baselines3 as sb3\n"
        "class Priced(gym.RewardWrapper):\n"
        "    def reward(self, reward):\n"
        f"        return float(open('{Path('price.txt').absolute()}').read())\n"
        "sb3.A2C('MlpPolicy', Priced(gym.make('CartPole-v1')), seed=0).learn(40)\n"
    )
    run("train.py")
    text = cli.text("rerun", "last")
    assert "It came out the same" in text and "price.txt" not in text


def test_a_rerun_finds_the_folder_as_it_was_and_spares_files_elsewhere(cli, monkeypatch, tmp_path):
    Path("project/logs").mkdir(parents=True)
    monkeypatch.chdir("project")
    Path("unheard.txt").write_text("by another program")
    Path("write.py").write_text(
        "import os, sys\n"
        "print(os.popen('cat unheard.txt').read(), os.listdir('logs'), flush=True)\n"
        "for file in ('logs/out.txt', *sys.argv[1:]):\n"
        "    with open(file, 'a') as stream: stream.write('x')\n"
    )
    files = [Path("logs/out.txt"), Path("in.txt").absolute(), tmp_path / "outside.txt"]
    first = run("write.py", *files[1:])
    Path("write.py").unlink()
    outcome = cli.run("rerun", "last")
    assert outcome.status == 1 and outcome.out.startswith(first.stdout)
    assert "It came out different" in outcome.out
    assert "not found here: write.py." in outcome.err
    assert f"A rerun changes no file of yours, and so not {files[2]}" in outcome.err
    assert [file.read_text() for file in files] == ["x"] * 3
    assert "is not here" in cli.refusal("rerun", "last", "--code", "current")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_a_checkpoint_and_then_ends_the_process(number):
    Path("stop.py").write_text(
        "import signal, stable_baselines3\n"
        "model = stable_baselines3.PPO('MlpPolicy', 'CartPole-v1', n_steps=64)\n"
        f"stop = lambda *_: model.num_timesteps < 100 or signal.raise_signal({int(number)})\n"
        "model.learn(1000, callback=stop)"
    )
    done = run("stop.py", status=-number)
    assert "agentctl/" not in done.stderr and "/agents/" not in done.stderr
    outer = api.get_run("last")
    (learn,) = inside(outer)
    assert (outer.status, outer.metrics["exit_status"]) == ("interrupted", 128 + number)
    assert (learn.status, learn.checkpoint("latest").step) == ("interrupted", 100)
    assert api.evaluate(outer, episodes=1).metrics["training_step_count"] == 100


def test_a_script_keeps_its_handler_its_workers_and_its_callback():
    Path("own.py").write_text(
        """
import os, signal, gymnasium as gym, stable_baselines3 as sb3
from stable_baselines3.common.vec_env import SubprocVecEnv
from agentctl import api

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: print("mine"))
    envs = SubprocVecEnv([lambda: gym.make("CartPole-v1")], start_method="fork")
    os.chdir("/")
    callback = api.RecordingCallback("inner")
    sb3.A2C("MlpPolicy", envs).learn(10, callback=callback)
    signal.raise_signal(signal.SIGTERM)
    envs.close()
    print(callback.run_id)
"""
    )
    done = run("--engine", "stock", "own.py")
    (learn,) = inside("last")
    assert done.stdout.split() == ["mine", learn.id]
    assert (learn.name, learn.engine, learn.status) == ("inner", "stock", "finished")
