"""One module touches SB3's private names, and its patch of torch reaches no code of the user's."""

import ast
from pathlib import Path

import pytest
import stable_baselines3
import torch
from helpers import ROOT
from toy_envs import Toy

from agentctl.agents.connectors.observations import Flatten
from agentctl.agents.sb3.internals import optimizers_without_compiler

INTERNALS = ROOT / "agents" / "sb3" / "internals.py"
# The classes that SB3 lacks cannot import that module. They extend SB3's through these names.
STANDALONE = {
    "double_dqn.py": (
        "_get_constructor_parameters _n_updates _update_learning_rate _vec_normalize_env"
    ),
    "maskable_recurrent.py": "_build _setup_model",
    "mixed_actions.py": "_build _get_constructor_parameters",
}


def nodes_of(file):
    return list(ast.walk(ast.parse(file.read_text())))


def is_private(name):
    return name.startswith("_") and name[1:2].isalpha()


def test_no_other_module_reaches_a_private_name_of_sb3_as_text_or_by_inheritance():
    """ruff's SLF001 finds `model._name`, but neither `getattr(model, "_name")` nor `self._name`."""
    private = {
        node.attr
        for file in Path(stable_baselines3.__file__).parent.rglob("*.py")
        for node in nodes_of(file)
        if isinstance(node, ast.Attribute) and is_private(node.attr)
    }
    assert {"_n_updates", "_get_samples", "_save_obs"} <= private
    found = []
    for file in {*ROOT.glob("agents/**/*.py"), *ROOT.glob("agentctl/**/*.py")}:
        if file.resolve() == INTERNALS.resolve():
            continue
        nodes = nodes_of(file)
        names = {node.value for node in nodes if isinstance(node, ast.Constant)}
        from_sb3 = {
            alias.name
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            and str(node.module).startswith(("stable_baselines3", "sb3_contrib"))
            for alias in node.names
        }
        for node in nodes:
            if isinstance(node, ast.ClassDef) and from_sb3 & set(map(ast.unparse, node.bases)):
                names |= {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)}
        found += [(file.name, name) for name in names & private]
    allowed = {(file, name) for file, names in STANDALONE.items() for name in names.split()}
    assert set(found) == allowed


def optimizer_methods():
    return {name: value for name, value in vars(torch.optim.Optimizer).items() if callable(value)}


def test_the_patch_of_torch_is_undone_after_an_error_and_when_nested():
    before = optimizer_methods()
    with pytest.raises(KeyError), optimizers_without_compiler(), optimizers_without_compiler():
        assert optimizer_methods() != before
        raise KeyError
    assert optimizer_methods() == before


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_envs_and_connectors_see_torch_unpatched(cli, monkeypatch, engine):
    before, seen = optimizer_methods(), set()

    def watch(owner, name):
        original = getattr(owner, name)

        def method(*args, **kwargs):
            seen.add((name, optimizer_methods() == before))
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, method)

    watched = {"step": Toy, "reset": Toy, "setup": Flatten, "transform": Flatten, "state": Flatten}
    for name, owner in watched.items():
        watch(owner, name)
    run = cli.train("--connector", "flatten", "--eval-every", 32, "--engine", engine)
    cli.json("train", "sb3", "--from", run["id"], "--steps", 32, "--engine", engine)
    assert seen == {(name, True) for name in watched}
    assert optimizer_methods() == before
