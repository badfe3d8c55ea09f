"""`runs tree`."""

import pytest

from agentctl.store.types import RunFacts
from agentctl.store.write.edits import insert_run


def test_the_tree_hangs_runs_by_outer_then_model_and_marks_the_other(cli, monkeypatch):
    group = cli.json("runs", "new", "study")
    parent = cli.train("--name", "parent", episodes=0)
    cli.json("train", "sb3", "--from", "parent", "--name", "loose")
    monkeypatch.setenv("AGENTCTL_OUTER_RUN", "study")
    cli.json("train", "sb3", "--from", "parent", "--name", "nested")

    def shape(*flags):
        roots = cli.json("runs", "tree", *flags)
        return {root["name"]: [child["name"] for child in root["children"]] for root in roots}

    assert shape() == {"study": ["nested"], "parent": ["loose"]}
    assert shape("--by", "outer") == {"study": ["nested"], "parent": [], "loose": []}
    assert shape("--by", "model") == {"study": [], "parent": ["loose", "nested"]}
    assert shape("parent") == {"parent": ["loose"]}
    lines = cli.text("runs", "tree").splitlines()
    assert [line[:3] for line in lines[1::2]] == ["└──", "└─▶"]
    assert f"+64 steps (128 in all)  finished  from {parent['id'][:8]}@final" in lines[1]
    assert f"in {group['id'][:8]}" in cli.text("runs", "tree", "--by", "model")


@pytest.mark.slow
def test_a_deep_tree_and_an_absent_parent_display(cli, store):
    with store.writing() as session:
        top = insert_run(session, "f" * 32, RunFacts(type="group"))
        top.status, top.absent_outer_run, outer = "finished", "spec:abc", top.id
        for index in range(1200):
            row = insert_run(session, f"{index:032x}", RunFacts(type="group", outer_run=outer))
            row.status, outer = "finished", row.id
    assert "1,200 group runs" in cli.text("runs", "tree")
    lines = cli.text("runs", "tree", "--all").splitlines()
    assert len(lines) == 1201
    assert "in spec:abc (absent)" in lines[0]
    assert max(map(len, lines)) < 80
    assert cli.text("runs", "tree", "--json").count('"children"') == 1201
    assert "matches several runs" in cli.refusal("eval", "--from", "000")
