"""Kills commands at random moments, and crowds one store with writers. Any harm is an error.

python benchmarks/faults.py [--kills 1000] [--writers 64] [--reports 2000] [--seed 0]
    [--only KIND ...]

The processes are forks of this one, so that no kill is spent on Python's start. It needs Linux.

TRAININGS and GROUPS have the kinds of run that are killed.
"""

import argparse
import atexit
import ctypes
import io
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, closing, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import minari
import mpe2  # noqa: F401
import torch

from agentctl import api
from agentctl.agents.jobs import vector  # noqa: F401  The forks then need not import it.
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.cli.main import main
from agentctl.store.db.connection import Store
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS / "support"))
RELEASED = TESTS / "data/released/0.1.0/project.tar.gz"
PR_SET_CHILD_SUBREAPER = 36
QUICK = "--steps 256 --eval-every 128 --checkpoint-every 64 --eval-episodes 1 --eval-max-steps 20"
PLAIN = f"{QUICK} --preset none --threads 1"
PPO, DQN = f"{PLAIN} --set n_steps=64", f"{PLAIN} --algo dqn --set buffer_size=999"
TRAININGS = {
    "ppo": f"train sb3 CartPole-v1 {PPO}",
    "dqn": f"train sb3 CartPole-v1 {DQN}",
    "prioritized": f"train sb3 CartPole-v1 {DQN} --replay prioritized",
    "self-play": f"train sb3 classic/tictactoe-v3 {DQN} --past-opponents 0.5",
    "teams": f"train sb3 mpe2:mpe/simple_adversary-v3 {PPO}",
    "offline": f"train offline demos {PLAIN}",
    "runners": f"train sb3 CartPole-v1 {PPO} --n-envs 2 --env-runners 2 --overlap",
    "replay-runners": f"train sb3 CartPole-v1 {DQN} --n-envs 2 --env-runners 2",
    "batch": f"train sb3 CartPole-v1 {PPO} --vectorized --n-envs 2",
    "compiled": f"train sb3 mistakes:Savings {PPO} --env-engine compiled",
    "judged": f"train sb3 mistakes:Market {PPO} --eval-env-arg year=1 --test-env-arg year=2",
    "recurrent": f"train sb3 CartPole-v1 {PPO} --algo recurrent_ppo --set n_epochs=1",
    "double": f"train sb3 CartPole-v1 {DQN} --set double_q=True --connector normalize",
    "script": "run train.py",
}
SCRIPT = """\
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

model = PPO("MlpPolicy", "CartPole-v1", n_steps=64)
evaluate_policy(model.learn(128).learn(128), model.get_env(), n_eval_episodes=1)
"""
# These make a group of runs, the first from a model.
GROUPS = {
    "grid": "eval --from {} --grid max_steps=5,10,15 --jobs 1",
    "check": "check mistakes:Planted --env-arg base=tank --env-arg mistake=rewards"
    " --env-arg size=1e6 --steps 64 --set n_steps=64 --try --seeds 1 --jobs 1",
}
EPISODES = 20
RECORDING = f"eval --baseline random --env CartPole-v1 --episodes {EPISODES} --dataset"


def command(text, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        assert main([*text.split(), "--json"]) == status, out.getvalue() + err.getvalue()
    return json.loads(out.getvalue())


def run_whole(text):
    """Carries out a command as its own process would. That of a script ends at Python's exit."""
    if not text.startswith("run "):
        # A check's status says that it has findings.
        command(text, status=int(text.startswith("check ")))
        return
    # The handlers so far are those of the process that forked this one.
    atexit._clear()  # noqa: SLF001
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    main(text.split())()
    atexit._run_exitfuncs()  # noqa: SLF001


def fork(work, *arguments):
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def run_or_kill(text, seconds=None, once=None):
    """Kills it so long after `once` first holds. Returns whether the kill came before its end."""
    pid, deadline = fork(run_whole, text), None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if deadline is None and seconds is not None and (once is None or once()):
            deadline = time.monotonic() + seconds
        if deadline and time.monotonic() >= deadline:
            os.kill(pid, signal.SIGKILL)
            ended = os.waitpid(pid, 0)
            break
        time.sleep(0.0005)
    assert ended[1] in (0, signal.SIGKILL), f"{text} failed"
    wait_for_orphans()
    return ended[1] == signal.SIGKILL


def wait_for_orphans():
    """What a command leaves behind becomes a child of this process, and has to end by itself."""
    deadline = time.monotonic() + 30
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                assert time.monotonic() < deadline, "a process has outlived its command"
                time.sleep(0.005)


def timed(text):
    began = time.monotonic()
    run_or_kill(text)
    return time.monotonic() - began


def check_database():
    with closing(sqlite3.connect(".agentctl/agentctl.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


def check_store(bundled, with_bundled):
    """Returns the runs that are not the bundle's. Loads their checkpoints, or those of all."""
    check_database()
    runs = api.list_runs()
    assert [run.id for run in runs if run.status == "running"] == []
    assert {run.id for run in runs} & bundled in (set(), bundled), "half an import or deletion"
    new = [run for run in runs if run.id not in bundled]
    loaded = runs if with_bundled else new
    for saved in {each.path: each for run in loaded for each in run.checkpoints}.values():
        policies = SavedCheckpoint.open(saved.path, saved.sha256).policies()
        assert policies and all(TrainedAgent.saved_in(one).weights for one in policies.values())
    return new


def labelled(text, flags):
    """Adds flags to a command. Those after a script's name would be the script's."""
    return text.replace("run ", f"run {flags} ") if text.startswith("run ") else f"{text} {flags}"


def kill_commands(kills, generator):
    Path("train.py").write_text(SCRIPT)
    group = command("runs new shared")["id"]
    run_or_kill(f"{RECORDING} demos --outer {group}")
    for name, text in TRAININGS.items():
        run_or_kill(labelled(text, f"--outer {group} --name {name}"))
    if "self-play" in TRAININGS:
        run_or_kill(f"train sb3 classic/tictactoe-v3 {DQN} --opponent self-play --outer {group}")
    bundled = set(command(f"export {group} -o bundle.zip")["exported"])
    texts = {"deleting": f"runs rm {group} --cascade", "importing": "import bundle.zip --trust"}
    others = {"recording": f"{RECORDING} new"}
    # It is outside the bundle, so that it is there whatever has been deleted.
    model = command(f"train sb3 CartPole-v1 {PPO} --name model")
    kept = {model["id"], model["evaluation"]["id"]}
    others |= {name: text.format("model") for name, text in GROUPS.items()}
    lengths = {text: timed(text) for text in (texts | others | TRAININGS).values()}
    landed, outcomes = Counter(), Counter()
    while landed.total() < kills:
        shutil.rmtree("new", ignore_errors=True)
        kind = min((*TRAININGS, "saving", *texts, *others), key=landed.__getitem__)
        text = (texts | others | TRAININGS).get(kind) or generator.choice([*TRAININGS.values()])
        is_here = group in {run.id for run in api.list_runs(type="group")}
        if kind in texts and is_here != (kind == "deleting"):
            command(texts["deleting" if is_here else "importing"])
        seconds, once = generator.uniform(0, lengths[text]), None
        if kind == "saving":
            once = after(seconds, ".agentctl/runs/*/checkpoints/.*.partial")
            seconds = generator.uniform(0, 0.02)
        elif kind == "runners" and generator.random() < 0.5:
            # Most of its time goes into starting the runners, so half of the kills come after that.
            once = after(0, ".agentctl/runs/*/checkpoints")
            seconds = generator.uniform(0, lengths[TRAININGS["ppo"]])
        landed[kind] += run_or_kill(text, seconds, once)
        if Path("new").exists():
            assert len(list(minari.MinariDataset("new/data"))) == EPISODES
        # Trainings are deleted once checked, or each check would load all the earlier ones.
        found = check_store(bundled, with_bundled=kind in texts)
        if new := [run for run in found if run.id not in kept]:
            outcomes.update(run.status for run in new if run.type == "learn")
            command(f"runs rm {' '.join(run.id for run in new)}")
    before, reclaimed = command("doctor"), command("doctor --reclaim --delete-unknown")
    assert not reclaimed["spare"]
    check_store(bundled, with_bundled=True)
    return {"kills": landed, "trainings": outcomes, "spare_paths_reclaimed": len(before["spare"])}


def after(seconds, pattern):
    """A test of whether so much time has passed, and a new file of that pattern is there."""
    earlier, begins = set(Path().glob(pattern)), time.monotonic() + seconds
    return lambda: time.monotonic() > begins and set(Path().glob(pattern)) - earlier


def unpack_old_store():
    """Puts the store of the first release here, and returns the runs that it has to list."""
    shutil.rmtree(".agentctl", ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=".") as folder, tarfile.open(RELEASED) as archive:
        archive.extractall(folder, filter="data")
        Path(folder, "store").rename(".agentctl")
        expected = json.loads(Path(folder, "expected.json").read_text())
    return {run["id"]: run["record_id"] for text, run in expected.items() if is_shown(text)}


def is_shown(text):
    return text.startswith("runs show") and not text.endswith("--record")


def kill_migrations(kills, generator):
    """Counts the kills by the version at which they left the database."""
    versions = Counter()
    while versions.total() < kills:
        records = unpack_old_store()
        once = Path(".agentctl/agentctl.db-wal").exists
        if run_or_kill("runs list", generator.uniform(0, 0.015), once):
            with closing(sqlite3.connect(".agentctl/agentctl.db")) as database:
                versions[abs(database.execute("PRAGMA user_version").fetchone()[0])] += 1
        check_database()
        assert {run["id"]: run["record_id"] for run in command("runs list")} == records
        assert command("doctor")["healthy"]
    return {"migrations_killed_at_version": versions}


def record(reports, gate):
    os.read(gate, 1)
    writer = RunWriter(Store(Path(".agentctl")), RunFacts(type="learn"))
    for step in range(reports):
        writer.add_metrics(step, {f"key{index}": step + index for index in range(10)})
        writer.add_episode(step, step, 1, None, "terminated", agents={"a": step, "b": 0})
        writer.check()
        time.sleep(0.01)
    writer.end("finished")


def browse(old):
    while not Path("done").exists():
        statuses = {run["status"] for run in command("runs list") if run["id"] not in old}
        assert statuses <= {"running", "finished"}, statuses
        command("runs tree")


def train(text, gate):
    os.read(gate, 1)
    command(text)


def crowd(count, reports):
    """The writers, and a real training of each kind, all open a store that needs its migration."""
    run_or_kill(f"{RECORDING} demos")
    old = unpack_old_store()
    # A script's runs have no names, by which the writers' are told from the others.
    trainings = {name: text for name, text in TRAININGS.items() if name != "script"}
    gate, opener = os.pipe()
    writers = [fork(record, reports, gate) for _ in range(count)]
    writers += [fork(train, f"{text} --name {name}", gate) for name, text in trainings.items()]
    os.write(opener, bytes(len(writers)))
    readers = [fork(browse, old) for _ in range(2)]
    failures = [os.waitpid(pid, 0)[1] for pid in writers]
    Path("done").touch()
    failures += [os.waitpid(pid, 0)[1] for pid in readers]
    assert not any(failures), failures
    check_database()
    assert all(api.get_run(name).evaluation.status == "finished" for name in trainings)
    assert command("doctor")["healthy"]
    runs = [run for run in api.list_runs(type="learn") if run.id not in old and not run.name]
    assert [run.status for run in runs] == ["finished"] * count
    for run in runs:
        episodes = [(episode.reward, episode.agents["a"]) for episode in api.episodes(run)]
        assert episodes == [(step, step) for step in range(reports)]
        series = command(f"runs metrics {run.id} --metric key")
        expected = {f"key{i}": [[step, step + i] for step in range(reports)] for i in range(10)}
        assert series == expected
    return {"writers": count, "points": count * reports * 10, "episodes": count * reports}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"kills": 1000, "writers": 64, "reports": 2000, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--only", nargs="+", choices=(kinds := [*TRAININGS, *GROUPS]), default=kinds
    )
    options = parser.parse_args()
    TRAININGS = {name: text for name, text in TRAININGS.items() if name in options.only}
    GROUPS = {name: text for name, text in GROUPS.items() if name in options.only}
    # A fork would hang in a pool of threads that it has not inherited.
    torch.set_num_threads(1)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    generator, migrations = random.Random(options.seed), options.kills // 10
    results = {}
    for part in (
        lambda: kill_commands(options.kills - migrations, generator),
        lambda: kill_migrations(migrations, generator),
        lambda: crowd(options.writers, options.reports),
    ):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            results |= part()
    print(json.dumps(results))
