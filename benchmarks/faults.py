"""Kills commands at random moments, and crowds one store with writers. Any harm is an error.

python benchmarks/faults.py [--kills 200] [--writers 32] [--reports 2000] [--seed 0]

The processes are forks of this one, so that no kill is spent on Python's start.
"""

import argparse
import io
import json
import os
import random
import signal
import sqlite3
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from agentctl import api
from agentctl.agents.jobs import training  # noqa: F401  The forks then need not import it.
from agentctl.agents.sb3.trained import TrainedAgent
from agentctl.cli.main import main
from agentctl.store.db.connection import Store
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter

QUICK = "train sb3 CartPole-v1 --preset none --eval-episodes 1 --eval-max-steps 20 --threads 1"
TRAININGS = [
    f"{QUICK} --steps 256 --eval-every 64 --checkpoint-every 64 --set n_steps=64",
    f"{QUICK} --steps 256 --eval-every 128 --checkpoint-every 64 --algo dqn --set buffer_size=999",
]


def command(text, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        assert main([*text.split(), "--json"]) == status, out.getvalue() + err.getvalue()
    return json.loads(out.getvalue())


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
    pid, deadline = fork(command, text), None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if deadline is None and seconds is not None and (once is None or once()):
            deadline = time.monotonic() + seconds
        if deadline and time.monotonic() >= deadline:
            os.kill(pid, signal.SIGKILL)
            ended = os.waitpid(pid, 0)
            break
        time.sleep(0.0005)
    assert ended[1] in (0, signal.SIGKILL), f"{text} failed"
    return ended[1] == signal.SIGKILL


def timed(text):
    began = time.monotonic()
    run_or_kill(text)
    return time.monotonic() - began


def check_database():
    with closing(sqlite3.connect(".agentctl/agentctl.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


def check_store(bundled):
    """Returns the runs that are not the bundle's."""
    check_database()
    runs = api.list_runs()
    assert [run.id for run in runs if run.status == "running"] == []
    assert {run.id for run in runs} & bundled in (set(), bundled), "half an import or deletion"
    for saved in {each.path: each for run in runs for each in run.checkpoints}.values():
        assert TrainedAgent.load(saved.path, saved.sha256).weights
    return [run for run in runs if run.id not in bundled]


def kill_commands(kills, generator):
    group = command("runs new shared")["id"]
    for text in TRAININGS * 2:
        command(f"{text} --outer {group}")
    bundled = set(command(f"export {group} -o bundle.zip")["exported"])
    texts = {"deleting": f"runs rm {group} --cascade", "importing": "import bundle.zip"}
    lengths = {text: timed(text) for text in (*texts.values(), *TRAININGS)}
    landed, outcomes = Counter(), Counter()
    while landed.total() < kills:
        kind = min(("training", "saving", *texts), key=landed.__getitem__)
        text = texts.get(kind) or generator.choice(TRAININGS)
        is_here = group in {run.id for run in api.list_runs(type="group")}
        if kind in texts and is_here != (kind == "deleting"):
            command(texts["deleting" if is_here else "importing"])
        seconds, once = generator.uniform(0, lengths[text]), None
        if kind == "saving":
            earlier = set(Path().glob(".agentctl/runs/*/checkpoints/.*.partial"))
            begins = time.monotonic() + seconds

            def once(earlier=earlier, begins=begins):
                drafts = Path().glob(".agentctl/runs/*/checkpoints/.*.partial")
                return time.monotonic() > begins and set(drafts) - earlier

            seconds = generator.uniform(0, 0.02)
        landed[kind] += run_or_kill(text, seconds, once)
        # Trainings are deleted once checked, or each check would load all the earlier ones.
        if others := check_store(bundled):
            outcomes.update(run.status for run in others if run.type == "learn")
            command(f"runs rm {' '.join(run.id for run in others)}")
    before, after = command("doctor"), command("doctor --reclaim --delete-unknown")
    assert not after["spare"]
    check_store(bundled)
    return {"kills": landed, "trainings": outcomes, "spare_paths_reclaimed": len(before["spare"])}


def record(reports, gate):
    os.read(gate, 1)
    writer = RunWriter(Store(Path(".agentctl")), RunFacts(type="learn"))
    for step in range(reports):
        writer.add_metrics(step, {f"key{index}": step + index for index in range(10)})
        writer.add_episode(step, step, 1, None, "terminated")
        writer.check()
        time.sleep(0.01)
    writer.end("finished")


def browse():
    while not Path("done").exists():
        statuses = {run["status"] for run in command("runs list")}
        assert statuses <= {"running", "finished"}, statuses
        command("runs tree")


def crowd(count, reports):
    gate, opener = os.pipe()
    writers = [fork(record, reports, gate) for _ in range(count)]
    readers = [fork(browse) for _ in range(2)]
    os.write(opener, bytes(count))
    failures = [os.waitpid(pid, 0)[1] for pid in writers]
    Path("done").touch()
    failures += [os.waitpid(pid, 0)[1] for pid in readers]
    assert not any(failures), failures
    check_database()
    runs = api.list_runs()
    assert [run.status for run in runs] == ["finished"] * count
    for run in runs:
        assert [each.reward for each in api.episodes(run)] == list(range(reports))
        series = command(f"runs metrics {run.id} --metric key")
        expected = {f"key{i}": [[step, step + i] for step in range(reports)] for i in range(10)}
        assert series == expected
    return {"writers": count, "points": count * reports * 10, "episodes": count * reports}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"kills": 200, "writers": 32, "reports": 2000, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    # A fork would hang in a pool of threads that it has not inherited.
    torch.set_num_threads(1)
    results = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        results |= kill_commands(options.kills, random.Random(options.seed))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        results |= crowd(options.writers, options.reports)
    print(json.dumps(results))
