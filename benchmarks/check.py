"""Measures `agentctl check` as a classifier.

    python benchmarks/check.py {mistakes,drafts,held_out} [--try] [--only CODE ...]
    python benchmarks/check.py gymnasium
    python benchmarks/check.py presets [--seeds N]

The checks were developed on the mistakes of `tests/support/mistakes.py` and `drafts.py`. Those of
`held_out.py` were written once the checks were fixed, from the manual alone. All are labelled by a
language model. A mistake counts as named if its code is among the findings. With `--try`, the flags
of that finding count as helpful if they raise the mean score of three seeds.

`gymnasium` checks the newest classic-control, Box2D and MuJoCo envs, with SB3's default settings.
`presets` trains the presets of `learning.py`, and checks each run. Both need the extras `box2d`
and `mujoco`.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import gymnasium as gym
from learning import BUDGETS, PUBLISHED

from agentctl import api

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
FAMILIES = ("classic_control", "box2d", "mujoco")


def codes(findings):
    return [finding["code"] for finding in findings]


def train(settings, seed=0):
    try:
        return api.train(**settings, seed=seed, threads=1)
    except api.RunFailed as failure:
        return failure.run


def gain_of(code, subject):
    """Returns what the flags of one finding gain. A failed original counts as the worse."""
    results = api.check(**subject, try_flags=True, max_time="20m")["tried"]["results"]
    own = next(result for result in results if result["codes"] == [code])
    return own["gain"] if results[0]["seeds"] else float(own["seeds"])


def mistakes(options):
    module = importlib.import_module(options.part)
    cases = [(*case, False) for case in module.ENV_CASES] + [(*c, True) for c in module.RUN_CASES]
    counts = Counter()
    for code, settings, is_run in cases:
        if options.only and code not in options.only:
            continue
        subject = {"from_run": train(settings)} if is_run else settings
        found = api.check(**subject)["findings"]
        own = next((finding for finding in found if finding["code"] == code), None)
        counts.update(planted=1, named=bool(own))
        line = f"{'named ' if own else 'MISSED'} {code}: {settings}\n       {codes(found)}"
        if is_run:
            closing = codes(api.findings(subject["from_run"]))
            line += f", scored {subject['from_run'].reward}, ended with {closing}"
        if own and own["flags"] and options.is_tried:
            gain = gain_of(code, subject)
            counts.update(tried=1, helped=bool(gain and gain > 0))
            line += f"\n       {' '.join(own['flags'])} gains {gain}"
        print(line, flush=True)
    for settings in [] if options.only else module.CLEAN:
        found = api.check(from_run=(run := train(settings)))["findings"]
        counts.update(clean=1, blamed=bool(found))
        print(f"clean: {settings}, scored {run.reward}\n       {found}", flush=True)
    print(dict(counts))


def gymnasium(options):
    newest = {
        spec.name: spec.id
        for spec in sorted(gym.registry.values(), key=lambda spec: spec.version or 0)
        if any(f"envs.{family}" in str(spec.entry_point) for family in FAMILIES)
    }
    for env in newest.values():
        began = time.perf_counter()
        report = api.check(env, preset="none")
        seconds = time.perf_counter() - began
        print(f"{env}: {report['step_count']:,} steps in {seconds:.1f} s, {report['findings']}")


def presets(options):
    for algo, env in (row for row in PUBLISHED if "MiniGrid" not in row[1]):
        for seed in range(options.seeds):
            run = train({"env": env, "algo": algo, "steps": BUDGETS.get((algo, env))}, seed)
            found = api.check(from_run=run)["findings"]
            print(f"{algo} {env} {run.reward:.1f}: {codes(api.findings(run))}, {found}", flush=True)


if __name__ == "__main__":
    parts = dict.fromkeys(("mistakes", "drafts", "held_out"), mistakes)
    parts |= {"gymnasium": gymnasium, "presets": presets}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--try", dest="is_tried", action="store_true")
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as store:
        # MuJoCo writes a log where it runs.
        os.chdir(store)
        parts[options.part](options)
