"""A name that another run has is pointed out before a run starts."""

import pytest
from helpers import quick

from agentctl import api

TAKEN = "The name 'first' is taken by"


def test_a_name_that_is_taken_is_said_first(cli):
    first = cli.run(*quick(), "--name", "first", "--resume")
    again = cli.run(*quick(), "--name", "first", "--resume")
    assert (first.status, again.status) == (0, 0) and TAKEN not in first.err + again.err
    assert TAKEN not in cli.run("runs", "tag", "first", "--name", "first").err
    assert cli.run(*quick(), "--name", "first", "--dry-run").err.startswith(f"warning: {TAKEN}")
    group = cli.json("runs", "new", "second")
    assert TAKEN in cli.run("runs", "tag", group["id"], "--name", "first").err
    with pytest.warns(UserWarning, match=TAKEN), api.open_run("first"):
        pass
