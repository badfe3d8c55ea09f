"""Jobs on a real two-node Ray cluster, whose nodes do not have the user's modules."""

import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from gated_runs import gated, held_workers, in_full, learn_runs
from helpers import SUPPORT, quick, same_weights, strict_json, weights
from loopback_cluster import LoopbackCluster, family_of, kill_family


def start_on(cluster, *arguments):
    driver = [sys.executable, "-m", "agentctl", *arguments, "--ray", cluster.address]
    return cluster.popen(*driver, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    out, err = process.communicate(timeout=150)
    assert process.returncode == 0, err
    return strict_json(out), err


@pytest.mark.process
def test_a_cluster_trains_the_users_env_and_outlives_one_of_its_nodes(cli, tmp_path):
    Path("far_away").mkdir()
    shutil.copy(SUPPORT / "toy_envs.py", "far_away/toys.py")
    Path("far_away/length.txt").write_text("7")
    Path("far_env.py").write_text(
        "from pathlib import Path\nfrom far_away import toys\n"
        "LENGTH = int(Path(toys.__file__).with_name('length.txt').read_text())\n"
        "class Far(toys.Gated):\n"
        "    def __init__(self, gate): super().__init__(gate, length=LENGTH)\n"
    )
    gate, command = gated(tmp_path, "--steps", 3200, "--checkpoint-every", 1000)
    command[2] = "far_env:Far"
    command += ["--eval-every", 1000, "--keep-checkpoints"]

    with LoopbackCluster() as cluster:
        start = partial(start_on, cluster)
        driver = start(*command, "--seeds", 3)
        workers = held_workers(gate, 2)
        assert len({*workers} & {*family_of(cluster.nodes[1])}) == 1
        kill_family(cluster.nodes[1])
        gate.unlink()
        group, said = finish(driver)
        runs = [in_full(cli, run) for run in learn_runs(cli)]
        child, _ = finish(
            start("train", "sb3", "--from", runs[0]["id"], "--steps", 32, "--seed", 5)
        )

    assert group["status"] == "finished" and "Starting it again" in said
    assert [(run["seed"], run["status"]) for run in runs] == [(s, "finished") for s in range(3)]
    assert len(cli.json("runs", "list")) == len(list(Path(".agentctl/runs").iterdir())) == 9
    (retried,) = [run for run in runs if run["notes"]]
    alone = cli.json(*command, "--seed", retried["seed"])
    assert same_weights(weights(retried), weights(alone))
    for name in ("best", "step-1024", "step-2016"):
        assert same_weights(weights(retried, name), weights(alone, name))
    assert cli.episodes(retried) == cli.episodes(alone)
    assert {episode["length"] for episode in cli.episodes(alone)} == {7}
    assert retried["reward"] == cli.json("eval", "--from", retried["id"], "--episodes", 2)["reward"]
    here = cli.json("train", "sb3", "--from", runs[0]["id"], "--steps", 32, "--seed", 5)
    assert same_weights(weights(child), weights(here))


def test_an_address_where_nothing_listens_is_refused_at_once(cli):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        assert "Cannot join" in cli.refusal("train", "sb3", "CartPole-v1", "--ray", address)


@pytest.mark.process
def test_env_runners_on_a_cluster_change_no_weight_and_outlive_a_node(cli, tmp_path):
    shutil.copy(SUPPORT / "toy_envs.py", "far_toys.py")
    gate, command = gated(tmp_path, "--n-envs", 2, "--env-runners", 2, "--steps", 3200)
    command[2] = "far_toys:Gated"
    plain = [*quick("CartPole-v1", steps=384, episodes=0), "--n-envs", 4, "--overlap"]
    replaying = [*quick("Pendulum-v1", "sac", steps=96, episodes=0), "--n-envs", 2]
    with LoopbackCluster() as cluster:
        spread, _ = finish(start_on(cluster, *plain, "--env-runners", 2))
        stepped, _ = finish(start_on(cluster, *replaying, "--env-runners", 2))
        driver = start_on(cluster, *command)
        runners = held_workers(gate, 2)
        assert len({*runners} & {*family_of(cluster.nodes[1])}) == 1
        kill_family(cluster.nodes[1])
        gate.unlink()
        run, said = finish(driver)
    assert same_weights(weights(spread), weights(cli.json(*plain)))
    assert same_weights(weights(stepped), weights(cli.json(*replaying, "--overlap")))
    assert (run["metrics"]["step_count"], run["evaluation"]["status"]) == (3200, "finished")
    assert run["metrics"]["fault_tolerance/num_remote_worker_restarts"] == 1
    assert "is gone" in said
