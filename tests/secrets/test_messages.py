"""A message that quotes a setting shows the placeholder of its secret, as a job's log is shared."""

import pytest
from helpers import quick

SECRET = "Zq7-wrapper"


@pytest.mark.parametrize(
    "flags",
    [
        ("--wrapper", f"secret_envs.Signed(password='{SECRET}', absent=1)"),
        ("--callback", f"secret_envs.Posting(password='{SECRET}', absent=1)"),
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


@pytest.mark.parametrize(
    "command", ["train sb3", "sweep sb3 --grid gamma=0.9,1", "tune sb3 --trials 1"]
)
@pytest.mark.parametrize("form", [(), ("--json",)])
def test_a_dry_run_shows_no_stored_secret(cli, command, form):
    run = cli.train("--wrapper", f"secret_envs.Signed(password='{SECRET}')")
    space = ["--space", "gamma=0.9,1"] if "tune" in command else []
    assert SECRET not in cli.text(*command.split(), *space, "--from", run["id"], "--dry-run", *form)


@pytest.mark.process
def test_a_winners_settings_name_the_variable_that_its_runs_do(cli):
    _, *training = quick("secret_envs:Exchange", episodes=1)
    flags = ["--env-arg", f"api_token={SECRET}", "--space", "gamma=0.9,1", "--trials", 1]
    winner = cli.json("tune", *training, *flags, "--seeds", 1, "--jobs", 1)["winner"]
    assert "'$AGENTCTL_SECRET_API_TOKEN'" in winner["spec"]["config"]
