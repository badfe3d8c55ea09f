"""The table of formats, and what `import` says of a file that is none of them."""

import json
import sqlite3
import zipfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from helpers import DATA

from agentctl.exchange.formats.table import READABLE


def recognised_as(path):
    readers = {row.name: f"agentctl.exchange.formats.{row.reader}" for row in READABLE}
    return [name for name, module in readers.items() if import_module(module).recognises(path)]


def write_zip(entries):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in entries.items():
                archive.writestr(name, content)

    return write


def write_text(text):
    return lambda file: file.write_text(text)


def write_database(*tables):
    def write(file):
        with closing(sqlite3.connect(file)) as database:
            for table in tables:
                database.execute(f"CREATE TABLE {table} (x)")

    return write


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (write_zip({"thesis.tex": ""}), "That zip is not a bundle or an SB3 model."),
        (write_zip({"manifest.json": '{"format": "other"}'}), "not a bundle or an SB3 model."),
        (write_text("PK\x03\x04"), "cut short"),
        (write_database("notes"), "is a database, but not MLflow's."),
        (write_text("x,y\n1.0,1\n"), "is not a bundle, AgentOS records"),
        (write_text('{"results": [{"body": 1}]}'), "an MLflow database, an SB3 model"),
        (write_text('{"identifier": "a", "bo'), "is not valid JSON"),
        (Path.mkdir, "holds no MLflow database, mlruns folder, RL Zoo logs, Hugging Face"),
    ],
)
def test_no_reader_claims_what_is_not_its_own_and_the_refusal_says_what_it_is(cli, write, expected):
    write(Path("other"))
    assert recognised_as(Path("other")) == []
    assert expected in cli.refusal("import", "other")


def test_each_file_is_recognised_by_its_content_and_by_one_reader(cli):
    cli.json("runs", "new", "study")
    for name in ("bundle", "agentos"):
        cli.json("export", "study", "--format", name, "-o", f"{name}.out")
        assert recognised_as(Path(f"{name}.out")) == [name]
    assert recognised_as(DATA / "agentos-components.json") == ["agentos"]
    write_database("experiments", "runs", "tags", "params", "metrics")(Path("tracking"))
    assert recognised_as(Path("tracking")) == ["mlflow"]
    write_zip({"data": "{}", "policy.pth": ""})(Path("model"))
    write_text('#{"t_start": 1.0}\nr,l,t\n1.0,1,0.1\n')(Path("episodes"))
    assert recognised_as(Path("model")) == recognised_as(Path("episodes")) == ["sb3"]


def test_records_among_other_items_are_refused(cli):
    record = json.loads((DATA / "agentos-components.json").read_text())["results"][0]
    Path("mixed.json").write_text(json.dumps([record, 1]))
    assert "no AgentOS record" in cli.refusal("import", "mixed.json")


def test_a_reader_says_what_it_takes_and_the_help_follows(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    page = " ".join(cli.text("import", "--help").lower().split())
    for row in READABLE:
        assert row.paths and (row.as_file or row.in_folder), row.name
        assert all(words.lower() in page for words in (row.title, *row.paths))
