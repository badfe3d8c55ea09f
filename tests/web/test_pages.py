"""The pages, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import DATA, folder_of, wait_for
from selenium import webdriver
from selenium.webdriver.support.select import Select

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
DRIVER = shutil.which("chromedriver")
NASTY = '<img src=x onerror="document.title=1"></td>&amp;'

pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver")


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in f"{flags} disable-component-update disable-sync no-proxy-server".split():
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.mark.process
def test_from_the_leaderboard_to_a_model_and_through_the_filters(cli, serve, browser):
    def find(selector):
        return browser.find_elements("css selector", selector)

    def follow(element):
        before = browser.current_url
        element.click()
        wait_for(lambda: browser.current_url != before and find("main"))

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
    assert [each.text for each in find("figcaption")][:2] == ["training reward", "eval reward"]
    assert len(find("polyline")[1].get_dom_attribute("points").split()) == 4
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

    browser.set_window_size(500, 800)
    ids = [group["id"], run["id"], failed["id"], "e1671797", "2db95e8e"]
    for page in ["/", "/runs", "/docs", *(f"/runs/{each}" for each in ids)]:
        browser.get(url + page)
        assert not find("img, script")
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert [each["name"] for each in loaded] == [f"{url}/style.css"]
        width = "return document.documentElement.scrollWidth - innerWidth"
        assert browser.execute_script(width) <= 0, page
    assert browser.get_log("browser") == []
