"""An evaluation gives the episodes that one copy of the env plays in a row."""

import os
from pathlib import Path

import pytest
import stateful_envs
from fault_envs import OwnGenerator
from helpers import checkpoint_of, same_weights, sql, weights

from agentctl.agents.jobs.survey import survey
from agentctl.agents.specs.evaluation import EVALUATION_SEED, PERIODIC_EVALUATION_SEED
from agentctl.agents.specs.recipes import EnvRecipe

COUNTS = list(range(1, 21))


def by_hand(env, base=EVALUATION_SEED):
    rewards = []
    for seed in range(base, base + 20):
        env.reset(seed=seed)
        rewards.append(sum(env.step(0)[1] for _ in range(env.length)))
    return rewards


def baseline(cli, env, *flags):
    return cli.rewards(cli.json("eval", "--baseline", "random", "--env", env, *flags))


@pytest.mark.parametrize(
    ("env", "right"),
    [
        ("fault_envs:Days", list(range(20))),
        ("fault_envs:OwnGenerator", by_hand(OwnGenerator())),
        ("fault_envs:OnePerProcess", [100] * 20),
        ("stateful_envs:Levels", by_hand(stateful_envs.Levels())),
        ("stateful_envs:Forgets", by_hand(stateful_envs.Forgets())),
        ("stateful_envs:OnItsClass", COUNTS),
        ("stateful_envs:InADefault", COUNTS),
        ("stateful_envs:InAnIterator", COUNTS),
        ("stateful_envs:InAnObject", COUNTS),
        ("stateful_envs:InSlots", COUNTS),
        ("stateful_envs:InANamespace", COUNTS),
        ("stateful_envs:InALongQueue", COUNTS),
        ("stateful_envs:InAFile", [10] * 20),
    ],
)
def test_the_episodes_are_those_of_one_copy_each_time(cli, env, right):
    assert baseline(cli, env) == baseline(cli, env) == right


def test_a_wrapper_that_remembers_counts_too(cli):
    rewards = baseline(cli, "MountainCar-v0", "--wrapper", "stateful_envs.Counting")
    assert rewards == [-count for count in COUNTS]


def test_draws_from_a_global_generator_do_not_depend_on_the_width(cli):
    wide = baseline(cli, "stateful_envs:GlobalDraws")
    assert wide == baseline(cli, "stateful_envs:GlobalDraws", "--n-envs", 1)
    assert len(set(wide)) == 20


@pytest.mark.parametrize(("env", "copies"), [("Forgets", 21), ("Heavy", 1)])
def test_only_a_small_env_that_forgets_is_copied(cli, env, copies):
    stateful_envs.MADE.clear()
    baseline(cli, f"stateful_envs:{env}")
    # Planning makes one.
    assert len(stateful_envs.MADE) == 1 + copies


def test_periodic_and_final_evaluations_and_datasets_move_on_too(cli):
    run = cli.train("--eval-every", 32, env="fault_envs:Days", episodes=20)
    assert cli.rewards(run, "--periodic") == list(range(20)) * 2
    assert run["reward"] == 9.5
    assert cli.json("eval", "--from", "last", "--dataset", "days")["reward"] == 9.5
    assert cli.episodes(run, "--periodic")[0]["seed"] == PERIODIC_EVALUATION_SEED


@pytest.mark.process
def test_runners_share_the_episodes_only_of_an_env_that_forgets(cli):
    assert baseline(cli, "fault_envs:Days", "--env-runners", 2) == list(range(20))


def test_scores_from_fresh_copies_are_not_pooled_with_new_ones(cli, store):
    old = cli.json("eval", "--baseline", "random", "--env", "fault_envs:Days")
    assert old["spec"]["protocol"]["version"] == 2
    sql(store, "UPDATE run SET spec = json_remove(spec, '$.protocol.version'), protocol_id = 'old'")
    again = cli.json("rerun", old["id"])
    assert again["protocol_id"] == old["protocol_id"]
    well_known = cli.json("eval", "--baseline", "random", "--env", "CartPole-v1")
    assert "version" not in well_known["spec"]["protocol"]


@pytest.mark.process
@pytest.mark.parametrize("env", ["fault_envs:OnePerProcess", "stateful_envs:InC"])
def test_copies_that_would_share_a_simulator_train_in_processes(cli, env):
    run = cli.train("--n-envs", 2, env=env, steps=256, episodes=0)
    assert run["spec"]["subprocess"]
    lengths = {episode["length"] for episode in cli.episodes(run)}
    assert lengths == {100 if "PerProcess" in env else 10}


def test_copies_that_share_a_count_and_a_generator_stay_in_one_process(cli):
    assert not cli.train("--n-envs", 2, env="fault_envs:ModuleState")["spec"]["subprocess"]


@pytest.mark.parametrize(
    "env",
    [
        "fault_envs:ModuleState",
        "fault_envs:OnePerProcess",
        "stateful_envs:OnItsClass",
        pytest.param("stateful_envs:InC", marks=pytest.mark.process),
    ],
)
def test_evaluation_never_touches_training(cli, env):
    runs = [cli.train("--eval-every", every, env=env, steps=160) for every in (0, 32)]
    assert checkpoint_of(runs[1], "best")
    assert same_weights(*map(weights, runs))
    assert cli.rewards(runs[0]) == cli.rewards(runs[1])
    assert (
        runs[0]["reward"]
        == runs[1]["reward"]
        == cli.json("eval", "--from", "last", "--episodes", 2)["reward"]
    )


@pytest.mark.parametrize(
    ("env", "flags"),
    [
        ("fault_envs:ModuleState", []),
        ("fault_envs:OnePerProcess", ["--callback", "stateful_envs.Annealing"]),
        ("stateful_envs:InADefault", []),
        pytest.param(
            "fault_envs:ModuleState", ["--n-envs", 2, "--subprocess"], marks=pytest.mark.process
        ),
    ],
)
def test_a_resume_takes_the_variables_of_modules_along(cli, env, flags):
    flags = [*flags, "--wrapper", "resume_envs.Tripwire(at=[70])"]
    if "--subprocess" in flags:
        Path("pid").write_text(str(os.getpid()))
    stopped = cli.train(*flags, env=env, steps=320, status=130)
    resumed, unbroken = cli.json("resume", "last"), cli.train(*flags, env=env, steps=320)
    assert same_weights(weights(resumed), weights(unbroken))
    assert cli.rewards(stopped) + cli.rewards(resumed) == cli.rewards(unbroken)
    assert "Not " not in resumed["notes"][0]


def test_statistics_in_a_wrapper_are_refused_before_they_spoil_a_score(cli):
    refusal = cli.refusal("train", "sb3", "CartPole-v1", "--wrapper", "NormalizeObservation")
    assert "--connector normalize" in refusal


def test_a_resume_names_a_torch_hook_that_it_lacks(cli):
    flags = "--callback", "stateful_envs.HooksLate", "--wrapper", "resume_envs.Tripwire(at=[20])"
    cli.train(*flags, status=130)
    assert (
        "Not restored: the torch hooks of policy.value_net"
        in cli.json("resume", "last")["notes"][1]
    )


@pytest.mark.parametrize(
    "env",
    [
        *(
            f"fault_envs:{name}"
            for name in ("Days", "OwnGenerator", "OnePerProcess", "ModuleState")
        ),
        *(f"stateful_envs:{name}" for name in ("Levels", "OnItsClass", "InADefault", "InAFile")),
        *(f"stateful_envs:{name}" for name in ("InAnIterator", "InC", "InAList")),
    ],
)
def test_an_env_that_may_remember_gets_a_new_protocol(env):
    assert not survey(EnvRecipe(env)).recipe.forgets


@pytest.mark.usefixtures("project")
def test_one_that_is_sure_to_forget_keeps_its_old_scores(cli):
    run = cli.json("eval", "--baseline", "random", "--env", "maze:Maze")
    assert "version" not in run["spec"]["protocol"]


def test_an_env_that_raises_at_its_first_reset_fails_its_evaluation(cli):
    run = cli.train(env="stateful_envs:Picky", status=1)
    assert (run["evaluation"]["status"], run["status"]) == ("failed", "finished")


def test_a_rollout_that_is_given_up_leaves_no_mark_on_the_optimizer(cli, monkeypatch):
    monkeypatch.setattr("agentctl.agents.jobs.training_loop.STOP_GRACE_SECONDS", 0)
    flags = "--callback", "stateful_envs.Decays", "--wrapper", "resume_envs.Tripwire(at=[50])"
    stopped = cli.train(*flags, steps=128, status=130)
    assert checkpoint_of(stopped, "latest")["step"] == 32
    assert same_weights(weights(cli.json("resume", "last")), weights(cli.train(*flags, steps=128)))
