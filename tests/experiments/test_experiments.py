"""Seeds and sweeps on real worker processes."""

import os
import signal
from pathlib import Path

import pytest
from gated_runs import gated, held_workers, in_full, is_gone, learn_runs, unseeded
from helpers import same_weights, wait_for, weights


@pytest.mark.process
def test_seeds_run_in_a_group_on_reused_workers_with_the_weights_of_a_lone_run(cli):
    command = unseeded(env="CartPole-v1")
    group = cli.json(*command, "--seeds", "0-3,7", "--jobs", 2, "--name", "five", "--tag", "a=b")
    assert (group["type"], group["status"], group["tags"]) == ("group", "finished", {"a": "b"})
    runs = [in_full(cli, run) for run in learn_runs(cli)]
    assert [run["seed"] for run in runs] == [0, 1, 2, 3, 7]
    assert {(run["outer_run"], run["status"]) for run in runs} == {(group["id"], "finished")}
    assert {run["provenance"]["threads"] for run in runs} == {1}
    pids = {run["provenance"]["worker_pid"] for run in runs}
    assert len(pids) <= 2 and all(map(is_gone, pids))
    assert cli.json("runs", "show", "last")["id"] == group["id"]

    alone = cli.json(*command, "--seed", 7)
    assert same_weights(weights(alone), weights(runs[-1]))
    assert cli.episodes(alone) == cli.episodes(runs[-1])
    assert cli.episodes(alone["evaluation"]) == cli.episodes(runs[-1]["evaluation"])
    assert cli.series(alone).keys() == cli.series(runs[-1]).keys()
    assert "nothing to resume" in cli.refusal("resume", "five")


@pytest.mark.process
def test_a_wide_network_gets_one_thread_in_a_pool(cli):
    command = [
        "train",
        "sb3",
        "Pendulum-v1",
        "--algo",
        "sac",
        "--preset",
        "none",
        "--steps",
        "110",
        "--eval-episodes",
        "0",
    ]
    cli.json(*command, "--seeds", "3,")
    (pooled,) = learn_runs(cli)
    alone = cli.json(*command, "--seed", 3, "--threads", 1)
    assert same_weights(weights(alone), weights(in_full(cli, pooled)))


@pytest.mark.process
def test_a_sweep_has_a_group_per_setting_and_reads_well(cli):
    grid = ["--grid", "env_args.pay=1,2", "--grid", "policy_kwargs.net_arch=[4],[4,4]"]
    outcome = cli.run(*unseeded("sweep"), *grid, "--seeds", 2, "--name", "grid")
    assert outcome.status == 0, outcome.err
    assert "[8/8]" in outcome.err
    assert "ppo, pay=2, net_arch=[4,4]" in outcome.out

    (root,) = cli.json("runs", "tree")
    assert [each["name"] for each in root["children"]] == [
        f"env_args.pay={pay} policy_kwargs.net_arch={arch}"
        for pay in (1, 2)
        for arch in ("[4]", "[4,4]")
    ]
    for setting, reward in zip(root["children"], (10, 10, 20, 20), strict=True):
        assert (setting["type"], setting["status"]) == ("group", "finished")
        seeds = sorted((run["seed"], run["reward"]) for run in setting["children"])
        assert seeds == [(0, reward), (1, reward)]

    compared = cli.json("compare", "grid")
    assert {row["run"] for row in compared["rows"]} == {each["id"] for each in root["children"]}
    assert sorted(row["table"] for row in compared["rows"]) == [1, 1, 2, 2]
    folded = cli.text("runs", "tree")
    assert "8 learn runs" in folded and "8 finished" in folded and "evaluate" not in folded
    assert cli.text("runs", "tree", "--all").count("evaluate") == 8
    assert cli.text("runs", "tree", "grid").count("evaluate") == 8
    assert [curve["n"] for curve in cli.json("runs", "plot", "grid")] == [2] * 4
    assert "95% interval" in cli.text("runs", "show", "grid")


def test_a_sweep_in_the_config_file_is_below_flags_and_above_the_other_tables(cli):
    Path("agentctl.toml").write_text(
        "[train]\nsteps = 10\nn_envs = 3\n"
        '[sweep.rates]\nenv = "CartPole-v1"\nseeds = [4, 9]\nsteps = 20\neval_episodes = 5\n'
        '[sweep.rates.grid]\nlearning_rate = [3e-4, "lin_1e-3"]\n'
        "policy_kwargs.net_arch = [[8], [8, 8]]\n"
        'connectors = [[], ["normalize", "frame_stack(2)"]]\n'
    )
    spec = cli.json("sweep", "sb3", "--use", "rates", "--eval-episodes", 7, "--dry-run")["spec"]
    base = spec["base"]
    assert (spec["seeds"], len(spec["settings"])) == ([4, 9], 8)
    assert (base["steps"], base["agent"]["n_envs"], base["eval_episodes"]) == (20, 3, 7)
    changes = {path[-1]: value for path, value in spec["settings"][-1]["changes"]}
    assert (changes["learning_rate"], changes["net_arch"]) == ("lin_0.001", [8, 8])
    assert len(changes["connectors"]) == 2
    assert "8 settings with 2 seeds: 16 runs" in cli.text(
        "sweep", "sb3", "--use", "rates", "--dry-run"
    )
    assert "sweep.rates" in cli.refusal("sweep", "sb3", "--use", "rate")
    assert cli.json("runs", "list") == []


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("3", [0, 1, 2]), ("5,1", [5, 1]), ("2-4", [2, 3, 4]), ("2..3,9", [2, 3, 9]), ("[7]", [7])],
)
def test_seeds_are_a_count_a_list_or_a_range(cli, text, seeds):
    assert cli.json(*unseeded(), "--seeds", text, "--dry-run")["spec"]["seeds"] == seeds


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid learning_rat=1,2", "Did you mean learning_rate"),
        ("--grid gamma=", "no values"),
        ("--grid gamma=0.9,,1", "an empty value"),
        ("--grid gamma", "expected KEY=VALUE"),
        ("--grid gamma=0.9,7", "With gamma=7"),
        ("--grid algo=ppo,sac", "With algo=sac"),
        ("--grid n_envs=2,1 --grid n_steps=4,1", "With n_envs=1 n_steps=1"),
        ("--grid gamma=0.9,0.90", "the same setting"),
        ("--grid gamma=0.9 --grid set.gamma=1", "varied twice"),
        ("--grid gamma=0.9,1 --set gamma=0.5", "both fixed"),
        ("--grid seed=1,2", "--seeds"),
        ("--grid gamma=0.9,1 --seeds 60000", "120,000 runs"),
        ("--grid gamma=1 --seeds 0", "--seeds"),
        ("--grid gamma=1 --seeds 4-2", "backwards"),
        ("--grid gamma=1 --seeds 1,1", "twice"),
        ("--grid gamma=1 --seeds 0-4000000000", "at most"),
        ("--grid gamma=1 --seeds 2 --seed 1", "one of --seed and --seeds"),
        ("--grid gamma=1 --jobs 0", "--jobs"),
        ("--grid gamma=1 --ray local", "HOST:PORT"),
        ("", "--grid"),
    ],
)
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_a_bad_grid_is_refused_before_any_run(cli, flags, message):
    assert message in cli.refusal("sweep", "sb3", "CartPole-v1", *flags.split())


@pytest.mark.process
def test_a_failing_setting_costs_only_its_own_runs(cli):
    outcome = cli.run(*unseeded("sweep"), "--grid", "env_args.fail_at=40,None", "--jobs", 1)
    assert outcome.status == 1
    assert "1 run did not finish" in outcome.err and "the simulator [broke]" in outcome.err
    (root,) = cli.json("runs", "tree")
    assert root["status"] == "failed"
    statuses = [(each["status"], each["children"][0]["status"]) for each in root["children"]]
    assert statuses == [("failed", "failed"), ("finished", "finished")]


@pytest.mark.process
def test_a_killed_worker_costs_one_run_and_resume_does_only_that(cli, tmp_path):
    gate, command = gated(tmp_path, "--seeds", 2, "--jobs", 1)
    process = cli.start(*command)
    os.kill(*held_workers(gate, 1), signal.SIGKILL)
    gate.unlink()
    _, err = process.communicate(timeout=90)
    assert process.returncode == 1 and "signal 9" in err
    lost, finished = learn_runs(cli)
    assert (lost["status"], finished["status"]) == ("lost", "finished")
    assert cli.json("compare", "last")["left_out"] == [{"run": lost["id"], "reason": "lost"}]

    group = cli.json("resume", "last")
    assert (group["id"], group["status"]) == (lost["outer_run"], "finished")
    assert [(run["seed"], run["status"]) for run in learn_runs(cli)] == [
        (0, "lost"),
        (0, "finished"),
        (1, "finished"),
    ]
    assert cli.json("compare", group["id"])["rows"][0]["n"] == 2


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "sigkill"])
@pytest.mark.process
def test_stopping_the_driver_leaves_true_statuses_no_process_and_a_sweep_to_resume(
    cli, tmp_path, how
):
    gate, command = gated(tmp_path, "--grid", "gamma=0.5,0.9", "--seeds", 2, "--jobs", 2)
    process = cli.start("sweep", *command[1:])
    workers = held_workers(gate, 2)
    wait_for(lambda: all(in_full(cli, run)["checkpoints"] for run in learn_runs(cli)))
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.send_signal(getattr(signal, how.upper()))
    _, err = process.communicate(timeout=60)
    assert process.returncode == {"ctrl-c": 130, "sigterm": 143, "sigkill": -9}[how]
    assert "Traceback" not in err
    wait_for(lambda: all(map(is_gone, workers)), seconds=30)
    runs = cli.json("runs", "list")
    assert len(runs) == 4
    assert {run["status"] for run in runs} == {"lost" if how == "sigkill" else "interrupted"}

    gate.unlink()
    group = cli.json("resume", "last")
    groups = cli.json("runs", "list", "--type", "group")
    assert [each["status"] for each in groups] == ["finished"] * 3
    done = learn_runs(cli, "--status", "finished")
    assert [run["metrics"]["training_step_count"] for run in done] == [960] * 4
    assert sum(bool(run["model_input_run"]) for run in done) == 2
    assert [row["n"] for row in cli.json("compare", group["id"])["rows"]] == [2, 2]


@pytest.mark.process
def test_resume_scores_a_finished_training_without_repeating_it(cli):
    # Training takes 64 steps of one env, and the evaluation 70.
    flags = ["--env-arg", "fail_at=65", "--eval-n-envs", 1, "--seeds", 1]
    group = cli.json(*unseeded(episodes=7), *flags, status=1)
    cli.json("resume", group["id"], status=1)
    assert [run["status"] for run in learn_runs(cli)] == ["finished"]
    assert [run["status"] for run in cli.json("runs", "list", "--type", "evaluate")] == [
        "failed"
    ] * 2


@pytest.mark.process
def test_seeds_can_start_from_a_model(cli):
    parent = cli.train()
    cli.json("train", "sb3", "--from", parent["id"], "--seeds", "1,2", "--jobs", 1)
    _, *children = learn_runs(cli)
    assert [run["model_input_run"] for run in children] == [parent["id"]] * 2
    assert [run["metrics"]["training_step_count"] for run in children] == [128] * 2
