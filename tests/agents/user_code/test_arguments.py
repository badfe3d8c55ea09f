"""Arguments that text cannot spell, such as tables and arrays, reach envs and wrappers."""

import pytest
from secret_envs import Signed

from agentctl.agents.specs.literals import parse_call
from agentctl.agents.user_code.arguments import with_secrets_named

BASELINE = "eval", "--baseline", "random", "--episodes", 1, "--env"


def test_a_calls_result_is_the_argument(cli):
    run = cli.train("--env-arg", "df=fn(array_envs.load('train'))", env="array_envs:Table")
    other = cli.json("eval", "--from", run["id"], "--env-arg", "df=fn(array_envs.load('test'))")
    assert (run["reward"], other["reward"]) == (3, 5)
    assert run["environment_id"] != other["environment_id"]


@pytest.mark.parametrize(
    "call",
    [
        "Annotated([1, 0.5])",
        "Annotated(weight=[1, 0.5], names=[1])",
        "Unannotated(fn(numpy.array([1, 0.5])))",
    ],
)
def test_a_wrapper_gets_the_array_that_it_wants(cli, call):
    run = cli.json(*BASELINE, "fault_envs:Plain", "--wrapper", f"array_envs.{call}")
    assert run["status"] == "finished"


def test_where_that_cannot_be_known_the_message_says_how_to_give_one(cli):
    wrapper = "array_envs.Unannotated([1, 0.5])"
    assert "fn(numpy.array(" in cli.refusal(*BASELINE, "fault_envs:Plain", "--wrapper", wrapper)


def test_a_secret_that_is_given_by_position_gets_its_name():
    assert str(with_secrets_named(Signed, parse_call("S('pw', 3)"), 1)) == (
        "S(password='pw', retries=3)"
    )
    assert str(with_secrets_named(Signed, parse_call("S(None, 3)"), 1)) == "S(None, 3)"
