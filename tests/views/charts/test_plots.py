"""`runs plot`, and the sparklines of `runs show`."""

import math
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import checkpoint_of
from PIL import Image
from studies import recorded

from agentctl.agents.metrics.keys import EVALUATION_RETURN, THROUGHPUT, TRAINING_RETURN
from agentctl.views.charts.plots import sparkline

MARKUP = "[red]$x_$[/] <b>&"


def places(text, marker):
    """Where a marker is inside the frame, from left to right, as (column, row)."""
    rows = [line for line in text.splitlines() if line.endswith("│")]
    return sorted((x, y) for y, row in enumerate(rows) for x, c in enumerate(row) if c == marker)


def test_several_runs_are_told_apart_without_colour(cli, store):
    rising, falling = recorded(store, range(10), MARKUP), recorded(store, range(9, -1, -1))
    text = cli.text("runs", "plot", rising, falling, rising)
    assert text.count(f"• {rising[:8]} {MARKUP}") == 1
    assert f"x {falling[:8]} ppo\n" in text and text.startswith("Toy-v0: training reward")
    up, down = places(text, "•"), places(text, "x")
    assert (up[0][1], up[-1][1]) == (down[-1][1], down[0][1])
    assert up[0][1] > up[-1][1]
    assert "10k" in text
    assert "\x1b" not in text


def test_metrics_are_picked_by_a_part_of_their_key(cli):
    run = cli.train("--eval-every", 32, steps=96)
    series = cli.series(run)

    def plotted(*flags):
        return {each["key"]: each["points"] for each in cli.json("runs", "plot", "last", *flags)}

    assert plotted() == {key: series[key] for key in (TRAINING_RETURN, EVALUATION_RETURN)}
    keys = ["train/value_loss", "train/loss"]
    flags = ["--metric", "value_loss", "--metric", "train/loss"]
    assert plotted(*flags) == {key: series[key] for key in keys}
    assert re.findall(r"train/\w+", cli.text("runs", "plot", "last", *flags)) == keys
    assert len(cli.text("runs", "plot", "last", *flags, "--csv").splitlines()) == 1 + 2 * 3
    assert "Did you mean" in cli.refusal("runs", "plot", "last", "--metric", "valeu_loss")
    assert "Be more exact" in cli.refusal("runs", "plot", "last", "--metric", "e")
    assert "--chain" in cli.refusal("runs", "plot", run["evaluation"]["id"])


def test_a_chain_is_joined_at_the_checkpoints_that_were_taken(cli):
    flags = ["--env-arg", "at=50", "--eval-every", 32]
    first = cli.train(*flags, env="toy_envs:Signalling", steps=128, status=130)
    resumed = cli.json("resume", first["id"])
    fork = cli.json("train", "sb3", "--from", resumed["id"], "--steps", 96, "--eval-every", 64)
    assert checkpoint_of(fork, "best")["step"] == 64
    last = cli.json("train", "sb3", "--from", fork["id"], "--checkpoint", "best", "--steps", 32)
    for run in (last, last["evaluation"]):
        (curve,) = cli.json("runs", "plot", run["id"], "--chain", "--metric", "train/loss")
        assert [step for step, _ in curve["points"]] == list(range(32, 128 + 64 + 32 + 1, 32))
        links = [cli.series(each)["train/loss"] for each in (first, resumed, fork, last)]
        own = [*links[0], *links[1], *links[2][:2], *links[3]]
        assert [value for _, value in curve["points"]] == [value for _, value in own]


def test_pictures_have_a_colour_per_run_and_names_as_text(cli, store):
    runs = [recorded(store, [1, 2, math.nan, 4], MARKUP), recorded(store, [4, 3, 2, 1])]
    assert cli.text("runs", "plot", *runs, "--output", "curves.png") == ""
    with Image.open("curves.png") as picture:
        colours = {colour for _, colour in picture.convert("RGB").getcolors(2**24)}
    assert {(0x00, 0x72, 0xB2), (0xE6, 0x9F, 0x00)} <= colours
    cli.text("runs", "plot", *runs, "-o", "curves.SVG")
    texts = set(ElementTree.parse("curves.SVG").getroot().itertext())
    assert {MARKUP, "1 non-finite point left out"} <= texts


def test_a_picture_that_cannot_be_made_is_refused(cli, store, monkeypatch):
    plot = ["runs", "plot", recorded(store, [1, 2]), "--output"]
    assert ".png or an .svg" in cli.refusal(*plot, "curves.jpg")
    assert "Cannot write absent/curves.png" in cli.refusal(*plot, "absent/curves.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install "agentctl-rl[plots]"' in cli.refusal(*plot, "curves.png")


def test_a_run_without_a_curve_is_named(cli, store):
    empty, full = recorded(store, []), recorded(store, [1, 2])
    assert "no such curve" in cli.refusal("runs", "plot", empty)
    outcome = cli.run("runs", "plot", empty, full)
    assert (outcome.status, empty[:8] in outcome.err, full[:8] in outcome.out) == (0, True, True)


@pytest.mark.parametrize(
    ("values", "left_out"),
    [
        ([5], 0),
        ([0, 0, 0], 0),
        ([0.1] * 999, 0),
        ([-200, -200, -200], 0),
        ([1e-30, 3e-30], 0),
        ([-3e38, 3e38], 0),
        ([1, math.nan, math.inf, 2], 2),
        ([math.nan, -math.inf], 2),
    ],
)
def test_any_values_are_plotted_within_80_columns(cli, store, monkeypatch, values, left_out):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli.text("runs", "plot", recorded(store, values))
    assert max(map(len, text.splitlines())) <= 80
    assert (f"{left_out} non-finite points left out" in text) == bool(left_out)
    rows = [line for line in text.splitlines() if line.endswith("│") and re.search("[•⠁-⣿]", line)]
    distinct = len(set(filter(math.isfinite, values)))
    assert len(rows) == distinct if distinct < 2 else len(rows) > 10


@pytest.mark.parametrize(
    ("values", "width", "expected"),
    [
        (range(8), 32, "▁▂▃▄▅▆▇█"),
        ([0, 2, 7, 9, 1, 1], 3, "▁█▁"),
        ([1, math.nan, -math.inf, 2], 32, "▁█"),
        ([0.1] * 10, 3, "▄▄▄"),
        ([0.1] * 7, 3, "▄▄▄"),
        ([math.nan], 32, ""),
    ],
)
def test_sparklines(values, width, expected):
    assert sparkline(list(enumerate(values)), width) == expected


def test_show_has_sparklines_with_their_first_and_last_values(cli, store, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    run = recorded(store, [0.25, 1_000_000, 1_234_567.8], key=THROUGHPUT)
    assert re.search(r"steps/s +▁▇█ +0\.25 → 1,234,568\n", cli.text("runs", "show", run))


@pytest.mark.process
def test_looking_inside_a_run_loads_nothing_heavy_and_fits_80_columns(cli):
    flags = ["--eval-every", 32, "--connector", "normalize", "--connector", "count_curiosity(0.1)"]
    cli.train(*flags, "--name", "long-" * 12)
    script = """
import sys
from agentctl.cli.main import main
assert [main(["runs", view, "last"]) for view in ("plot", "profile", "watch")] == [0, 0, 0]
heavy = {"torch", "gymnasium", "stable_baselines3", "numpy", "matplotlib"} & set(sys.modules)
assert not heavy, heavy
"""
    variables = os.environ | {"COLUMNS": "80"}
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=variables
    )
    assert result.returncode == 0, result.stderr
    assert max(map(len, result.stdout.splitlines())) == 80


def test_a_long_series_is_drawn_from_means_and_exported_whole(cli, store):
    from agentctl import api
    from agentctl.store.read.series import read_series

    with api.open_run("long") as run:
        for step in range(9000):
            run.log({"x": {5: float("nan"), 6: float("inf"), 7: 1e308}.get(step, step)}, step)
    drawn = read_series(store, run.id, for_drawing=True)["x"]
    assert (drawn[0], drawn[2], drawn[-1]) == ((0, 0), (5, 2.5), (8999, 8999))
    assert len(drawn) < 2000
    assert all(step - value == 2 for step, value in drawn[6:-2])
    assert "3 non-finite points left out" in cli.text("runs", "plot", "long", "--metric", "x")
    assert len(cli.json("runs", "plot", "long", "--metric", "x")[0]["points"]) == 9000
