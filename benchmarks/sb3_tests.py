"""Runs SB3's own tests under `api.accelerate()`, and counts the trainings on each engine.

    make sb3-tests

That downloads SB3's source distribution, whose folder is this script's first argument. Any others
are pytest's. A test that fails is run again without agentctl. It is an error if it then passes.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

STORE = "SB3_TESTS_STORE"


def pytest_configure():
    """As a plugin, this file accelerates each of pytest's processes."""
    from agentctl import api

    api.accelerate(store=os.environ[STORE])


def run_tests(folder, *arguments):
    """Returns the ids of the tests that failed."""
    variables = {"PYTHONPATH": str(Path(__file__).resolve().parent), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-rfE", "--disable-warnings", *arguments]
    failed = []
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if found := re.match(r"(?:FAILED|ERROR) (tests/.+?)(?: - |$)", line):
                failed.append(found[1])
    if process.returncode not in (0, 1):
        sys.exit(f"pytest ended with status {process.returncode}.")
    return failed


def count_trainings(store):
    from agentctl import api

    runs = api.list_runs(type="learn", store=store)
    reasons = Counter(run.provenance.get("engine_reason") or "fast" for run in runs)
    print(f"\n{len(runs)} trainings:")
    for reason, count in reasons.most_common():
        print(f"{count:6}  {reason}")
    for note, count in Counter(note for run in runs for note in run.notes).most_common():
        if "SB3's own code" in note:
            print(f"{count:6}  of the fast ones: {note}")


def main(source, *arguments):
    # Apart from the package beside them, so that the tests import the installed one.
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(source, "tests"), Path(folder, "tests"))
        shutil.copy(Path(source, "pyproject.toml"), folder)
        os.environ[STORE] = store = str(Path(folder, "store"))
        os.environ["TMPDIR"] = folder
        failed = run_tests(folder, "-p", Path(__file__).stem, *arguments)
        count_trainings(store)
        fail_anyway = run_tests(folder, "--tb=line", *failed) if failed else []
    ours = [test for test in failed if test not in fail_anyway]
    print(f"\n{len(failed)} failed, of which {len(ours)} pass without agentctl.", *ours, sep="\n")
    sys.exit(bool(ours))


if __name__ == "__main__":
    main(*sys.argv[1:])
