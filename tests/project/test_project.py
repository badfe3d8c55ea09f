"""Packaging, help texts and docs stay in step with the code."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from helpers import ROOT, SUPPORT, quick
from packaging.requirements import Requirement
from packaging.version import Version

from agentctl import __version__
from agentctl.cli.main import build_app

SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
SOURCES = ("agentctl", "store", "agents")


def commands(group=None, path="agentctl"):
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_every_package_and_data_file_is_listed():
    packages, data = set(), {}
    for top in SOURCES:
        for folder, folders, files in os.walk(ROOT / top):
            folders[:] = [name for name in folders if name != "__pycache__"]
            if not files:
                # Git leaves the folder of a package that has moved, if bytecode lies in it.
                continue
            name = ".".join(Path(folder).relative_to(ROOT).parts)
            name = name if top == "agentctl" else f"agentctl.{name}"
            packages.add(name)
            if others := sorted(file for file in files if not file.endswith(".py")):
                data[name] = others
    assert sorted(packages) == SETUPTOOLS["packages"]
    assert data == SETUPTOOLS["package-data"]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.process
def test_an_install_runs_the_main_job_beside_the_users_agents_and_store(tmp_path, source):
    def run(*command, **options):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    checkout, site, project = tmp_path / "checkout", tmp_path / "site", tmp_path / "project"
    for top in SOURCES:
        shutil.copytree(ROOT / top, checkout / top, symlinks=True)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, checkout)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
        (target,) = checkout.glob("dist/*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
            run("git", *step, cwd=checkout)
        target = f"git+{checkout.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, target)
    shutil.rmtree(checkout)
    assert sorted(each.name for each in site.iterdir() if "-" not in each.name) == [
        "agentctl",
        "bin",
    ]

    project.mkdir()
    shutil.copy(SUPPORT / "toy_envs.py", project / "agents.py")
    (project / "store.py").write_text("raise SystemExit('the wrong store was imported')")
    # -S leaves out the development install, and so only the libraries come from there.
    search = os.pathsep.join([str(site), str(Path(typer.__file__).parents[1])])
    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": search}}
    agentctl = [sys.executable, "-S", site / "bin" / "agentctl"]
    run(*agentctl, *quick("agents:Toy"), "--preset", "auto", **options)
    assert json.loads(run(*agentctl, "eval", "--from", "last", "--json", **options))["reward"] == 10
    assert len(run(*agentctl, "runs", "tree", **options).splitlines()) == 3
    assert run(*agentctl, "init", **options).startswith("Wrote")


def test_every_command_and_option_has_help():
    for path, command in commands():
        assert command.help, path
        assert any("--json" in parameter.opts for parameter in command.params), path
        assert all(parameter.help for parameter in command.params), path


def test_every_command_shows_examples_that_it_can_parse(cli):
    for path, command in commands():
        page = cli.text(*path.split()[1:], "--help")
        assert command.examples, path
        for example in command.examples:
            assert example.startswith(path) and f"   {example}\n" in page
            command.make_context(path, shlex.split(example.removeprefix(path)))


def test_a_long_help_page_describes_the_common_options_and_names_the_rest(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    short, full = (cli.text("train", "sb3", flag) for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) < 45
    for page in short, full:
        assert page.index("--algo") < page.index("--steps") < page.index("--callback")
    for parameter in dict(commands())["agentctl train sb3"].params[1:]:
        assert re.search(rf"{parameter.opts[0]}\s", short), parameter.name
        assert f"│ {parameter.opts[0]} " in full, parameter.name


@pytest.mark.skipif(Version(typer.__version__) < Version("0.29"), reason="cannot hide types")
def test_help_pages_are_free_of_pythons_notation(cli):
    flags = {"agentctl": "--help", "agentctl runs": "--help"}
    for path, flag in (flags | dict.fromkeys(dict(commands()), "--help-all")).items():
        page = cli.text(*path.split()[1:], flag)
        assert f"Usage: {path} [OPTIONS]" in page
        assert not re.search(r"<[\w\[\]]+>|x[<>]=|[{}]", page), page
    assert "[OPTIONS] RUN... " in cli.text("export", "--help")
    assert re.search(r"--limit +N ", cli.text("runs", "list", "--help"))


def test_the_doctor_knows_every_extra():
    from agentctl.system.extras import MODULES

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert MODULES.keys() == project["optional-dependencies"].keys() - {"dev"}


def test_the_oldest_versions_that_are_tested_are_the_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints-oldest.txt").read_text().lower().splitlines()
    oldest = dict(line.split("==") for line in lines if not line.startswith("#"))
    required = list(map(Requirement, project["dependencies"]))
    extras = [
        Requirement(text) for texts in project["optional-dependencies"].values() for text in texts
    ]
    for needed in (
        *required,
        *(extra for extra in extras if extra.name in oldest and extra.specifier),
    ):
        (bound,) = (part.version for part in needed.specifier if part.operator == ">=")
        assert Version(oldest[needed.name]) == Version(bound), needed


def test_version(cli):
    assert cli.text("--version") == f"agentctl {__version__}\n"
