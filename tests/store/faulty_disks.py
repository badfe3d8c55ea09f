"""Runs in a mount namespace of its own, on a small disk that it fills and then write-protects."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from helpers import quick

from agentctl.cli.main import main

os.environ["AGENTCTL_STORE"] = "disk/store"


def run(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        assert main([*map(str, arguments), "--json"]) == status, out.getvalue() + err.getvalue()
    assert "Traceback" not in err.getvalue(), err.getvalue()
    return json.loads(out.getvalue()), err.getvalue()


def mount(*arguments):
    subprocess.run(["mount", *arguments, "disk"], check=True)


def fill():
    with suppress(OSError), Path("disk/filler").open("ab", buffering=0) as stream:
        while stream.write(bytes(4096)):
            pass


def is_intact(earlier):
    return run("runs", "show", earlier["id"])[0] == earlier and run("doctor")[0]["healthy"]


Path("disk").mkdir()
mount("-t", "tmpfs", "-o", "size=12m", "tmpfs")
earlier, _ = run(*quick("CartPole-v1"))
run(*quick("CartPole-v1"), "--store", "other")
run("export", "last", "-o", "other.zip", "--store", "other")

# The disk fills while a checkpoint is due, and while only metrics are.
for every in (32, 0):
    hungry = [*quick("toy_envs:Hungry", steps=64_000), "--env-arg", "file=disk/filler"]
    failed, said = run(*hungry, "--checkpoint-every", every, "--eval-every", 0, status=1)
    assert failed["status"] == "failed", failed
    assert "is full" in said, said
    assert is_intact(earlier)
    fill()
    assert run("runs", "show", failed["id"])[0]["status"] == "failed"
    assert "is full" in run(*quick("CartPole-v1"), status=2)[1]
    assert "full" in run("import", "other.zip", status=2)[1]
    Path("disk/filler").unlink()
    if every:
        assert run("eval", "--from", failed["id"], "--env-arg", "file=None")[0]["reward"] == 10

# Someone else fills it, and deleting a run is the way out.
doomed, _ = run(*quick("CartPole-v1", episodes=0))
fill()
assert run("runs", "rm", doomed["id"])[0] == {"deleted": [doomed["id"]]}
Path("disk/filler").unlink()
assert is_intact(earlier)

# The reserve is spent, and someone else has taken that room too.
fill()
run("runs", "list")
fill()
for change in (["runs", "rm", earlier["id"], "--cascade"], ["doctor", "--reclaim"]):
    assert "outside the store" in " ".join(run(*change, status=2)[1].split())
Path("disk/filler").unlink()

# The run's process ends without a word, and the disk is protected before anyone looks.
vanish = "import os; from agentctl import api; block = api.open_run('killed'); block.__enter__()"
subprocess.run([sys.executable, "-c", f"{vanish}; os._exit(0)"], check=True)

mount("-o", "remount,ro")
assert run("runs", "show", "killed")[0]["status"] == "lost"
assert is_intact(earlier)
assert run("doctor")[0]["read_only"]
for view in ("list", "tree", "plot last", "episodes last", "metrics last", "show last --record"):
    assert run("runs", *view.replace("last", earlier["id"]).split())[0]
assert run("leaderboard")[0]
assert earlier["id"] in run("export", earlier["id"], "-o", "out.zip")[0]["exported"]
for change in (quick(), ["runs", "rm", "last"], ["runs", "new", "x"], ["import", "other.zip"]):
    assert "is read-only" in run(*change, status=2)[1]
print("all held")
