"""`runs watch` follows a run of another process."""

import signal
from pathlib import Path

import pytest
from helpers import quick, strict_json, wait_for


def start_watched_training(cli, watchers):
    """A training that its env holds back, and watchers that have reported on it."""
    trainer = cli.start(*quick("contrib_envs:Gated", steps=128), "--eval-every", 0)
    wait_for(lambda: Path("waiting").exists())
    started = [cli.start("runs", "watch", "--json") for _ in range(watchers)]
    assert all("/128 steps" in each.stderr.readline() for each in started)
    return trainer, *started


@pytest.mark.process
def test_watch_follows_another_process_to_the_end_of_its_evaluation(cli):
    trainer, watcher, impatient = start_watched_training(cli, 2)
    impatient.send_signal(signal.SIGINT)
    assert "Traceback" not in impatient.communicate(timeout=30)[1]
    assert (impatient.returncode, trainer.poll()) == (130, None)

    Path("waiting").unlink()
    run = strict_json(watcher.communicate(timeout=60)[0])
    assert (run["status"], run["metrics"]["step_count"]) == ("finished", 128)
    assert (run["evaluation"]["status"], run["reward"]) == ("finished", 10)
    assert watcher.returncode == trainer.wait(30) == 0


@pytest.mark.process
def test_watch_ends_when_the_process_is_killed(cli):
    trainer, watcher = start_watched_training(cli, 1)
    trainer.kill()
    assert strict_json(watcher.communicate(timeout=30)[0])["status"] == "lost"
