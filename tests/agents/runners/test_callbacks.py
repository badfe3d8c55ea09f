"""Callbacks on env runners see a true model, and their changes take effect."""

import pytest
import torch
from helpers import quick, same_weights, weights

# It samples as runners do, in the command's own process.
AS_RUNNERS = ["--connector", "normalize(clip=1e-9)", "--normalize-every", "rollout"]


def train(cli, step, change, *flags, **basics):
    callback = ["--callback", f"meddling.at({step!r}, {change!r})"]
    basics = {"env": "CartPole-v1", "steps": 96, "episodes": 0, **basics}
    return cli.train(*callback, *flags, **basics)


@pytest.mark.parametrize(
    "change",
    [
        "scale_data",
        "save_and_load",
        "clear_the_optimizer",
        "add_a_bonus",
        "raise_the_entropy_bonus",
    ],
)
def test_a_change_between_rollouts_does_what_it_does_under_sb3(cli, change):
    ours = train(cli, "end", change, *AS_RUNNERS)
    theirs = train(cli, "end", change, *AS_RUNNERS[:2], "--engine", "stock")
    torch.testing.assert_close(weights(ours), weights(theirs), atol=1e-5, rtol=0)


def test_a_change_at_a_step_does_what_it_does_without_runners(cli):
    ours = train(cli, 40, "halve_a_moment", "--overlap", "--set", "gradient_steps=2", algo="dqn")
    untouched = train(
        cli, 0, "halve_a_moment", "--overlap", "--set", "gradient_steps=2", algo="dqn"
    )
    alone = cli.train(
        "--overlap", "--set", "gradient_steps=2", env="CartPole-v1", steps=96, algo="dqn"
    )
    assert same_weights(weights(untouched), weights(alone))
    assert not same_weights(weights(ours), weights(alone))


def test_a_resume_goes_on_with_what_a_callback_has_changed(cli):
    command = [*quick("CartPole-v1", steps=128, episodes=0), *AS_RUNNERS]
    command += ["--callback", "meddling.at('end', 'raise_the_entropy_bonus')"]
    command += ["--callback", "meddling.at('end', 'scale_data')"]
    command += ["--wrapper", "resume_envs.Tripwire([40])"]
    cli.json(*command, status=130)
    assert same_weights(weights(cli.json("resume", "last")), weights(cli.json(*command)))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ("freeze", AS_RUNNERS, "does not cover frozen weights, unless they are so from the start"),
        ("hook_a_layer", AS_RUNNERS, "does not cover a network with hooks"),
        ("new_discount", AS_RUNNERS, "cannot follow a change of gamma"),
        ("add_a_bonus", ["--overlap"], "has learnt from a rollout before a callback can edit it"),
    ],
)
def test_what_kernels_cannot_follow_is_not_ignored(cli, change, flags, message):
    error = train(cli, "end", change, *flags, status=1)["error"]
    assert f"SB3's code cannot take over from the fast engine, which {message}." in error
