"""Deleting, tagging and renaming runs."""

from helpers import folder_of

from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter


def test_deleting_is_refused_with_dependants_and_a_cascade_can_be_previewed(cli):
    group = cli.json("runs", "new", "study")
    inside = cli.train("--outer", "study")
    fork = cli.json("train", "sb3", "--from", inside["id"], "--eval-episodes", 0)
    other = cli.train("--name", "other")
    assert inside["id"][:8] in cli.refusal("runs", "rm", "study")
    assert fork["id"][:8] in cli.refusal("runs", "rm", inside["id"])

    doomed = [group["id"], inside["id"], inside["evaluation"]["id"], fork["id"]]
    assert cli.json("runs", "rm", "study", "--cascade", "--dry-run") == {"would_delete": doomed}
    assert folder_of(inside).exists()
    assert cli.json("runs", "rm", "study", "--cascade") == {"deleted": doomed}
    assert not folder_of(inside).exists()
    cli.json("runs", "rm", other["evaluation"]["id"])
    (left,) = cli.json("runs", "list")
    assert (left["name"], left["evaluation"], left["reward"]) == ("other", None, None)
    assert len(cli.episodes(left)) == 6


def test_a_running_run_cannot_be_deleted(cli, store):
    writer = RunWriter(store, RunFacts(type="learn"))
    assert "Still running" in cli.refusal("runs", "rm", writer.id)
    writer.end("finished")


def test_tags_and_names_can_change(cli):
    cli.json("runs", "new", "old", "--tag", "a=1", "--tag", "b=2")
    run = cli.json("runs", "tag", "old", "a=3", "c=", "--remove", "b", "--name", "new")
    assert (run["name"], run["tags"]) == ("new", {"a": "3", "c": ""})
    assert "no tag 'zz'" in cli.refusal("runs", "tag", "new", "d=4", "--remove", "zz")
    assert cli.json("runs", "tag", "new", "--name", "")["name"] is None
