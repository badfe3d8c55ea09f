"""What a hook in the list can see and do."""

import pytest
from helpers import checkpoint_of, folder_of, quick
from stable_baselines3 import PPO

from agentctl.agents.jobs import hooks, training_loop
from agentctl.agents.sb3.checkpoints import weights_digest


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


@pytest.mark.parametrize(("seconds", "expected"), [(1e9, [4, 28, 52]), (0, [*range(4, 65, 4)])])
def test_hooks_wait_for_the_end_of_a_period_or_for_the_clock(cli, monkeypatch, seconds, expected):
    steps = []

    class Spy(hooks.Hook):
        def periods(self, loop):
            return 0, 25

        def after_update(self, loop):
            steps.append(loop.step)

    monkeypatch.setattr(training_loop, "HOOKS", (Spy,))
    monkeypatch.setattr(training_loop, "MAX_SECONDS_BETWEEN_HOOKS", seconds)
    cli.train(algo="dqn")
    assert steps == expected


CARTPOLE = {"env": "CartPole-v1", "steps": 192}
WOBBLY = ["--eval-every", 32, "--set", "learning_rate=0.05"]


def evaluated(cli, run):
    return dict(cli.series(run)["evaluation/env_runners/episode_return_mean"])


@pytest.mark.slow
def test_stop_at_ends_the_run_at_the_first_evaluation_that_meets_it(cli):
    whole = cli.train(*WOBBLY, "--keep-checkpoints", **CARTPOLE)
    rewards = evaluated(cli, whole)
    step = min(rewards, key=rewards.get)
    assert 32 < step < 192
    run = cli.train(*WOBBLY, "--stop-at", f"mean_reward <= {rewards[step]}", **CARTPOLE)
    assert (run["status"], run["metrics"]["step_count"]) == ("finished", step)
    assert run["notes"][0].startswith(f"Training ended at step {step}: its evaluation met mean_r")
    assert run["evaluation"] and run["setting_id"] != whole["setting_id"]
    assert "whole rollout" not in cli.text("runs", "show", run["id"])
    kept = checkpoint_of(whole, f"step-{step}")
    assert checkpoint_of(run, "final")["weights_sha256"] == kept["weights_sha256"]


@pytest.mark.parametrize(
    ("text", "pick"), [("mean_reward:min", min), ("env_runners/episode_len_mean", max)]
)
def test_best_by_picks_the_best_checkpoint(cli, text, pick):
    run = cli.train(*WOBBLY, "--best-by", text, **CARTPOLE)
    rewards = evaluated(cli, run)
    assert checkpoint_of(run, "best")["step"] == pick(reversed(rewards), key=rewards.get)


def test_the_keys_of_info_can_be_named_and_one_that_is_absent_is_pointed_out(cli):
    flags = ["--eval-every", 32, "--info", "single", "--best-by", "success_rate"]
    run = cli.train(*flags, "--stop-at", "info/single<1", env="contrib_envs:Informative")
    assert run["metrics"]["step_count"] == 32
    assert "--best-by has no effect until evaluations have success_rate" in run["notes"][0]
    assert "info/single" in run["notes"][0]
    assert [saved["name"] for saved in run["checkpoints"]] == ["final"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stop-at", "mean_reward"], "such as 'mean_reward>=475', in quotes"),
        (["--stop-at", "mean_reward>=1e999"], "expected a condition"),
        (["--stop-at", "mean_rewrd>=1"], "Did you mean mean_reward?"),
        (["--stop-at", "mean_reward>=1", "--eval-every", 0], "this run has none"),
        (["--best-by", "info/cost:min"], "needs --info cost"),
        (["--best-by", "mean_reward:least"], "expected max or min"),
    ],
)
def test_a_key_that_cannot_appear_is_refused(cli, flags, message):
    assert message in cli.refusal(*quick(), "--eval-every", 32, *flags)


@pytest.mark.slow
def test_kept_checkpoints_hold_no_buffer_and_are_found_along_a_chain_and_in_bundles(cli):
    flags = ["--keep-checkpoints", "--eval-every", 32, "--env-arg", "at=40"]
    stopped = cli.train(*flags, env="toy_envs:Signalling", algo="dqn", steps=96, status=130)
    run = cli.json("resume", stopped["id"])
    names = {saved["name"] for saved in run["checkpoints"]}
    assert names == {"step-64", "step-96", "best", "final", "latest"}
    assert not (folder_of(run, "step-64") / "replay_buffer.npz").exists()
    assert cli.json("doctor")["healthy"]

    cli.text("export", run["id"], "-o", "kept.zip")
    cli.text("import", "kept.zip", "--store", "there")
    for step, owner in ((32, stopped), (64, run)):
        pick = ["--checkpoint", step, "--episodes", 1, "--store", "there", "--trust"]
        scored = cli.json("eval", "--from", run["id"], *pick)
        assert (scored["model_input_run"], scored["input_checkpoint"]) == (
            owner["id"],
            f"step-{step}",
        )


def test_each_checkpoint_has_the_model_of_its_own_step(cli):
    """One that follows another at the same step copies its model."""
    run = cli.train("--eval-every", 32, "--keep-checkpoints", steps=96)
    for saved in run["checkpoints"]:
        model = PPO.load(folder_of(run, saved["name"]) / "model.zip", device="cpu")
        assert model.num_timesteps == saved["step"]
        assert weights_digest(model.policy.state_dict()) == saved["weights_sha256"]
