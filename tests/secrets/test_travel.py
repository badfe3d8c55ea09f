"""No secret leaves a store by any way, and the runs go on working on both sides."""

import base64
import io
import json
import re
import shlex
import sys
import zipfile
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from helpers import each, folder_of, quick, same_weights, sql, weights
from own_project import edit
from secret_envs import pay_for
from sqlalchemy import NullPool, create_engine
from sqlalchemy.schema import CreateTable
from stable_baselines3 import PPO

from agentctl import api

pytestmark = pytest.mark.slow

ENV, THERE = "secret_envs:Exchange", ("--store", "there")
# Every secret here has this in it.
MARK = "Zq7"
TOKEN = f"{MARK}-token"
OF_THE_ENV = [
    *each("--env-arg", [f"api_token={TOKEN}", f"account={{user: me, password: '{MARK} pw'}}"]),
    *("--wrapper", f"secret_envs.Signed({MARK}wrapper)"),
]
OF_THE_AGENT = [
    *("--connector", f"secret_envs.Priced(api_key='{MARK}-connector')"),
    *("--callback", f"secret_envs.Posting('https://me:{MARK}-url@host')"),
    *("--set", "policy_kwargs.features_extractor_class=secret_envs.Remote"),
    *("--set", f"policy_kwargs.features_extractor_kwargs=dict(api_key='{MARK}-extractor')"),
]


def holds_a_secret(content):
    """Whether it has one as it is, inside a zip, or in one of SB3's pickles."""
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return any(holds_a_secret(archive.read(name)) for name in archive.namelist())
    pickles = re.findall(rb'":serialized:": "([^"]*)"', content)
    pattern = re.compile(rf"{MARK}[- ]?(token|pw|wrapper|connector|url|extractor|other)".encode())
    return any(map(pattern.search, [content, *map(base64.b64decode, pickles)]))


def leaks(*paths):
    files = [file for path in map(Path, paths) for file in (path, *path.rglob("*"))]
    assert all(Path(path).exists() for path in paths)
    return [str(file) for file in files if file.is_file() and holds_a_secret(file.read_bytes())]


def fetch(url):
    try:
        with build_opener(ProxyHandler({})).open(url) as response:
            return response.status, response.read()
    except HTTPError as refusal:
        return refusal.code, refusal.read()


def make_mlflow_database(folder):
    """Makes today's tables at once, for which MLflow itself would go through years of changes."""
    from mlflow.store.db import utils

    Path(folder).mkdir()
    engine = create_engine(f"sqlite:///{folder}/mlflow.db", poolclass=NullPool)
    with engine.begin() as database:
        for table in utils.Base.metadata.sorted_tables:
            database.execute(CreateTable(table))
        revision = utils._get_latest_schema_revision()
        database.exec_driver_sql(f"CREATE TABLE alembic_version AS SELECT '{revision}' version_num")


@pytest.fixture
def typed(cli, monkeypatch):
    """Runs a command, which is then also the command line that its runs store."""

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["agentctl", *map(str, words)])
        return cli.json(*words, status=status)

    return run


@pytest.fixture(params=["now", "in 0.2"])
def recording(request, monkeypatch):
    """Returns a function that ends the recording. Version 0.2 stored secrets as they were."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "in 0.2":
            patch.setattr("agentctl.store.write.edits.withhold_opening", lambda row: None)
            patch.setattr("agentctl.store.write.writer.withheld_messages", lambda _, texts: texts)
            patch.setattr("agentctl.experiments.designs.may_hold_secrets", lambda value: False)
            for module in "runs.facts", "agents.sb3.checkpoints":
                patch.setattr(f"agentctl.{module}.withheld", lambda document: document)
        yield lambda: patch.undo() or request.param == "now"


def test_no_way_out_has_a_secret(cli, typed, recording, serve, monkeypatch):
    monkeypatch.setenv("BROKER_TOKEN", f"{MARK}-token")
    Path("stop").touch()
    stopped = typed(*quick(ENV), *OF_THE_ENV, *OF_THE_AGENT, status=130)
    failed = typed(*quick(ENV), *OF_THE_ENV, "--env-arg", "fails=true", status=1)
    done = typed(*quick(ENV), *OF_THE_ENV, "--tag", f"api_key={MARK}-other")
    is_new = recording()
    monkeypatch.delenv("BROKER_TOKEN")
    ids = [run["id"] for run in (stopped, failed, done)]
    assert leaks(".agentctl/agentctl.db", folder_of(stopped, "latest"))

    notes = " ".join(cli.json("export", *ids, "-o", "all.zip")["notes"])
    assert "AGENTCTL_SECRET_API_TOKEN" in notes
    assert ("their files hold a secret" in notes) != is_new
    # MLflow is slow, so it gets only the harder case.
    formats = ["agentos", "tensorboard"]
    if not is_new:
        make_mlflow_database("mlflow")
        formats.append("mlflow")
    for name in formats:
        cli.json("export", *ids, "--format", name, "-o", name)
    for name in "onnx", "sb3":
        cli.json("export", stopped["id"], "--format", name, "-o", name)
    cli.json("eval", "--from", done["id"], "--episodes", 1, "--dataset", "demos")
    url = serve("lab", "open-sesame")
    cli.json("publish", *ids, "--to", url, "--token", "open-sesame")
    assert not leaks("all.zip", *formats, "onnx", "sb3", "demos", "lab")

    home, both = serve(), f"run={ids[0]}&run={ids[2]}"
    pages = ["", "runs", f"compare?{both}", *(f"runs/{run_id}" for run_id in ids)]
    routes = ["components/", "runs/", "runs.csv?columns=env_args.api_token", "leaderboard/"]
    routes += [f"{route}?{both}" for route in ("compare/", "compare.tex", "curves/")]
    routes += [f"runs/{run_id}/{rest}" for run_id in ids for rest in ("", "bundle/")]
    routes += [f"components/{failed['record_id']}/", f"inventory/?run={ids[2]}"]
    for path in [*pages, *(f"api/v1/{route}" for route in routes)]:
        status, content = fetch(f"{home}/{path}")
        assert (status, holds_a_secret(content)) == (200, False), path
    for file in folder_of(stopped, "latest").iterdir():
        status, content = fetch(f"{home}/api/v1/runs/{ids[0]}/checkpoints/latest/{file.name}")
        assert not holds_a_secret(content)
        assert status == (200 if is_new and file.name != "resume.json" else 403)

    # Both sides verify, and each knows the other's copy.
    assert cli.json("import", "agentos", "--store", "records")["imported"]
    assert set(ids) < set(cli.json("import", "all.zip", *THERE)["imported"])
    assert cli.json("doctor", *THERE)["healthy"] and cli.json("doctor")["healthy"]
    assert not cli.json("import", "all.zip")["imported"]
    assert cli.json("runs", "show", ids[2])["record_id"] == done["record_id"]
    assert (cli.json("runs", "show", ids[2], *THERE)["record_id"] == done["record_id"]) == is_new


def test_at_home_a_run_goes_on_with_its_own_secrets_unasked(cli, typed, recording):
    Path("stop").touch()
    stopped = typed(*quick(ENV), *OF_THE_ENV, *OF_THE_AGENT, status=130)
    Path("stop").unlink()
    recording()
    unbroken = cli.train(*OF_THE_ENV, *OF_THE_AGENT, env=ENV)
    other = cli.train(*OF_THE_ENV, *OF_THE_AGENT, "--env-arg", f"api_token={MARK}-other", env=ENV)
    assert other["reward"] == 4 * pay_for(f"{MARK}-other") != unbroken["reward"]
    for key in "environment_id", "agent_id", "setting_id":
        assert other[key] == unbroken[key]
    assert other["evaluation"]["protocol_id"] == unbroken["evaluation"]["protocol_id"]
    resumed = cli.json("resume", stopped["id"])
    assert same_weights(weights(resumed), weights(unbroken))
    again = cli.json("eval", "--from", resumed["id"]), cli.json("rerun", stopped["id"])
    assert [run["reward"] for run in (resumed, *again)] == [4 * pay_for(TOKEN)] * 3
    assert not holds_a_secret(json.dumps([resumed, *again]).encode())


def test_a_function_gets_its_secret_by_name(cli, typed):
    call = f"fn(secret_envs.log_in('me', '{MARK}-pw'))"
    flags = "--env-arg", "api_token=x", "--env-arg", f"account=[{call}]"
    flags += "--wrapper", f"secret_envs.Signed({call})"
    run = typed("eval", "--baseline", "random", "--env", ENV, "--episodes", 1, *flags)
    cli.json("export", run["id"], "-o", "run.zip")
    assert not leaks("run.zip")
    assert cli.json("rerun", run["id"])["reward"] == run["reward"]


def test_a_setting_that_sounds_like_a_secret_makes_another_env(cli):
    flags = "--baseline", "random", "--env", ENV, "--env-arg", "api_token=x", "--episodes", 1
    runs = [cli.json("eval", *flags, "--env-arg", f"sort_key={key}") for key in ("day", "volume")]
    assert runs[0]["protocol_id"] != runs[1]["protocol_id"]


def test_the_receiver_supplies_their_own_and_the_state_comes_only_if_asked(cli, monkeypatch):
    Path("stop").touch()
    flags = "--env-arg", f"api_token={TOKEN}", "--callback", "secret_envs.Posting('x')"
    stopped = cli.train(*flags, env=ENV, status=130)["id"]
    Path("stop").unlink()
    assert "--with-state" in " ".join(cli.json("export", stopped, "-o", "run.zip")["notes"])
    cli.json("import", "run.zip", "--trust", *THERE)
    for command in ["eval", "--from"], ["resume"], ["rerun"], ["train", "sb3", "--from"]:
        assert "Set AGENTCTL_SECRET_API_TOKEN" in cli.refusal(*command, stopped, *THERE)
    own = cli.json("eval", "--from", stopped, "--env-arg", "api_token=mine", *THERE)
    assert own["reward"] == 4 * pay_for("mine")

    monkeypatch.setenv("AGENTCTL_SECRET_API_TOKEN", "theirs")
    resumed = cli.json("resume", stopped, *THERE)
    assert "this resume is not exact" in " ".join(resumed["notes"])
    for run in resumed, cli.json("rerun", stopped, *THERE), cli.json("resume", stopped):
        assert run["reward"] == 4 * pay_for("theirs")

    cli.json("export", stopped, "-o", "run.zip", "--with-state")
    assert cli.json("import", "run.zip", *THERE)["updated"] == [stopped]
    assert cli.json("resume", stopped, *THERE)["notes"][0].startswith("Restored")
    assert cli.json("doctor", *THERE)["healthy"]


def test_a_token_that_an_env_takes_from_a_variable_stays_behind(cli, monkeypatch):
    monkeypatch.setenv("BROKER_TOKEN", TOKEN)
    Path("stop").touch()
    run = cli.train("--callback", "secret_envs.Posting('x')", env="fault_envs:Broker", status=130)
    cli.json("export", run["id"], "--no-code", "-o", "run.zip")
    assert leaks(folder_of(run, "latest")) and not leaks("run.zip")


@pytest.mark.process
def test_a_sweep_gives_each_setting_its_secret_also_when_it_is_resumed(
    cli, typed, recording, store
):
    Path("agentctl.toml").write_text(f'[env."{ENV}".env_args]\napi_token = "{TOKEN}"\n')
    calls = [f"secret_envs.Signed(password='{MARK}-wrapper{n}', retries={n})" for n in (1, 2)]
    command = "sweep", *quick(ENV)[1:], "--grid", f"wrappers={','.join(calls)}", "--jobs", 1
    group = typed(*command)
    recording()
    Path("agentctl.toml").unlink()
    cli.json("runs", "rm", api.list_runs(type="learn")[0].id, "--cascade")
    sql(store, f"UPDATE run SET status = 'interrupted' WHERE id = '{group['id']}'")
    assert cli.json("resume", group["id"], "--jobs", 1)["status"] == "finished"
    assert [run.reward for run in api.list_runs(type="learn")] == [4 * pay_for(TOKEN)] * 2
    assert len(api.list_runs(type="group")) == 3
    cli.json("export", group["id"], "-o", "sweep.zip")
    cli.json("import", "sweep.zip", *THERE)
    assert not leaks("sweep.zip")
    nearly = f"wrappers=secret_envs.Signed(password='{MARK}', retries=1)"
    assert not holds_a_secret(cli.refusal("runs", "show", nearly).encode())
    varied = "sweep", *quick(ENV)[1:], "--grid", "env_args.api_token=a,b"
    assert "a secret is no setting" in cli.refusal(*varied)


def test_a_named_run_goes_on_with_a_renewed_token(cli):
    Path("stop").touch()
    flags = "--callback", "secret_envs.Posting('x')", "--name", "job", "--resume"
    cli.train(*flags, "--env-arg", "api_token=expired", env=ENV, status=130)
    Path("stop").unlink()
    assert cli.train(*flags, "--env-arg", "api_token=new", env=ENV)["reward"] == 4 * pay_for("new")


def test_a_clone_is_scored_in_the_env_of_its_data(cli):
    flags = "--baseline", "random", "--env", ENV, "--env-arg", f"api_token={TOKEN}"
    cli.json("eval", *flags, "--episodes", 4, "--dataset", "demos")
    clone = cli.json("train", "offline", "demos", "--steps", 2, "--eval-episodes", 1)
    assert clone["reward"] == 4 * pay_for(TOKEN)


def test_a_subclass_and_a_script_keep_theirs_out_of_the_zip(cli, monkeypatch):
    flags = "--algo", "secret_envs.Licensed", "--set", f"license_key={MARK}-other"
    run = cli.train(*flags, "--env-arg", f"api_token={TOKEN}", env=ENV)
    monkeypatch.setattr(sys, "argv", shlex.split(f"train.py --api-token {TOKEN}"))
    model = PPO("MlpPolicy", api.load_policy(run["id"]).make_env(), n_steps=16, batch_size=16)
    model.learn(16, callback=(callback := api.RecordingCallback()))
    cli.json("export", run["id"], callback.run_id, "-o", "runs.zip")
    assert not leaks("runs.zip")


def test_flagged_source_waits_for_the_users_word(cli, project, serve):
    first = cli.train(env="maze:Maze")["id"]
    edit("maze.py", "class Maze", f'API_KEY = "{TOKEN}"\n\n\nclass Maze')
    run = cli.train(env="maze:Maze")["id"]
    lab = serve("lab", "open-sesame")
    sending = (
        ["export", run, "-o", "run.zip"],
        ["publish", run, "--to", lab, "--token", "open-sesame"],
    )
    for command in sending:
        assert "in maze.py:7." in cli.refusal(*command)
        cli.json(*command, "--no-code")
    pulled = cli.json("pull", run, "--from", home := serve(), *THERE)
    assert "the source files of" in " ".join(pulled["notes"])
    assert not leaks("run.zip", "lab", "there")
    status, page = fetch(f"{home}/compare?run={first}&run={run}")
    assert (status, b"maze.py" in page, holds_a_secret(page)) == (200, True, False)
    cli.json(*sending[0], "--with-flagged-code")
    assert leaks("run.zip")
