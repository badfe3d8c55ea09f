"""A pytest plugin: a test that starts a process fails unless it is marked `process`."""

import os
import platform
import subprocess
import traceback
from functools import wraps
from multiprocessing.process import BaseProcess

import pytest
from threadpoolctl import ThreadpoolController
from warm_python import WarmPython

# An audit hook would miss multiprocessing, and would slow every test.
STARTERS = [
    (subprocess.Popen, "__init__"),
    (WarmPython, "__init__"),
    (BaseProcess, "start"),
    *((os, name) for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system")),
]
started = []


def counts():
    """Not a run's own `git status`, nor what a library asks of the machine as it is imported."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return not any(code.co_name in ("gather_provenance", "_find_and_load") for code in codes)


def noting(start):
    @wraps(start)
    def start_and_note(*arguments, **options):
        if counts():
            started.append(start.__qualname__)
        return start(*arguments, **options)

    return start_and_note


def pytest_configure():
    # Its first call runs `uname`, and SB3 calls it whenever it saves a model.
    platform.platform()
    # In its older versions, the first one runs `ldconfig`.
    ThreadpoolController()
    for owner, name in STARTERS:
        setattr(owner, name, noting(getattr(owner, name)))


def pytest_runtest_logstart():
    started.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if started and not item.get_closest_marker("process"):
        message = f"This test starts a process, by {started[0]}. Mark it @pytest.mark.process."
        pytest.fail(message, pytrace=False)
    return result
