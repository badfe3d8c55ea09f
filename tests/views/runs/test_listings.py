"""`runs list` with groups and chosen columns, and listings at 80 columns."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from studies import GRADED, recorded

from agentctl import api
from agentctl.views.tables import folded


def csv_rows(cli, *flags):
    return list(csv.DictReader(io.StringIO(cli.text("runs", "list", "--csv", *flags))))


def test_the_two_rewards_have_the_same_names_in_json_and_csv(cli):
    run = cli.train(env="measured_envs:Courier")
    expected = {
        f"{side}_{name}": own["metrics"][key]
        for side, own in (("training", run), ("evaluation", run["evaluation"]))
        for name, key in (("reward", "mean_reward"), ("success_rate", "success_rate"))
    }
    assert expected["training_reward"] != expected["evaluation_reward"]
    (row,) = csv_rows(cli, "--type", "learn")
    assert {key: float(row[key]) for key in expected} == {key: run[key] for key in expected}
    assert {key: run[key] for key in expected} == expected
    assert float(row["mean_reward"]) == run["reward"]
    test = f"evaluation_reward=={run['reward']!r}"
    assert len(cli.json("runs", "list", "--where", test)) == 2


def test_outer_selects_a_group_to_any_depth(cli, store):
    top = recorded(store, [], "top", type="group")
    inner = recorded(store, [], type="group", outer_run=top)
    deep = recorded(store, [], outer_run=inner)
    recorded(store, [], "elsewhere")
    assert [run["id"] for run in cli.json("runs", "list", "--outer", "top")] == [deep, inner]
    assert [run.id for run in api.list_runs(outer="top", type="learn")] == [deep]
    assert "No run" in cli.refusal("runs", "list", "--outer", "tpo")


def test_columns_add_settings_tags_and_metrics(cli):
    cli.json("runs", "new", "study", "--tag", "paper==v2")
    run = cli.train("--outer", "study", "--set", "policy_kwargs.net_arch=[8]", env=GRADED)
    expected = {
        "gamma": 0.99,
        "policy_kwargs.net_arch": [8],
        "tags.paper": "=v2",
        "paper": "=v2",
        "group": "study",
        "train/loss": run["metrics"]["train/loss"],
        "max_reward": run["evaluation"]["metrics"]["max_reward"],
        "training_max_reward": run["metrics"]["max_reward"],
    }
    flags = ["--type", "learn", "--columns", ", ".join(expected)]
    assert cli.json("runs", "list", *flags)[0]["columns"] == expected
    (row,) = csv_rows(cli, *flags)
    assert [row[key] for key in [*expected][:4]] == ["0.99", "[8]", "'=v2", "'=v2"]
    assert list(row)[: len(csv_rows(cli)[0])] == list(csv_rows(cli)[0])
    assert re.search(r"0\.99 +\[8\] +=v2", cli.text("runs", "list", *flags))
    assert "Did you mean gamma" in cli.refusal("runs", "list", "--columns", "gama")


@pytest.mark.parametrize(
    "envs",
    [
        ["LunarLander-v3", "LunarLanderContinuous-v3"],
        ["MiniGrid-Empty-Random-5x5-v0", "MiniGrid-Empty-Random-6x6-v0", "MiniGrid-Empty-5x5-v0"],
        [f"my_long_package.envs:Arm{size}WithAGripperAndACamera-v0" for size in (3, 7)],
    ],
)
def test_different_envs_and_names_stay_different_at_80_columns(cli, store, monkeypatch, envs):
    monkeypatch.setenv("COLUMNS", "80")
    ids = [recorded(store, [], f"a-rather-long-name-{n}", env=e) for n, e in enumerate(envs)]
    head, _, *lines = cli.text("runs", "list").splitlines()
    assert max(map(len, lines)) <= 80
    rows = re.split("|".join(run[:8] for run in ids), "\n".join(lines))[1:]
    for name, after in (("name", "type"), ("env", "eval reward")):
        start, end = head.index(name), head.index(after)
        cells = {tuple(line[start:end] for line in f"{'':8}{r}".splitlines()) for r in rows}
        assert len({"".join(cell).replace(" ", "") for cell in cells}) == len(envs)


def test_keys_break_after_a_slash_at_80_columns(cli, monkeypatch):
    run = cli.train("--connector", "normalize", "--eval-every", 32)
    monkeypatch.setenv("COLUMNS", "80")
    _, _, *lines = cli.text("runs", "metrics", "last").splitlines()
    starts = [line.split()[0] for line in lines]
    assert any(start.endswith("/") for start in starts)
    assert "".join(starts) == "".join(sorted(run["metrics"]))
    assert all(
        start.endswith("/") or any(key.endswith(start) for key in run["metrics"])
        for start in starts
    )


@given(st.text("ab /_日", max_size=60), st.integers(2, 20))
def test_folding_loses_nothing_and_fits(text, width):
    lines = folded(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert max(map(cell_len, lines)) <= width


def test_a_run_is_shown_with_each_option_that_it_changed(cli):
    run = cli.train("--stop-at", "mean_reward>=900", "--keep-checkpoints", "--eval-every", "64")
    shown = cli.text("runs", "show", run["id"])
    assert re.search(r"stop at +mean_reward>=900\n", shown)
    assert re.search(r"keep checkpoints +True\n", shown)
    assert "overlap" not in shown
