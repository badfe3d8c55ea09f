"""MLflow's own client writes what we import, and reads what we export."""

import math
import shutil
from pathlib import Path

import pytest
from game_envs import NIM
from helpers import folder_of

from agentctl import api
from agentctl.system.files import files_in

pytestmark = pytest.mark.xdist_group("mlflow")


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        client_of(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder / "mlflow.db"


@pytest.fixture(params=["mlflow.db", "mlruns"])
def source(request, empty_database, monkeypatch):
    path = Path("project", request.param).absolute()
    path.parent.mkdir()
    if request.param == "mlruns":
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        return path, client_of(path.as_uri())
    shutil.copy(empty_database, path)
    return path, client_of(f"sqlite:///{path}")


@pytest.mark.slow
def test_runs_come_with_their_relations_and_curves(cli, source):
    from mlflow.entities import Dataset, DatasetInput

    path, client = source
    experiment = client.create_experiment("control")

    def make(name, status="FINISHED", **tags):
        run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        if status != "RUNNING":
            client.set_terminated(run_id, status)
        return run_id

    outer = make("study")
    trained = make("ppo é", team="<b>red</b>", **{"mlflow.parentRunId": outer})
    scored = make("scored", run_type="evaluate", model_input_run_id=trained)
    deleted, first, second = make("deleted"), make("first", "KILLED"), make("second", "RUNNING")
    orphan = make("orphan", "FAILED", **{"mlflow.parentRunId": deleted})
    client.delete_run(deleted)
    client.set_tag(first, "mlflow.parentRunId", second)
    client.set_tag(second, "model_input_run_id", first)
    for key, value in {"env_id": "CartPole-v1", "algo": "PPO", "seed": 3, "lr": "3e-4"}.items():
        client.log_param(trained, key, value)
    for step, value in [(20, math.inf), (0, 0.1), (10, math.nan), (30, -math.inf), (40, 2.5)]:
        client.log_metric(trained, "train/loss", value, step=step)
    client.log_metric(trained, "step_count", 7.5)
    client.log_metric(scored, "mean_reward", -3.25)
    client.log_metric(orphan, "huge", -1e308)
    client.log_metric(orphan, "huge", 1e308, step=1)
    client.log_inputs(trained, [DatasetInput(Dataset("table", "digest", "local", "{}"))])
    before = {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}

    receipt = cli.json("import", path)
    assert set(receipt["imported"]) == {outer, trained, scored, first, second, orphan}
    notes = " ".join(receipt["notes"])
    assert all(
        each in notes for each in ("1 deleted", "not copied", "a cycle", f"{deleted}, is not")
    )
    runs = {run["name"]: run for run in cli.json("runs", "list")}
    assert {name: (run["type"], run["status"]) for name, run in runs.items()} == {
        "study": ("group", "finished"),
        "ppo é": ("learn", "finished"),
        "scored": ("evaluate", "finished"),
        "first": ("learn", "interrupted"),
        "second": ("group", "lost"),
        "orphan": ("learn", "failed"),
    }
    run = cli.json("runs", "show", trained)
    assert (run["env"], run["algo"], run["seed"], run["outer_run"]) == (
        "CartPole-v1",
        "ppo",
        3,
        outer,
    )
    assert run["tags"] == {"team": "<b>red</b>", "experiment": "control"}
    assert run["source"]["settings"]["lr"] == "3e-4"
    assert run["metrics"] == {"train/loss": 2.5, "step_count": 7.5}
    assert [value for _, value in cli.series(run)["train/loss"]] == [
        *(0.1, "NaN", "Infinity", "-Infinity", 2.5)
    ]
    assert (runs["scored"]["model_input_run"], runs["scored"]["reward"]) == (trained, -3.25)
    assert runs["orphan"]["absent_outer_run"] == deleted
    assert len(cli.text("runs", "tree").splitlines()) == 6
    assert "lr=3e-4" in cli.text("runs", "show", trained)
    assert "train/loss" in cli.text("runs", "plot", "study")
    assert "2 non-finite points left out" in cli.text("runs", "plot", orphan)
    assert cli.json("import", "project")["imported"] == []
    assert {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()} == before

    if path.name == "mlruns":
        (path / experiment / first / "meta.yaml").write_text("")
        with (path / experiment / scored / "metrics" / "mean_reward").open("a") as stream:
            stream.write("1700000 1e")
        receipt = cli.json("import", path / experiment, "--store", "worn", status=1)
        assert set(receipt["imported"]) == {outer, trained, scored, second, orphan}
        assert "was torn" in " ".join(receipt["notes"])
        assert ["is damaged" in failure["reason"] for failure in receipt["left_out"]] == [True]
        Path("secret").write_text("mine")
        (path / experiment / trained / "tags" / "leak").symlink_to(Path("secret").absolute())
        receipt = cli.json("import", path, "--store", "other", status=1)
        assert "not a plain file inside" in str(receipt["left_out"])
        assert trained not in receipt["imported"] and scored in receipt["imported"]
    else:
        Path("cut.db").write_bytes(path.read_bytes()[:20_000])
        assert "malformed" in cli.refusal("import", "cut.db")
        assert "is a store" in cli.refusal("import", ".agentctl", "--store", "other")


@pytest.mark.slow
def test_an_export_reads_back_and_a_second_one_updates_it(cli, empty_database):
    Path("my runs").mkdir()
    shutil.copy(empty_database, "my runs")
    with api.open_run("study") as group:
        run = cli.train("--name", "old", "--tag", "stays=1", "--tag", "goes=2", "--tag", "a,b?=3")
        for step in range(1100):
            group.log({"many": step}, step)
        group.log({"odd (key)": math.nan})
    export = ["export", "study", "--format", "mlflow", "-o", "my runs"]
    client = client_of(cli.json(*export)["path"])

    def theirs():
        found = client.search_runs([client.get_experiment_by_name("agentctl").experiment_id])
        assert len(found) == 3
        by_id = {each.data.tags["agentctl.run_id"]: each for each in found}
        return by_id[group.id], by_id[run["id"]], by_id[run["evaluation"]["id"]]

    client.set_tag(theirs()[1].info.run_id, "reviewed", "yes")
    cli.json("runs", "tag", "old", "--name", "new", "--remove", "goes")
    cli.json(*export)
    outer, trained, scored = theirs()
    tags = trained.data.tags
    assert (trained.info.run_name, trained.info.status) == ("new", "FINISHED")
    assert [tags.get(key) for key in ("stays", "goes", "a_b_", "reviewed")] == [
        "1",
        None,
        "3",
        "yes",
    ]
    assert tags["mlflow.parentRunId"] == outer.info.run_id
    assert scored.data.tags["model_input_run_id"] == trained.info.run_id
    assert trained.data.params["agent.hyperparameters.n_steps"] == "32"
    assert scored.data.metrics["mean_reward"] == 10
    assert math.isnan(outer.data.metrics["odd _key_"])
    history = client.get_metric_history(outer.info.run_id, "many")
    assert [(each.step, each.value) for each in history] == [(n, n) for n in range(1100)]
    model = client.download_artifacts(trained.info.run_id, "final/model.zip", ".")
    assert Path(model).read_bytes() == (folder_of(run) / "model.zip").read_bytes()

    assert set(cli.json("import", "my runs")["skipped"]) == cli.ids()
    cli.json("import", "my runs", "--store", "there")
    assert cli.json("runs", "metrics", "new", "--store", "there") == cli.series(run)


@pytest.mark.slow
def test_an_export_has_the_model_of_each_policy(cli, empty_database):
    run = cli.train("--policy-map", "separate", env=NIM, algo="maskable_ppo", episodes=0)
    shutil.copy(empty_database, "mlflow.db")
    cli.json("export", run["id"], "--format", "mlflow", "-o", "mlflow.db")
    client = client_of(f"sqlite:///{Path('mlflow.db').absolute()}")
    (theirs,) = client.search_runs([client.get_experiment_by_name("agentctl").experiment_id])
    copy = Path(client.download_artifacts(theirs.info.run_id, "final", "."))
    assert len(list(copy.glob("*/model.zip"))) == 2
    assert files_in(copy) == files_in(folder_of(run))


def test_tensorboard_reads_an_export_and_a_second_one_replaces_it(cli):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    run = cli.train("--name", "../a b", env="CartPole-v1", steps=128)
    cli.json("export", run["id"], "--format", "tensorboard", "-o", "logs")
    cli.json("runs", "tag", run["id"], "--name", "renamed")
    for _ in range(2):
        cli.json("export", run["id"], "--format", "tensorboard", "-o", "logs")
    events = EventMultiplexer().AddRunsFromDirectory("logs").Reload()
    name = f"renamed-{run['id'][:8]}"
    assert set(events.Runs()) == {name, f"evaluate-ppo-CartPole-v1-{run['evaluation']['id'][:8]}"}
    series = cli.series(run)
    assert set(events.Runs()[name]["scalars"]) == set(series)
    for key in ("train/loss", "mean_reward"):
        found = events.Scalars(name, key)
        assert [each.step for each in found] == [step for step, _ in series[key]]
        assert [each.value for each in found] == pytest.approx([v for _, v in series[key]])
