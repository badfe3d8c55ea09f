import json
from pathlib import Path

import pytest
import yaml
from helpers import DATA, contents

from agentctl.store.records.hashes import agentos_hash

EXAMPLE = DATA / "agentos-components.json"
PAGE = json.loads(EXAMPLE.read_text())
EVALUATE, LEARN = "e1671797c52e15f763380b45e841ec32", "2db95e8e1a9267b7a1188556b2013b33"


def as_record(body):
    return {"identifier": agentos_hash(body), "body": body}


def test_a_page_gives_its_runs_with_their_figures_and_references(cli):
    receipt = cli.json("import", EXAMPLE)
    assert receipt["imported"] == [LEARN, EVALUATE]
    assert "2 of the records describe code" in receipt["notes"][0]
    assert "spec:16ca7689b5f953679c1b2277cacb8702590a370d, is not here" in receipt["notes"][1]
    run, original = cli.json("runs", "show", EVALUATE), PAGE["results"][0]
    assert (run["type"], run["model_input_run"], run["reward"]) == ("evaluate", LEARN, 152.5)
    assert run["absent_outer_run"] == original["body"]["outer_run"]
    assert run["metrics"] == original["body"]["data"]["metrics"]
    assert run["created_at"] == "2023-11-14T22:14:20.000+00:00"
    assert cli.json("runs", "show", LEARN)["metrics"]["training_step_count"] == 0
    assert cli.json("runs", "show", EVALUATE, "--record") == as_record(original["body"])
    assert cli.json("import", EXAMPLE)["skipped"] == [LEARN, EVALUATE]

    assert cli.json("leaderboard") == []
    assert "without a protocol" in cli.refusal("compare", EVALUATE)
    assert "without a model" in cli.refusal("eval", "--from", EVALUATE)
    assert "no checkpoint" in cli.refusal("train", "sb3", "--from", LEARN)
    assert "152.5 over 4 episodes  from 2db95e8e  in spec:16ca7689 (absent)" in cli.text(
        "runs", "tree"
    )
    assert "AgentOS" in cli.text("runs", "show", LEARN)
    cli.json("export", EVALUATE, "-o", "x.zip")
    cli.json("import", "x.zip", "--store", "there")
    assert cli.portrait(EVALUATE, "there") == cli.portrait(EVALUATE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("shape", ["list", "registry"])
def test_lists_and_registries_in_any_encoding(cli, shape, encoding):
    specs = {each["identifier"]: each["body"] for each in PAGE["results"]}
    registry = {"specs": specs, "aliases": {"mine": PAGE["results"][1]["identifier"]}}
    texts = {
        "list": json.dumps(PAGE["results"], indent=1, ensure_ascii=False),
        "registry": yaml.safe_dump(registry, allow_unicode=True),
    }
    Path("pasted.txt").write_text(texts[shape], encoding, newline="\r\n")
    assert cli.json("import", "pasted.txt")["imported"] == [LEARN, EVALUATE]
    assert cli.json("runs", "show", LEARN)["name"] == ("mine" if shape == "registry" else None)


def test_records_pasted_one_by_one_find_each_other(cli):
    for record in PAGE["results"][:2]:
        Path("one.json").write_text(json.dumps(record))
        assert len(cli.json("import", "one.json")["imported"]) == 1
    assert cli.json("runs", "show", EVALUATE)["model_input_run"] == LEARN
    assert cli.json("doctor")["healthy"]


def test_named_specs_can_form_a_cycle_which_is_cut(cli):
    def output(run_id, outer):
        return {"type": "Output", "info": {"run_id": run_id}, "outer_run": f"spec:{outer}", "x": {}}

    specs = {"a": output("a" * 32, "b"), "b": output("b" * 32, "a"), "c": output("c" * 32, "c")}
    Path("r.yaml").write_text(yaml.safe_dump({"specs": specs}))
    receipt = cli.json("import", "r.yaml")
    assert len(receipt["imported"]) == 3
    assert sum("would form a cycle" in note for note in receipt["notes"]) == 2
    assert sorted(len(root["children"]) for root in cli.json("runs", "tree")) == [0, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EXAMPLE.read_text().replace("152.5", "952.5"), "does not match its identifier"),
        (EXAMPLE.read_text()[:900], "not valid JSON"),
        (json.dumps(PAGE["results"][2]), "holds no runs"),
        (json.dumps(as_record({"type": "AgentRun", "data": {"metrics": {"x": "?"}}})), "float"),
        (json.dumps(as_record({"type": "AgentRun", "info": {"start_time": -5}})), "created_at"),
        ("", "is not a bundle"),
        ("a,b\n1,2\n", "is not a bundle"),
        ("specs: !!python/object/apply:os.mkdir [ran]", "not plain YAML"),
        ("specs: &a {x: *a}", "*aliases"),
        ("specs: " + "[" * 50_000, "nest"),
        ('{"specs": ' + "[" * 50_000, "too deeply nested"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "*aliases",
        ),
    ],
    ids=range(12),
)
def test_bad_files(cli, text, expected):
    Path("bad").write_text(text)
    assert expected in cli.refusal("import", "bad")
    assert contents() is None
    assert not Path("ran").exists()


@pytest.mark.parametrize("file", ["registry.yaml", "registry.json"])
def test_an_export_is_a_registry_whose_references_resolve(cli, file):
    cli.json("runs", "new", "study")
    run = cli.train("--name", "old", "--outer", "study", "--set", "learning_rate=1e-5")
    theirs = PAGE["results"][2]
    Path(file).write_text(json.dumps({"specs": {theirs["identifier"]: theirs["body"]}}))
    load = json.loads if file.endswith("json") else yaml.safe_load
    cli.json("export", "old", "--format", "agentos", "-o", file)
    first = load(Path(file).read_text())
    cli.json("runs", "tag", "old", "--name", "new")
    cli.json("export", "new", "--format", "agentos", "-o", file)
    registry = load(Path(file).read_text())
    assert registry["specs"] == first["specs"]
    assert registry["aliases"].keys() == {"study", "new"}
    assert registry["aliases"]["new"] == run["record_id"]
    assert theirs["identifier"] in registry["specs"]
    for identifier, body in registry["specs"].items():
        assert agentos_hash(body) == identifier
        for reference in filter(None, [body.get("outer_run"), body.get("model_input_run")]):
            assert reference.removeprefix("spec:") in registry["specs"]

    assert set(cli.json("import", file)["skipped"]) == cli.ids()
    cli.json("import", file, "--store", "there")
    (study,) = cli.json("runs", "tree", "--store", "there")
    (copy,) = study["children"]
    assert (copy["name"], copy["env"], copy["record_id"]) == ("new", run["env"], run["record_id"])
    assert [each["reward"] for each in copy["children"]] == [10]

    cli.json("export", "study", "-o", "x.zip")
    note = cli.json("import", "x.zip", "--store", "there")["notes"][0]
    cli.json(*note.partition(": agentctl ")[2].split(), "--store", "there")
    assert cli.ids("there") == cli.ids()
