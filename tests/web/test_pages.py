"""The pages, in headless Chromium."""

from pathlib import Path

import pytest
from helpers import DATA, folder_of, wait_for
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from studies import CARTPOLE, GRADED, recorded, sweep

from agentctl import api

NASTY = '<img src=x onerror="document.title=1"></td>&amp;'
OWN_FILES = {"/style.css", "/page.js", "/charts.js", "/episode.js", "/plotly.min.js", "/charts"}


@pytest.mark.process
def test_from_the_leaderboard_to_a_model_and_through_the_filters(cli, serve, browser):
    find, follow = browser.find, browser.follow
    url = serve()
    browser.get(url)
    assert "No model has been evaluated" in find("main")[0].text
    group = cli.json("runs", "new", "study")
    labels = ["--name", NASTY, "--tag", f"note={NASTY}", "--outer", "study"]
    run = cli.train(*labels, "--eval-every", 32, env="CartPole-v1", steps=128)
    failed = cli.train("--env-arg", "fail_at=5", status=1)
    cli.json("import", DATA / "agentos-components.json")

    browser.get(url)
    assert [each.text for each in find("h2")] == ["CartPole-v1"]
    assert NASTY in [each.text for each in find("td")]
    follow(find("td a")[0])
    assert browser.title == f"{NASTY} · agentctl"
    assert f"{run['reward']:.1f}" in find("#rewards")[0].text
    assert find("#tree li")[0].text.endswith("study")
    assert len(find("#tree li")) == len(find("#episodes tr")) == 3
    assert browser.texts("figcaption")[:2] == [
        f"{each} reward {CARTPOLE}" for each in ("training", "eval")
    ]
    assert len(browser.lines("figure:nth-child(2)")[0]["x"]) == 4
    assert "n_steps=32" in find("#settings")[0].text
    find("#models a")[-1].click()
    (download,) = wait_for(lambda: list(Path().glob("*model.zip")))
    assert download.read_bytes() == (folder_of(run) / "model.zip").read_bytes()

    follow(find("a.tag")[0])
    assert [each.text for each in find("td a.id")] == [run["id"][:8]]
    assert find("input[name=tag]")[0].get_property("value") == f"note={NASTY}"
    find("input[name=tag]")[0].clear()
    Select(find("select[name=status]")[0]).select_by_visible_text("failed")
    follow(find("button")[0])
    follow(*find("td a.id"))
    assert "the simulator [broke]" in find("pre")[0].text

    ids = [group["id"], run["id"], failed["id"], "e1671797", "2db95e8e"]
    for page in ["/", "/runs", "/docs", *(f"/runs/{each}" for each in ids)]:
        browser.get(url + page)
        assert not find("img, script:not([src])")
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert {each["name"].partition("?")[0].removeprefix(url) for each in loaded} <= OWN_FILES
    assert browser.get_log("browser") == []


@pytest.mark.process
def test_every_page_shows_its_rewards_in_light_and_dark_on_a_phone_and_a_desktop(
    cli, serve, browser
):
    sweep(cli, name="a-study-with-quite-a-long-name-and-no-spaces-in-it")
    url, seed = serve(), cli.json("runs", "list", "--type", "learn")[0]["id"]
    pages = {
        "/": "td.strong",
        "/runs": "td.strong, td .status",
        f"/runs/{seed}": "td.strong",
        "/runs/last": "table.scores td",
        "/compare?run=last": "table.scores td, table.aggregate td",
    }
    right_edges = """return [...document.querySelectorAll(arguments[0])]
        .filter((cell) => cell.offsetWidth).map((cell) => cell.getBoundingClientRect().right)"""
    backgrounds = set()
    for width, scheme in [(390, "light"), (390, "dark"), (1280, "light"), (1280, "dark")]:
        browser.look(width, 900, scheme)
        for page, rewards in pages.items():
            browser.get(url + page)
            assert 0 < max(browser.execute_script(right_edges, rewards)) <= width, page
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.texts("table.aggregate th:not(.minor)")[-1] == "beats 1st"
        browser.lines("figure")
        card = browser.find("figure")[0].value_of_css_property("background-color")
        paper = browser.find("figure .main-svg")[0].value_of_css_property("background-color")
        assert paper == card
        backgrounds.add(card)
    assert len(backgrounds) == 2
    assert browser.get_log("browser") == []


@pytest.mark.process
def test_the_list_searches_sorts_pages_and_keeps_its_form_and_ticks(store, serve, browser):
    group = recorded(store, [], "Big study", type="group", tags={"paper": "v2"})
    seeds = [recorded(store, [n], seed=n, outer_run=group) for n in range(3)]
    others = [recorded(store, [n], f"other-{n:03}") for n in range(110)]
    url, find, follow = serve(), browser.find, browser.follow

    def submit(field, text):
        (box,) = find(f"input[name={field}]:not([type=hidden])")
        box.clear()
        follow(box, text + Keys.ENTER)

    def shown():
        return browser.texts("td a.id")

    browser.get(f"{url}/runs")
    find("td input")[0].click()
    submit("page", "3")
    assert shown()[-4:] == [each[:8] for each in (*seeds[::-1], group)]
    assert browser.texts("td.text:not(.minor)")[-4] == "Big study › seed 2"
    find("td input")[-1].click()
    follow(find("a[rel=prev]")[0])
    for first in ("Big study", "other-109"):
        follow(browser.find_element("partial link text", "name"))
        assert browser.texts("td.text")[0] == first

    submit("search", " big STUDY ")
    assert len(shown()) == 4
    submit("where", "rewrad>1")
    assert "Did you mean reward" in browser.texts(".problem:not([hidden])")[0]
    assert find("[name=search]")[0].get_property("value") == "big STUDY"
    assert find("[name=where]")[0].get_property("value") == "rewrad>1"
    submit("where", "seed>0 ")
    assert sorted(shown()) == sorted(each[:8] for each in seeds[1:])
    follow(find("#compare")[0])
    assert browser.current_url == f"{url}/compare?run={others[-1]}&run={group}"

    for query, count in {"outer=Big+study+": 3, "tag=paper%3Dv2+": 1, "search=%25": 0}.items():
        browser.get(f"{url}/runs?{query}")
        assert len(shown()) == count, query
    browser.get(f"{url}/runs/{group}")
    follow(find("a.tag")[0])
    assert len(shown()) == 4


@pytest.mark.process
def test_a_parents_page_leads_to_all_that_is_built_on_it(cli, store, serve, browser):
    parent = cli.train()
    with api.open_run("tuning"):
        tuned = api.train(from_run=parent["id"], steps=32)
    url = serve()
    browser.get(f"{url}/runs/{parent['id']}")
    assert any(text.startswith(f"└▶ {tuned.short_id}") for text in browser.texts("#tree li"))
    for _ in range(68):
        recorded(store, [], outer_run=tuned.id)
    browser.refresh()
    browser.follow(browser.find_element("link text", "and 11 more runs"))
    assert "71 runs" in browser.texts(".pager")[0]


@pytest.mark.process
def test_the_tables_and_the_ticks_work_without_scripts(cli, serve, browser):
    runs = [cli.train("--name", name, env=GRADED) for name in ("first", "second")]
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    browser.get(f"{serve()}/runs?type=learn")
    for box in browser.find("td input"):
        box.click()
    browser.find("#compare")[0].click()
    wait_for(lambda: browser.find("table.aggregate"))
    rows = [row.text for row in browser.find("table.aggregate tr")[1:]]
    assert [row.split()[:3] for row in rows] == [
        [run["name"], "1", f"{run['reward']:.1f}"] for run in runs
    ]
    assert not browser.find(".main-svg")
