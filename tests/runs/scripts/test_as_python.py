"""Under `agentctl run`, a script sees what it sees under `python`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from warm_python import run_python

from agentctl import api

pytestmark = pytest.mark.process

PROBE = """
import atexit, gc, logging, os, pickle, signal, statistics, sys, threading, warnings
logging.basicConfig(level=logging.DEBUG, stream=sys.stdout)
print(statistics.__file__)
class Own: pass
print(sys.argv, sys.path[0], __name__, __file__, __spec__ and __spec__.name, sorted(globals()))
print(type(pickle.loads(pickle.dumps(Own()))) is Own, sys.modules["__main__"].Own is Own)
print(gc.get_threshold(), gc.isenabled(), sys.stdout.errors, warnings.showwarning.__module__)
print(signal.getsignal(signal.SIGTERM), sys.stdin.read(), {"numpy", "torch"} & set(sys.modules))
atexit.register(print, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), print("late thread"))).start()
os.chdir("/")
try:
    1 / 0
except ZeroDivisionError as error:
    raise KeyError("the end") from error
"""


@pytest.mark.parametrize("target", [["inner/probe.py"], ["-m", "inner.probe"]])
def test_a_script_cannot_tell_the_difference(target):
    Path("inner").mkdir()
    Path("inner/probe.py").write_text(PROBE)
    Path("inner/statistics.py").touch()
    words = [*target, "--help", "--help-all", "--json", "--", "-m", "--name", ""]
    plain, ours = (
        subprocess.run([sys.executable, *start, *words], input=b"\xc3\xa9", capture_output=True)
        for start in ([], ["-m", "agentctl", "run", "--name", "probe"])
    )
    assert plain.stdout.endswith(b"late thread\nat exit\n")
    assert (ours.returncode, ours.stdout) == (1, plain.stdout)
    *lines, last = ours.stderr.splitlines()
    assert lines == plain.stderr.splitlines() and last.startswith(b"agentctl: ")
    run = api.get_run("probe")
    assert (run.status, run.metrics["exit_status"]) == ("failed", 1)
    assert run.error.endswith("KeyError: 'the end'\n")
    assert list(run.code) == (
        ["inner/probe.py"] if "-m" in target else ["__main__.py", "statistics.py"]
    )


@pytest.mark.parametrize(
    ("source", "code", "status", "said"),
    [
        ("raise SystemExit", 0, "finished", ""),
        ("raise SystemExit(3)", 3, "failed", ""),
        ("raise SystemExit('no data')", 1, "failed", "no data\n"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "interrupted", "KeyboardInterrupt\n"),
    ],
)
def test_it_ends_as_under_python(source, code, status, said):
    Path("end.py").write_text(f"print('its own line')\n{source}")
    done = run_python("-m", "agentctl", "run", "--json", "end.py")
    assert done.returncode == code and f"{said}agentctl: " in done.stderr
    assert "its own line\n" in done.stderr
    run = json.loads(done.stdout)
    assert (run["status"], run["metrics"]["exit_status"]) == (
        status,
        code if code >= 0 else 128 - code,
    )


def test_what_cannot_start_is_refused(cli):
    Path("fine.py").touch()
    assert "No such file" in cli.refusal("run", "absent.py")
    assert "no module named 'absent.train'" in cli.refusal("run", "-m", "absent.train")
    assert "Did you mean fast?" in cli.refusal("run", "--engine", "fats", "fine.py")
    assert "matches 'nowhere'" in cli.refusal("run", "--outer", "nowhere", "fine.py")
