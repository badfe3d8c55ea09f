"""What the pages say when runs fail, stop, go on or disappear."""

import html
import re
from pathlib import Path

import httpx
import pytest
from game_envs import NIM
from helpers import wait_for
from own_project import forget_project, set_bonus
from studies import GRADED, group_of, recorded, recorded_seeds

from agentctl import api
from agentctl.agents.metrics.keys import TRAINING_RETURN
from agentctl.web.routes import pages, run_pages

A2C = {"algo": "a2c", "steps": 10}


@pytest.fixture
def client(serve):
    with httpx.Client(base_url=serve(), trust_env=False) as opened:
        yield opened


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def chart(client, *runs):
    (panel,) = client.get("/charts", params={"run": runs, "key": TRAINING_RETURN}).json().values()
    return panel["lines"]


@pytest.mark.process
def test_a_comparison_outlives_a_mistake_a_stop_and_a_deleted_run(cli, serve, browser, monkeypatch):
    for module in (pages, run_pages):
        monkeypatch.setattr(module, "IDLE_REFRESH_SECONDS", 0.1)
    env = "toy_envs:Signalling"
    stopped = cli.train("--env-arg", "at=50", "--name", "one", env=env, steps=128, status=130)
    other = cli.train("--env-arg", "at=50", "--name", "two", "--seed", 1, env=env)
    url = serve()
    browser.get(f"{url}/compare?run=one&run={other['id']}&score=rewrad")
    before = browser.lines("figure")
    assert browser.texts(".legend button")[:2] == ["one (interrupted)", "two"]
    cli.json("resume", "one")
    wait_for(lambda: browser.lines("figure")[0]["x"] == [32, 64, 96, 128])
    assert browser.lines("figure")[0]["colour"] == before[0]["colour"]
    cli.json("runs", "rm", other["id"], "--cascade")
    wait_for(lambda: len(browser.lines("figure")) == 1 and browser.find("#gone"))
    assert "'rewrad'" in browser.texts(".problem:not([hidden])")[0]
    assert not browser.find("#stale:not([hidden])")

    cli.json("runs", "rm", stopped["id"], "--cascade")
    wait_for(lambda: "No run in the store matches 'one'" in browser.texts("#stale")[0])


def test_a_threshold_may_wait_for_its_envs_first_score(cli, client):
    stopped = cli.train("--env-arg", "at=50", env="toy_envs:Signalling", steps=128, status=130)
    page = client.get("/compare", params={"run": stopped["id"], "threshold": f"{stopped['env']}=5"})
    assert page.is_success and "no row here is on that env yet" in words(page)
    assert client.get("/compare", params={"run": stopped["id"], "threshold": "No=5"}).is_error


def test_the_link_to_the_curves_is_hidden_while_there_are_none(store, client):
    with api.open_run("empty") as group:
        pages = [client.get("/compare", params={"run": group.id}).text]
    pages.append(client.get("/compare", params={"run": recorded(store, [3, 4], "run")}).text)
    links = [re.search('<a id="curves-csv"( hidden)?', page) for page in pages]
    assert [link[1] for link in links] == [" hidden", None]


def test_a_failed_evaluation_is_a_failure(cli, client):
    run = cli.train("--name", "broken", env="result_envs:FailsWhenScored", status=1, **A2C)
    cause = f"Its evaluation, {run['evaluation']['id'][:8]}, failed: KeyError: 'no <level> 1000000'"
    page, shown = words(client.get("/runs/broken")), cli.text("runs", "show", "broken")
    assert "broken evaluation failed" in page and page.index(cause) < page.index("Rewards")
    assert "evaluation failed" in shown.splitlines()[0] and shown.splitlines()[1] == cause
    assert "from seed 1000000" not in page + shown
    assert "evaluation failed" in words(client.get("/runs?type=learn"))
    (line,) = chart(client, "broken")
    assert (line["legend"], line["is_cut_short"]) == ("broken (evaluation failed)", True)


def test_a_setting_says_how_many_of_its_seeds_failed(cli, client, monkeypatch):
    group_of(cli, "seeds", [0], env=GRADED, **A2C)
    with monkeypatch.context() as patch:
        patch.setattr("agentctl.agents.jobs.hooks.Report.after_update", lambda *_: 1 / 0)
        group_of(cli, "seeds", [1], env=GRADED, status=1, **A2C)
    assert [line["legend"] for line in chart(client, "seeds")] == ["seeds (1 of 2 failed)"]
    assert "It failed: ZeroDivisionError" in words(client.get("/runs/seeds"))
    group_of(cli, "seeds", [1], env=GRADED, **A2C)
    assert [line["legend"] for line in chart(client, "seeds")] == ["seeds"]
    assert "It failed" not in words(client.get("/runs/seeds"))


def test_versions_go_from_the_older_to_the_newer_whatever_was_ticked_first(cli, project, client):
    old = cli.train(env="maze:Maze", **A2C)["id"]
    set_bonus(22)
    forget_project()
    new = cli.train(env="maze:Maze", **A2C)["id"]
    page = words(client.get("/compare", params={"run": [new, old]}))
    assert "+BONUS = 22" in page and "Table 2 maze:Maze" in page and "Table 2, maze:Maze:" in page
    assert chart(client, new, old) == chart(client, old, new)
    labels = {c["run"]: c["label"] for c in cli.json("runs", "plot", new, old)}
    assert labels == {old: "a2c, env code 1", new: "a2c, env code 2"}
    assert "Table 2\n" in cli.text("compare", new, old)


def test_a_comparison_names_the_input_that_changed(cli, client):
    runs = []
    for price in "12":
        Path("prices.csv").write_text(price)
        runs.append(cli.train(env="fault_envs:Shop", **A2C)["id"])
    assert "reads differs: file prices.csv." in words(client.get("/compare", params={"run": runs}))
    assert "reads file prices.csv engine" in words(client.get(f"/runs/{runs[0]}"))


def test_a_new_setting_of_a_group_moves_no_colour(store, client):
    group, run = recorded_seeds(store, "sweep", [[1, 2]]), recorded(store, [3, 4], "run")
    before = {line["colour"]: line["y"] for line in chart(client, group, run)}
    recorded(store, [5, 6], outer_run=group, setting_id="later")
    after = {line["colour"]: line["y"] for line in chart(client, group, run)}
    assert len(after) == 3 and before.items() <= after.items()


def test_a_runs_page_has_the_facts_of_runs_show_and_what_a_download_needs(cli, client):
    parent = cli.train("--connector", "normalize", **A2C)
    tuned = cli.json("train", "sb3", "--from", parent["id"], "--steps", 5)
    game = cli.train(env=NIM, algo="maskable_ppo", steps=32)
    for run, fact in ((tuned, "15 steps and 1 episode behind"), (game, "trained by self-play")):
        assert fact in " ".join(cli.text("runs", "show", run["id"]).split())
        assert fact in words(client.get(f"/runs/{run['id']}"))
    assert "with the connectors normalize" in words(client.get(f"/runs/{tuned['id']}"))
    assert "model.zip alone" not in words(client.get(f"/runs/{game['id']}"))
    listed = words(client.get("/runs"))
    assert "eval win_rate" in listed and "eval draw_rate" not in listed


def test_search_and_order_ignore_case_and_a_charts_title_finds_it(store, client):
    for name in ("zebra", "Über", "apple", "Yak", "Ärger"):
        run = recorded(store, [1], name)
    for text in ("über", "ÜBER", "uber"):
        found = client.get("/api/v1/runs/", params={"search": text}).json()["results"]
        assert [each["name"] for each in found] == ["Über"]
    assert [each.name for each in api.list_runs(sort="name")] == [
        *("apple", "Ärger", "Über", "Yak", "zebra")
    ]
    curves = client.get("/api/v1/curves/", params={"run": run, "metric": "Training reward"})
    assert [curve["key"] for curve in curves.json()] == [TRAINING_RETURN]
