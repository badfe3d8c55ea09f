"""Each job starts a module's open files, iterators and generators from their beginning."""

import importlib
import sys
from pathlib import Path

import pytest
from helpers import same_weights, weights

from agentctl import api
from agentctl.agents.user_code import scope

# The streams' files stay open, as they would in a user's module.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

ENV = """
import csv, enum, itertools
import gymnasium as gym

{module}

class Reads(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1), gym.spaces.Discrete(2)
    {on_class}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.low.copy(), {{}}

    def step(self, action):
        self.steps += 1
        return self.observation_space.low.copy(), float({reward}), self.steps == 4, False, {{}}

gym.register("Reads-v0", Reads)
"""
FILE = "F = open('numbers.txt')", "F.readline()"
LINES = "def lines():\n    yield -1\n    yield from open('numbers.txt')\n"
LAZY = """
F, IS_OPEN = None, False
def line():
    global F, IS_OPEN
    if not IS_OPEN:
        F, IS_OPEN = open('numbers.txt'), True
    return F.readline()
"""
SHARED = """
def counting(state):
    while True:
        yield state[0]
STATE = [-1]
G = counting(STATE)
def line():
    STATE[0] += 1
    return next(G)
"""
OWN_CLASS = (
    "Side = enum.Enum('Side', 'BUY')\nI = zip(itertools.count(), itertools.repeat(Side.BUY))"
)
KINDS = {
    "file": FILE,
    "method": ("READ = open('numbers.txt').readline", "READ()"),
    "csv": ("ROWS = csv.reader(open('numbers.txt'))", "next(ROWS)[0]"),
    "started generator": (f"{LINES}G = lines()\nnext(G)", "next(G)"),
    "in a dict": ("FEEDS = {'a': iter(range(999))}", "next(FEEDS['a'])"),
    "on the class": ("", "next(self.feed)", "feed = itertools.count()"),
    "imported": ("from stream_source import F\nG = map(int, F)", "next(G)"),
    "opened on first use": (LAZY, "line()"),
    "shares an object": (SHARED, "line()"),
    "of the module's classes": (OWN_CLASS, "(pair := next(I))[0] * (pair[1] is Side.BUY)"),
}


def returns(count):
    return [sum(range(4 * episode, 4 * episode + 4)) for episode in range(count)]


@pytest.fixture
def write(monkeypatch):
    monkeypatch.setattr(scope, "_loaded_sources", {})

    def write(module, reward, on_class=""):
        Path("numbers.txt").write_text("".join(f"{number}\n" for number in range(999)))
        Path("stream_source.py").write_text(FILE[0])
        Path("reads.py").write_text(ENV.format(module=module, reward=reward, on_class=on_class))
        monkeypatch.syspath_prepend(Path.cwd())

    yield write
    sys.modules["gymnasium"].registry.pop("Reads-v0", None)


@pytest.mark.parametrize("kind", KINDS)
def test_neither_planning_nor_an_earlier_command_uses_a_stream_up(cli, write, kind):
    write(*KINDS[kind])
    for _ in range(2):
        run = cli.json("eval", "--baseline", "random", "--env", "reads:Reads", "--episodes", 3)
        assert cli.rewards(run) == returns(3)


@pytest.mark.parametrize(
    "env", ["Reads-v0", pytest.param("reads:Reads", marks=pytest.mark.process)]
)
def test_a_training_and_each_of_its_evaluations_read_from_the_beginning(cli, write, env):
    write(*FILE)
    importlib.import_module("reads")
    run = cli.train("--n-envs", 1, "--eval-every", 32, env=env, steps=64, episodes=2)
    assert cli.rewards(run) == returns(16)
    assert cli.rewards(run, "--periodic") == returns(2) * 2
    assert run["reward"] == sum(returns(2)) / 2
    alone = cli.train("--n-envs", 1, env=env, steps=64, episodes=0)
    assert same_weights(weights(run), weights(alone))


@pytest.mark.process
def test_runners_do_not_each_read_the_same_lines(cli, write):
    write(*FILE)
    command = "eval", "--baseline", "random", "--env", "reads:Reads", "--episodes", 4
    assert cli.rewards(cli.json(*command, "--env-runners", 2)) == returns(4)


def test_a_stream_that_was_replaced_in_memory_is_kept(write):
    write("FEED = itertools.cycle([1])", "next(FEED)")
    module = importlib.import_module("reads")
    module.FEED = module.itertools.cycle([5])
    assert api.evaluate(baseline="random", env="reads:Reads", episodes=2).reward == 20


def test_a_module_that_cannot_run_again_is_refused(cli, write):
    write(f"{FILE[0]}\nopen('once', 'x').close()", FILE[1])
    refusal = cli.refusal("eval", "--baseline", "random", "--env", "reads:Reads")
    assert "Running the module again failed with FileExistsError" in refusal
