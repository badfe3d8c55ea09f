"""Every test runs in an empty folder of its own, against the real command line."""

import gc
import importlib
import multiprocessing
import os
import sys
import threading
import time
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("helpers")

from helpers import KERNEL_CACHE, SUPPORT, Cli  # noqa: E402

from agentctl.agents.user_code import locations  # noqa: E402

pytest_plugins = ["process_guard"]
# What most children would import after their fork, for the tests' envs and for training.
PRELOADED = [
    "agentctl.api",
    "agentctl.agents.jobs.runners.selection",
    "agentctl.agents.engines.fast.registry",
    "agentctl.agents.engines.fast.actor",
    "llvmlite.binding",
    "pettingzoo",
]


def pytest_collection_modifyitems(items):
    """The long tests come first, so that the workers end together."""
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("process", "slow")])
    # The libraries are loaded by now, and no collection of garbage need look through them.
    gc.freeze()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("AGENTCTL_")]:
        monkeypatch.delenv(name)
    for name in ("COLUMNS", "FORCE_COLOR", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT))
    monkeypatch.setenv("AGENTCTL_CACHE_DIR", KERNEL_CACHE)
    imported = set(sys.modules)
    yield
    # A later test may write a module of the same name.
    for name in sys.modules.keys() - imported:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if file and Path(file).is_relative_to(tmp_path):
            del sys.modules[name]
    # Nor may it find this test's file of that name, in a folder that a command left on the path.
    for folders in (sys.path, locations._user_folders):
        folders[:] = [name for name in folders if not Path(name).is_relative_to(tmp_path)]


@pytest.fixture(autouse=True, scope="session")
def warm_workers():
    """This process forks its workers and runners from one import of all that they need.

    Real commands spawn their workers, and their runners import only the envs that they run.
    """
    from agentctl.agents import processes
    from agentctl.experiments.executors import local

    multiprocessing.set_forkserver_preload(
        ["helpers", "agentctl.experiments.executors.worker", *PRELOADED]
    )
    local.START_METHOD = "forkserver"
    server = processes._fork_server()
    preload = server.set_forkserver_preload
    server.set_forkserver_preload = lambda modules: preload([*modules, *PRELOADED])


@pytest.fixture(autouse=True, scope="session")
def parsers_built_once():
    """Typer takes as long to build a command as most commands take to run."""
    import typer

    from agentctl.cli import main

    build_app = main.build_app
    parser_for = cache(lambda *words: typer.main.get_command(build_app(words)))
    main.build_app = lambda arguments=(): parser_for(*arguments[:2]) if arguments else build_app()


@pytest.fixture
def cli(capfd):
    runner = Cli(capfd)
    yield runner
    for process in runner.processes:
        process.kill()
        process.wait()


@pytest.fixture
def steady_timers(monkeypatch):
    """Has a training's timers count its thread's work and its sleeps, and no wait for a core."""
    for name in ("jobs.vector", "collectors.vector.on_policy", "collectors.vector.off_policy"):
        importlib.import_module(f"agentctl.agents.{name}")
    sleep, slept = time.sleep, []

    def sleep_and_note(seconds):
        slept.append(seconds)
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", sleep_and_note)
    for name, module in list(sys.modules.items()):
        if name.startswith("agentctl.agents.") and "perf_counter" in vars(module):
            monkeypatch.setattr(module, "perf_counter", lambda: time.thread_time() + sum(slept))


@pytest.fixture
def quick_checks(monkeypatch):
    """Has `check` play few steps, and as many however busy the machine is."""
    from agentctl.agents.checks import exploration, policy

    monkeypatch.setattr(exploration, "SECONDS", 600)
    monkeypatch.setattr(exploration, "MAX_STEPS", 2_000)
    monkeypatch.setattr(exploration, "MAX_EPISODE_STEPS", 10_000)
    monkeypatch.setattr(policy, "SECONDS", 600)
    monkeypatch.setattr(policy, "EPISODES", 10)


@pytest.fixture
def serve():
    """Starts a real server on loopback, in a thread, and returns its URL."""
    import uvicorn

    from agentctl.store.db.connection import Store
    from agentctl.web.access import Access
    from agentctl.web.server import listening, make_app

    def start(folder=".agentctl", token=None, names=(), max_upload=10**8, **more):
        access = Access("127.0.0.1", token, names, max_upload, **more)
        store = running.enter_context(closing(Store(Path(folder))))
        listener, url = running.enter_context(listening(access, 0))
        server = uvicorn.Server(uvicorn.Config(make_app(store, access), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        running.callback(thread.join)
        running.callback(setattr, server, "should_exit", True)
        return url

    with ExitStack() as running:
        yield start


@pytest.fixture
def browser(tmp_path):
    from browsers import CHROMIUM, DRIVER, Browser

    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver")
    with Browser(downloads=tmp_path) as opened:
        opened.look(1280, 900)
        yield opened


@pytest.fixture
def project():
    """A user's project in the working folder, which no later test will find imported."""
    from own_project import forget_project, make_project

    make_project()
    yield
    forget_project()


@pytest.fixture
def store(tmp_path):
    from agentctl.store.db.connection import Store

    opened = Store(tmp_path / ".agentctl")
    yield opened
    opened.close()
