"""Whole generated envs step as in Python, also while Python changes what they rely on."""

import pytest
from generated_steps import fuzz
from twins import Difference

from agentctl.agents.envs.tracing import boxing
from agentctl.agents.envs.tracing.trace import Trace

STEPS = 60


def compiled_steps(seeds, folder):
    return sum(fuzz(seed, folder, STEPS).compiled_steps for seed in seeds)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_generated_envs_equal_pythons(first, tmp_path):
    assert compiled_steps(range(first, first + 10), tmp_path) > 10 * STEPS / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [(Trace, "undo", lambda self: None), (boxing, "_is_changed", lambda value: False)],
    ids=["tracing leaves traces", "writes are lost"],
)
def test_the_fuzzer_finds_a_fault(monkeypatch, tmp_path, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(Difference):
        compiled_steps(range(40), tmp_path)
