"""A plain `resume` and a `--resume` line never go on with one training at once."""

import pytest
from helpers import quick

from agentctl.store.write.claims import Claim


@pytest.mark.slow
def test_a_plain_resume_keeps_off_a_name_that_is_claimed(cli, store):
    cli.run(*quick(), "--name", "job", "--resume", "--max-time", "0.001s")
    claim = Claim(store, lambda session: "name job")
    try:
        assert "Another process is going on with 'job'" in cli.refusal("resume", "job")
    finally:
        claim.release()
    assert cli.json("resume", "job")["status"] == "finished"
