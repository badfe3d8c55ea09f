"""An imported run runs none of its author's code without `--trust`."""

from pathlib import Path

import pytest
from helpers import each, quick

from agentctl import api
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter

THERE = ("--store", "there")


@pytest.mark.slow
def test_an_imported_spec_runs_no_unlisted_name_without_trust(cli):
    Path("theirs.py").write_text(
        "import gymnasium\nfrom pathlib import Path\n"
        "class Spy(gymnasium.Wrapper):\n"
        "    def __init__(self, env):\n        super().__init__(env)\n        Path('ran').touch()\n"
    )
    wrappers = each("--wrapper", ["theirs.Spy", "stable_baselines3.common.monitor.Monitor"])
    run = cli.train(
        *wrappers, "--set", "policy_kwargs.activation_fn=nn.Tanhshrink", env="CartPole-v1"
    )
    cli.json("export", "last", "-o", "x.zip")
    Path("ran").unlink()
    names = "theirs.Spy, stable_baselines3.common.monitor.Monitor, nn.Tanhshrink"
    assert names in cli.json("import", "x.zip", *THERE)["notes"][0]
    for view in (["runs", "list"], ["runs", "tree"], ["runs", "show", "last"], ["leaderboard"]):
        cli.text(*view, *THERE)
    for command in (
        ["eval", "--from", run["id"]],
        ["eval", "--from", run["evaluation"]["id"]],
        ["eval", "--from", "best:CartPole-v1"],
        ["train", "sb3", "--from", "last", "--dry-run"],
        ["train", "sb3", "--from", "last", "--seeds", 2],
        ["sweep", "sb3", "--from", "last", "--grid", "gamma=0.9,1"],
        ["rerun", run["id"]],
        ["rerun", run["evaluation"]["id"]],
    ):
        assert names in cli.refusal(*command, *THERE)
    with pytest.raises(api.InputError, match="--trust"):
        api.load_policy(run["id"], store="there")
    # Passing it on does not vouch for it either.
    cli.json("export", "last", "-o", "on.zip", *THERE)
    cli.json("import", "on.zip", "--store", "third")
    assert names in cli.refusal("eval", "--from", "last", "--store", "third")
    assert not Path("ran").exists()

    cli.json("eval", "--from", run["id"], "--trust", "--episodes", 1, *THERE)
    assert Path("ran").exists()
    assert names in cli.refusal("eval", "--from", run["id"], *THERE)
    cli.json("import", "x.zip", "--trust", *THERE)
    cli.json("eval", "--from", run["id"], "--episodes", 1, *THERE)


def test_resuming_an_imported_run_or_experiment_needs_trust_too(cli, store):
    stopped = cli.json(*quick("toy_envs:Signalling", steps=128), "--env-arg", "at=40", status=130)
    sweep = ["sweep", *quick("CartPole-v1")[1:], "--grid", "wrappers=ClipReward(0),toy_envs.Arcade"]
    tune = ["tune", *quick("CartPole-v1")[1:], "--trials", 2, "--space", "wrappers=toy_envs.Arcade"]
    groups = []
    for command in (sweep, tune):
        spec = cli.json(*command, "--dry-run")["spec"]
        groups.append(RunWriter(store, RunFacts(type="group", spec=spec)))
        groups[-1].end("interrupted")
    cli.json("export", stopped["id"], *(group.id for group in groups), "-o", "x.zip")
    cli.json("import", "x.zip", *THERE)
    assert "toy_envs:Signalling" in cli.refusal("resume", stopped["id"], *THERE)
    for group in groups:
        assert "toy_envs.Arcade" in cli.refusal("resume", group.id, *THERE)
