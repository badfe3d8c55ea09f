"""Which model `export` takes, where it writes, and what it refuses."""

import json
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
from helpers import contents, folder_of
from warm_python import run_python

from agentctl.agents.deploy import onnx_check

pytestmark = pytest.mark.slow

STOCK = ("--engine", "stock")
FORMATS = (("-o", "policy.onnx"), ("--format", "sb3", "-o", "folder"))


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr(onnx_check, "STEPS", 10)


def metadata(file="policy.onnx"):
    return {p.key.removeprefix("agentctl."): p.value for p in onnx.load(file).metadata_props}


def test_the_name_picks_onnx_and_the_file_says_where_it_is_from(cli):
    flags = ["--wrapper", "ClipReward(0, 1)", "--env-arg", "g=3", "--keep-checkpoints"]
    flags += ["--checkpoint-every", 32, "--eval-max-steps", 5, "--env-arg", "max_episode_steps=9"]
    run = cli.train(*flags, *STOCK, env="Pendulum-v1", episodes=1)
    before = contents()
    outcome = cli.run("export", run["evaluation"]["id"], "-o", "new/P.ONNX")
    assert f"Wrote {run['id'][:8]}@final to new/P.ONNX (" in outcome.out
    assert "in   observation  float32[batch, 3]" in outcome.out
    assert "Wrappers stay part of the env" in outcome.err and "ClipReward(0, 1)" in outcome.err
    facts = metadata("new/P.ONNX")
    assert cli.json("runs", "show", facts["record"])["id"] == facts["run"] == run["id"]
    assert (facts["env"], json.loads(facts["env_args"])["g"]) == ("Pendulum-v1", 3)

    final = onnx.load("new/P.ONNX").graph.initializer
    earlier = cli.json("export", "last", "--checkpoint", 32, "-o", "new/P.ONNX")
    assert (earlier["exported"], earlier["step"], earlier["code"]) == ([run["id"]], 32, [])
    assert metadata("new/P.ONNX")["step"] == "32"
    assert onnx.load("new/P.ONNX").graph.initializer != final

    assert contents() == before


def test_a_file_never_has_another_format_than_its_name_says(cli):
    cli.json("runs", "new", "study")
    for name in "policy.c", "policy.json", "policy.PT", "runs.tar.gz", "mlflow.db":
        assert "bundle, agentos, mlflow, sb3" in cli.refusal("export", "last", "-o", name)
    assert "Did you mean --format agentos?" in cli.refusal("export", "last", "-o", "runs.yaml")
    for chosen, name in (
        ("bundle", "x.onnx"),
        ("onnx", "x.zip"),
        ("sb3", "x.zip"),
        ("mlflow", "x.yml"),
    ):
        assert f"--format {chosen} writes" in cli.refusal(
            "export", "last", "--format", chosen, "-o", name
        )
    assert [file.name for file in Path().iterdir()] == [".agentctl"]
    for flags in (
        ["-o", "x.ZIP"],
        ["-o", "onnx"],
        ["-o", "lr-0.5"],
        ["--format", "bundle", "-o", "x.b"],
    ):
        cli.json("export", "last", *flags)
        assert zipfile.is_zipfile(flags[-1])


def test_nothing_but_an_earlier_export_is_replaced(cli):
    cli.train(*STOCK, steps=32, episodes=0)
    theirs = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], []), producer_name="keras")
    onnx.save(theirs, "theirs.onnx")
    Path("project").mkdir()
    Path("project/README.md").write_text("Mine")
    assert "is not agentctl's ONNX" in cli.refusal("export", "last", "-o", "theirs.onnx")
    assert "Cannot write project" in cli.refusal("export", "last", "--format=onnx", "-o", "project")
    assert "README.md exists" in cli.refusal("export", "last", "--format=sb3", "-o", "project")
    assert "is a file" in cli.refusal("export", "last", "--format=sb3", "-o", "project/README.md")
    assert (onnx.load("theirs.onnx"), Path("project/README.md").read_text()) == (theirs, "Mine")


def test_what_is_not_one_model_is_refused(cli):
    run = cli.train(*STOCK, "--name", "one", steps=32, episodes=0)
    cli.json("runs", "new", "study")
    cli.json("eval", "--baseline", "random", "--env", "CartPole-v1", "--episodes=1", "--name=dice")
    cli.json("export", "one", "--no-weights", "-o", "bare.zip")
    cli.json("import", "bare.zip", "--store", "there")
    for output in FORMATS:
        for arguments, expected in (
            (["study"], "It is a group"),
            (["dice"], "It scored a baseline"),
            (["one", "one"], "Name one run, not 2."),
            (["one", "--no-weights"], "Drop --no-weights."),
            (["one", "--checkpoint", "7"], "has no checkpoint '7'"),
            (["one", "--env", "CartPole-v1"], "was trained on Box[3] observations"),
            (["one", "--store", "there"], "came without its weights"),
        ):
            assert expected in cli.refusal("export", *arguments, *output)
    assert "--env is for --format" in cli.refusal("export", "one", "--env", "X", "-o", "x.zip")
    (folder_of(run) / "model.zip").write_text("damaged")
    for output in FORMATS:
        assert "is damaged" in cli.refusal("export", "one", *output)
        assert not Path(output[-1]).exists()


def test_a_strangers_code_needs_trust_and_runs_from_the_store(cli, monkeypatch):
    Path("their_env.py").write_text("from toy_envs import Toy\nclass Theirs(Toy): pass\n")
    cli.train(*STOCK, env="their_env:Theirs", steps=32, episodes=0)
    cli.json("export", "last", "-o", "x.zip")
    Path("home").mkdir()
    Path("their_env.py").unlink()
    monkeypatch.chdir("home")
    monkeypatch.setenv("AGENTCTL_STORE", str(Path("store").absolute()))
    cli.json("import", "../x.zip")
    for output in FORMATS:
        assert "add --trust" in cli.refusal("export", "last", *output)
        cli.json("export", "last", *output, "--trust", "--code", "stored")
        assert Path(output[-1]).exists()


def test_without_the_extra_one_line_says_what_to_install(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "agentctl.exchange.formats.onnx_export", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install "agentctl-rl[onnx]"' in cli.refusal("export", "last", "-o", "policy.onnx")


@pytest.mark.process
def test_telemetry_is_off_before_onnxruntime_is_imported(cli, monkeypatch):
    cli.train(*STOCK, steps=32, episodes=0)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    # It stops the import, so that onnxruntime never starts here, whatever the answer.
    Path("watch.py").write_text(
        "import os, sys\n"
        "from agentctl.cli.main import main\n"
        "def watch(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ['ORT_DISABLE_TELEMETRY'], flush=True)\n"
        "        os._exit(0)\n"
        "sys.addaudithook(watch)\n"
        "main(['export', 'last', '-o', 'policy.onnx'])\n"
    )
    assert run_python("watch.py").stdout == "1\n"


def test_a_branch_on_the_input_is_refused_even_if_no_checked_step_takes_it(cli):
    extractor = "policy_kwargs.features_extractor_class=own_networks.RarelyBranching"
    cli.train(*STOCK, "--set", extractor, steps=32, episodes=0)
    assert "takes a Python value from its input" in cli.refusal("export", "last", "-o", "x.onnx")
    assert not Path("x.onnx").exists()
