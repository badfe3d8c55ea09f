"""The paired difference between a row of a comparison and a baseline."""

import httpx
import numpy as np
import pytest
from scipy import stats

from agentctl import api
from agentctl.analysis.estimates import crossed_interval

MARKET = "own_rules:Market"


@pytest.mark.parametrize("episodes", [2, 20, 10_000])
def test_with_one_seed_the_interval_is_that_of_the_paired_t_test(episodes):
    values = np.random.default_rng(1).normal(size=(1, episodes))
    theirs = stats.ttest_1samp(values[0], 0).confidence_interval()
    assert crossed_interval(values) == pytest.approx(tuple(theirs), rel=1e-3)


@pytest.mark.parametrize(("of_seeds", "of_episodes"), [(0.3, 1), (1, 0.3), (1, 1)])
def test_with_five_seeds_it_holds_the_truth_about_95_times_in_100(of_seeds, of_episodes):
    normal = np.random.default_rng(0).normal
    tables = (
        normal(0, of_seeds, (5, 1)) + normal(normal(0, of_episodes, 20), 1, (5, 20))
        for _ in range(500)
    )
    assert 0.92 < np.mean([low < 0 < high for low, high in map(crossed_interval, tables)]) < 0.98


def test_copies_of_a_seed_are_no_more_evidence_and_seeds_that_differ_are_less():
    episodes = np.random.default_rng(1).normal(size=20)
    one, copies = (crossed_interval(np.tile(episodes, (count, 1))) for count in (1, 10))
    assert copies == pytest.approx(one)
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
    assert (paired["ci_low"], paired["ci_high"]) == pytest.approx(crossed_interval(differences))

    texts = [cli.text("compare", "agent", "my_rule", *f) for f in ([], ["--markdown"], ["--latex"])]
    texts.append(httpx.get(f"{serve()}/compare?run=agent&run=my_rule").text)
    for text in texts:
        assert "on the same 6 episodes" in text
        assert "episodes and seeds" in text
        assert "One seed gives no interval" not in text
        assert f"{-paired['ci_low']:.3g} to" in text

    # No action changes the prices, so they tie in every episode, however much episodes vary.
    (tied,) = cli.json("compare", "agent", "my_rule", "--metric", "info/price:min")["paired"]
    assert [tied[key] for key in ("difference", "ci_low", "ci_high", "better_in")] == [0, 0, 0, 0.5]
    assert cli.json("compare", "agent", "my_rule", "--metric", "min_reward")["paired"] == []
    assert cli.json("compare", "agent")["paired"] == []
