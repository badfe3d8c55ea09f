"""A run on the fast engine keeps the version of its kernels, which explains other rounding."""

import pytest
import toy_envs
from helpers import quick

from agentctl import api
from agentctl.agents.engines.fast import kernels
from agentctl.system import provenance

NOW = kernels.VERSION


def said(cli, *command):
    return " ".join(cli.text(*command).split())


def change_results(monkeypatch):
    monkeypatch.setattr(toy_envs.Toy, "reward", lambda self, _: 2.0)


def test_only_the_fast_engine_records_it_and_a_bundle_keeps_it(cli):
    stock, fast = cli.train("--engine", "stock"), cli.train()
    assert "kernels" not in stock["provenance"]
    assert "kernels" not in said(cli, "runs", "show", stock["id"]).split("command")[0]
    cli.json("export", fast["id"], "-o", "run.zip")
    cli.json("import", "run.zip", "--store", "other")
    for run in (fast, fast["evaluation"]):
        assert api.get_run(run["id"], store="other").provenance["kernels"] == NOW
        assert f"1 thread, kernels version {NOW}" in said(cli, "runs", "show", run["id"])


@pytest.mark.process
def test_workers_record_it(cli):
    cli.json(*" ".join(quick()).replace("--seed 0", "--seeds 2 --jobs 1").split())
    jobs = [run for run in api.list_runs() if run.type != "group"]
    assert [run.provenance["kernels"] for run in jobs] == [NOW] * 4


@pytest.mark.parametrize(
    ("then", "name"), [(None, "the NumPy engine of agentctl 0.1"), (99, "kernels version 99")]
)
def test_other_kernels_explain_a_difference(cli, monkeypatch, then, name):
    with monkeypatch.context() as earlier:
        earlier.setattr(kernels, "VERSION", then)
        run = cli.train()
    assert "round differently" not in said(cli, "rerun", run["id"])
    change_results(monkeypatch)
    again = cli.json("rerun", run["id"])
    assert again["rerun"]["differences"] == {"kernels": [then, NOW]}
    cause = f"The original ran on {name}, and the rerun on kernels version {NOW}."
    assert cause in said(cli, "rerun", run["id"])
    assert f"They ran on {name} and" in said(cli, "runs", "diff", run["id"], again["id"])


def test_a_stock_training_may_have_been_evaluated_on_other_kernels(cli, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(kernels, "VERSION", 99)
        run = cli.train("--set", "policy_kwargs.optimizer_class=torch.optim.Adagrad")
    assert run["engine"] == "stock"
    assert cli.json("rerun", run["id"])["rerun"]["differences"] == {"kernels": [99, NOW]}


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_on_equal_kernels_another_processor_can_only_change_the_env(cli, monkeypatch, engine):
    run = cli.train("--engine", engine)
    monkeypatch.setattr(provenance, "_processor", lambda: "Another")
    change_results(monkeypatch)
    text = said(cli, "rerun", run["id"])
    assert "Another" in text
    assert ("The env itself may compute differently" in text) == (engine == "fast")


@pytest.mark.parametrize(
    ("engine", "then", "note"),
    [
        ("fast", NOW, ""),
        ("fast", 99, "The checkpoint is from kernels version 99"),
        ("stock", 99, "threads have changed"),
    ],
)
def test_a_resume_on_other_threads_doubts_only_what_can_round_otherwise(
    cli, monkeypatch, engine, then, note
):
    with monkeypatch.context() as earlier:
        earlier.setattr(kernels, "VERSION", then)
        flags = ["--engine", engine, "--env-arg", "at=40"]
        cli.train(*flags, env="toy_envs:Signalling", steps=128, status=130)
    (found,) = cli.json("resume", "last", "--threads", 2)["notes"]
    assert note in found
    assert ("rounding" in found) == bool(note)
