"""A message that quotes a setting shows the placeholder of its secret, as a job's log is shared."""

import pytest
from helpers import quick

SECRET = "Zq7-wrapper"


@pytest.mark.parametrize(
    "flags",
    [
        ("--wrapper", f"secret_envs.Signed(password='{SECRET}', absent=1)"),
        ("--env-call", f"close(password='{SECRET}')"),
        ("--env-arg", f"pay=fn(math.sqrt(password='{SECRET}'))"),
    ],
)
def test_a_call_that_fails_is_quoted_without_its_secret(cli, flags):
    refusal = cli.refusal(*quick(), *flags)
    assert "$AGENTCTL_SECRET_" in refusal and SECRET not in refusal


def test_a_wrapper_that_a_flag_drops_is_named_without_its_secret(cli):
    run = cli.train("--wrapper", f"secret_envs.Signed(password='{SECRET}')")
    said = cli.run("eval", "--from", run["id"], "--wrapper", "none").err
    assert "drops secret_envs.Signed(password='$AGENTCTL_SECRET_SIGNED_PASSWORD')" in said
