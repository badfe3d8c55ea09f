"""Searches with real Optuna, on an env whose best setting is known."""

import os
import signal
from pathlib import Path

import optuna
import pytest
from gated_runs import gated, held_workers, in_full, learn_runs, unseeded
from helpers import TOY, wait_for

from agentctl.agents.specs.algorithms import TRAINABLE
from agentctl.experiments.study import make_sampler


def trials_of(cli):
    runs = [in_full(cli, run) for run in learn_runs(cli)]
    return [run for run in runs if "trial" in run["provenance"]]


@pytest.mark.process
def test_a_search_prunes_and_retrains_its_winner_on_fresh_seeds_and_episodes(cli):
    command = unseeded("tune", steps=640)
    space = ["--space", "env_args.pay=uniform(0,10)", "--space", "gamma=0.5,0.9"]
    flags = ["--trials", 12, "--seed", 1, "--seeds", 2, "--jobs", 1, "--eval-every", 64]
    printed = cli.text(*command, *space, *flags, "--env-arg", "sleep=0.0003", "--name", "pay")
    trials = trials_of(cli)
    assert len(trials) == 12
    pruned = [run for run in trials if run["status"] == "interrupted"]
    assert pruned and all("Pruned" in run["notes"][0] for run in pruned)
    assert all(run["metrics"]["step_count"] < 640 for run in pruned)
    assert all(run["provenance"]["trial"] >= 5 for run in pruned)

    best = max((run for run in trials if run["reward"]), key=lambda run: run["reward"])
    winners = [in_full(cli, run) for run in learn_runs(cli)[:2]]
    assert [run["seed"] for run in winners] == [0, 1]
    assert {run["setting_id"] for run in winners} == {best["setting_id"]}
    episodes = [{e["seed"] for e in cli.episodes(run["evaluation"])} for run in (best, winners[0])]
    episodes.append({each["seed"] for each in cli.episodes(best, "--periodic")})
    assert len(set.union(*episodes)) == 6
    assert cli.json("runs", "show", "pay-winner")["id"] == winners[0]["outer_run"]
    assert cli.text("leaderboard").count("(for tuning)") == len(trials) - len(pruned)
    (row,) = cli.json("compare", "last")["rows"]
    assert row["evaluations"] == [run["evaluation"]["id"] for run in winners]

    Path("agentctl.toml").write_text(printed[printed.index("[env.") : printed.rindex("next")])
    again = cli.json("train", "sb3", TOY, "--eval-episodes", 0)
    assert again["setting_id"] == best["setting_id"]


@pytest.mark.process
def test_a_stopped_search_resumes_with_the_trials_that_it_has(cli, tmp_path):
    gate, command = gated(tmp_path, "--space", "gamma=uniform(0.5,1)", "--trials", 3, "--seeds", 1)
    gate.unlink()
    process = cli.start("tune", *command[1:], "--jobs", 1, "--env-arg", "sleep=0.0003")
    wait_for(lambda: any(run["reward"] is not None for run in learn_runs(cli)))
    gate.touch()
    held_workers(gate, 1)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    gate.unlink()

    group = cli.json("resume", "last")
    assert (group["status"], group["winner"]["status"]) == ("finished", "finished")
    trials = trials_of(cli)
    assert sorted(run["status"] for run in trials) == ["finished"] * 3 + ["interrupted"]
    assert len({run["setting_id"] for run in trials}) == 4


@pytest.mark.parametrize("algo", TRAINABLE)
@pytest.mark.slow
def test_every_algorithm_has_a_valid_space_which_leaves_out_what_flags_fix(cli, algo):
    env = "toy_envs:AllLegal" if algo == "maskable_ppo" else "CartPole-v1"
    env = "Pendulum-v1" if algo in ("sac", "tqc", "td3", "ddpg", "crossq") else env
    flags = ["--algo", algo, "--trials", 5, "--set", "gamma=0.9", "--dry-run"]
    space = cli.json("tune", "sb3", env, *flags)["spec"]["space"]
    assert "learning_rate" in space and "gamma" not in space


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--trials"),
        ("--trials 0", "--trials"),
        ("--trials 3 --space gama=0.9,1", "Did you mean gamma"),
        ("--trials 3 --space gamma=uniform(0.5,2)", "With gamma=2"),
        ("--trials 3 --space gamma=uniform(1,0.5)", "uniform(LOW, HIGH)"),
        ("--trials 3 --space n_epochs=int(1,2.5)", "int(LOW, HIGH)"),
        ("--trials 3 --space ent_coef=log(0,1)", "above 0"),
        ("--trials 3 --space algo=ppo,a2c", "sweep"),
        ("--trials 3 --eval-episodes 0", "evaluation"),
    ],
)
def test_a_bad_search_is_refused_before_any_run(cli, flags, message):
    assert message in cli.refusal("tune", "sb3", "CartPole-v1", *flags.split())


@pytest.mark.filterwarnings("error")
def test_a_seed_draws_the_same_trials_on_every_version_of_optuna():
    def score(trial):
        rate, size = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("n", 1, 99)
        return rate + abs(size - 30) / 50 + trial.suggest_categorical("kind", [0, 1, 2])

    study = optuna.create_study(sampler=make_sampler(1))
    study.optimize(score, n_trials=12)
    sizes = [trial.params["n"] for trial in study.trials]
    assert sizes == [72, 19, 68, 42, 96, 22, 46, 6, 43, 87, 78, 45]
