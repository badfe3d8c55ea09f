"""The commands in the README and the docs work, in their order on each page."""

import importlib.util
import os
import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT
from warm_python import run_python

from agentctl.config.file import read_config

FILES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
PAGES = {str(file.relative_to(ROOT)): file.read_text() for file in FILES}
# Flags win over earlier ones, so these cut the budgets and change nothing else.
SMALL = {
    "train": "--steps 64 --eval-episodes 1 --eval-max-steps 10",
    "eval": "--episodes 2",
    "summarize": "--steps 1",
}
SMALL["sweep"] = SMALL["train"]
SMALL["tune"] = SMALL["train"] + " --trials 1"
FEWER = {"--seeds": "1", "--trials": "1"}
# The words of the glossary that a reader who knows SB3 could not guess.
OUR_WORDS = (
    *("bundle", "connector", "env runner", "evaluate run", "fast engine", "learn run"),
    *("model input", "outer run", "preset", "protocol", "provenance", "spec", "stock engine"),
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(text, language):
    return [block for marked, block in FENCED.findall(text) if marked == language]


def run_command(cli, line):
    program, *words = shlex.split(line, comments=True)
    if program != "agentctl":
        as_script = lambda file: runpy.run_path(file, run_name="__main__")  # noqa: E731
        {"mkdir": os.mkdir, "cp": shutil.copy, "cd": os.chdir, "python": as_script}[program](*words)
        return
    if words[0] == "run":
        # The script takes over its process.
        assert run_python("-m", "agentctl", *words).returncode == 0, line
        return
    if words[0] == "check":
        result = cli.run(*words, *(["--seeds", 1, "--jobs", 1] if "--try" in words else []))
        assert result.status == ("no findings" not in result.out), line
        return
    words = [FEWER.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    one_env = ["--n-envs", 1] if words[1:2] == ["sb3"] and "--n-envs" not in words else []
    output = cli.text(*words, *SMALL.get(words[0], "").split(), *one_env)
    # A figure goes to its file alone.
    is_figure = words[:2] == ["runs", "plot"] and words[-2] == "-o"
    assert Path(words[-1]).read_bytes() if is_figure else output.strip(), line


def apply_diff(block):
    header, old, new = block.splitlines()
    file = Path(header.removeprefix("--- "))
    assert file.read_text().count(old[1:]) == 1
    file.write_text(file.read_text().replace(old[1:], new[1:]))


@pytest.mark.parametrize("page", sorted(name for name in PAGES if blocks(PAGES[name], "sh")))
@pytest.mark.process
def test_the_commands_run(cli, monkeypatch, quick_checks, page):
    # With about one drawn seed in a hundred, no episode ends in 64 steps, and there is no curve.
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)
    Path("project").mkdir()
    monkeypatch.chdir("project")
    shutil.copytree(ROOT / "examples", "examples")
    zoo = Path(importlib.util.find_spec("rl_zoo3").origin).parent
    shutil.copytree(zoo / "hyperparams", "hyperparams")
    Path("agentctl.toml").write_text("[train.ppo]\nset = { n_steps = 64, batch_size = 64 }\n")
    for language, block in FENCED.findall(PAGES[page]):
        if language == "sh":
            for line in block.splitlines():
                run_command(cli, line)
        elif language == "diff":
            apply_diff(block)
        elif named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)


def test_the_configs_are_valid():
    texts = [block for text in PAGES.values() for block in blocks(text, "toml")]
    assert len(texts) >= 2
    for text in texts:
        Path("agentctl.toml").write_text(text)
        read_config(Path("agentctl.toml"))


def test_the_page_of_commands_is_what_the_help_says():
    written = runpy.run_path(ROOT / "docs" / "site" / "write_commands.py")["page"]()
    assert PAGES["docs/commands.md"] == written, "Run: python docs/site/write_commands.py"


def test_the_table_of_combinations_is_that_of_the_source():
    written = runpy.run_path(ROOT / "docs" / "site" / "write_combinations.py")["page"]()
    assert PAGES["docs/combinations.md"] == written, "Run: python docs/site/write_combinations.py"


def test_a_page_explains_or_links_our_own_words_where_it_first_uses_them():
    assert all(f"## {word.capitalize()}\n" in PAGES["docs/glossary.md"] for word in OUR_WORDS)
    unexplained = []
    for name in PAGES.keys() - {"docs/glossary.md", "docs/commands.md"}:
        prose = re.sub(
            r"`[^`]*`|^#.*|(?<=\])\([^)]*\)", "", FENCED.sub("", PAGES[name]), flags=re.M
        )
        marked = [found.span() for found in re.finditer(r"\[[^]]*\]|\*[^*\n]+\*", prose)]
        for word in OUR_WORDS:
            first = re.search(rf"\b{word}s?\b", prose.replace("\n", " "), re.IGNORECASE)
            if first and not any(start < first.start() < end for start, end in marked):
                unexplained.append((name, word))
    assert unexplained == []
