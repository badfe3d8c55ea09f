"""Curves over seeds, and their figures."""

import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import wait_for
from scipy import stats
from studies import recorded, recorded_seeds

from agentctl import api
from agentctl.agents.metrics.keys import THROUGHPUT, TRAINING_RETURN
from agentctl.store.types import RunFacts
from agentctl.store.write.writer import RunWriter
from agentctl.views.charts.style import COLOURS, style_of


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved."""
    from matplotlib.figure import Figure

    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (save(*a, **k), saved.append(a[0])))
    return saved


def values(points):
    return [value for _, value in points]


@pytest.mark.parametrize("statistic", ["mean", "iqm"])
def test_the_band_is_scipys_bootstrap_and_the_extremes_stay(cli, store, statistic):
    seeds = np.random.default_rng(0).normal(size=(12, 4))
    group = recorded_seeds(store, "g", seeds.tolist())
    (curve,) = cli.json("runs", "plot", group, "--statistic", statistic)

    def centre(sample, axis):
        return stats.trim_mean(sample, 0.25 * (statistic == "iqm"), axis)

    low, high = stats.bootstrap([seeds], centre, method="percentile", rng=0).confidence_interval
    assert values(curve["points"]) == pytest.approx(centre(seeds, 0))
    assert values(curve["ci_low"]) == pytest.approx(low, abs=0.07 * max(high - low))
    assert values(curve["ci_high"]) == pytest.approx(high, abs=0.07 * max(high - low))
    assert (values(curve["low"]), values(curve["high"])) == ([*seeds.min(0)], [*seeds.max(0)])


def test_a_point_comes_from_the_seeds_that_have_it_and_the_note_says_so(cli, store):
    group = recorded_seeds(store, "g", [[1, 1, 1, 1], [3, 3]])
    assert values(cli.json("runs", "plot", group)[0]["points"]) == [2, 2, 1, 1]
    assert "Mean of 1 to 2 seeds" in cli.text("runs", "plot", group)


def test_a_running_seed_is_drawn_by_itself_and_left_out_of_the_document(cli, store):
    group = recorded_seeds(store, "g", [[1, 1], [3, 3]])
    facts = RunFacts(
        type="learn", algo="ppo", env="Toy-v0", outer_run=group, setting_id=group, seed=2
    )
    writer = RunWriter(store, facts)
    writer.add_metrics(1000, {TRAINING_RETURN: 50})
    try:
        wait_for(lambda: TRAINING_RETURN in api.get_run(writer).metrics)
        assert [values(curve["points"]) for curve in cli.json("runs", "plot", group)] == [[2, 2]]
        assert writer.id[:8] in cli.text("runs", "plot", group)
    finally:
        writer.end("finished")


def test_smoothing_is_tensorboards_and_skips_what_is_not_finite(cli, store):
    run = recorded(store, [4, 1, float("nan"), 8])
    (curve,) = cli.json("runs", "plot", run, "--smooth", 0.5)
    assert values(curve["points"]) == [4, 2, "NaN", pytest.approx(9.5 / 1.75)]
    for flag, text in [("--smooth", 1), ("--smooth", "nan"), ("--x", "y"), ("--band", "none")]:
        assert flag in cli.refusal("runs", "plot", run, flag, text)


def test_wall_time_follows_from_the_throughput(cli, store):
    def at(*speeds):
        return [{TRAINING_RETURN: n, THROUGHPUT: speed} for n, speed in enumerate(speeds)]

    (curve,) = cli.json("runs", "plot", recorded(store, at(1000, 250, 500)), "--x", "time")
    assert (curve["x"], curve["points"]) == ("seconds", [[1, 0], [5, 1], [7, 2]])
    group = recorded_seeds(store, "g", [at(1000, 1000, 1000), at(500, 500, 500)])
    assert cli.json("runs", "plot", group, "--x", "time")[0]["points"] == [[2, 0.5], [3, 1.25]]
    assert "wall time" in cli.refusal("runs", "plot", recorded(store, [1, 2]), "--x", "time")


@pytest.mark.slow
def test_wall_time_goes_on_along_a_chain(cli):
    parent = cli.train("--env-arg", "sleep=0.002", episodes=0)
    child = cli.json("train", "sb3", "--from", parent["id"])
    timed = ["--x", "time", "--metric", "train/loss"]
    first, second = (
        cli.json("runs", "plot", r["id"], *timed)[0]["points"] for r in (parent, child)
    )
    assert 64 * 0.002 < first[-1][0] < cli.json("runs", "profile", parent["id"])["seconds"] + 0.01
    (joined,) = cli.json("runs", "plot", child["id"], *timed, "--chain")
    expected = first + [[seconds + first[-1][0], value] for seconds, value in second]
    np.testing.assert_allclose(joined["points"], expected)


def test_the_csv_names_env_algorithm_and_seed(cli, store):
    group = recorded_seeds(store, "=g", [[1], [3]])

    def rows(*flags):
        return list(csv.reader(io.StringIO(cli.text("runs", "plot", group, "--csv", *flags))))

    header, pooled = rows()
    assert header[:7] == ["run", "key", "step", "value", "env", "algo", "seed"]
    assert pooled[2:] == ["1000", "2.0", "Toy-v0", "ppo", "", "[0, 1]", "'=g", "1.0", "3.0"]
    assert [row[3:7] for row in rows("--each-seed")[1:]] == [
        ["1.0", "Toy-v0", "ppo", "0"],
        ["3.0", "Toy-v0", "ppo", "1"],
    ]


@pytest.mark.slow
def test_each_env_has_a_panel_and_each_method_one_colour_and_the_legend_is_clear(
    cli, store, figures
):
    runs = [
        recorded_seeds(store, None, [[height, height + 1]] * 2, env=env, algo=algo)
        for env, algos in {"A-v0": ["ppo", "dqn"], "B-v0": ["dqn", "ppo"], "C-v0": ["dqn"]}.items()
        for algo in algos
        for height in [{"ppo": 10, "dqn": 20}[algo]]
    ]
    cli.text("runs", "plot", *runs, "-o", "x.png")
    (figure,) = figures
    colours = {10: COLOURS[0], 20: COLOURS[1]}
    assert [axes.get_title() for axes in figure.axes] == ["A-v0", "B-v0", "C-v0"]
    drawn = [line for axes in figure.axes for line in axes.lines]
    assert [line.get_color() for line in drawn] == [colours[line.get_ydata()[0]] for line in drawn]
    assert len(drawn) == 5
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == ["ppo", "dqn"]
    assert [handle.get_color() for handle in legend.legend_handles] == [*colours.values()]
    assert not any(legend.get_window_extent().overlaps(a.get_tightbbox()) for a in figure.axes)


@pytest.mark.slow
def test_many_long_names_stay_inside_the_figure_and_off_the_data(cli, store, figures):
    runs = [recorded(store, [n, n + 1], f"{n} " + "long " * (n % 3 * 12)) for n in range(20)]
    assert cli.run("runs", "plot", *runs, "-o", "x.png").err == "Wrote x.png.\n"
    ((figure, axes, box),) = ((f, *f.axes, f.legends[0].get_window_extent()) for f in figures)
    assert box.x0 >= 0 and box.x1 <= figure.bbox.x1 and 0 <= box.y0 < box.y1 < axes.bbox.y0
    assert axes.bbox.height / figure.dpi > 1.5
    assert len({style_of(place) for place in range(28)}) == 28


@pytest.mark.slow
def test_a_pdf_has_outline_fonts_and_the_same_runs_give_the_same_file(cli, store):
    group = recorded_seeds(store, "g", [[1, 2], [3, 5]])
    for name in ("a.pdf", "b.pdf", "a.svg", "b.svg"):
        cli.text("runs", "plot", group, "-o", name)
    content = Path("a.pdf").read_bytes()
    assert content.startswith(b"%PDF") and not re.search(rb"/Type3\b", content)
    assert content == Path("b.pdf").read_bytes()
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    note = "Mean of 2 seeds, with a 95% bootstrap interval"
    assert note in ElementTree.parse("a.svg").getroot().itertext()
