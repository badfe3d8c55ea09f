"""A model can be deleted between planning a run and recording it."""

import pytest

from agentctl.runs import execution
from agentctl.store.write.edits import delete_runs


@pytest.mark.parametrize("command", [["train", "sb3"], ["eval"]], ids=["train", "eval"])
@pytest.mark.parametrize("stage", ["build_job", "record"])
def test_the_error_says_that_it_was_deleted(cli, store, monkeypatch, command, stage):
    parent, carry_on = cli.train(episodes=0), getattr(execution, stage)

    def delete_first(*arguments, **options):
        delete_runs(store, [parent["id"]], cascade=False)
        return carry_on(*arguments, **options)

    monkeypatch.setattr(execution, stage, delete_first)
    error = cli.json(*command, "--from", parent["id"], status=2)["error"]
    assert error == f"Run {parent['id'][:8]} was deleted while its model was being loaded."
    assert cli.ids() == set()
