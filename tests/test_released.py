"""What each released version wrote has to open, whole, and to go on working."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from released import RELEASED, seen


def holds(now, then):
    """Later versions may add keys, but not drop or change any."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("source", ["store", "bundle"])
@pytest.mark.parametrize("version", sorted(each.name for each in RELEASED.iterdir()))
def test_it_opens_whole_and_goes_on(cli, version, source):
    with tarfile.open(RELEASED / version / "project.tar.gz") as archive:
        archive.extractall(filter="data")
    if source == "bundle":
        shutil.rmtree("store")
        cli.json("import", "bundle.zip")
    now, then = seen(), json.loads(Path("expected.json").read_text())
    assert len(then) > 50
    assert [text for text in then if not holds(now[text], then[text])] == []
    assert cli.json("doctor")["healthy"]

    for name in ("parent", "child"):
        run, scored = cli.json("runs", "show", name), cli.json("eval", "--from", name)
        assert cli.rewards(scored) == cli.rewards(run["evaluation"])
        assert scored["protocol_id"] == run["evaluation"]["protocol_id"]
    resumed = cli.json("resume", "stopped")
    assert resumed["metrics"]["training_step_count"] == 128
    assert "replay buffer" not in resumed["notes"][0]
    fresh = cli.json("train", "sb3", "CartPole-v1")
    assert fresh["setting_id"] == cli.json("runs", "show", "parent")["setting_id"]
