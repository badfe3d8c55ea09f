"""What is not known to compile runs in Python, once, with its effects, and the report says why."""

import gc
import sys
import textwrap
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from twins import Twins, load

from agentctl.agents.envs.tracing import native, tracer
from agentctl.agents.envs.tracing.compiled import CompiledFunction

HEAD = """\
import math, time, random
import numpy as np

class Env:
    def __init__(self):
        self.count, self.log, self.state = 0, [], np.zeros(3)
        self.rng = np.random.default_rng(0)

    def step(self, action):
        self.count += 1
        self.state[0] += self.rng.normal()
"""
FIRST_LINE = len(HEAD.splitlines()) + 1


def written(body):
    path = Path("drafted.py").absolute()
    path.write_text(HEAD + textwrap.indent(body, " " * 8) + "\n")
    return path


def played(body, steps=30):
    twins = Twins(written(body))
    errors = [twins.step(0, step % 3) for step in range(steps)]
    return twins.function.report(), errors


def step(env, action):
    return env.step(action)


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        ("time.time()", "calls time.time"),
        ("random.SystemRandom()", "makes a SystemRandom"),
        ("print(end='')", "calls print"),
        ("with np.errstate(all='ignore'): pass", "uses a with block"),
        ("import os", "imports a module"),
        ("np.random.default_rng(1)", "calls numpy.default_rng"),
        ("np.vectorize(abs)", "makes a vectorize"),
        ("np.zeros(3, np.float16) + action", "computes with float16"),
        ("for _ in range(10**6): pass", "makes the step too long to trace"),
    ],
)
def test_an_obstacle_is_named_with_its_line(body, construct):
    report, errors = played(body, steps=4)
    assert not any(errors)
    assert report.compiled_steps == 0
    assert report.obstacle == (construct, "drafted.py", FIRST_LINE)


def test_a_rare_effect_happens_in_python_and_the_rest_compiles(capsys):
    report, _ = played("if self.count % 10 == 0:\n    print(self.count)", steps=100)
    assert capsys.readouterr().out.split() == [str(n) for n in range(10, 101, 10) for _ in "ab"]
    assert report.compiled_steps >= 80


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return 1 / (self.count % 7)", "ZeroDivisionError"),
        ("return math.log(self.count % 7)", "ValueError"),
        ("return self.state[3 * (self.count % 7 == 0)]", "IndexError"),
        ("return np.log(np.float64(self.count % 7))", "RuntimeWarning"),
        ("assert self.count % 7", "AssertionError"),
    ],
)
def test_errors_and_warnings_are_pythons_own(body, error):
    report, errors = played(body)
    assert [at + 1 for at, each in enumerate(errors) if each] == [7, 14, 21, 28]
    assert errors[6].startswith(error)
    assert report.compiled_steps > 15


def test_an_integer_grows_beyond_a_word():
    report, errors = played("self.count *= 9")
    assert not any(errors)
    assert 0 < report.compiled_steps < 20


def test_a_file_that_was_edited_after_its_import_is_not_believed():
    env = load(written("return 1")).Env()
    written("return 2")
    function = CompiledFunction(step, "compiled", 100)
    assert {function.run(env, 0) for _ in range(10)} == {1}
    assert function.report().obstacle.construct == "calls Env.step, whose file has changed"


def test_a_fault_of_the_tracer_leaves_the_env_to_python(monkeypatch):
    monkeypatch.setattr(tracer.Tracer, "Return", lambda *args: {}["oops"])
    report, errors = played("return self.count")
    assert (report.compiled_steps, any(errors)) == (0, False)


def test_text_that_llvm_refuses_leaves_the_env_to_python(monkeypatch):
    from agentctl.agents.envs.tracing.assembly import PathWriter

    monkeypatch.setattr(PathWriter, "function", lambda *args: "nonsense")
    report, errors = played("return self.count")
    assert (report.compiled_steps, any(errors)) == (0, False)


@pytest.mark.parametrize("field", ["ARRAY_FLAGS", "NUMBER", "DTYPE_CODE"])
def test_other_insides_leave_the_env_to_python(monkeypatch, field):
    monkeypatch.setattr(native, field, getattr(native, field) - native.WORD)
    monkeypatch.setattr(native, "obstacle", native.obstacle.__wrapped__)
    report, _ = played("return self.count")
    assert report.compiled_steps == 0
    assert report.reason == "the insides of this Python or NumPy are not as expected"


def test_steps_leak_nothing_whether_they_are_taken_or_left():
    body = """\
        self.last = {"view": self.state[1:], "sum": np.sort(self.state), "text": f"{action}"}
        self.log.append([self.count * 1.5])
        self.log.pop()
        if self.count % 5 == 0:
            time.time()
        return self.state.copy(), np.float32(self.count), {"count": 1000 * self.count}
    """
    env = load(written(textwrap.dedent(body).rstrip())).Env()
    function = CompiledFunction(step, "compiled", 10**6)

    def held():
        for _ in range(2000):
            function.run(env, 1)
        gc.collect()
        kept = env, env.state, env.log, env.rng, np.dtype(float)
        return list(map(sys.getrefcount, kept)), tracemalloc.get_traced_memory()[0]

    # Past step 5,000, where the rare step is traced again: NumPy 2.0 leaks a dtype in `ndindex`.
    held(), held()
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="error"):
            (counts, size), (later_counts, later_size) = held(), held()
    finally:
        tracemalloc.stop()
    assert function.report().compiled_steps > 6000
    assert later_counts == counts
    assert later_size - size < 8000
