"""PettingZoo envs in env runners."""

import numpy as np
import pytest
from game_envs import NIM, RELAY, TUG, policy_weights
from helpers import quick, same_weights, stopping_at

from agentctl.agents.collectors.seats.replay import AgentReplay
from agentctl.agents.engines.fast.learners.ppo import Ppo
from agentctl.agents.jobs.runners.evaluation import SharedEpisodes

NOISY = "--env-arg noise=0.3 --connector normalize"


def train(cli, runners, flags="", **basics):
    basics = {"steps": 192, "episodes": 2, **basics}
    return cli.train("--n-envs", 3, "--env-runners", runners, *flags.split(), **basics)


@pytest.mark.process
@pytest.mark.parametrize(
    ("algo", "env", "flags"),
    [
        ("ppo", RELAY, f"{NOISY} --info runner_0.cost --eval-every 96"),
        ("dqn", NIM, "--past-opponents 0.5 --set n_steps=2"),
        ("sac", TUG, "--opponent random"),
    ],
)
def test_runners_give_the_weights_of_one_process(cli, algo, env, flags):
    alone, shared = (train(cli, count, flags, algo=algo, env=env) for count in (0, 2))
    assert same_weights(policy_weights(alone), policy_weights(shared))
    assert cli.episodes(alone) == cli.episodes(shared) != []
    assert cli.episodes(alone["evaluation"]) == cli.episodes(shared["evaluation"])
    assert alone["setting_id"] == shared["setting_id"]
    assert "timers/env_runner_waiting" in shared["metrics"]


@pytest.mark.process
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(cli):
    flags = f"{NOISY} --set n_steps=7"
    basics = {"env": "faulty_envs:GlobalRelay", "steps": 105, "episodes": 0}
    whole = train(cli, 2, flags, **basics)
    with stopping_at(60):
        stopped = train(cli, 2, flags, status=130, **basics)
    resumed = cli.json("resume", stopped["id"])
    assert same_weights(policy_weights(resumed), policy_weights(whole))
    assert cli.rewards(stopped) + cli.rewards(resumed) == cli.rewards(whole)


@pytest.mark.process
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_lost_runners_episode_is_cut_off_before_its_last_action(cli, monkeypatch, algo):
    pairs, add, learn = [], AgentReplay.add, Ppo.train

    def noting_add(self, transition, step, episode):
        if step.observation is not None:
            pairs.append((transition.observation[0] + transition.steps, step.observation[0]))
        add(self, transition, step, episode)

    def noting_update(self):
        table = self.networks.rollout
        pairs.extend((1, reward) for reward in table.rewards[self.rows])
        learn(self)

    monkeypatch.setattr(AgentReplay, "add", noting_add)
    monkeypatch.setattr(Ppo, "train", noting_update)
    flags = "--opponent none --env-arg faults='kill'" + " --set n_steps=3" * (algo == "dqn")
    run = train(cli, 3, flags, algo=algo, env="faulty_envs:CountingAlone", steps=96, episodes=0)
    assert "no rerun can repeat" in run["notes"][-1]
    assert {(each["reward"], each["length"]) for each in cli.episodes(run)} == {(10, 10)}
    assert np.equal(*np.transpose(pairs)).all()
    assert len(pairs) == 95 if algo == "ppo" else len(pairs) > 48


def test_an_overlap_is_refused(cli):
    assert "--overlap with an env with several" in cli.refusal(*quick(RELAY), "--overlap")


@pytest.mark.process
def test_runners_play_the_episodes_of_one_process_against_a_model(cli, monkeypatch):
    rival, own = (train(cli, 0, algo="maskable_ppo", env=NIM, steps=48, episodes=0) for _ in "ab")
    command = "eval", "--from", own["id"], "--opponent", rival["id"], "--stochastic"
    alone = cli.json(*command, "--episodes", 7)
    counts, play = [], SharedEpisodes._play
    monkeypatch.setattr(SharedEpisodes, "_play", lambda *a: counts.append(a[1]) or play(*a))
    shared = cli.json(*command, "--episodes", 7, "--env-runners", 2)
    assert cli.episodes(shared) == cli.episodes(alone)
    assert shared["protocol_id"] == alone["protocol_id"]
    assert counts == [2]


@pytest.mark.process
@pytest.mark.parametrize("env", ["faulty_envs:SeasonalRelay", "faulty_envs:GlobalRelay"])
def test_runners_play_the_episodes_of_one_process_in_a_game_that_remembers(cli, env):
    run = train(cli, 0, "--env-arg noise=0.3", env=env, steps=48, episodes=0)
    command = "eval", "--from", run["id"], "--episodes", 4
    assert cli.episodes(cli.json(*command, "--env-runners", 2)) == cli.episodes(cli.json(*command))
