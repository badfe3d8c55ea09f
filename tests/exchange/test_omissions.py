"""A transfer says what it has left out."""

from pathlib import Path

import pytest

from agentctl.store.types import Parts

TOKEN, THERE = "open-sesame", ("--store", "there")


def notes(cli, *command):
    return " ".join(cli.json(*command)["notes"])


@pytest.mark.slow
def test_weights_labels_and_names_that_are_taken(cli, serve):
    run = cli.train("--name", "first", "--tag", "stage=draft", episodes=0)["id"]
    for store in "lab", "there":
        cli.json("runs", "new", "first", "--store", store)
    url = serve("lab", TOKEN)
    publish = "publish", run, "--to", url, "--token", TOKEN
    pull = "pull", run, "--from", url, *THERE

    sent, pulled = notes(cli, *publish, "--no-weights"), notes(cli, *pull)
    assert "named 'first' already" in sent and "Left out: the weights" in sent
    assert "named 'first' already" in pulled and f"the weights of {run[:8]}" in pulled
    assert f"the weights of {run[:8]}" in notes(cli, *pull)
    assert notes(cli, *publish) == notes(cli, *pull) == ""

    cli.json("runs", "tag", run, "stage=final", "--name", "best")
    left_out = f"Left out of run {run[:8]}: the name 'best' and changes to its tags (stage)."
    assert left_out in notes(cli, *publish)
    cli.json("export", run, "-o", "run.zip", "--no-weights", "--no-code")
    assert left_out in notes(cli, "import", "run.zip", *THERE)
    assert "the source files of" in notes(cli, "import", "run.zip", "--store", "new")
    cli.json("runs", "tag", run, "seen=yes", *THERE)
    assert "changes to its tags (seen)" in notes(cli, *pull)


@pytest.mark.slow
def test_the_state_follows_once_both_the_sender_and_the_server_ask(cli, serve):
    stopped = cli.train("--wrapper", "resume_envs.Tripwire([20])", status=130)["id"]
    guarded, passing_on = serve("lab", TOKEN), serve("lab", parts=Parts(state=True))
    publish = "publish", stopped, "--to", guarded, "--token", TOKEN
    assert "--with-state" in notes(cli, *publish)
    assert not list(Path("lab").rglob("resume.json"))
    assert cli.json(*publish, "--with-state")["updated"] == [stopped]
    for url, count in (guarded, 0), (passing_on, 1):
        cli.json("pull", stopped, "--from", url, *THERE)
        assert len(list(Path("there").rglob("resume.json"))) == count


def test_an_envs_input_files_are_named_unless_they_go_along(cli):
    Path("prices.csv").write_text("3")
    command = "eval", "--baseline", "random", "--episodes", 1, "--env", "fault_envs:Shop"
    cli.json(*command)
    assert "input files stay behind: prices.csv." in notes(cli, "export", "last", "-o", "run.zip")
    Path("agentctl.toml").write_text('[code]\ninclude = ["prices.csv"]\n')
    cli.json(*command)
    sent = cli.json("export", "last", "-o", "run.zip")
    assert "prices.csv" in sent["code"] and not sent["notes"]
