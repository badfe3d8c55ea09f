"""The commands in the README and the docs work, in their order on each page."""

import importlib.util
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

from agentctl.config.file import read_config

PAGES = {page.name: page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
# Flags win over earlier ones, so these cut the budgets and change nothing else.
SMALL = {
    "train": "--steps 64 --n-envs 1 --eval-episodes 1 --eval-max-steps 10",
    "eval": "--episodes 1",
    "summarize": "--steps 1",
}
SMALL["sweep"] = SMALL["tune"] = SMALL["train"]
FEWER = {"--seeds": "1", "--trials": "1"}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", sorted(name for name in PAGES if blocks(PAGES[name], "sh")))
@pytest.mark.process
def test_the_commands_run(cli, monkeypatch, page):
    # With about one drawn seed in a hundred, no episode ends in 64 steps, and there is no curve.
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)
    shutil.copytree(ROOT / "examples", "examples")
    zoo = Path(importlib.util.find_spec("rl_zoo3").origin).parent
    shutil.copytree(zoo / "hyperparams", "hyperparams")
    Path("agentctl.toml").write_text("[train.ppo]\nset = { n_steps = 64, batch_size = 64 }\n")
    for line in "".join(blocks(PAGES[page], "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "agentctl"
        words = [FEWER.get(before, word) for before, word in zip(["", *words], words, strict=False)]
        output = cli.text(*words, *SMALL.get(words[0], "").split())
        # A figure goes to its file alone.
        is_figure = words[:2] == ["runs", "plot"] and words[-2] == "-o"
        assert Path(words[-1]).read_bytes() if is_figure else output.strip(), line


def test_the_configs_are_valid():
    texts = [block for text in PAGES.values() for block in blocks(text, "toml")]
    assert len(texts) >= 2
    for text in texts:
        Path("agentctl.toml").write_text(text)
        read_config(Path("agentctl.toml"))


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
