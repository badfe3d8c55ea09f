"""NaN and infinity end a training in the same way on both engines."""

import shlex

import pytest
from helpers import each

SPIKING = "habit_envs:Spiking"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def ending(cli, algo, env_args, *flags, status=1):
    """The last line of the error and the steps taken, on which both engines have to agree."""
    endings = set()
    for engine in ("fast", "stock"):
        given = [*each("--env-arg", env_args.split()), *flags, "--engine", engine]
        run = cli.train(*given, env=SPIKING, algo=algo, episodes=0, status=status)
        assert bool(run["checkpoints"]) == (status == 0)
        endings.add(((run["error"] or "\n").splitlines()[-1], run["metrics"]["step_count"]))
    (only,) = endings
    return only


@pytest.mark.parametrize(
    ("algo", "env_args", "flags", "words", "steps"),
    [
        ("dqn", "value=inf", [], "paid a reward of inf", 22),
        ("ppo", "value=nan", [], "paid a reward of NaN", 22),
        ("ppo", "value=1e39", [], "paid a reward of inf", 22),
        ("a2c", "value=-inf", ["--connector", "scale_reward"], "paid a reward of -inf", 22),
        ("ppo", "what=observation value=nan", [], "an observation held", 22),
        ("ppo", "what=observation size=100", [], "an observation held", 22),
        ("ppo", "what=observation at=3", ["--n-envs", 3], "an observation held", 6),
        ("dqn", "what=observation at=10", [], "an observation held", 9),
        ("ppo", "what=observation at=10 truncates=true", [], "an observation held", 9),
    ],
)
def test_training_fails_at_that_step(cli, algo, env_args, flags, words, steps):
    message, step_count = ending(cli, algo, env_args, *flags)
    assert (words in message, step_count) == (True, steps)


def test_the_advice_on_an_infinite_reward_works(cli):
    advice = ending(cli, "dqn", "value=inf")[0].rstrip(".")
    flags = shlex.split(advice[advice.index("--") :])
    assert ending(cli, "dqn", "value=inf", *flags, status=0) == ("", 64)


@pytest.mark.parametrize(
    ("env_args", "flags"),
    [("value=inf", ["--connector", "clip_reward"]), ("what=observation value=nan at=10", [])],
)
def test_what_the_model_never_learns_from_does_no_harm(cli, env_args, flags):
    assert ending(cli, "ppo", env_args, *flags, status=0) == ("", 64)


def test_a_network_of_the_users_own_may_take_nan(cli):
    flags = ["--set", "policy_kwargs.features_extractor_class=habit_pieces.MissingAsZero"]
    run = cli.train(*flags, *each("--env-arg", ["what=observation", "value=nan"]), env=SPIKING)
    assert run["reward"] == 5


def test_a_divergence_has_the_same_words(cli):
    flags = ["--set", "learning_rate=1e30", "--steps", 128]
    message, _ = ending(cli, "ppo", "acts=vector at=0", *flags)
    assert "Lower the learning rate" in message


@pytest.mark.parametrize("acts", ["discrete", "vector"])
@pytest.mark.parametrize("value", ["nan", "inf"])
def test_an_evaluation_goes_on_with_a_note(cli, acts, value):
    run = cli.train(*each("--env-arg", [f"acts={acts}", "at=0"]), env=SPIKING, episodes=0)
    flags = [*each("--env-arg", ["what=observation", f"value={value}", "at=2"]), "--episodes", 1]
    for engine in ("fast", "stock"):
        scored = cli.json("eval", "--from", run["id"], *flags, "--engine", engine)
        assert scored["reward"] == 5
        assert "NaN or infinity" in scored["notes"][0]
