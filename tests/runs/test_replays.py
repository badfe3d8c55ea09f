"""One episode, played again and drawn."""

import csv
import json
import re
import runpy
import shlex
from pathlib import Path

import httpx
import numpy as np
import pytest
from helpers import ROOT, contents, wait_for

from agentctl import api
from agentctl.views.charts.episode import extremes

MARKET = "own_rules:Market"
OWN_PAGE = {"X-Requested-With": "test"}


def baseline(cli, name="own_rules.by_info", *flags, env=MARKET):
    return cli.json("eval", "--baseline", name, "--env", env, "--episodes", 3, *flags)


def played(cli, *runs, flags=(), status=0):
    ids = [run["id"] for run in runs]
    return cli.json("runs", "plot", *ids, "--episode", 2, *flags, status=status)


def values(policy, name):
    return [value for _, value in policy["series"][name]]


def test_it_has_each_number_of_each_step_and_records_nothing(cli):
    rule, model = baseline(cli), cli.train("--name", "agent", env=MARKET, episodes=3)
    before = contents()
    document = played(cli, rule, model)
    assert contents() == before
    assert document["panels"] == [
        *("observation[0]", "observation[1]", "action", "reward", "return"),
        *("info.price", "info.meter.hour"),
    ]
    ours, theirs = document["policies"]
    prices = np.random.default_rng(1_000_002).normal(size=5)
    for policy in ours, theirs:
        assert values(policy, "observation[0]") == pytest.approx(prices[:4])
        assert values(policy, "info.price") == pytest.approx(prices[1:])
    assert values(ours, "action") == list(np.sign(prices[:4]))
    assert values(ours, "return") == pytest.approx(abs(prices[:4]).cumsum())
    assert theirs["reward"] == pytest.approx(cli.rewards(model["evaluation"])[2])
    assert json.loads(json.dumps(api.play_episode(rule["id"], "agent", episode=2))) == document

    command = ["runs", "plot", rule["id"], "agent", "--episode", 2, "--metric", "PRICE"]
    text = cli.text(*command)
    assert ("info.price" in text, "action" in text, text.count("as recorded")) == (True, False, 2)
    rows = list(csv.DictReader(cli.text(*command, "--csv").splitlines()))
    assert [float(row["value"]) for row in rows] == pytest.approx([*prices[1:]] * 2)
    cli.text(*command, "-o", "day.svg")
    assert "agent: " in Path("day.svg").read_text()


@pytest.mark.parametrize(
    ("name", "env", "flags"),
    [
        ("random", MARKET, ["--env-arg", "remembers=true"]),
        ("own_rules.noisy", MARKET, ["--env-arg", "dice=global"]),
        ("own_rules.counts_for_ever", MARKET, []),
        ("random", "batch_envs:Walkers", []),
        ("random", "game_envs:Nim", ["--opponent", "random"]),
        ("random", "game_envs:Relay", []),
        ("random", "Blackjack-v1", []),
    ],
)
def test_it_is_the_episode_that_was_traced(cli, name, env, flags):
    run = baseline(cli, name, *flags, "--trace", "trace.jsonl", env=env)
    (policy,) = played(cli, run)["policies"]
    steps = [json.loads(line) for line in Path("trace.jsonl").read_text().splitlines()]
    traced = [step["action"] for step in steps if step["episode"] == 2]
    if isinstance(traced[0], dict):
        agent = next(iter(traced[0]))
        actions = [own[agent] for own in traced if agent in own]
        assert values(policy, f"action.{agent}") == np.ravel(actions).tolist()
    else:
        assert values(policy, "action") == np.ravel(traced).tolist()
    assert (policy["matches"], policy["length"]) == (True, len(traced))


def test_sampled_actions_repeat(cli):
    model = cli.train(env="CartPole-v1", episodes=0)
    run = cli.json("eval", "--from", model["id"], "--stochastic", "--episodes", 4)
    (policy,) = played(cli, run)["policies"]
    assert policy["length"] == cli.rewards(run)[2]
    assert "no evaluation" in cli.refusal(
        "runs", "plot", cli.train(episodes=0)["id"], "--episode", 0
    )


def test_an_episode_that_comes_out_otherwise_says_so(cli):
    document = played(cli, baseline(cli, "random", "--env-arg", "dice=none"), status=1)
    assert not document["policies"][0]["matches"]
    assert "played this episode otherwise" in document["notes"][0]


def test_a_group_stands_for_its_median_seed(cli):
    group = cli.json("runs", "new", "agent")
    seeds = [cli.train("--outer", "agent", "--seed", n, env=MARKET, episodes=3) for n in range(3)]
    median = sorted(seeds, key=lambda run: run["reward"])[1]
    (policy,) = played(cli, group)["policies"]
    assert policy["label"] == f"agent, seed {median['seed']} (median)"
    other = baseline(cli, "random", "--seed", 5)
    document = played(cli, group, other, flags=["--each-seed"])
    assert len(document["policies"]) == 4
    assert "an episode of its own" in document["notes"][0]


def test_bad_requests_are_refused(cli):
    plot = ["runs", "plot", baseline(cli)["id"]]
    assert "It has 0 to 2" in cli.refusal(*plot, "--episode", 3)
    assert "It has 0 to 2" in cli.refusal(*plot, "--episode", -1)
    assert "Did you mean action?" in cli.refusal(*plot, "--episode", 0, "--metric", "acton")
    assert "--smooth" in cli.refusal(*plot, "--episode", 0, "--smooth", 0.5)
    assert "Add --episode" in cli.refusal(*plot, "--trust")


def test_thinning_keeps_a_spike():
    points = [(step, float(step == 777)) for step in range(10_000)]
    assert (777, 1) in extremes(points, 100)
    assert len(extremes(points, 100)) <= 100


@pytest.mark.process
def test_the_battery_study_and_what_it_takes_to_play_it_again(cli):
    page = (ROOT / "docs" / "how-to" / "battery.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        Path(block.split()[1]).write_text(block)
    runpy.run_path("make_prices.py")
    train, rule, compare = (
        shlex.split(line) for line in re.findall("^agentctl (.*)", page, re.M)[:3]
    )
    cli.json(*train, "--seeds", 2, "--jobs", 1, "--steps", 64, "--set", "n_steps=64")
    rule = cli.json(*rule)
    (paired,) = cli.json(*compare)["paired"]
    assert (paired["label"], paired["n"], paired["episodes"]) == ("agent", 2, 20)
    assert paired["difference"] < 0 < rule["reward"]

    plot = ["runs", "plot", "agent", "rule", "--episode", 0]
    Path("rules.py").write_text("def cheap_hours(observation):\n    return 1\n")
    agent, stored = cli.json(*plot)["policies"]
    assert values(agent, "info.price") == values(stored, "info.price")
    assert max(values(stored, "info.charge")) == 4
    assert cli.json(*plot, "--code", "current", status=1)["policies"][1]["reward"] == 0

    cli.json("export", "rule", "-o", "rule.zip")
    cli.json("import", "rule.zip", "--store", "other")
    foreign = ["runs", "plot", "rule", "--episode", 0, "--store", "other"]
    assert "--trust" in cli.refusal(*foreign)
    assert cli.json(*foreign, "--trust")["policies"][0]["matches"]
    Path("prices.csv").write_text(Path("prices.csv").read_text().replace("1", "2"))
    assert "prices.csv" in cli.refusal(*plot)


@pytest.mark.process
def test_a_server_plays_no_foreign_code_and_only_for_its_own_pages(cli, serve):
    run = baseline(cli)
    cli.json("export", run["id"], "-o", "rule.zip")
    cli.json("import", "rule.zip", "--store", "other")

    def answer(url, headers):
        query = {"run": run["id"], "episode": 0}
        return httpx.post(f"{url}/charts/episode", params=query, headers=headers, timeout=120)

    assert answer(serve(), {}).status_code == 403
    shared = serve(token="secret", names=("runs.example",))
    assert answer(shared, {**OWN_PAGE, "Authorization": "Bearer secret"}).status_code == 403
    assert "was imported" in answer(serve("other"), OWN_PAGE).json()["error"]


@pytest.mark.process
def test_the_page_draws_it(cli, serve, browser):
    run = baseline(cli, "own_rules.by_info", "--name", "<b>rule</b>")
    browser.get(f"{serve()}/runs/{run['id']}")
    browser.find("#playing [name=metric]")[0].send_keys("return")
    browser.find("#playing button")[0].click()
    wait_for(lambda: browser.find("#played figure[data-drawn], #played .problem"), 120)
    assert "<b>rule</b>: " in browser.find("#played")[0].text
    (line,) = browser.lines("#played figure")
    assert line["y"][-1] == pytest.approx(cli.rewards(run)[0])
