"""A run that is stopped and resumed ends as the unbroken run does, or says why not."""

import json
import os
from pathlib import Path

import pytest
from helpers import SUPPORT, checkpoint_of, each, folder_of, quick

from agentctl.agents.envs.state import journal
from agentctl.agents.jobs import checkpointer, training_loop

pytestmark = pytest.mark.slow

REPLAYED = "the envs, by a replay that gave the saved observations"
NEW_EPISODES = "Not restored: the episodes that were under way"
DROPPED = "policy_kwargs.features_extractor_class=network_cases.Dropped"
HER = [
    "replay_buffer_class=HerReplayBuffer",
    "replay_buffer_kwargs.copy_info_dict=True",
    "buffer_size=30",
]
ALL_CONNECTORS = [
    *("prev_action_reward", "time_feature", "frame_stack(3)", "normalize", "rescale_actions"),
    *("clip_actions", "count_curiosity(0.5)", "clip_reward(-5, 5)", "scale_reward"),
]


@pytest.fixture(autouse=True)
def giving_up_rollouts_at_once(monkeypatch):
    monkeypatch.setattr(training_loop, "STOP_GRACE_SECONDS", 0.0)
    monkeypatch.setattr(checkpointer, "MARK_COST_RATIO", 0)


def tripwire(*at, **more):
    arguments = ", ".join(f"{key}={value!r}" for key, value in {"at": list(at), **more}.items())
    return ["--wrapper", f"resume_envs.Tripwire({arguments})"]


def broken_and_unbroken(cli, *flags, stops=2, status=130, steps=96, episodes=0, **basics):
    """The runs of a chain, and the run that the same command gives once nothing trips."""
    command = [*quick(steps=steps, episodes=episodes, **basics), *flags]
    chain = [cli.json(*command, status=status)]
    for left in reversed(range(stops)):
        chain.append(cli.json("resume", chain[-1]["id"], status=status if left else 0))
    return chain, cli.json(*command)


def digest(run, name="final"):
    return checkpoint_of(run, name)["weights_sha256"]


def assert_same_end(chain, unbroken):
    assert digest(chain[-1]) == digest(unbroken), chain[-1]["notes"]
    for key in ("training_step_count", "training_episode_count"):
        assert chain[-1]["metrics"][key] == unbroken["metrics"][key]
    key = "env_runners/num_episodes_lifetime"
    assert chain[-1]["metrics"][key] == unbroken["metrics"][key]


@pytest.mark.parametrize(
    ("algo", "env", "engine", "settings", "flags"),
    [
        ("ppo", "CartPole-v1", "fast", ["learning_rate=lin_1e-3"], []),
        ("ppo", "Pendulum-v1", "stock", ["use_sde=True"], []),
        ("a2c", "Pendulum-v1", "fast", ["use_sde=True"], each("--connector", ALL_CONNECTORS)),
        ("ppo", "resume_envs:Pictures", "stock", [], []),
        ("a2c", "resume_envs:Pictures", "stock", [], ["--connector", "frame_stack(2)"]),
        (
            "dqn",
            "CartPole-v1",
            "fast",
            ["target_update_interval=1", "tau=0.5", "buffer_size=30"],
            [],
        ),
        ("dqn", "FrozenLake-v1", "stock", ["n_steps=3", "target_update_interval=3", "tau=0.5"], []),
        ("sac", "Pendulum-v1", "fast", ["train_freq=8"], each("--connector", ALL_CONNECTORS)),
        ("sac", "resume_envs:Reach", "stock", [*HER, "train_freq=12", "use_sde=True"], []),
        ("td3", "Pendulum-v1", "fast", ["noise_type=ornstein-uhlenbeck", "noise_std=0.5"], []),
        ("ddpg", "resume_envs:Reach", "stock", ["train_freq=[1, 'episode']"], []),
        ("recurrent_ppo", "CartPole-v1", "stock", ["n_epochs=1"], []),
        ("maskable_ppo", "contrib_envs:Strict", "stock", [], []),
        ("qrdqn", "CartPole-v1", "stock", ["target_update_interval=1", "tau=0.5"], []),
        ("a2c", "mixed_envs:Mixed", "stock", [], ["--connector", "prev_action_reward"]),
        ("recurrent_ppo", "contrib_envs:Strict", "stock", ["n_epochs=1"], []),
        ("dqn", "CartPole-v1", "stock", ["double_q=True", "policy_kwargs.dueling=True"], []),
        ("recurrent_ppo", "contrib_envs:Strict", "fast", ["n_epochs=1"], []),
        ("qrdqn", "resume_envs:Pictures", "fast", ["target_update_interval=1", "tau=0.5"], []),
        ("a2c", "network_cases:Shown", "fast", [DROPPED], []),
        ("crossq", "Pendulum-v1", "fast", ["train_freq=8"], []),
    ],
)
def test_a_run_that_is_stopped_twice_has_the_unbroken_runs_weights(
    cli, algo, env, engine, settings, flags
):
    n_envs = 1 if "episode" in str(settings) else 2
    limit = ["--env-arg", "max_episode_steps=17", "--n-envs", n_envs, "--engine", engine]
    flags = [*flags, *limit, *each("--set", settings), *tripwire(6, 43)]
    steps = 128 if "ppo" in algo else 96
    chain, unbroken = broken_and_unbroken(cli, *flags, algo=algo, env=env, steps=steps)
    assert_same_end(chain, unbroken)
    for resumed in chain[1:]:
        (note,) = resumed["notes"]
        assert note.startswith("Restored: the random generators") and REPLAYED in note
        assert "Not checked" not in note


@pytest.mark.parametrize(
    ("env", "flags", "said"),
    [
        ("Walk", [], REPLAYED),
        ("Walk", ["--wrapper", "toy_envs.Arcade"], REPLAYED),
        ("Walk", ["--wrapper", "NormalizeReward"], REPLAYED),
        ("OwnGenerator", [], "Not checked: OwnGenerator.simulator"),
        ("Telling", [], REPLAYED),
        ("Adaptor", [], "No replay could confirm the envs"),
        ("GlobalWalk", [], "No replay could confirm the envs"),
        pytest.param(
            "GlobalWalk",
            ["--subprocess", "--n-envs", 2, "--steps", 192],
            "No replay could confirm",
            marks=pytest.mark.process,
        ),
    ],
)
def test_envs_come_back_wherever_they_keep_their_state(cli, env, flags, said):
    Path("pid").write_text(str(os.getpid()))
    stops = [70] if "--subprocess" in flags else [40, 70]
    chain, unbroken = broken_and_unbroken(
        cli, *flags, *tripwire(*stops), env=f"resume_envs:{env}", stops=len(stops)
    )
    assert_same_end(chain, unbroken)
    assert said in chain[-1]["notes"][0]


def test_the_table_env_comes_back(cli):
    rows = [f"{'abc'[row % 3]},{'xy'[row % 5 > 1]},{row % 7}" for row in range(200)]
    Path("rows.csv").write_text("\n".join(["kind,side,size", *rows]))
    flags = ["--env-arg", "table=rows.csv", *tripwire(40), "--n-envs", 1]
    chain, unbroken = broken_and_unbroken(
        cli, *flags, env="agentctl/TableSummary-v0", algo="maskable_ppo", stops=1, steps=64
    )
    assert_same_end(chain, unbroken)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ("Sealed", "went another way, and Sealed.draws cannot be saved without state()"),
        ("Forgetful", "Forgetful.state() could not be saved: KeyError"),
    ],
)
def test_an_env_that_cannot_come_back_starts_new_episodes_and_the_run_says_so(cli, env, said):
    flags = tripwire(40, 100)
    chain, unbroken = broken_and_unbroken(cli, *flags, env=f"resume_envs:{env}", steps=160)
    (note,) = chain[1]["notes"]
    assert note.startswith(NEW_EPISODES) and said in note and "weights can differ" in note
    assert "An earlier resume was not exact" in chain[2]["notes"][0]
    assert digest(chain[-1]) != digest(unbroken)


def test_an_endless_episode_is_not_kept_action_by_action(cli, monkeypatch):
    monkeypatch.setattr(journal, "MAX_STEPS", 20)
    chain, unbroken = broken_and_unbroken(cli, *tripwire(40, 70), env="Pendulum-v1")
    assert digest(chain[-1]) == digest(unbroken)
    assert "No replay could confirm" in chain[-1]["notes"][0]
    saved = json.loads((folder_of(chain[0], "latest") / "resume.json").read_text())
    assert saved["training"]["envs"][0]["actions"] is None


def test_a_failure_in_a_rollout_saves_the_rollouts_start(cli):
    flags = [*tripwire(40, 70, how="raise"), "--connector", "normalize"]
    assert_same_end(*broken_and_unbroken(cli, *flags, env="CartPole-v1", status=1))


def test_without_a_mark_a_stop_waits_for_the_rollout_and_a_failure_says_so(cli, monkeypatch):
    monkeypatch.setattr(checkpointer, "MARK_COST_RATIO", 1e30)
    monkeypatch.setattr(checkpointer, "FREE_MARK_SECONDS", 0)
    monkeypatch.setattr(checkpointer, "FREE_ENV_SAVES", 0)
    chain, unbroken = broken_and_unbroken(cli, *tripwire(40), env="CartPole-v1", stops=1)
    assert_same_end(chain, unbroken)
    assert checkpoint_of(chain[0], "latest")["step"] == 64

    flags = tripwire(41, how="raise")
    (_, resumed), _ = broken_and_unbroken(cli, *flags, env="CartPole-v1", stops=1, status=1)
    assert f"{NEW_EPISODES} (the run ended in the middle of a rollout)" in resumed["notes"][0]


def test_a_failed_run_whose_env_was_rewritten_starts_new_episodes(cli):
    source = (SUPPORT / "resume_envs.py").read_text()
    Path("mine.py").write_text(source)
    failed = cli.train(*tripwire(40, how="raise"), env="mine:Walk", steps=96, status=1)
    # A number has become a list, so that the saved one would break the env.
    rewritten = source.replace("self.episodes = 0", "self.episodes = [0]")
    rewritten = rewritten.replace("self.episodes += 1", "self.episodes[0] += 1")
    Path("mine.py").write_text(rewritten.replace("+ self.episodes]", "+ self.episodes[0]]"))
    resumed = cli.json("resume", failed["id"])
    assert f"{NEW_EPISODES} (the env's code has changed)" in resumed["notes"][0]


@pytest.mark.process
def test_a_killed_run_counts_no_episode_twice(cli):
    flags = [*tripwire(150, how="SIGKILL"), "--env-arg", "sleep=0.01", "--checkpoint-every", 64]
    command = [*quick(env="toy_envs:Graded", steps=160, episodes=0), *flags]
    assert cli.start(*command).wait(60) == -9
    lost = cli.json("runs", "show", "last")
    resumed, unbroken = cli.json("resume", lost["id"]), cli.json(*command)
    assert_same_end([lost, resumed], unbroken)
    assert cli.episodes(resumed, "--chain") == cli.episodes(unbroken)


def test_the_best_and_a_cut_evaluation_go_on_along_the_chain(cli):
    flags = [*tripwire(5, in_evaluation=True), *tripwire(100, 200), "--eval-every", 32]
    flags += ["--set", "learning_rate=0.05"]
    chain, unbroken = broken_and_unbroken(
        cli, *flags, env="CartPole-v1", steps=256, episodes=2, stops=3
    )
    assert_same_end(chain, unbroken)
    assert cli.episodes(chain[0], "--periodic") == []
    for flags in ([], ["--periodic"]):
        assert cli.episodes(chain[-1], "--chain", *flags) == cli.episodes(unbroken, *flags)
    evaluations = [reward for run in chain for reward in cli.rewards(run, "--periodic")]
    assert evaluations == cli.rewards(unbroken, "--periodic")

    best, expected = checkpoint_of(chain[-1], "best"), checkpoint_of(unbroken, "best")
    assert best["step"] < checkpoint_of(chain[-2], "latest")["step"]
    for key in ("step", "weights_sha256", "training_step_count", "training_episode_count"):
        assert best[key] == expected[key]
    scores = [
        cli.json("eval", "--from", run["id"], "--checkpoint", "best", "--episodes", 2)["reward"]
        for run in (chain[-1], unbroken)
    ]
    assert scores[0] == scores[1]
    assert cli.json("doctor")["healthy"]


def test_a_subclass_goes_on_with_the_modules_that_it_saves(cli):
    flags = ["--algo", "own_logic.DecayingPPO", "--set", "decay=0.9", *tripwire(6, 43)]
    chain, unbroken = broken_and_unbroken(cli, *flags, env="CartPole-v1", steps=128)
    assert_same_end(chain, unbroken)
    assert "Not " not in chain[-1]["notes"][0]


def test_a_grey_image_comes_back_in_the_layout_that_torch_rounded_by(cli):
    flags = [*each("--set", ["n_steps=64", "batch_size=32"]), "--threads", 1, *tripwire(70)]
    basics = {"env": "resume_envs:Pictures", "steps": 192, "stops": 1}
    assert_same_end(*broken_and_unbroken(cli, *flags, **basics))
