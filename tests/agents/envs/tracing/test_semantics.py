"""Steps in which an object's identity, or Python's order of asking, decides the result."""

import textwrap
from pathlib import Path

import pytest
from twins import Twins

SOURCE = """\
import bisect, math, random
from collections import OrderedDict, defaultdict, deque, namedtuple
import numpy as np

class Job:
    def __init__(self, left): self.left = left
    def __lt__(self, other): return self.left < other.left
    def __gt__(self, other): return self.left > getattr(other, "left", other)
    def __add__(self, other): return "add"
    def __radd__(self, other): return "radd"
    def __rmul__(self, k): return k * self.left
    def __rmod__(self, other): return "rmod"

class Rush(Job):
    def __gt__(self, other): return "gt"
    def __radd__(self, other): return "rush"

class Pair(namedtuple("Pair", "x y")):
    def __rmul__(self, k): return "rmul"

class Env:
    def __init__(self):
        self.t, self.rng, self.random = 0, np.random.default_rng(0), random.Random(0)
        self.x, self.pos, self.job, self.log = np.ones(2), [0, 0], Job(50.0), []
        {start}

    def later(self):
        {later}

    def step(self, action):
        self.t += 1
{step}
"""
# A path is checked in its steps 1, 5, 15 and 43, so a change at 20 meets steps that are not.
CHANGE_AT, STEPS = 20, 40


def compiled_steps(start, step, later="pass"):
    path = Path("drafted.py").absolute()
    path.write_text(SOURCE.format(start=start, later=later, step=textwrap.indent(step, " " * 8)))
    twins = Twins(path)
    for at in range(STEPS):
        if at == CHANGE_AT:
            twins.change(lambda _, envs: envs[0].later())
        assert twins.step(0, at % 3) is None
    return twins.function.report().compiled_steps


@pytest.mark.parametrize(
    ("start", "step", "later"),
    [
        (
            "self.a = [np.ones(2)]",
            "self.log.append(sum(self.a, self.x * self.t))",
            "self.a = []",
        ),
        (
            "self.a = [2.0]",
            "self.log.append(math.prod(self.a, start=self.x * self.t))",
            "self.a = []",
        ),
        ("self.a = [np.ones(2)]", "self.y = sum(self.a, self.x)\nself.y += 1", "self.a = []"),
        ("self.n = 1", "self.log.append(np.diff(self.x[:1] * self.t, self.n))", "self.n = 0"),
    ],
)
def test_a_result_that_is_new_at_first_may_be_an_argument_later(start, step, later):
    assert compiled_steps(start, step, later) > 10


@pytest.mark.parametrize(
    "step",
    [
        "self.y = self.random.sample(self.a, self.n)",
        "self.y = self.random.choices(self.a, k=self.n)",
        "self.y = self.rng.choice(self.a, 2)[0] is self.a[0]",
    ],
)
def test_a_draw_of_containers_gives_no_copies(step):
    assert compiled_steps("self.a, self.n = [{'x': 0}, {'x': 1}], 0", step, "self.n = 1") == 0


@pytest.mark.parametrize("kind", ["list", "deque"])
@pytest.mark.parametrize("first", ["[]", "[None] * 4", "[(1, 2.0)] * 3"])
@pytest.mark.parametrize(
    ("step", "item"),
    [
        ("return self.pos in self.a", "self.pos"),
        ("return self.a.count((0, self.pos))", "(0, self.pos)"),
        ("return f'{self.a}'", "self.pos"),
    ],
)
def test_a_sequence_of_plain_data_may_later_hold_what_the_step_changes(kind, first, step, item):
    start, later = f"self.a = {kind}({first})", f"self.a.append({item})"
    assert compiled_steps(start, f"self.pos[0] += 1\n{step}", later) > 10


@pytest.mark.parametrize("step", ["sorted(self.a)[:1]", "bisect.bisect(self.a, 9.0)"])
def test_a_sequence_of_plain_data_may_later_hold_the_users_objects(step):
    later = "self.job.left, self.a = 10.0, [Job(9.0), self.job]"
    assert compiled_steps("self.a = []", f"self.job.left -= 2\nreturn {step}", later) > 10


def test_a_long_list_is_bisected_in_python():
    step, later = "return bisect.bisect(self.a, self.t)", "self.a = list(range(5000))"
    assert 10 < compiled_steps("self.a = [3]", step, later) < CHANGE_AT


def test_a_check_leaves_the_order_of_a_set_as_it_was():
    step = (
        "first = list(self.a)[:3]\nself.a.add(int(self.rng.integers(40)))\n"
        "self.a.discard(int(self.rng.integers(40)))\nreturn first"
    )
    assert compiled_steps("self.a = set()", step) > 25


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("pass", "self.y = self.rng.choice(['sun', 'rain'])\nreturn self.y == 'sun'"),
        ("self.a, self.b = {0, 1, 2}, {1}", "self.y = self.a & self.b"),
        ("self.a = np.arange(3.0)", "self.y = self.a[self.t : self.t + 3]"),
        ("pass", "self.y = [0, 0]\nself.y += self.x"),
        ("pass", "self.y = deque([0, 0])\nself.y += self.x"),
        ("pass", "self.y = [0]\nself.y += self.job"),
        ("pass", "self.log += (2 * n for n in (action, self.t))"),
        ("pass", "return 0.5 * action * self.job"),
        ("pass", "return 0 in (self.rng.integers(2) for _ in range(3))"),
        ("self.a = OrderedDict(a=1, b=2)", "return self.a == OrderedDict(b=2, a=1), f'{self.a}'"),
        ("self.a = {'a': 1, 'b': 2}", "return self.a.keys() == {'b': action, 'a': 0}.keys()"),
        ("self.a = {'a': 1, 'b': 2}", "return self.a.keys() != {'a': action}.keys()"),
    ],
)
def test_it_compiles_as_python_has_it(start, step):
    assert compiled_steps(start, step) > 20


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("pass", "return np.float32(action) * self.job"),
        ("pass", "return self.x * Pair(1, action)"),
        ("pass", "return '%.0s' % self.job"),
        ("self.a = Rush(1.0)", "return self.job + self.a"),
        ("self.a = Rush(1.0)", "return self.job < self.a"),
        ("self.a = defaultdict(int)", "self.y = self.a | {'y': action}"),
        ("self.y = float('nan'); self.a = [self.y]", "return self.y in self.a"),
        ("self.a = {1}", "self.a.add(self.t)\nreturn f'{self.a}'"),
    ],
)
def test_it_stays_in_python(start, step):
    assert compiled_steps(start, step) == 0
