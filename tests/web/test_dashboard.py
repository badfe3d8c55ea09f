"""Comparisons, charts and live pages, in headless Chromium."""

import csv
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from gated_runs import gated, held_workers, unseeded
from helpers import json_of, wait_for
from own_project import forget_project, set_bonus
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys
from studies import CARTPOLE, GRADED, recorded, recorded_seeds, sweep

from agentctl import api
from agentctl.agents.metrics.keys import TRAINING_RETURN
from agentctl.views.charts.style import style_of

pytestmark = pytest.mark.process
NASTY = '<b>x</b> &amp; <a href="/docs">%{y}</a>'


def layout(browser):
    return browser.execute_script("return document.querySelector('.plot').layout")


def test_a_sweeps_pages_show_the_numbers_of_the_commands(cli, serve, browser):
    sweep(cli)
    url = serve()
    browser.get(f"{url}/compare?run=study&threshold=20")
    terminal = " ".join(cli.text("compare", "study", "--threshold", 20).split())
    rows = browser.texts("#scores tr:has(td)")
    assert len(rows) == 8 and all(row in terminal for row in rows)
    for env in (CARTPOLE, GRADED):
        curves = [c for c in cli.json("runs", "plot", "study") if c["env"] == env]
        lines = browser.lines(f'figure[data-env="{env}"]')
        assert [(line["name"], line["colour"]) for line in lines] == [
            (curve["label"], style_of(place).colour) for place, curve in enumerate(curves)
        ]
        assert [list(map(list, zip(line["x"], line["y"], strict=True))) for line in lines] == [
            curve["points"] for curve in curves
        ]
    assert browser.texts("#settings tr")[:3] == [
        "setting learning_rate",
        "ppo, lr=1e-3 0.001",
        "ppo, lr=0.03 0.03",
    ]
    (field,) = browser.find("[name=threshold]:not([type=hidden])")
    browser.follow(field, "x" + Keys.ENTER)
    assert "expected a score" in browser.texts("#scores .problem")[0] and browser.lines("figure")

    browser.get(f"{url}/runs?outer=study&env={CARTPOLE}")
    browser.find("#tick-all")[0].click()
    browser.follow(browser.find("#compare")[0])
    assert sorted(browser.texts("table.aggregate td a")) == [
        f"ppo, lr={rate}, {seeds}"
        for rate in ("0.03", "1e-3")
        for seeds in ("seed 0", "seed 1", "seeds 0 to 1")
    ]

    browser.get(f"{url}/runs/study")
    document = cli.json("compare", "study")
    best = max(row["iqm"] for row in document["rows"])
    assert browser.texts("#winner a") == [r["label"] for r in document["rows"] if r["iqm"] == best]
    (points,) = browser.lines("#effects figure")
    assert points["x"] == [0.001, 0.001, 0.03, 0.03]
    cells = (cell for cell in document["per_env"] if cell["env"] == CARTPOLE)
    assert points["y"] == [score for cell in cells for score in cell["scores"]]


def test_a_searchs_page_has_its_trials_and_its_winner(cli, serve, browser):
    flags = ["--trials", 3, "--space", "gamma=uniform(0.5,0.9)", "--seeds", 1, "--name", "s"]
    search = cli.json(*unseeded("tune", GRADED), *flags)
    browser.get(f"{serve()}/runs/s")
    trials = api.runs_frame("s").query("outer_run == @search['id']")
    scores = [float(row.split()[1]) for row in browser.texts("#trials tr:has(td)")]
    assert scores == sorted(trials.evaluation_reward, reverse=True)
    assert browser.texts("#winner pre") == [" ".join(search["winner"]["spec"]["config"].split())]
    assert sorted(browser.lines("#effects figure")[0]["x"]) == sorted(trials.gamma)
    names = {line["name"] for line in browser.lines("#curves figure")}
    text = httpx.get(browser.find("#curves-csv")[0].get_property("href"), trust_env=False).text
    assert {row["label"] for row in csv.DictReader(text.splitlines())} == names and len(names) == 4


def test_a_comparison_shows_the_edit_between_two_runs(cli, project, serve, browser):
    cli.train("--name", "before", env="maze:Maze")
    set_bonus(22)
    forget_project()
    cli.train("--name", "after", env="maze:Maze")
    browser.get(f"{serve()}/compare?run=before&run=after")
    assert browser.texts("#code h3") == ["parts/rules.py changed"]
    assert browser.texts(".diff .added") == ["+BONUS = 22"]


def test_the_address_holds_the_view_and_names_stay_text(store, serve, browser):
    group = recorded_seeds(store, NASTY, [[1, 10, 100], [3, 30, 300]])
    other = recorded(store, [5, 5, 5], "other")
    browser.get(f"{serve()}/compare?run={group}&run={other}")
    assert browser.lines("figure")[0]["y"] == [2, 20, 200]
    assert browser.texts(".legend button") == [NASTY, "other"]
    (area,) = browser.find(".nsewdrag")
    ActionChains(browser).move_to_element(area).move_by_offset(1, 1).perform()
    assert f"{NASTY} : 20" in wait_for(
        lambda: "".join(e.get_property("textContent") for e in browser.find(".hoverlayer"))
    )
    assert not browser.find(".plot a[*|href], .legend b")

    browser.find("[name=log]")[0].click()
    wait_for(lambda: layout(browser)["yaxis"]["type"] == "log")
    browser.find("[name=smooth]")[0].send_keys(Keys.END)
    wait_for(lambda: browser.lines("figure")[0]["y"][-1] < 100)
    browser.find(".legend button")[1].click()
    wait_for(lambda: len(browser.lines("figure")) == 1)
    ActionChains(browser).drag_and_drop_by_offset(browser.find(".nsewdrag")[0], 90, 60).perform()
    wait_for(lambda: "zoom" in parse_qs(urlsplit(browser.current_url).query))
    lines, zoomed = browser.lines("figure"), layout(browser)
    assert zoomed["xaxis"]["range"][0] > 1500

    browser.follow(browser.find("#scoring button")[0])
    browser.follow(browser.find("#view button")[0])
    assert browser.lines("figure") == lines
    for axis in ("xaxis", "yaxis"):
        assert layout(browser)[axis]["range"] == pytest.approx(zoomed[axis]["range"], rel=1e-4)
    assert layout(browser)["yaxis"]["type"] == "log"
    assert browser.get_log("browser") == []


def test_no_setting_or_metric_is_dropped_and_none_takes_anothers_colour(store, serve, browser):
    own = {f"own/{number:02}": number for number in range(10)}
    with api.open_run("many") as group:
        group.log(own)
    for number in range(10):
        values = {TRAINING_RETURN: number} | ({"train/loss": 1} if number == 9 else {})
        recorded(store, [values], f"n{number}", outer_run=group.id)
    browser.get(f"{serve()}/runs/many")
    rewards = browser.lines(f'[data-key="{TRAINING_RETURN}"][data-env="Toy-v0"]')
    assert len({(line["colour"], line["dash"]) for line in rewards}) == 10
    browser.look(390, 900)
    hidden_part = "return arguments[0].scrollHeight - arguments[0].clientHeight"
    assert browser.execute_script(hidden_part, browser.find("[data-env=Toy-v0] .legend")[0]) == 0
    loss = '[data-key="train/loss"][data-env="Toy-v0"]'
    assert browser.lines(loss) == [rewards[-1] | {"y": [1]}]
    assert browser.texts(f"{loss} .legend button") == ["n9"]
    for key, value in own.items():
        assert browser.lines(f'[data-key="{key}"][data-env=""]')[0]["y"] == [value]


def test_a_running_group_updates_itself_until_it_ends(cli, tmp_path, serve, browser):
    gate, arguments = gated(tmp_path, "--seeds", 2, "--jobs", 1, "--name", "live")
    trainer = cli.start(*arguments, "--json")
    held_workers(gate, 1)
    url = serve()
    seed = wait_for(lambda: api.list_runs(type="learn"))[0]
    wait_for(lambda: api.get_run(seed).checkpoint("latest"))
    browser.get(f"{url}/runs/{seed.id}")
    link = browser.find_element("css selector", "#models a[href*=latest]").get_property("href")

    browser.get(f"{url}/runs/live")
    browser.execute_script("window.isTheSamePage = true")
    group, member = browser.texts("#progress li")
    assert "of 1,920 steps · 0 of 2 trainings ended" in group and "left" in group
    assert "seed 0" in member and "of 960 steps" in member and "left" in member
    assert browser.lines("#curves figure")[0]["x"][-1] < 960
    gate.unlink()
    assert json_of(trainer)["status"] == "finished"
    wait_for(lambda: browser.texts("h1") == ["live finished"])
    wait_for(lambda: "Mean of 2 seeds" in browser.texts("#curves figure p")[0])
    assert [line["x"][-1] for line in browser.lines("#curves figure")] == [960]
    assert not browser.find("#progress") and browser.find("table.scores")
    assert browser.execute_script("return window.isTheSamePage")
    final = api.get_run(seed).checkpoint("latest").path / "model.zip"
    assert httpx.get(link, trust_env=False).content == final.read_bytes()


def test_a_curve_without_wall_times_is_named(cli, store, serve, browser):
    timed, untimed = cli.train(env=CARTPOLE), recorded(store, [1, 2], "old", env=CARTPOLE)
    browser.get(f"{serve()}/compare?run={timed['id']}&run={untimed}&x=time")
    assert [line["name"] for line in browser.lines("figure")] == ["ppo"]
    assert browser.texts("figure p")[0] == "Left out, for lack of wall times: old"


def test_a_stopped_runs_page_finds_its_resume(cli, serve, browser):
    stopped = cli.train("--env-arg", "at=50", env="toy_envs:Signalling", steps=128, status=130)
    browser.get(f"{serve()}/runs/{stopped['id']}")
    resumed = cli.json("resume", stopped["id"])
    wait_for(lambda: f"resumed as {resumed['id'][:8]} finished" in browser.texts("main")[0])
