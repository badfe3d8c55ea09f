"""Trains the study of docs/results.md, and saves figure.svg and dashboard.png.

It needs chromium and chromedriver, and takes about a minute.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests" / "support"))
STUDY = "--grid env=CartPole-v1,Acrobot-v1 --grid algo=ppo,a2c --seeds 5 --steps 100k --name study"
PROGRAM = [sys.executable, "-m", "agentctl"]


def draw(folder):
    from browsers import Browser

    subprocess.run([*PROGRAM, "sweep", "sb3", *STUDY.split()], cwd=folder, check=True)
    plot = ["runs", "plot", "study", "--metric", "env_runners/episode_return_mean"]
    subprocess.run([*PROGRAM, *plot, "-o", HERE / "figure.svg"], cwd=folder, check=True)
    serve = [*PROGRAM, "serve", "--port", "0", "--json"]
    with (
        subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE) as server,
        Browser() as browser,
    ):
        try:
            url = json.loads(server.stdout.readline())["url"]
            browser.look(1200, 1095)
            browser.get(f"{url}/compare?run=study&metric=env_runners/episode_return_mean")
            while not browser.is_drawn():
                time.sleep(0.1)
            browser.save_screenshot(HERE / "dashboard.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        draw(scratch)
