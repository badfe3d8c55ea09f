"""What a hook in the list can see and do."""

import pytest
from helpers import checkpoint_of

from agentctl.agents.jobs import hooks, training_loop


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_hook_is_called_around_each_update_and_sees_the_last_evaluation(cli, monkeypatch, engine):
    calls = []

    class Spy(hooks.Hook):
        def before_rollout(self, loop):
            calls.append(loop.step)

        def after_update(self, loop):
            last = loop.last_evaluation
            calls.append((loop.step, last and last.step, loop.new_evaluation is not None))

    monkeypatch.setattr(training_loop, "HOOKS", (*hooks.HOOKS, Spy))
    run = cli.train("--eval-every", 64, "--engine", engine, steps=96)
    assert calls == [0, (32, None, False), 32, (64, 64, True), 64, (96, 64, False)]
    assert checkpoint_of(run, "best")["step"] == 64
