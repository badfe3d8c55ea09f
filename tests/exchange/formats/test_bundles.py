"""Bundles carry runs between stores, whole or not at all."""

import hashlib
import json
import pickle
import random
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from helpers import contents, folder_of, quick

from agentctl import api
from agentctl.store.types import RunFacts
from agentctl.store.write.groups import GroupWriter
from agentctl.store.write.writer import RunWriter

THERE = ("--store", "there")
AWKWARD = "[bold]x[/] '; DROP TABLE run; -- é日本"


def rewrite(file, change, *, rehash=True):
    """`change` edits the entries in place. With `rehash`, the manifest then vouches for them."""
    with zipfile.ZipFile(file) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    if rehash:
        manifest = json.loads(entries.pop("manifest.json"))
        manifest["files"] = {k: hashlib.sha256(v).hexdigest() for k, v in entries.items()}
        entries["manifest.json"] = json.dumps(manifest)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def edit(ending, change):
    def apply(entries):
        name = next(name for name in entries if name.endswith(ending))
        document = json.loads(entries[name])
        change(document)
        entries[name] = json.dumps(document).encode()

    return apply


def replace(ending, content):
    return lambda entries: entries.update({next(n for n in entries if n.endswith(ending)): content})


@pytest.mark.slow
def test_a_run_travels_with_all_that_is_inside_and_behind_it(cli):
    group = cli.json("runs", "new", AWKWARD, "--tag", f"k={AWKWARD}")
    flags = ["--connector", "normalize", "--eval-every", 32]
    parent = cli.train(*flags, "--outer", group["id"], env="CartPole-v1")
    bystander = cli.train("--outer", group["id"])
    child = cli.json("train", "sb3", "--from", parent["id"], "--checkpoint", "best", "--seed", 1)
    odd = cli.json("eval", "--baseline", "random", "--env", "toy_envs:Toy", "--env-arg", "pay=nan")
    with api.open_run("notes", outer=child["id"]) as notes:
        for value in (float("inf"), float("-inf"), float("nan"), 0.1 + 0.2, 1e-320):
            notes.log({"x": value}, step=3)
    expected = cli.ids() - {bystander["id"], bystander["evaluation"]["id"]}
    assert set(cli.json("export", child["id"], odd["id"], "-o", "x.zip")["exported"]) == expected

    first = cli.json("import", "x.zip", *THERE)
    assert (set(first["imported"]), first["skipped"]) == (expected, [])
    for run_id in expected:
        assert cli.portrait(run_id, "there") == cli.portrait(run_id)
    assert cli.json("leaderboard", "CartPole-v1", *THERE) == cli.json("leaderboard", "CartPole-v1")
    before = contents("there")
    second = cli.json("import", "x.zip", *THERE)
    assert (second["imported"], set(second["skipped"])) == ([], expected)
    assert contents("there") == before

    cli.json("export", child["id"], odd["id"], "-o", "back.zip", *THERE)
    assert Path("back.zip").read_bytes() == Path("x.zip").read_bytes()
    scored = cli.json("eval", "--from", child["id"], "--episodes", 2, *THERE)
    assert cli.json("runs", "episodes", scored["id"], *THERE) == cli.episodes(child["evaluation"])
    assert cli.json("doctor", *THERE)["healthy"]


def test_a_run_without_weights_can_be_checked_and_gain_them_later(cli):
    run = cli.train(env="CartPole-v1")
    cli.json("export", "last", "-o", "light.zip", "--no-weights")
    cli.json("export", "last", "-o", "whole.zip")
    assert Path("light.zip").stat().st_size < 20_000 < Path("whole.zip").stat().st_size
    cli.json("import", "light.zip", *THERE)
    light = cli.json("runs", "show", run["id"], *THERE)
    assert (light["checkpoints"], light["record_id"]) == ([], run["record_id"])
    assert "without its weights" in cli.refusal("eval", "--from", run["id"], *THERE)
    assert "without its weights" in cli.refusal("eval", "--from", run["evaluation"]["id"], *THERE)
    assert cli.json("rerun", run["id"], *THERE)["rerun"]["same_weights"] is True
    assert cli.json("import", "whole.zip", *THERE)["updated"] == [run["id"]]
    assert cli.json("import", "light.zip", *THERE)["updated"] == []
    assert cli.portrait(run["id"], "there") == cli.portrait(run["id"])


def test_a_running_parent_stays_behind_and_is_linked_when_it_comes(cli):
    with api.open_run("study") as group:
        run = cli.train(episodes=0)
        assert "still running" in cli.refusal("export", group.id, "-o", "x.zip")
        assert group.id[:8] in cli.json("export", run["id"], "-o", "x.zip")["notes"][0]
    assert "is not here" in cli.json("import", "x.zip", *THERE)["notes"][0]
    assert cli.json("runs", "show", "last", *THERE)["absent_outer_run"] == group.id
    cli.json("export", "study", "-o", "x.zip")
    assert cli.json("import", "x.zip", *THERE)["imported"] == [group.id]
    assert cli.portrait(run["id"], "there") == cli.portrait(run["id"])


def test_a_group_that_was_resumed_catches_up(cli, store):
    first = RunWriter(store, RunFacts(type="group"))
    first.end("interrupted")
    cli.json("export", "last", "-o", "early.zip")
    GroupWriter(store, api.get_run("last")).leave(lambda: ("finished", None))
    cli.json("export", "last", "-o", "late.zip")
    statuses = []
    for name in ("early.zip", "late.zip", "early.zip"):
        cli.json("import", name, *THERE)
        statuses.append(cli.json("runs", "show", first.id, *THERE)["status"])
    assert statuses == ["interrupted", "finished", "finished"]


def test_an_interrupted_run_resumes_elsewhere_with_or_without_its_buffer(cli):
    run = cli.json(*quick("toy_envs:Signalling", "dqn"), "--env-arg", "at=40", status=130)
    cli.json("export", "last", "-o", "x.zip")
    cli.json("import", "x.zip", "--trust", *THERE)
    assert "replay buffer" not in cli.json("resume", "last", *THERE)["notes"][0]
    (folder_of(run, "latest") / "replay_buffer.npz").unlink()
    cli.json("export", "last", "-o", "x.zip")
    cli.json("import", "x.zip", "--trust", "--store", "third")
    assert "replay buffer" in cli.json("resume", "last", "--store", "third")["notes"][0]


@pytest.mark.slow
def test_bad_bundles_are_refused_and_leave_the_store_as_it_was(cli):
    cli.json("runs", "new", "earlier", *THERE)
    run = cli.train()
    cli.json("export", "last", "-o", "good.zip")
    good, before = Path("good.zip").read_bytes(), contents("there")

    def refusal(*flags):
        message = cli.refusal("import", "bad.zip", *THERE, *flags)
        assert contents("there") == before
        return message

    def nested(document):
        for _ in range(60):
            document["spec"] = {"x": document["spec"]}

    def other_model(entries):
        replace("metrics.json", b"{}")(entries)
        path = "checkpoints/final-64/metrics.json"
        facts = [hashlib.sha256(b"{}").hexdigest(), 2]
        edit("run.json", lambda run: run["files"].update({path: facts}))(entries)

    last_figures = f"{run['evaluation']['id']}/figures.json"
    outside = {"checkpoints/../../x": ["0" * 64, 1]}
    for change, rehash, expected in [
        (replace("model.zip", b"other"), False, "does not match its hash"),
        (edit("run.json", lambda run: run.update(name="x")), False, "does not match its hash"),
        (lambda entries: entries.pop(next(iter(entries))), False, "is missing"),
        (lambda entries: entries.update(extra=b""), False, "is not in its manifest"),
        (lambda entries: entries.pop("manifest.json"), False, "not a bundle"),
        (edit("manifest.json", lambda _: None), False, "does not match its hash"),
        (lambda entries: entries.update({"../x": b""}), True, "points outside"),
        (lambda entries: entries.update({"/tmp/x": b""}), True, "points outside"),
        (lambda entries: entries.update({"runs\\..\\..\\x": b""}), True, "points outside"),
        (edit("run.json", lambda run: run["files"].update(outside)), True, "should match pattern"),
        (edit("run.json", lambda run: run.update(id="../x")), True, "should match pattern"),
        (edit("run.json", nested), True, "nested more than 50 deep"),
        (replace("run.json", b"[" * 100_000), True, "too deeply nested"),
        (edit("run.json", lambda run: run["spec"].update(steps="64")), True, "wrong type"),
        (edit("run.json", lambda run: run["spec"].update(seed=1)), True, "has been altered"),
        (edit(last_figures, lambda data: data["episodes"].pop()), True, "has been altered"),
        (edit("figures.json", lambda data: data["points"].popitem()), True, "has been altered"),
        (other_model, True, "not the file that the run saved"),
    ]:
        Path("bad.zip").write_bytes(good)
        rewrite("bad.zip", change, rehash=rehash)
        assert expected in refusal()

    Path("bad.zip").write_bytes(good)
    assert "the limit is 10,000" in refusal("--max-size", "10kB")
    newer = json.dumps({"format": "agentctl-bundle", "version": 5})
    rewrite("bad.zip", lambda entries: entries.update({"manifest.json": newer}), rehash=False)
    assert "version 5" in refusal()
    for length in (2, 1000, len(good) // 2, len(good) - 1):
        Path("bad.zip").write_bytes(good[:length])
        assert "cut short" in refusal()
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(1000))
        archive.getinfo("zeros").file_size = 10**9
    assert "unpacks to 1,000,000,000 bytes" in refusal()
    assert cli.run("import", "bad.zip", "--store", "absent").status == 2
    assert not Path("absent").exists()

    generator, outcomes = random.Random(0), set()
    for _ in range(40):
        flipped = bytearray(good)
        # Half of them in the zip's directory, where the sizes and offsets are.
        flipped[-generator.randrange(1, generator.choice([len(good), 1200]))] ^= 0x55
        Path("bad.zip").write_bytes(flipped)
        outcomes.add(cli.run("import", "bad.zip", "--store", "flips").status)
    assert outcomes == {0, 2}
    assert cli.portrait(run["id"], "flips") == cli.portrait(run["id"])


def test_a_bundle_that_a_file_manager_zipped_again_is_the_same(cli):
    run = cli.train()
    cli.json("export", "last", "-o", "x.zip")
    litter = {"runs/": b"", "__MACOSX/runs/._x": b"x", ".DS_Store": b"x"}
    rewrite("x.zip", lambda entries: entries.update(litter), rehash=False)
    assert run["id"] in cli.json("import", "x.zip", *THERE)["imported"]


def test_another_run_under_a_known_id_is_refused(cli, store):
    cli.train(episodes=0)
    cli.json("export", "last", "-o", "x.zip")
    rewrite("x.zip", edit("run.json", lambda run: run.update(record_id="0" * 40)))
    assert "differs from the run of that id" in cli.refusal("import", "x.zip")


@pytest.mark.slow
def test_export_spares_other_files_and_refuses_damaged_weights(cli):
    run = cli.train()
    Path("thesis.zip").write_text("years of work")
    for name in ("bundle", "agentos", "mlflow", "tensorboard"):
        cli.refusal("export", "last", "-o", "thesis.zip", "--format", name)
    assert Path("thesis.zip").read_text() == "years of work"
    assert "Did you mean mlflow" in cli.refusal("export", "last", "-o", "x", "--format", "mlfow")
    cli.json("export", "last", "-o", "x.zip")
    good = Path("x.zip").read_bytes()
    (folder_of(run) / "model.zip").write_text("rot")
    assert "has changed since it was saved" in cli.refusal("export", "last", "-o", "x.zip")
    assert Path("x.zip").read_bytes() == good
    assert not list(Path().glob(".*partial"))


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.mark.parametrize(("entry", "status"), [("data", 0), ("policy.pth", 2)])
def test_pickles_in_an_imported_model_never_run(cli, store, entry, status):
    import base64

    from agentctl.store.read.rows import run_row
    from agentctl.store.records.bodies import seal_closing

    run = cli.train(env="CartPole-v1", episodes=0)
    model, manifest = folder_of(run) / "model.zip", folder_of(run) / "manifest.json"
    bomb = pickle.dumps(Bomb(), protocol=2)
    data = json.dumps({"policy_class": {":serialized:": base64.b64encode(bomb).decode()}})
    rewrite(model, replace(entry, data if entry == "data" else bomb), rehash=False)
    with closing(sqlite3.connect(store.file)) as database, database:
        for file in (model, manifest):
            facts = hashlib.sha256(file.read_bytes()).hexdigest(), file.stat().st_size
            query = "UPDATE artifact SET sha256 = ?, size = ? WHERE path LIKE ?"
            database.execute(query, (*facts, f"%/{file.name}"))
            if file is model:
                listed = json.loads(manifest.read_text())
                listed["files"]["model.zip"] = facts[0]
                manifest.write_text(json.dumps(listed))
        database.execute("UPDATE checkpoint SET sha256 = ?", facts[:1])
    with store.writing() as session:
        seal_closing(session, run_row(session, run["id"]))
    cli.json("export", "last", "-o", "x.zip")
    cli.json("import", "x.zip", *THERE)
    cli.json("eval", "--from", "last", "--episodes", 1, *THERE, status=status)
    assert not Path("ran").exists()
