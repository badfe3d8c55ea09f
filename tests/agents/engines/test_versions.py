"""Which versions of SB3 keep the fast engine, and what the user is told about the others."""

import shutil
import warnings
from functools import partial
from importlib import metadata
from pathlib import Path

import pytest
import sb3_contrib
import stable_baselines3
import torch
from helpers import ROOT, SUPPORT, TOY, quick

from agentctl import api
from agentctl.agents.engines.fast import versions
from agentctl.agents.engines.fast.networks.torch_streams import stream_obstacle
from agentctl.agents.engines.fast.versions import TESTED, version_notices, version_obstacle

REMEDY = f"pip install stable-baselines3=={TESTED[-1]} sb3-contrib=={TESTED[-1]}"
QUICK = {"preset": "none", "steps": 32, "set": {"n_steps": 32, "batch_size": 16}}


@pytest.fixture
def install(monkeypatch):
    def install(version, package=stable_baselines3):
        monkeypatch.setattr(package, "__version__", version)

    return install


def test_the_pinned_versions_are_tested():
    pins = dict(
        line.partition("==")[::2] for line in (ROOT / "constraints.txt").read_text().split()
    )
    assert {pins["stable_baselines3"], pins["sb3_contrib"]} <= set(TESTED)


@pytest.mark.parametrize("version", TESTED)
def test_a_tested_version_passes_without_a_word(install, version):
    install(version)
    install(version, sb3_contrib)
    for algo in ("ppo", "tqc"):
        assert (version_obstacle(algo), version_notices("fast", algo)) == (None, [])


@pytest.mark.parametrize("version", ["2.9.30", "2.9.2.post1", "2.9.2+vendor.1"])
def test_a_patch_release_keeps_the_fast_engine_with_a_note(cli, install, version):
    install(version)
    run = cli.train()
    assert run["engine"] == "fast"
    assert f"not been tested against SB3 {version}" in run["notes"][0]
    assert cli.train("--engine", "stock")["notes"] == []


@pytest.mark.parametrize("version", ["2.8.0", "2.90.0", "3.9.0", "2.9.30a1", "2.9.0a2", "unknown"])
def test_another_series_or_a_pre_release_is_an_obstacle(install, version):
    install(version)
    assert f"SB3 {version}; `{REMEDY}`" in version_obstacle("ppo")


def test_sb3_contrib_matters_only_to_its_own_algorithms(install):
    install("2.99.0", sb3_contrib)
    assert version_obstacle("ppo") is None
    for algo in ("maskable_ppo", "tqc"):
        assert "sb3-contrib 2.99.0" in version_obstacle(algo)


def test_an_untested_sb3_version_falls_back(cli, install):
    install("2.99.0")
    run = cli.train()
    for each_run in (run, cli.json("runs", "show", run["evaluation"]["id"])):
        assert each_run["engine"] == "stock"
        assert "SB3 2.99.0" in each_run["provenance"]["engine_reason"]


def test_each_command_names_the_remedy_once(cli, install):
    install("2.99.0")
    for command in (quick(), ["eval", "--from", "last", "--episodes", 1]):
        assert " ".join(cli.run(*command).err.split()).count(REMEDY) == 1
    assert REMEDY in cli.refusal(*quick(), "--engine", "fast")


def test_the_api_warns_once_unless_stock_was_asked_for(cli, install, monkeypatch):
    monkeypatch.syspath_prepend(SUPPORT)
    install("2.99.0")
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = api.train(TOY, eval_episodes=1, **QUICK)
        api.evaluate(run, episodes=1)
        api.train(TOY, eval_episodes=1, engine="stock", **QUICK)
    assert len([each for each in caught if REMEDY in str(each.message)]) == 2


@pytest.mark.process
def test_many_seeds_name_the_remedy_once(cli, tmp_path):
    (tmp_path / "newer.py").write_text(
        "import stable_baselines3\nfrom toy_envs import Toy\n"
        "stable_baselines3.__version__ = '2.99.0'"
    )
    command = " ".join(quick("newer:Toy")).replace("--seed 0", "").split()
    process = cli.start(*command, "--seeds", 2, "--jobs", 1)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert " ".join(err.split()).count(REMEDY) == 1


@pytest.mark.parametrize(
    ("owner", "name", "what"),
    [
        (torch, "multinomial", "choices"),
        (torch, "bernoulli", "bits"),
        (torch.Tensor, "normal_", "normal numbers"),
    ],
)
def test_a_torch_that_draws_in_another_way_trains_on_stock(cli, monkeypatch, owner, name, what):
    draw = getattr(owner, name)

    def skipping_one(*arguments, **options):
        torch.rand(1)
        return draw(*arguments, **options)

    monkeypatch.setattr(owner, name, skipping_one)
    stream_obstacle.cache_clear()
    try:
        run = cli.train(episodes=0)
    finally:
        stream_obstacle.cache_clear()
    assert run["engine"] == "stock"
    assert f"does not draw {what} as torch" in run["provenance"]["engine_reason"]


def test_the_export_to_onnx_does_without_torchs_private_name(monkeypatch):
    from agentctl.agents.sb3.internals import onnx_without_logging

    monkeypatch.delattr(torch._C, "_jit_onnx_log")
    with onnx_without_logging():
        assert not hasattr(torch._C, "_jit_onnx_log")


def test_an_edited_or_unknown_copy_of_sb3_is_left_to_its_own_code(monkeypatch, tmp_path):
    installed = Path(stable_baselines3.__path__[0])
    copy = shutil.copytree(installed, tmp_path / installed.name, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(stable_baselines3, "__path__", [str(copy)])
    obstacle = partial(versions._edited_copy.__wrapped__, "stable_baselines3")
    assert obstacle() == f"cannot tell whether the copy of SB3 in {copy} has been edited"
    (record,) = installed.parent.glob("stable_baselines3-*.dist-info")
    shutil.copytree(record, tmp_path / record.name)
    metadata.MetadataPathFinder().invalidate_caches()
    assert obstacle() is None
    with (copy / "ppo/ppo.py").open("a") as source:
        source.write("PPO.train = None\n")
    assert obstacle() == "does not cover SB3 with an edited stable_baselines3/ppo/ppo.py"
