"""Opponents: who plays whom, what is scored, and how a run keeps hold of them."""

import re

import httpx
import pytest
from game_envs import NIM, RELAY
from helpers import checkpoint_of, folder_of, quick, sql, stopping_at, wait_for

from agentctl import api
from agentctl.agents.collectors.seats.matches import Match
from agentctl.agents.jobs import hooks

GAME = {"env": NIM, "algo": "maskable_ppo"}


@pytest.mark.slow
def test_random_play_at_tic_tac_toe_has_its_known_rates(cli):
    run = cli.json(
        "eval", "--baseline", "random", "--env", "classic/tictactoe-v3", "--episodes", 2000
    )
    exact = {"player_1": (0.585, 0.127, 0.288), "player_2": (0.288, 0.127, 0.585)}
    for seat, rates in exact.items():
        found = [run["metrics"][f"{result}_rate/{seat}"] for result in ("win", "draw", "loss")]
        assert found == pytest.approx(rates, abs=0.04)


def test_a_game_whose_rewards_cancel_is_scored_against_random_from_both_seats(cli):
    run = cli.train("--eval-every", 32, "--best-by", "win_rate", episodes=10, **GAME)
    scored, episodes = run["evaluation"], cli.episodes(run["evaluation"])
    assert [episode["seat"] for episode in episodes] == ["first", "second"] * 5
    assert all(episode["reward"] == episode["agents"][episode["seat"]] for episode in episodes)
    wins = [episode["reward"] == 1 for episode in episodes]
    assert 0 < sum(wins) < 10
    assert scored["metrics"]["win_rate"] == sum(wins) / 10
    assert scored["metrics"]["loss_rate/second"] == wins[1::2].count(False) / 5
    assert scored["metrics"]["draw_rate"] == 0
    curve = dict(cli.series(run)["evaluation/win_rate"])
    assert curve[checkpoint_of(run, "best")["step"]] == max(curve.values())
    assert set(cli.rewards(run)) == {0}
    assert (
        cli.json("eval", "--from", run["id"], "--episodes", 10)["protocol_id"]
        == scored["protocol_id"]
    )
    assert "as second" in cli.text("runs", "show", run["id"])
    assert "seat,agents/first,agents/second" in cli.text("runs", "episodes", scored["id"], "--csv")


def test_none_turns_that_off_also_for_later_runs_and_partners_never_have_it(cli):
    run = cli.train("--opponent", "none", **GAME)
    child = cli.json("train", "sb3", "--from", run["id"])
    for scored in (run["evaluation"], child["evaluation"], cli.json("eval", "--from", run["id"])):
        assert (scored["reward"], "win_rate" in scored["metrics"]) == (0, False)
        assert "rewards cancel" in scored["notes"][0]
    assert cli.train(env=RELAY)["reward"] == 214


def test_a_pattern_fixes_its_agents_and_the_reward_is_the_others(cli):
    run = cli.train("--opponent", "runner_*=random", env=RELAY)
    assert (run["reward"], set(cli.rewards(run))) == (200, {200})
    assert "runner" not in " ".join(key for key in run["metrics"] if key.startswith("learners"))
    refusal = cli.refusal("eval", "--from", run["id"], "--opponent", "none")
    assert "no policy for the agent runner_0, only for late" in refusal
    # Without a pattern, the two teams take turns.
    assert cli.rewards(cli.train("--opponent", "random", env=RELAY))[:4] == [14, 200, 14, 200]


def test_against_a_model_actions_are_sampled_and_the_protocol_pins_its_weights(cli):
    a, b, _ = (cli.train("--name", name, "--seed", ord(name), **GAME) for name in "abc")
    first = cli.json("eval", "--from", "a", "--opponent", "b")
    assert not first["spec"]["protocol"]["deterministic"]
    pinned = {
        "role": "opponent",
        "sha256": checkpoint_of(b, "final")["sha256"],
        "source_run": b["id"],
    }
    assert first["inputs"] == [pinned]
    same = cli.json("eval", "--from", "c", "--opponent", f"{b['id']}@final")
    other = cli.json("eval", "--from", "a", "--opponent", "c")
    assert first["protocol_id"] == same["protocol_id"] != other["protocol_id"]
    assert cli.json("rerun", first["id"])["rerun"]["same_rewards"]
    alone = cli.json("eval", "--from", "a", "--opponent", "b", "--seed", 1_000_007, "--episodes", 1)
    assert cli.episodes(alone)[0]["agents"] == cli.episodes(first)[7]["agents"]
    assert f"against {b['id'][:8]}@final" in cli.text("runs", "tree", a["id"])
    assert first["id"][:8] in cli.refusal("runs", "rm", "b")


def test_past_opponents_are_earlier_weights_in_either_seat(cli, monkeypatch):
    met, reset = [], Match.reset

    def spy(self, players, seed):
        met.append({agent: player for agent, player in players.items() if player.policy is None})
        reset(self, players, seed)

    monkeypatch.setattr(Match, "reset", spy)
    run = cli.train("--past-opponents", 0.5, "--opponent", "none", steps=640, episodes=0, **GAME)
    seats = [episode["seat"] for episode in cli.episodes(run)]
    assert set(seats) == {None, "first", "second"}
    assert seats.count(None) / len(seats) == pytest.approx(0.5, abs=0.12)
    assert 5 < len({id(player) for seated in met for player in seated.values()}) <= 10


def test_a_checkpoint_that_was_played_against_outlives_its_name(cli, store):
    def evaluate_once(_, loop):
        if loop.step == 64:
            wait_for(lambda: api.get_run("b").checkpoints)
            api.evaluate(baseline="random", env=NIM, opponents="b@latest")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hooks.StopOnRequest, "before_rollout", evaluate_once)
        run = cli.train("--name", "b", "--checkpoint-every", 64, steps=192, **GAME)
    assert sql(store, "SELECT sha256 FROM input") == [(checkpoint_of(run, "latest-64")["sha256"],)]


def test_a_bundle_brings_the_opponent_and_checks_it(cli):
    b = cli.train("--name", "b", "--connector", "game_envs.Counting", **GAME)
    with stopping_at(32):
        stopped = cli.train("--opponent", "b", "--eval-every", 32, status=130, **GAME)
    cli.text("export", stopped["id"], "-o", "game.zip", "--with-state")
    cli.text("import", "game.zip", "--store", "there")
    for run in (b, stopped):
        assert cli.portrait(run["id"], "there") == cli.portrait(run["id"])
    assert "game_envs.Counting" in cli.run("resume", stopped["id"], "--store", "there").err
    baseline = "eval", "--baseline", "random", "--env", NIM, "--opponent", "b", "--store", "there"
    assert "game_envs.Counting" in cli.run(*baseline).err
    assert cli.json("resume", stopped["id"], "--store", "there", "--trust")["inputs"]
    assert cli.run("doctor", "--store", "there").status == 0


@pytest.mark.process
def test_sweeps_and_searches_take_opponents_to_their_workers(cli):
    cli.train("--name", "b", **GAME)
    _, _, *flags = quick(**GAME)
    cli.json("sweep", "sb3", *flags, "--grid", "opponent=random,b", "--name", "grid", "--jobs", 1)
    space = "--trials", 2, "--seeds", 1, "--space", "gamma=0.9,0.95", "--metric", "win_rate"
    cli.json("tune", "sb3", *flags, "--opponent", "b", *space, "--name", "search", "--jobs", 1)
    learnt = cli.json("runs", "list", "--type", "learn")
    assert sorted(len(run["inputs"]) for run in learnt) == [0, 0, 1, 1, 1, 1]
    assert all(0 <= run["evaluation"]["metrics"]["win_rate/first"] <= 1 for run in learnt)
    assert "win_rate" in cli.text("compare", "grid", "--metric", "win_rate")


def test_pages_show_seats_and_agents_and_offer_each_policy(cli, serve):
    run, url = cli.train("--policy-map", "separate", "--eval-every", 32, **GAME), serve()
    page = httpx.get(f"{url}/runs/{run['id']}").text
    assert all(text in page for text in ("as second", "policy first", "against random"))
    path = re.search(r'href="([^"]+/second/model.zip)"', page)[1]
    saved = folder_of(run) / "second" / "model.zip"
    assert httpx.get(url + path.replace("/best/", "/final/")).content == saved.read_bytes()
    assert "agent_episode_returns_mean/first" in cli.text(
        "runs", "plot", run["id"], "--metric", "agent_episode"
    )


def test_a_baseline_as_the_opponent_is_refused_with_the_way_round(cli):
    command = "eval", "--baseline", "random", "--env", NIM, "--episodes", 1
    cli.json(*command, "--name", "chance")
    for name in ("chance", "greedy", "rules.corner", "rules.Search(2)"):
        assert "swap them" in cli.refusal(*command, "--opponent", name)
    assert "No run" in cli.refusal(*command, "--opponent", "absent")
