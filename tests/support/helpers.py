"""Drives the real command line, and looks at what it has stored."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import platformdirs
from hypothesis import settings
from warm_python import WarmPython

from agentctl.agents.errors import Stopped
from agentctl.cli.main import main
from agentctl.system.garbage import collect_rarely

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
DATA = ROOT / "tests" / "data"
TOY = "toy_envs:Toy"
# The user's own, also for the tests that have another home.
KERNEL_CACHE = os.environ.get("AGENTCTL_CACHE_DIR") or platformdirs.user_cache_dir("agentctl")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Two test processes share the cores, and idle threads that spin would slow both.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
collect_rarely()
# A shell starts a background job with Ctrl-C ignored, and the tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Settings under which each algorithm makes real updates within a few dozen steps.
QUICK = {
    "ppo": ["n_steps=32", "batch_size=16", "n_epochs=2"],
    "a2c": [],
    "dqn": ["learning_starts=16", "batch_size=8", "buffer_size=2000"],
    "sac": [
        "learning_starts=16",
        "batch_size=8",
        "buffer_size=2000",
        "policy_kwargs.net_arch=[16]",
    ],
}
QUICK["td3"] = QUICK["ddpg"] = QUICK["tqc"] = QUICK["crossq"] = QUICK["sac"]
QUICK["maskable_ppo"] = QUICK["ppo"]
QUICK["recurrent_ppo"] = [*QUICK["ppo"], "policy_kwargs.lstm_hidden_size=8"]
QUICK["qrdqn"] = [*QUICK["dqn"], "policy_kwargs.n_quantiles=5"]
QUICK["trpo"] = ["n_steps=32", "batch_size=16", "n_critic_updates=2"]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not valid JSON")

    return json.loads(text, parse_constant=refuse)


def json_of(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    return strict_json(out)


def each(flag, values):
    return [part for value in values for part in (flag, value)]


def quick(env=TOY, algo="ppo", steps=64, episodes=2):
    """Arguments of a short training. Later flags override these."""
    flags = f"--algo {algo} --preset none --steps {steps} --seed 0 --eval-episodes {episodes}"
    return ["train", "sb3", env, *flags.split(), *each("--set", QUICK[algo])]


def weights(run, checkpoint="final"):
    from stable_baselines3.common.save_util import load_from_zip_file

    file = folder_of(run, checkpoint) / "model.zip"
    return load_from_zip_file(file, load_data=False, device="cpu")[1]["policy"]


def same_weights(first, second):
    return first.keys() == second.keys() and all(first[k].equal(second[k]) for k in first)


def checkpoint_of(run, name):
    (found,) = [each for each in run["checkpoints"] if each["name"] == name]
    return found


def folder_of(run, checkpoint="final"):
    return Path(checkpoint_of(run, checkpoint)["path"])


def contents(store=".agentctl"):
    """All rows and checkpoint files of a store, to tell that it has not changed."""
    if not Path(store).exists():
        return None
    with closing(sqlite3.connect(Path(store, "agentctl.db"))) as database:
        rows = list(database.iterdump())
    return rows, sorted(each for each in Path(store).glob("*/*/**/*") if each.is_file())


def rewrite_zip(file, **changes):
    """Gives each named entry of a zip to a function that returns its new content."""
    with zipfile.ZipFile(file) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, changes.get(name.removesuffix(".pth"), bytes)(content))


def sql(store, statement):
    with closing(sqlite3.connect(store.file)) as database, database:
        return database.execute(statement).fetchall()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, "timed out"
        # Looking must leave most of a core to what is being waited for.
        time.sleep(0.02 + 3 * (time.thread_time() - began))


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capfd):
        self.capfd = capfd
        self.processes = []

    def run(self, *arguments):
        self.capfd.readouterr()
        status = main([str(each) for each in arguments])
        return Outcome(status, *self.capfd.readouterr())

    def text(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, *arguments, status=0):
        outcome = self.run(*arguments, "--json")
        assert outcome.status == status, outcome.err + outcome.out
        return strict_json(outcome.out)

    def train(self, *flags, status=0, **basics):
        return self.json(*quick(**basics), *flags, status=status)

    def episodes(self, run, *flags):
        return self.json("runs", "episodes", run["id"], *flags)

    def rewards(self, run, *flags):
        return [episode["reward"] for episode in self.episodes(run, *flags)]

    def series(self, run):
        return self.json("runs", "metrics", run["id"])

    def refusal(self, *arguments):
        """The message of a command that must be refused briefly, with nothing recorded."""
        before = self.run("runs", "list", "--csv").out.count("\n")
        outcome = self.run(*arguments)
        assert outcome.status == 2, outcome.out + outcome.err
        assert outcome.out == ""
        assert "Traceback" not in outcome.err
        assert len(outcome.err.splitlines()) <= 2, outcome.err
        assert self.run("runs", "list", "--csv").out.count("\n") == before
        return outcome.err

    def portrait(self, run_id, store=".agentctl"):
        """All that can be seen of a run, apart from where its store is."""
        shown = self.json("runs", "show", run_id, "--store", store)
        for saved in shown["checkpoints"]:
            saved["path"] = sorted(file.name for file in Path(saved["path"]).iterdir())
        views = (["metrics"], ["episodes"], ["episodes", "--periodic"], ["show", "--record"])
        return [shown, *(self.json("runs", *view, run_id, "--store", store) for view in views)]

    def ids(self, store=".agentctl"):
        return {run["id"] for run in self.json("runs", "list", "--store", store)}

    def start(self, *arguments, **options):
        """A real process, in a process group of its own like a shell's job."""
        self.processes.append(WarmPython(["-m", "agentctl", *arguments], **options))
        return self.processes[-1]

    def start_cold(self, *arguments, **options):
        """The same as a child of this process, with nothing imported. Torch takes it seconds."""
        process = subprocess.Popen(
            [sys.executable, "-m", "agentctl", *map(str, arguments)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def json_from_process(self, *arguments, **options):
        return json_of(self.start(*arguments, "--json", **options))


def stopping_when(is_time):
    """Stops a command as Ctrl-C would, once the function `is_time` says so."""
    return mock.patch("agentctl.system.signals.StopRequest.is_set", side_effect=is_time)


def stopping_at(step):
    def stop(_, loop):
        if loop.step >= step:
            raise Stopped

    return mock.patch("agentctl.agents.jobs.hooks.StopOnRequest.before_rollout", stop)
