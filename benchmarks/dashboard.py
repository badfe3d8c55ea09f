"""Times the pages on a store of 100,000 runs, and the data frames on 1,000 trainings.

python benchmarks/dashboard.py [pages] [frames]

It needs chromium and chromedriver. Each figure is the median of 5.
"""

import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import httpx
from scale import ENVS, TURNS, fill, seconds

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
OVERLAID = 50
REWARD = "env_runners/episode_return_mean"
LISTS = (
    "/runs",
    "/runs?page=1500",
    "/runs?search=job-4999",
    "/runs?search=job",
    "/runs?outer=study",
    "/runs?env=Taxi-v4&type=learn",
    "/runs?sort=reward",
    "/runs?sort=steps&reverse=true",
    "/runs?sort=algo",
    "/runs?where=reward>400",
    "/",
)


def prepare(folder, run_count, full_count):
    """Names every training. The first `full_count` on one env get a full curve, and a group."""
    fill(folder, run_count)
    seconds(f"runs new study --store {folder}")
    with closing(sqlite3.connect(Path(folder, "agentctl.db"))) as database, database:
        database.execute("UPDATE run SET name = 'job-' || (number / 2) WHERE type = 'learn'")
        env = ENVS[0] if full_count == OVERLAID else "%"
        query = "SELECT id FROM run WHERE type = 'learn' AND env LIKE ? ORDER BY number LIMIT ?"
        ids = [row[0] for row in database.execute(query, (env, full_count))]
        chosen = "SELECT number FROM run WHERE id IN (SELECT value FROM json_each(?))"
        group = "(SELECT id FROM run WHERE name = 'study')"
        arguments = (json.dumps(ids),)
        database.execute(
            f"UPDATE run SET outer_run = {group} WHERE number IN ({chosen})", arguments
        )
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 100 UNION ALL SELECT i + 1 FROM n WHERE i < 499)"
            " INSERT INTO point SELECT number, i, i * 256, abs(random() % 1e6) / 2e3"
            f" FROM series CROSS JOIN n WHERE run IN ({chosen}) AND key = '{REWARD}'",
            arguments,
        )
    return ids


def median_seconds(work):
    times = []
    for _ in range(TURNS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def pages():
    from browsers import Browser

    ids = prepare("large", 100_000, OVERLAID)
    command = [
        sys.executable,
        "-m",
        "agentctl",
        "serve",
        "--port",
        "0",
        "--store",
        "large",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                for path in LISTS:
                    taken = median_seconds(lambda path=path: client.get(path).raise_for_status())
                    print(f"{path:32} {taken:.2f} s", flush=True)
            with Browser() as browser:
                browser.look(1280, 900)

                def overlay():
                    browser.get(f"{url}/compare?run={'&run='.join(ids)}")
                    while not browser.is_drawn():
                        time.sleep(0.02)
                    assert len(browser.find("figure:first-child .scatterlayer .trace")) == OVERLAID

                def overlay_with_empty_cache():
                    browser.execute_cdp_cmd("Network.clearBrowserCache", {})
                    overlay()

                for name, work in (("first visit", overlay_with_empty_cache), ("later", overlay)):
                    print(f"{OVERLAID} runs of 500 points, {name}: {median_seconds(work):.2f} s")
        finally:
            server.terminate()


def frames():
    prepare("frames", 2000, 1000)
    for name in ("runs_frame", "curves_frame"):
        script = (
            "import time; from agentctl import api; began = time.perf_counter();"
            f"frame = api.{name}(store='frames'); print(time.perf_counter() - began, *frame.shape)"
        )
        turns = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(TURNS)]
        taken, rows, columns = sorted(list(map(float, turn.split())) for turn in turns)[TURNS // 2]
        print(f"{name}: {rows:,.0f} rows by {columns:.0f}, {taken:.2f} s with pandas's import")


if __name__ == "__main__":
    tasks = {"pages": pages, "frames": frames}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for task in sys.argv[1:] or tasks:
            tasks[task]()
