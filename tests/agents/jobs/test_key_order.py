"""The same observations, declared in another order."""

import habit_envs
import pytest
from gymnasium import spaces

from agentctl.agents.connectors.base import Context
from agentctl.agents.connectors.observations import Flatten
from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.logger import MetricsLogger

CUE = "habit_envs:Cue"
SWAP = ("--env-arg", "swap=true")


@pytest.mark.parametrize(
    "flags", [[], ["--connector", "flatten"], ["--wrapper", "FlattenObservation"]]
)
def test_another_order_is_refused(cli, monkeypatch, flags):
    # As in a checkpoint that was imported or is older.
    monkeypatch.setattr(Flatten, "state", lambda self: {})
    run = cli.train(*flags, env=CUE)
    for command in (["eval"], ["train", "sb3"]):
        assert "order" in cli.refusal(*command, "--from", run["id"], *SWAP)
    same = cli.json("eval", "--from", run["id"], "--env-arg", "swap=false", "--episodes", 2)
    assert same["reward"] == run["reward"]


def test_an_order_that_never_reaches_the_model_is_no_obstacle(cli):
    run = cli.train("--connector", "frame_stack(2)", "--connector", "flatten", env=CUE)
    assert cli.json("eval", "--from", run["id"], *SWAP, "--episodes", 2)["reward"] == run["reward"]


def flattening(space):
    context = Context(space, spaces.Discrete(2), 1, 0.9, None, False, MetricsLogger())
    return Pipelines(["flatten"], context)


@pytest.mark.parametrize(
    ("declare", "named"),
    [
        (spaces.Dict, "a, b in that order, and here they are b, a"),
        (lambda pairs: spaces.Dict(arm=spaces.Dict(pairs)), "here they are arm.b, arm.a"),
        (lambda pairs: spaces.Tuple(dict(pairs).values()), r"are Discrete\[2\], Box\[2\]"),
    ],
)
def test_flatten_notices_an_env_whose_code_has_changed_the_order(declare, named):
    pairs = [("a", habit_envs.unit(2)), ("b", spaces.Discrete(2))]
    state = flattening(declare(pairs)).state()
    flattening(declare(pairs)).load_state(state)
    with pytest.raises(SpecError, match=named):
        flattening(declare(pairs[::-1])).load_state(state)
