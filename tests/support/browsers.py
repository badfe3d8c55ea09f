"""Headless Chromium that can reach only this machine. Benchmarks and pictures use it too."""

import os
import shutil

from selenium import webdriver
from selenium.common import JavascriptException
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
DRIVER = shutil.which("chromedriver")
# A name that the browser takes for this machine.
LAB = "lab.test"
_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking "
    "disable-component-update disable-sync no-proxy-server hide-scrollbars"
)
_IS_DRAWN = """
const shown = [...document.querySelectorAll("figure[data-id]")].filter(
  (figure) => !figure.hidden && figure.getBoundingClientRect().top < innerHeight
    && figure.getBoundingClientRect().bottom > 0);
return shown.length > 0 && shown.every((figure) => "drawn" in figure.dataset);
"""
_LINES = """
const figure = document.querySelector(arguments[0]);
figure?.scrollIntoView({ block: "center" });
return figure && "drawn" in figure.dataset && figure.querySelector(".plot").data
  ?.filter((trace) => trace.hovertemplate)
  .map(({ name, x, y, line }) => ({ name, x, y, colour: line?.color, dash: line?.dash }));
"""


class Browser(webdriver.Chrome):
    def __init__(self, downloads=None):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        # The tests' proxy has a certificate of their own making.
        options.accept_insecure_certs = True
        for flag in _FLAGS.split():
            options.add_argument(f"--{flag}")
        rules = f"MAP {LAB} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        options.add_argument(f"--host-resolver-rules={rules}")
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        if downloads:
            options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        super().__init__(options, webdriver.ChromeService(DRIVER))

    def get(self, url):
        """Opens a page. On a busy machine, a new browser's own start page can come in between."""
        super().get(url)
        if self.execute_script("return location.protocol") not in ("http:", "https:", "file:"):
            super().get(url)

    def find(self, selector):
        return self.find_elements("css selector", selector)

    def texts(self, selector):
        """Read in one go, since a live page replaces its elements."""
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)"
        return [" ".join(text.split()) for text in self.execute_script(script, selector)]

    def look(self, width, height, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})

    def follow(self, element, keys=None):
        """Clicks, or types, and waits for the page that this leads to."""
        self.execute_script("window.isOld = true")
        element.send_keys(keys) if keys else element.click()
        is_new = "return !window.isOld && document.readyState === 'complete'"
        WebDriverWait(self, 60, 0.02, [JavascriptException]).until(
            lambda _: self.execute_script(is_new)
        )

    def lines(self, selector):
        """The named traces of a figure, once that has been scrolled to and drawn."""
        return WebDriverWait(self, 60, 0.02).until(lambda _: self.execute_script(_LINES, selector))

    def is_drawn(self):
        """Whether there are charts in view, and all of those are drawn."""
        return self.execute_script(_IS_DRAWN)
