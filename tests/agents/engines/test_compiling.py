"""Kernels compile once, wherever there is room for them, and training goes on without Numba."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import KERNEL_CACHE, quick, same_weights, wait_for, weights
from warm_python import run_python

import agentctl
from agentctl.agents.engines.fast.compiler.waiting import COMPILING

pytestmark = pytest.mark.process

# The smallest kernel, and whether getting it has imported Numba.
USE_KERNEL = """
import sys
import numpy as np
import agentctl
from agentctl.agents.engines.fast.kernels.batches import add
numbers = np.float32([[1, 2]])
add(numbers, numbers)
assert numbers.tolist() == [[2, 4]]
print("numba" in sys.modules)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTCTL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(**variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", USE_KERNEL], env=os.environ | variables, **pipes)


def has_compiled(process):
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert out.strip() == "False" or COMPILING in err
    return out.strip() == "True"


def test_of_eight_processes_that_start_at_once_one_compiles(cache):
    assert sorted(map(has_compiled, [start() for _ in range(8)])) == [False] * 7 + [True]
    assert start().communicate() == ("False\n", "")


def test_a_damaged_file_is_compiled_again(cache):
    assert has_compiled(start())
    (file,) = cache.rglob("*.o")
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert has_compiled(start())
    assert not has_compiled(start())


def test_other_processors_and_other_source_share_a_cache_but_no_code(cache, tmp_path):
    assert has_compiled(start())
    assert has_compiled(start(NUMBA_CPU_NAME="generic"))
    upgrade = tmp_path / "upgrade" / "agentctl"
    shutil.copytree(Path(agentctl.__file__).parent, upgrade, ignore=lambda *_: ["__pycache__"])
    # An edit of another file than the kernel's own, as of a function that it calls.
    with (upgrade / "agents/engines/fast/kernels/elementary.py").open("a") as source:
        source.write("# Changed.\n")
    assert has_compiled(start(PYTHONPATH=str(upgrade.parent)))
    assert not has_compiled(start())
    assert len(list(cache.rglob("*.o"))) == 3


def test_without_a_writable_home_the_temporary_folder_serves_unless_others_can_write_it(tmp_path):
    Path("home").touch()
    Path("tmp").mkdir()
    variables = {"AGENTCTL_CACHE_DIR": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    assert has_compiled(start(**variables))
    assert not has_compiled(start(**variables))
    (folder,) = Path("tmp").iterdir()
    folder.chmod(0o777)
    assert has_compiled(start(**variables))


def test_numbas_switches_for_debugging_an_env_do_not_reach_the_kernels(cache):
    assert has_compiled(start(NUMBA_DISABLE_JIT="1", NUMBA_BOUNDSCHECK="1"))


def test_compiling_is_announced_once_stops_at_ctrl_c_and_leaves_no_note(cli, cache):
    process = cli.start(*quick(), "--json")
    wait_for(lambda: len(list(cache.rglob("*.o"))) >= 2)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=60)
    # Of about 30.
    assert len(list(cache.rglob("*.o"))) < 10
    assert process.returncode == 130
    assert " ".join(err.split()).count(COMPILING) == 1
    run = cli.json("runs", "show", "last")
    assert (run["status"], run["notes"]) == ("interrupted", [])


def test_a_run_that_was_stopped_while_compiling_resumes_to_the_weights_of_an_unbroken_one(
    cli, cache, monkeypatch
):
    process = cli.start(*quick(), "--max-time", "0.001s")
    process.communicate(timeout=60)
    stopped = cli.json("runs", "show", "last")
    assert (process.returncode, stopped["checkpoints"]) == (75, [])
    monkeypatch.setenv("AGENTCTL_CACHE_DIR", str(KERNEL_CACHE))
    assert same_weights(weights(cli.json("resume", "last")), weights(cli.train()))


@pytest.mark.parametrize(
    ("algo", "acts"), [("ppo", "vector"), ("sac", "vector"), ("dqn", "discrete")]
)
def test_other_sizes_compile_nothing(cli, algo, acts):
    script = f"""
import sys
import agentctl
from agentctl.agents.engines.fast.compiler import cache
from agentctl.cli.main import main
command = {[*quick(algo=algo, steps=32), "--env-arg", f"acts={acts}"]!r}
assert main([*command, "--set", "policy_kwargs.net_arch=[8]"]) == 0
cache.object_code = None
sizes = "--set policy_kwargs.net_arch=[200,130,7] --set batch_size=64 --n-envs 6 --threads 2"
assert main([*command, *sizes.split()]) == 0
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("algo", ["ppo", "dqn", "td3"])
def test_nothing_compiles_once_the_loop_has_begun(algo):
    """A stop at that point would save a checkpoint from before a resume has been restored."""
    acts = "discrete" if algo == "dqn" else "vector"
    script = f"""
from agentctl.agents.engines.fast.compiler import cache
from agentctl.agents.jobs.training_loop import TrainingLoop
from agentctl.cli.main import main
run = TrainingLoop.run
def run_without_compiler(loop):
    cache.object_code = None
    run(loop)
TrainingLoop.run = run_without_compiler
assert main({[*quick(algo=algo, episodes=0), "--env-arg", f"acts={acts}"]!r}) == 0
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr


def test_the_api_says_that_it_compiles(cache):
    shutil.copytree(Path(KERNEL_CACHE, "kernels"), cache / "kernels")
    for file in cache.rglob("batches_argmax*.o"):
        file.unlink()
    settings = "algo='dqn', steps=8, eval_episodes=0, preset='none'"
    result = run_python("-c", f"from agentctl import api; api.train('CartPole-v1', {settings})")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(COMPILING) == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise ModuleNotFoundError(name='numba')", "not installed (pip install numba)"),
        (
            "raise ImportError('Numba needs NumPy 1.0')",
            "fails to load with ImportError: Numba needs",
        ),
    ],
)
def test_without_numba_training_runs_on_stock_and_says_why(cli, monkeypatch, source, reason):
    Path("site/numba").mkdir(parents=True)
    Path("site/numba/__init__.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()), prepend=os.pathsep)
    run = cli.json_from_process(*quick())
    assert (run["engine"], run["evaluation"]["engine"]) == ("stock", "stock")
    assert reason in run["provenance"]["engine_reason"]
    refused = cli.start(*quick(), "--engine", "fast")
    assert reason in " ".join(refused.communicate()[1].split())
    assert refused.returncode == 2
