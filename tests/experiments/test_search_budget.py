"""Searches to a time, their extension, and which of their settings mattered."""

import json
import random

import httpx
import pytest
from gated_runs import in_full, learn_runs, unseeded
from helpers import quick
from toy_envs import Toy

from agentctl import api
from agentctl.agents.jobs.kinds import parse_training
from agentctl.experiments import time_budget
from agentctl.experiments.importance import _shares

SPACE = ["--space", "env_args.pay=uniform(0,10)", "--space", "gamma=0.5,0.9"]


def tune(cli, *flags, **more):
    return cli.json(*unseeded("tune"), *SPACE, "--seed", 1, "--jobs", 1, *flags, **more)


def trials_of(cli):
    runs = [in_full(cli, run) for run in learn_runs(cli)]
    return [run for run in runs if "trial" in run["provenance"]]


def test_trials_end_while_the_best_or_any_under_way_could_still_be_trained_again(monkeypatch):
    now = 0.0
    monkeypatch.setattr(time_budget, "monotonic", lambda: now)
    budget = time_budget.TimeBudget(deadline=100, seeds=3, workers=2)
    now = 99
    assert budget.allows_another()
    assert not budget.is_over_for(began=0)
    for score, seconds in [(1, 4), (3, 8), (2, 4)]:
        budget.note_trial(score, seconds)
    # Two rounds of the best trial's 8 seconds, with their slack, take 22.
    allowed = {}
    for now in (73.9, 74.1):
        allowed[now] = budget.allows_another()
    assert allowed == {73.9: True, 74.1: False}
    now = 60
    assert [budget.is_over_for(began) for began in (45, 44)] == [False, True]


def test_thousands_of_trials_leave_time_to_read_them_back(monkeypatch):
    monkeypatch.setattr(time_budget, "monotonic", lambda: 96.0)
    budget = time_budget.TimeBudget(deadline=100, seeds=1, workers=1)
    budget.note_trial(0, 0.1)
    assert budget.allows_another()
    for _ in range(2000):
        budget.note_trial(0, 0.1)
    assert not budget.allows_another()


@pytest.mark.process
def test_a_search_to_a_time_trains_its_winner_and_finishes(cli, monkeypatch):
    # The budget's clock has all but run out once three trials have ended.
    note_trial = time_budget.TimeBudget.note_trial

    def use_up_time(budget, *trial):
        note_trial(budget, *trial)
        if len(budget._seconds) == 3:
            monkeypatch.setattr(time_budget, "monotonic", lambda: budget._deadline - 1)

    monkeypatch.setattr(time_budget.TimeBudget, "note_trial", use_up_time)
    search = tune(cli, "--max-time", "1h", "--seeds", 1)
    assert (search["status"], search["winner"]["status"]) == ("finished", "finished")
    assert len(trials_of(cli)) == 3
    assert search["importance"] is None
    assert search["importance_note"].endswith("3 of the 10 that it takes.")
    assert "--max-time 10m" in cli.refusal(*unseeded("tune"))


@pytest.mark.process
def test_a_trial_that_runs_into_the_winners_time_is_pruned(cli, monkeypatch):
    monkeypatch.setattr(time_budget.TimeBudget, "is_over_for", lambda self, _: bool(self._seconds))
    flags = ["--trials", 2, "--seeds", 1, "--jobs", 1]
    search = cli.json(*unseeded("tune", "slow_trial:SlowInTrialOne", steps=1920), *SPACE, *flags)
    _, last = trials_of(cli)
    assert (search["status"], last["status"]) == ("finished", "interrupted")
    assert last["notes"] == [
        "Pruned: the rest of the search's time was needed to train its winner."
    ]


@pytest.mark.process
def test_an_extended_search_has_a_new_winner_and_tells_what_mattered(cli, serve):
    first = tune(cli, "--trials", 1, "--seeds", 1, "--name", "pay")
    assert "--trials N extends it" in cli.refusal("resume", "pay")
    assert "For 1 more, use --trials 2" in cli.refusal("resume", "pay", "--trials", 1)
    assert "this run is none" in cli.refusal("resume", "pay-winner", "--trials", 5)
    search = cli.json("resume", "pay", "--trials", 12, "--jobs", 1)
    trials, winner = trials_of(cli), search["winner"]
    assert (len(trials), search["status"]) == (12, "finished")
    best = max(trials, key=lambda run: run["reward"] or 0)
    assert winner["spec"]["trial_run"] == best["id"] != first["winner"]["spec"]["trial_run"]
    assert cli.json("runs", "show", "pay-winner")["id"] == winner["id"]
    (row,) = cli.json("compare", "pay")["rows"]
    assert row["mean"] == pytest.approx(best["reward"])

    shares = search["importance"]
    assert list(shares) == ["env_args.pay", "gamma"]
    assert shares["env_args.pay"] > 0.9
    assert shares == api.importance("pay") == cli.json("runs", "show", "pay")["importance"]
    assert "importance" in cli.text("runs", "show", "pay")
    page = httpx.get(f"{serve()}/runs/{search['id']}").text
    assert (page.count("<meter"), page.count("<polyline")) == (2, 12)

    # As if the search had been cut short.
    cli.json("runs", "rm", "pay-winner", "--cascade")
    cli.json("runs", "rm", first["winner"]["id"], "--cascade")
    rows = cli.json("compare", "pay")["rows"]
    assert sorted(row["mean"] for row in rows) == sorted(run["reward"] for run in trials)


def test_a_longer_test_env_is_reckoned_with(cli, monkeypatch):
    steps, step = [], Toy.step
    monkeypatch.setattr(Toy, "step", lambda *given: steps.append(1) or step(*given))
    monkeypatch.setattr(time_budget, "perf_counter", lambda: len(steps))
    planned = cli.json(*quick(), "--test-env-arg", "length=50", "--dry-run")["spec"]
    assert time_budget.scoring_ratio(parse_training(planned)) == 2 * 5


def test_scores_that_are_noise_give_no_importance():
    rng, space = random.Random(0), {"a": "uniform(0, 1)", "b": "x,y,z"}
    settings = [{"a": rng.random(), "b": rng.choice("xyz")} for _ in range(30)]
    noise = [[each, rng.gauss(0, 1)] for each in settings]
    assert _shares(json.dumps([space, noise])) is None
    told = [[each, score + 5 * (each["b"] == "y")] for each, score in noise]
    assert _shares(json.dumps([space, told]))["b"] > 0.7
