"""summarize, and training and scoring on a table, as a user runs them."""

import csv
import json
from pathlib import Path

import pytest
import torch
from helpers import ROOT
from sample_tables import write_csv, write_planted

from agentctl import api

ENV = "agentctl/TableSummary-v0"
PENGUINS = ROOT / "examples" / "penguins.csv"
BRIEFLY = ["--steps", 64, "--n-envs", 2, "--set", "n_steps=32", "--set", "batch_size=32"]


def train(cli, table, *flags):
    arguments = ["--env-arg", f"table={table}", "--env-arg", "steps=8", "--eval-episodes", 3]
    return cli.json("train", "sb3", ENV, *arguments, *BRIEFLY, "--seed", 0, *flags)


def matches(row, condition):
    column, _, wanted = condition.partition(" is ")
    if wanted == "missing" or row[column] == "NA":
        return wanted == "missing" and row[column] == "NA"
    ends = wanted.split(" to ")
    return (
        float(ends[0]) <= float(row[column]) <= float(ends[1])
        if ends[1:]
        else row[column] == wanted
    )


def test_summarize_describes_true_groups_and_records_an_evaluation(cli):
    story = cli.json(
        "summarize", PENGUINS, "--steps", 6, "--label", "species", "--trace", "t.jsonl"
    )
    rows = list(csv.DictReader(PENGUINS.read_text().splitlines()))
    assert len(story["steps"]) == 6 and "species" not in story["columns"]
    for each in (each for step in [story["start"], *story["steps"]] for each in step["sets"]):
        conditions = each["description"].split(" and ")
        assert each["size"] == sum(all(matches(row, c) for c in conditions) for row in rows)
    utilities = [step["utility"] for step in story["steps"]]
    run = cli.json("runs", "show", story["run"])
    assert (run["type"], run["algo"], run["reward"]) == (
        "evaluate",
        "greedy",
        pytest.approx(sum(utilities)),
    )
    trace = [json.loads(line) for line in Path("t.jsonl").read_text().splitlines()]
    assert [step["info"]["utility"] for step in trace] == utilities

    text = cli.text("summarize", PENGUINS, "--steps", 6, "--label", "species")
    assert f"Best summary found: step {utilities.index(max(utilities)) + 1}" in text
    assert "344 rows" in text and "; overall " in text and "Gentoo 100%" in text


def test_cell_text_stays_text(cli):
    names = ["[bold red]x[/]", "\x1b[2J{set}", "=1+1"]
    table = {
        "[i]{0}": [names[i % 3] for i in range(90)],
        "b'); --": [i % 3 + i % 2 for i in range(90)],
    }
    text = cli.text("summarize", write_csv(Path("odd.csv"), table), "--start", "whole")
    assert "[i]{0} is [bold red]x[/]" in text and "\\x1b[2J{set}" in text and "\x1b" not in text


@pytest.mark.slow
def test_the_preset_trains_two_actors_whose_model_summarises_only_its_own_table(cli):
    table = write_planted(Path("planted.csv"))
    run = train(cli, table)
    agent, facts = run["spec"]["agent"], run["spec"]["environment"]["facts"]
    assert (run["algo"], agent["connectors"][0]) == ("maskable_ppo", "frame_stack(n=3)")
    assert agent["policy"].endswith("TwoActorPolicy")
    assert facts["data"]["bins of cluster"] == [*"abcd"]
    assert len(facts["derived"]["sha256"]) == 64 and facts["derived"]["scaling"]["diversity"]
    story = cli.json("summarize", table, "--from", run["id"])
    assert len(story["steps"]) == 8 and "illegal" not in str(story)
    assert cli.json("runs", "show", story["run"])["model_input_run"] == run["id"]

    scoring = ["--env", ENV, "--env-arg", f"table={table}", "--env-arg", "steps=8", "--episodes", 3]
    greedy, random = (
        cli.json("eval", "--baseline", name, *scoring) for name in ("greedy", "random")
    )
    assert greedy["protocol_id"] == random["protocol_id"] == run["evaluation"]["protocol_id"]
    assert min(greedy["reward"], run["reward"]) > random["reward"]

    text = table.read_text()
    table.write_text(text.replace(",", ";").replace(".", ","))
    assert cli.json("eval", "--from", run["id"], "--episodes", 3)["reward"] == run["reward"]
    table.write_text(text.replace(",a\n", ",b\n", 1))
    for command in (["eval"], ["summarize", table], ["train", "sb3"]):
        assert "values of cluster" in cli.refusal(*command, "--from", run["id"])
    table.write_text(text + "1,1,1,a\n")
    assert "rows (800, now 801)" in cli.refusal("eval", "--from", run["id"])


def test_the_head_is_a_slots_probability_times_an_operators_over_legal_moves_only(cli):
    policy = api.load_policy(train(cli, write_planted(Path("planted.csv")))["id"])
    env, head = policy.make_env(), policy._player.actor._policy.mlp_extractor
    observation, _ = env.reset(seed=0)
    with torch.no_grad():
        for weights in head.parameters():
            weights += 0.1 * torch.randn_like(weights)
        features = torch.as_tensor(observation).repeat(1, 3)
        before = head.forward_actor(features).exp()[0]
        head.slot_head.weight += 1
        after = head.forward_actor(features).exp()[0]
    is_legal = torch.as_tensor(env.unwrapped.action_masks())
    assert before[is_legal].sum() == pytest.approx(1) and before[~is_legal].sum() == 0
    slots = [
        each[:-1].reshape(10, -1)[is_legal[:-1].reshape(10, -1).any(1)] for each in (before, after)
    ]
    assert not torch.allclose(slots[0].sum(1), slots[1].sum(1), atol=1e-3)
    torch.testing.assert_close(
        *(each / each.sum(1, keepdim=True) for each in slots), atol=1e-4, rtol=1e-3
    )


def test_an_unmasked_algorithm_and_curiosity_run_on_it(cli):
    flags = ["--algo", "ppo", "--connector", "count_curiosity(0.5)"]
    run = train(cli, write_planted(Path("planted.csv")), *flags)
    assert run["status"] == "finished"
    assert run["metrics"]["learners/count_curiosity/num_pairs"] > 10


def test_greedy_and_summarize_refuse_what_is_no_table(cli):
    assert "greedy_action" in cli.refusal("eval", "--baseline", "greedy", "--env", "CartPole-v1")
    assert "not on a table" in cli.refusal("summarize", PENGUINS, "--from", cli.train()["id"])
    assert "table=" in cli.refusal("train", "sb3", ENV)


def test_a_total_row_changes_no_summary_and_is_named(cli):
    Path("t.csv").write_text(PENGUINS.read_text() + "Total,,,,,1437000,,\n")
    clean, story = (cli.json("summarize", table, "--steps", 2) for table in (PENGUINS, "t.csv"))
    assert (story["rows"], story["steps"], clean["notes"]) == (344, clean["steps"], [])
    assert story["notes"] == ["Skipped a row that is not data: 'Total'."]
    assert story["notes"][0] in cli.run("summarize", "t.csv", "--steps", 1).err


@pytest.mark.parametrize(("second", "rows"), [(435, 30), (436, 31)])
def test_a_first_row_is_a_total_only_if_all_its_figures_add_up(cli, second, rows):
    lines = [f"{'ab'[row % 2]},{row % 7},{row}" for row in range(30)]
    Path("t.csv").write_text("\n".join(["place,x,y", f"World,85,{second}", *lines]))
    assert cli.json("summarize", "t.csv", "--steps", 1)["rows"] == rows


def test_a_column_that_is_constant_but_for_blanks_stands_out_only_by_those(cli):
    rates = [0.2 if row % 9 else "" for row in range(250)]
    table = {"x": [row % 7 for row in range(250)], "y": [row % 11 for row in range(250)]}
    table |= {"twin": [2 * x for x in table["x"]], "rate": rates}
    story = cli.json("summarize", write_csv(Path("t.csv"), table), "--steps", 4)
    traits = [t for step in story["steps"] for shown in step["sets"] for t in shown["stands_out"]]
    assert traits and not [trait for trait in traits if "rate (mean" in trait]
