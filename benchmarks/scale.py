"""The store beside MLflow on SQLite, and at sizes that weeks of work reach.

python benchmarks/scale.py [mlflow] [size] [shapes] [plot] [--mlflow PATH]

The dev extra has only mlflow-skinny, which starts sooner than the usual package. To time that one
too, `pip install mlflow` in another venv, and give the PATH of its `mlflow` command.

MLflow gets its points in batches of 1,000, and agentctl through `OpenRun.log`. The large stores
repeat the rows of a real training and its evaluation. Each training has a setting of its own, which
is the leaderboard's worst case.
"""

import argparse
import compileall
import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from dataclasses import fields, replace
from pathlib import Path

import agentctl
from agentctl import api
from agentctl.store.db.connection import Store
from agentctl.store.db.tables import CheckpointRow
from agentctl.store.types import RunFacts
from agentctl.store.write.edits import insert_run, new_run_id
from agentctl.store.write.summary import end_run

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
BIN = Path(sys.executable).parent
KEYS = [f"train/metric_{index}" for index in range(10)]
ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "Taxi-v4"]
TURNS = 5


def seconds(text, program="agentctl"):
    began = time.perf_counter()
    done = subprocess.run([BIN / program, *text.split()], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    return time.perf_counter() - began


def in_turns(*commands):
    """The median of each. They alternate, since the machine's speed drifts."""
    turns = [[seconds(*each) for each in commands] for _ in range(TURNS)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def template():
    """A real training with its evaluation, whose rows the large stores repeat."""
    if not Path("template").exists():
        seconds("train sb3 CartPole-v1 --steps 1024 --seed 0 --store template")
    return api.get_run("last", store="template")


def fill(folder, run_count):
    """Half are learn runs, each of a setting of its own, which is the leaderboard's worst case."""
    template()
    shutil.copytree("template", folder)
    generator = random.Random(0)
    with closing(sqlite3.connect(Path(folder, "agentctl.db"))) as database, database:
        database.row_factory = sqlite3.Row
        learn, scored = map(dict, database.execute("SELECT * FROM run ORDER BY number"))
        insert = f"INSERT INTO run VALUES ({', '.join(f':{name}' for name in learn)})"
        for pair in range(1, run_count // 2):
            ids = [f"{generator.getrandbits(128):032x}" for _ in range(4)]
            env = pair % len(ENVS)
            shared = {"env": ENVS[env], "setting_id": ids[2] * 2}
            for index, row in enumerate((learn, scored)):
                own = {"number": 2 * pair + index + 1, "id": ids[index]}
                own |= {"record_id": ids[index] + "r", "opening_id": ids[index] + "o"}
                own["created_at"] = row["created_at"] - pair
                if index:
                    own |= {"outer_run": ids[0], "model_input_run": ids[0]}
                    own |= {"protocol_id": f"{env:064}", "reward": generator.uniform(0, 500)}
                else:
                    own["evaluation_run"] = ids[1]
                database.execute(insert, row | shared | own)
        copies = "FROM run CROSS JOIN {0} ON {0}.run = 2 - run.number % 2 WHERE run.number > 2"
        for table in ("checkpoint", "artifact", "episode", "series"):
            names = [each["name"] for each in database.execute(f"PRAGMA table_info({table})")]
            own = {"run": "run.number", "number": "NULL"}
            columns = ", ".join(own.get(name, f"{table}.{name}") for name in names)
            database.execute(f"INSERT INTO {table} SELECT {columns} {copies.format(table)}")
        database.execute("DELETE FROM point")
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99)"
            " INSERT INTO point SELECT number, i, i * 256, abs(random() % 1e6) / 2e3"
            " FROM series CROSS JOIN n WHERE run % 2"
            " AND key IN ('train/loss', 'env_runners/episode_return_mean')"
        )
        return database.execute("SELECT count(*) FROM point").fetchone()[0]


def beside_mlflow(other_commands):
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    generator, steps = random.Random(0), 10_000
    reports = [{key: generator.random() for key in KEYS} for _ in range(steps)]
    uri = f"sqlite:///{Path('mlflow.db').absolute()}"
    client = MlflowClient(uri, uri)

    def theirs():
        run_id, now = client.create_run("0").info.run_id, int(time.time() * 1000)
        for start in range(0, steps, 100):
            batch = enumerate(reports[start : start + 100], start)
            metrics = [Metric(*item, now, step) for step, each in batch for item in each.items()]
            client.log_batch(run_id, metrics)
        client.set_terminated(run_id)

    def ours():
        with api.open_run("writes", store="writes") as run:
            for step, values in enumerate(reports):
                run.log(values, step)

    seconds("runs new first --store writes")
    files = {theirs: Path("mlflow.db"), ours: Path("writes/agentctl.db")}
    sizes = {write: file.stat().st_size for write, file in files.items()}
    rates = {theirs: [], ours: []}
    for write in (theirs, ours) * 3:
        began = time.perf_counter()
        write()
        rates[write].append(steps * len(KEYS) / (time.perf_counter() - began))
    rate = [statistics.median(each) for each in rates.values()]
    size = [(file.stat().st_size - sizes[w]) / (3 * steps * len(KEYS)) for w, file in files.items()]
    print(f"points/s     MLflow {rate[0]:,.0f}  ours {rate[1]:,.0f}  {rate[1] / rate[0]:.1f}x")
    print(f"bytes/point  MLflow {size[0]:.0f}  ours {size[1]:.1f}  1/{size[0] / size[1]:.1f}")

    experiment = client.create_experiment("listing")
    summary = template().evaluation.metrics
    summary = [Metric(key, summary[key], 0, 0) for key in summary if "/" not in key]
    for _ in range(1000):
        run_id = client.create_run(experiment).info.run_id
        client.log_batch(run_id, summary)
        client.set_terminated(run_id)
    fill("listing", 1000)
    os.environ["MLFLOW_TRACKING_URI"] = uri
    ways = ("", "--limit 0", "--json", "--csv")
    commands = [BIN / "mlflow", *other_commands]
    times = in_turns(
        *((f"runs list --store listing {way}",) for way in ways),
        *((f"runs list --experiment-id {experiment}", each) for each in commands),
    )
    for command, slow in zip(commands, times[len(ways) :], strict=True):
        print(f"{command} runs list: {slow:.2f} s")
        for way, fast in zip(ways, times, strict=False):
            print(f"  runs list {way:10} {fast:.2f} s  {slow / fast:.1f}x")


def at_size():
    print(f"points: {fill('small', 1000):,} and {fill('large', 100_000):,}")
    print(f"database: {Path('large/agentctl.db').stat().st_size / 1e9:.2f} GB")
    for text in (
        "runs list",
        "runs show last",
        "runs tree",
        "leaderboard",
        "runs list --sort reward",
    ):
        small, large = in_turns(*((f"{text} --store {name}",) for name in ("small", "large")))
        print(f"{text:24} {small:.2f} s  {large:.2f} s  {large / small:.2f}x")


def shapes(depth=5000, width=10_000):
    original = template()
    facts = RunFacts(**{each.name: getattr(original, each.name) for each in fields(RunFacts)})

    def add(session, facts):
        row = insert_run(session, new_run_id(), facts)
        if row.type == "learn":
            row.step_count = 1024
            counts = {
                "training_step_count": row.prior_step_count + 1024,
                "training_episode_count": 0,
            }
            saved = {"name": "final", "step": 1024, "folder": None, "sha256": "0" * 64}
            session.add(CheckpointRow(run=row.number, weights_sha256=None, **saved, **counts))
        end_run(session, row, "finished", time.time())
        return row.id

    with closing(Store(Path("shapes"))) as store, store.writing() as session:
        deep = add(session, facts)
        link = {"input_checkpoint": "final", "input_sha256": "0" * 64}
        for _ in range(depth - 1):
            deep = add(session, replace(facts, model_input_run=deep, **link))
        wide = add(session, RunFacts(type="group"))
        for seed in range(width):
            add(session, replace(facts, outer_run=wide, seed=seed))
    for text in ("runs tree --all", "runs tree --json", f"runs show {deep}"):
        print(f"{text.replace(deep, 'DEEP'):24} {seconds(f'{text} --store shapes'):.1f} s")
    for name, run_id in {"deep": deep, "wide": wide}.items():
        out = seconds(f"export {run_id} -o {name}.zip --store shapes")
        back = seconds(f"import {name}.zip --store {name}")
        records = seconds(f"export {run_id} -o {name}.json --format agentos --store shapes")
        assert (
            api.get_run(run_id, store=name).record_id
            == api.get_run(run_id, store="shapes").record_id
        )
        count = len(json.loads(Path(f"{name}.json").read_text())["specs"])
        print(f"{name}: export {out:.1f} s, import {back:.1f} s; {count:,} records {records:.1f} s")


def long_series():
    generator = random.Random(0)
    with api.open_run("long", store="long") as run:
        for step in range(1_000_000):
            run.log({"loss": generator.random() / (1 + step / 1e5)}, step)
    (taken,) = in_turns(("runs plot long --metric loss --store long",))
    print(f"plot of a million points {taken:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--mlflow", type=lambda text: Path(text).absolute(), action="append")
    options = parser.parse_args()
    tasks = {
        "mlflow": lambda: beside_mlflow(options.mlflow or []),
        "size": at_size,
        "shapes": shapes,
        "plot": long_series,
    }
    # As pip does for an installed package, MLflow's included.
    for part in ("", "store", "agents"):
        compileall.compile_dir(Path(agentctl.__file__).parent.joinpath(part).resolve(), quiet=1)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for task in options.tasks or tasks:
            tasks[task]()
