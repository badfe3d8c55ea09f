"""`runs rm` with filters, and the sizes of runs."""

import os
import pty

import pytest
from helpers import folder_of

from agentctl import api


def ids(cli, *flags):
    return [run["id"] for run in cli.json("runs", "list", *flags)]


def test_a_training_takes_its_own_evaluations_along_and_no_other(cli):
    run = cli.train("--test-env-arg", "pay=2", "--eval-every", 32)
    later = cli.json("eval", "--from", run["id"], "--episodes", 1)
    assert later["id"][:8] in cli.refusal("runs", "rm", run["id"])
    cli.json("runs", "rm", later["id"])
    assert len(cli.json("runs", "rm", run["id"])["deleted"]) == 3
    assert ids(cli) == []


def test_filters_show_what_would_go_and_delete_only_once_confirmed(cli):
    kept, doomed = cli.train(), cli.train("--tag", "try=1")
    both = [doomed["id"], doomed["evaluation"]["id"]]
    assert cli.json("runs", "rm", "--tag", "try=1", "--dry-run") == {"would_delete": both}
    asked = cli.run("runs", "rm", "--tag", "try=1")
    assert (asked.status, "Add --yes" in asked.err) == (2, True)
    assert "Would delete 2 runs, with " in asked.out
    assert "No run matches" in cli.text("runs", "rm", "--where", "reward>99", "--yes")
    for flags in ([], ["--env", ""], ["--tag", "try=1", kept["id"]]):
        cli.refusal("runs", "rm", *flags, "--yes")
    assert len(ids(cli)) == 4
    assert cli.json("runs", "rm", "--tag", "try=1", "--yes") == {"deleted": both}
    assert ids(cli, "--type", "learn") == [kept["id"]]


@pytest.mark.process
def test_a_terminal_is_asked(cli):
    cli.train(episodes=0)
    for answer, left in [(b"\n", 1), (b"y\n", 0)]:
        screen, terminal = pty.openpty()
        process = cli.start_cold("runs", "rm", "--type", "learn", stdin=terminal, stdout=terminal)
        os.write(screen, answer)
        assert process.wait() == 0
        os.close(terminal)
        os.close(screen)
        assert len(ids(cli)) == left


def test_sizes_are_those_on_disk_and_a_group_has_its_runs(cli):
    group = cli.json("runs", "new", "study")
    small = cli.train("--outer", "study", "--eval-every", 32, "--keep-checkpoints")
    large = cli.train("--outer", "study", "--set", "policy_kwargs=dict(net_arch=[256])", algo="dqn")
    rows = cli.json("runs", "list", "--sort", "size")
    sizes = {row["id"]: row["columns"]["size"] for row in rows}
    for run in (small, large):
        files = [path.stat() for path in folder_of(run).parent.rglob("*") if path.is_file()]
        on_disk = sum({file.st_ino: file.st_size for file in files}.values())
        assert sizes[run["id"]] == pytest.approx(on_disk, rel=0.02)
    assert list(sizes.values()) == sorted(sizes.values(), reverse=True)
    assert sizes[group["id"]] == sizes[small["id"]] + sizes[large["id"]]
    assert [run.id for run in api.list_runs(sort="size", limit=2)] == list(sizes)[:2]
    assert " kB" in cli.text("runs", "list", "--columns", "size")

    for buffer in folder_of(large).parent.rglob("replay_buffer*"):
        sizes[large["id"]] -= buffer.stat().st_size
        buffer.unlink()
    (row,) = cli.json("runs", "list", "--algo", "dqn", "--type", "learn", "--columns", "size")
    assert row["columns"]["size"] == sizes[large["id"]]
