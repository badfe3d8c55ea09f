"""A stranger's bytes reach an emulator's native code only with `--trust`."""

import signal

import pytest
from ale_py.env import AtariEnv
from datasets_by_hand import offline, write_dataset
from helpers import each, stopping_at

from agentctl.store.write.writer import RunWriter

THERE = ("--store", "there")
# Only from the second episode on does a resume need the emulator's state.
SMALL_GAME = each("--env-arg", ["obs_type=ram", "max_episode_steps=10"])


@pytest.mark.slow
def test_the_saved_state_of_an_emulator_needs_trust(cli, monkeypatch):
    log, loaded = RunWriter.add_metrics, []

    def log_and_stop(*arguments):
        log(*arguments)
        signal.raise_signal(signal.SIGINT)

    flags = *SMALL_GAME, "--eval-episodes", 0, "--engine", "stock"
    with monkeypatch.context() as patch:
        patch.setattr(RunWriter, "add_metrics", log_and_stop)
        stopped = cli.train(*flags, env="ALE/Pong-v5", steps=96, status=130)["id"]
    restore = AtariEnv.restore_state
    monkeypatch.setattr(AtariEnv, "restore_state", lambda *given: loaded.append(restore(*given)))

    cli.json("export", stopped, "-o", "bare.zip")
    cli.json("import", "bare.zip", "--store", "bare")
    assert cli.json("resume", stopped, "--store", "bare")["status"] == "finished"
    cli.json("export", stopped, "-o", "whole.zip", "--with-state")
    cli.json("import", "whole.zip", *THERE)
    assert "the saved state of its emulator" in cli.refusal("resume", stopped, *THERE)
    cli.json("train", "sb3", "--from", stopped, "--steps", 32, *THERE)
    assert not loaded

    resumed = cli.json("resume", stopped, "--trust", *THERE)
    assert loaded
    assert "the saved state of its emulator" in cli.refusal("rerun", resumed["id"], *THERE)


def test_a_run_without_an_env_has_no_emulator(cli):
    with stopping_at(10):
        stopped = cli.json(*offline(write_dataset("a")), "--eval-every", 5, status=130)["id"]
    cli.json("export", stopped, "-o", "whole.zip", "--with-state")
    cli.json("import", "whole.zip", *THERE)
    assert cli.json("resume", stopped, *THERE)["status"] == "finished"
