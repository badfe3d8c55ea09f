"""What agentctl's own processes leave out of torch and SB3 is there for whoever needs it."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import json_of, quick

from agentctl.agents.user_code.deferred import RELEASES

DEFERRED = """
import sys
from agentctl.agents.user_code.deferred import defer_slow_imports
defer_slow_imports()
import stable_baselines3, torch
"""
SLOW = "torch._meta_registrations", "torch.export", "torch._dynamo", "tensorboard", "cv2"
# Every module, and where each class and function in those that hold a stand-in comes from.
DESCRIBE = """
from stable_baselines3.common import env_util, logger, utils
names = [name for name in sys.modules if name.startswith(("torch.", "stable_baselines3."))]
for holder in (torch, torch.compiler, env_util, logger, utils):
    kept = {key: value for key, value in vars(holder).items() if key != "__loader__"}
    names += [f"{key} {getattr(value, '__module__', '')}" for key, value in kept.items()]
print(*sorted(names), sep="\\n")
"""


def python(code: str) -> str:
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_installed_releases_are_known():
    """Otherwise every start is slower. Compare the new release's imports with `_PARTS`."""
    assert all(metadata.version(name).startswith(known) for name, known in RELEASES.items())


@pytest.mark.process
def test_a_fast_run_needs_none_of_it_and_a_stock_run_gets_it(tmp_path):
    python(f"""{DEFERRED}
from agentctl.cli.main import main
train = ["train", "sb3", "CartPole-v1", "--steps", "256", "--store", {str(tmp_path)!r}]
assert main(train) == 0
assert not sys.modules.keys() & {SLOW}
assert main([*train, "--engine", "stock"]) == 0
assert "torch._meta_registrations" in sys.modules
""")


@pytest.mark.process
def test_code_of_the_users_finds_both_libraries_whole():
    own = "from agentctl.agents.user_code.imports import import_module; import_module('this_one')"
    completed = python(f"{DEFERRED}\nsys.modules['this_one'] = sys\n{own}{DESCRIBE}")
    whole = python(f"import sys, stable_baselines3, torch{DESCRIBE}")
    assert sorted(set(completed.splitlines()) ^ set(whole.splitlines())) == []


@pytest.mark.process
def test_the_libraries_reach_what_was_left_out(tmp_path):
    python(f"""{DEFERRED}
assert torch.broadcast_shapes((2, 1), (3,)) == (2, 3)
assert torch.export.export
logger = stable_baselines3.common.logger.configure({str(tmp_path)!r}, ["tensorboard"])
logger.record("loss", 1.0)
logger.dump()
logger.close()
""")
    assert list(tmp_path.glob("events.*"))


@pytest.mark.process
def test_a_file_that_the_users_module_left_open_is_flushed_at_exit(cli):
    Path("logging_env.py").write_text("""
import gymnasium, toy_envs
log = open("steps.txt", "w")
class Logging(toy_envs.Toy):
    def step(self, action):
        log.write("step\\n")
        return super().step(action)
gymnasium.register("Logging-v0", Logging)
""")
    json_of(cli.start_cold(*quick("logging_env:Logging-v0", episodes=0), "--json"))
    assert len(Path("steps.txt").read_text().splitlines()) == 64
