"""Writes a store, a bundle and a config that all later versions must open.

python tests/released.py NAME
"""

import io
import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from conftest import TESTS

from agentctl import api
from agentctl.cli.main import main

RELEASED = TESTS / "data" / "released"
CONFIG = """\
[store]
path = "store"

[train]
preset = "none"
steps = 64
seed = 0
set = { "policy_kwargs.net_arch" = [4] }

[eval]
episodes = 2

[env."CartPole-v1".ppo]
connectors = ["normalize", "scale_reward"]
eval_every = 32
set = { n_steps = 32, batch_size = 32, learning_rate = "lin_3e-4" }

[env."CartPole-v1".dqn]
steps = 128
set = { learning_starts = 16, buffer_size = 200 }

[sweep.rates]
env = "CartPole-v1"
seeds = 1
jobs = 1
eval_every = 0
grid = { gamma = [0.9, 0.99] }
"""
VIEWS = ("show {}", "show {} --record", "episodes {}", "episodes {} --periodic", "metrics {}")


def run(text):
    with redirect_stdout(io.StringIO()) as out:
        main([*text.split(), "--json"])
    return json.loads(out.getvalue())


def seen():
    """What each command gives, by its text. A checkpoint's path depends on where the store is."""
    texts = [f"runs {view.format(each['id'])}" for each in run("runs list") for view in VIEWS]
    documents = {text: run(text) for text in (*texts, "runs tree", "leaderboard", "compare rates")}
    for document in documents.values():
        for saved in document.get("checkpoints", ()) if isinstance(document, dict) else ():
            saved["path"] = Path(saved["path"]).name
    return documents


def record_runs():
    with api.open_run("study", tags={"team": "é, 日本"}) as group:
        group.log({"odd": float("nan"), "large": float("inf")}, step=1)
        run("train sb3 CartPole-v1 --name parent --tag k=v")
        run("train sb3 --from parent --checkpoint best --seed 1 --eval-every 0 --name child")
    run("eval --baseline random --env CartPole-v1")
    with mock.patch("agentctl.signals.StopRequest.is_set", side_effect=[False] * 90 + [True] * 99):
        run("train sb3 CartPole-v1 --algo dqn --name stopped")
    run("sweep sb3 --use rates --name rates")
    shutil.copy(TESTS / "data" / "agentos-components.json", "records.json")
    run("import records.json")


if __name__ == "__main__":
    target = RELEASED / sys.argv[1]
    target.mkdir(parents=True)
    os.environ["LOGNAME"], sys.argv = "example", ["agentctl"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("agentctl.toml").write_text(CONFIG)
        with mock.patch("socket.gethostname", return_value="example"):
            record_runs()
        Path("expected.json").write_text(json.dumps(seen()))
        run(f"export {' '.join(each['id'] for each in run('runs list'))} -o bundle.zip")
        for name in ("records.json", "store/reserve"):
            Path(name).unlink()
        shutil.make_archive(str(target / "project"), "gztar", owner="root", group="root")
