"""The paired difference between a row of a comparison and a baseline."""

import httpx
import numpy as np
import pytest
from scipy import stats

from agentctl import api
from agentctl.analysis.estimates import crossed_interval

MARKET = "own_rules:Market"


def test_with_one_seed_the_interval_is_a_bootstrap_over_episodes():
    values = np.random.default_rng(1).normal(size=(1, 40))
    theirs = stats.bootstrap(values, np.mean, method="percentile", rng=0).confidence_interval
    assert crossed_interval(values) == pytest.approx(tuple(theirs), abs=0.03)


def test_copies_of_a_seed_are_no_more_evidence_and_seeds_that_differ_are_less():
    episodes = np.random.default_rng(1).normal(size=20)
    one, copies = (crossed_interval(np.tile(episodes, (count, 1))) for count in (1, 10))
    assert copies == pytest.approx(one, abs=0.04)
    low, high = crossed_interval(episodes + np.arange(-10, 11, 5)[:, None])
    assert high - low > 10


def test_every_format_has_the_difference_on_the_same_episodes(cli, serve):
    group = cli.json("runs", "new", "agent")
    flags = ["--outer", "agent", "--info", "price:sum"]
    models = [cli.train(*flags, "--seed", seed, env=MARKET, episodes=6) for seed in (0, 1)]
    rule = cli.json(
        *("eval", "--baseline", "own_rules.by_info", "--env", MARKET, "--episodes", 6),
        *("--name", "my_rule", "--info", "price:sum"),
    )
    differences = np.array([cli.rewards(run["evaluation"]) for run in models]) - cli.rewards(rule)
    (paired,) = cli.json("compare", "agent", "my_rule")["paired"]
    assert api.compare("agent", "my_rule")["paired"] == [paired]
    assert (paired["run"], paired["baseline"]) == (group["id"], rule["id"])
    assert (paired["n"], paired["episodes"], paired["better_in"]) == (2, 6, 0)
    assert paired["difference"] == pytest.approx(differences.mean())
    assert differences.min() < paired["ci_low"] < paired["difference"] < paired["ci_high"] < 0

    texts = [cli.text("compare", "agent", "my_rule", *f) for f in ([], ["--markdown"], ["--latex"])]
    texts.append(httpx.get(f"{serve()}/compare?run=agent&run=my_rule").text)
    for text in texts:
        assert "on the same 6 episodes" in text
        assert "episodes and seeds" in text
        assert "One seed gives no interval" not in text
        assert f"{-paired['ci_low']:.2f} to" in text

    # No action changes the prices, so they tie in every episode, however much episodes vary.
    (tied,) = cli.json("compare", "agent", "my_rule", "--metric", "info/price:min")["paired"]
    assert [tied[key] for key in ("difference", "ci_low", "ci_high", "better_in")] == [0, 0, 0, 0.5]
    assert cli.json("compare", "agent", "my_rule", "--metric", "min_reward")["paired"] == []
    assert cli.json("compare", "agent")["paired"] == []
