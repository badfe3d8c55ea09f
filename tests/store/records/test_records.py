"""A run's records, and their identifiers."""

import json

import pytest
from helpers import DATA, wait_for

from agentctl import api
from agentctl.store.read.queries import get_run
from agentctl.store.records.bodies import find_record
from agentctl.store.records.hashes import agentos_hash
from agentctl.store.types import Checkpoint, RunFacts
from agentctl.store.write.writer import RunWriter


def record(cli, run):
    return cli.json("runs", "show", run if isinstance(run, str) else run["id"], "--record")


def test_the_hash_is_that_of_agentos():
    page = json.loads((DATA / "agentos-components.json").read_text())
    assert [agentos_hash(each["body"]) for each in page["results"]] == [
        each["identifier"] for each in page["results"]
    ]


def test_a_record_holds_settings_results_and_references(cli, store):
    group = cli.json("runs", "new", "study")
    run = cli.train("--outer", "study")
    own, scored = record(cli, run), record(cli, run["evaluation"])
    assert own["identifier"] == run["record_id"] == agentos_hash(own["body"])
    assert own["body"]["outer_run"] == f"spec:{record(cli, group)['identifier']}"
    assert own["body"]["model_input_run"] is None
    assert own["body"]["settings"]["agent"]["hyperparameters"]["n_steps"] == 32
    assert own["body"]["data"]["metrics"]["step_count"] == 64
    assert scored["body"]["model_input_run"] == f"spec:{own['identifier']}"
    opening = find_record(store, scored["body"]["outer_run"].removeprefix("spec:"))
    assert (opening["type"], opening["info"]["run_id"]) == ("Output", run["id"])
    assert "results" not in opening
    assert cli.json("runs", "show", f"spec:{own['identifier']}")["id"] == run["id"]


def test_names_tags_and_later_runs_leave_a_record_as_it_is(cli):
    with api.open_run("open") as group:
        run = cli.train("--name", "a", "--tag", "k=v", episodes=0)
        before = record(cli, run)
        assert "has not ended" in cli.refusal("runs", "show", group.id, "--record")
        group.log({"late": 1})
    cli.json("runs", "tag", run["id"], "k=w", "--name", "b")
    cli.json("runs", "tag", group.id, "--name", "closed")
    cli.json("eval", "--from", "b")
    assert record(cli, run) == before
    assert before["body"]["outer_run"] == f"spec:{record(cli, 'closed')['identifier']}"


def test_a_model_that_is_still_training_is_referred_to_by_its_opening(cli, store):
    parent = RunWriter(store, RunFacts(type="learn"))
    parent.add_checkpoint(Checkpoint("best", 1, parent.folder / "best-1", "hash", 1, 0), [])
    wait_for(lambda: get_run(store, parent.id).checkpoints)
    child = RunWriter(
        store, RunFacts(type="evaluate", model_input_run=parent.id, input_sha256="hash")
    )
    child.end("finished")
    before = record(cli, child.id)
    parent.end("finished")
    assert record(cli, child.id) == before
    assert find_record(store, before["body"]["model_input_run"][5:])["info"]["run_id"] == parent.id


@pytest.mark.parametrize("other", [[64, 64], [32, 64, 32], []])
def test_lists_that_agentos_takes_for_equal_give_other_identifiers(other):
    from agentctl.store.db.tables import RunRow
    from agentctl.store.records.bodies import seal_opening

    rows = [
        RunRow(id="0" * 32, type="learn", created_at=1.0, spec=spec)
        for spec in ({"net_arch": other}, {"net_arch": sorted(set(other))} if other else {})
    ]
    for row in rows:
        seal_opening(row)
    assert rows[0].opening_id != rows[1].opening_id
