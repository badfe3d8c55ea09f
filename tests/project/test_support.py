"""The tests' own tools do what the other tests rely on."""

import os
import re
from pathlib import Path

import pytest
from helpers import ROOT
from warm_python import WarmPython, run_python

pytestmark = pytest.mark.process

SAMPLES = """
import multiprocessing, os, subprocess
import pytest

def test_no_process(): pass
def test_command(): subprocess.run(["true"])
def test_shell(): os.system("true")
def test_worker(): multiprocessing.get_context("fork").Process().start()
@pytest.fixture
def helped(): subprocess.run(["true"])
def test_fixture(helped): pass
@pytest.mark.process
def test_marked(): subprocess.run(["true"])
"""


def test_a_test_that_starts_a_process_fails_without_the_marker():
    Path("test_samples.py").write_text(SAMPLES)
    flags = ["--disable-plugin-autoload", "-p", "process_guard", "-rp"]
    out = run_python("-m", "pytest", *flags).stdout
    assert re.findall(r"PASSED .*::(\w+)", out) == ["test_no_process", "test_marked"]
    assert out.count("Mark it @pytest.mark.process") == 4


def test_a_warm_python_has_its_own_surroundings_and_ends_as_python_does():
    script = """
import atexit, os, sys
atexit.register(print, "at exit")
print(os.getcwd(), os.environ["WORD"], sys.argv, os.getpgrp() == os.getpid())
print([name for name in sys.modules if name.startswith("agentctl")])
sys.exit("the end")
"""
    done = run_python("-c", script, 1, cwd=ROOT, env=os.environ | {"WORD": "mine"})
    assert done.stdout == f"{ROOT.resolve()} mine ['-c', '1'] True\n[]\nat exit\n"
    assert (done.returncode, done.stderr) == (1, "the end\n")

    waiting = WarmPython(["-c", "input()"])
    assert waiting.poll() is None
    waiting.kill()
    assert waiting.wait(30) == -9


def test_warm_pythons_draw_different_numbers():
    script = """
import numpy, random, torch
print(random.random(), numpy.random.rand(), torch.rand(1, dtype=float).item())
"""
    assert len({each for _ in range(2) for each in run_python("-c", script).stdout.split()}) == 6
