"""What each released version wrote has to open, whole, and to go on working."""

import json
import pkgutil
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import folder_of, same_weights, weights
from released import ARCHIVES, RELEASED, seen
from released_samples import COMBINED_KINDS, NEW_KINDS, OWN_MODELS, TRAININGS
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

from agentctl import __version__, api
from agentctl.agents.engines.fast import kernels
from agentctl.agents.jobs.kinds import parse_spec
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.specs.recipes import Placement
from agentctl.experiments.designs import Design
from agentctl.experiments.evaluations.design import EvaluationDesign
from agentctl.experiments.search import Search
from agentctl.runs.facts import run_facts
from agentctl.runs.labels import Labels
from agentctl.runs.references import pinned_model
from agentctl.runs.specs import is_scripts_evaluation
from agentctl.store.db.connection import Store

PROJECT, FEATURES, OWN_WORK, PROJECT_0_2, PROJECT_0_3, OWN_MODELS_0_3 = ARCHIVES
KINDS = {PROJECT_0_2: NEW_KINDS, PROJECT_0_3: COMBINED_KINDS, OWN_MODELS_0_3: OWN_MODELS}
IDENTIFIERS = ("agent_id", "environment_id", "setting_id", "protocol_id")
# A new run hashes the code of a user's connector, which that of the release left unknown.
CHANGED_BY_CODE = {"connector": ["agent_id", "setting_id"]}
from_both_sources = pytest.mark.parametrize("source", ["store", "bundle"])


def holds(now, then):
    """Later versions may add keys, but not drop or change any."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def trials_of(name):
    group = api.get_run(name)
    runs = [run for run in api.list_runs(type="learn") if run.outer_run == group.id]
    return sorted(runs, key=lambda run: run.provenance["trial"])


@pytest.fixture
def unpack(cli):
    """Unpacks an archive here. From its bundle, the store is made anew."""

    def unpack(name, source="store"):
        with tarfile.open(RELEASED / name) as archive:
            archive.extractall(filter="data")
        if source == "bundle":
            shutil.rmtree("store")
            cli.json("import", "bundle.zip", *(["--trust"] if name != PROJECT else []))

    return unpack


@from_both_sources
@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.slow
def test_it_opens_whole(cli, unpack, archive, source):
    unpack(archive, source)
    now, then = seen(ARCHIVES[archive][1]), json.loads(Path("expected.json").read_text())
    assert len(then) > 50
    assert [text for text in then if not holds(now[text], then[text])] == []
    records = [text for text in then if text.endswith("--record")]
    assert [now[text] for text in records] == [then[text] for text in records]
    assert cli.json("doctor")["healthy"]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_each_spec_and_identifier_is_the_same_when_computed_afresh(unpack, archive):
    unpack(archive)
    jobs = [run for run in api.list_runs() if run.type != "group" and not run.source]
    # A script's own evaluation follows no protocol, and so has no whole spec.
    jobs = [run for run in jobs if not is_scripts_evaluation(run)]
    assert len(jobs) >= 10
    with closing(Store(Path("store"))) as store:
        for run in jobs:
            spec = parse_spec(run.type, run.spec)
            model = spec.model_input and pinned_model(store, spec.model_input)
            facts = run_facts(spec, model, Placement("stock", "cpu", 1), Labels())
            assert json.dumps(facts.spec) == json.dumps(run.spec)
            for name in IDENTIFIERS:
                assert getattr(facts, name) == getattr(run, name), name
    experiments = [run.spec for run in api.list_runs(type="group") if "experiment" in run.spec]
    assert experiments
    for spec in experiments:
        kind = {"tune": Search, "eval": EvaluationDesign}.get(spec["experiment"], Design)
        assert spec == spec | json.loads(json.dumps(kind.from_json(spec).to_json()))


@pytest.mark.parametrize("archive", ARCHIVES)
def test_it_exports_the_bundle_that_it_did(cli, unpack, archive):
    unpack(archive)
    cli.json("export", *cli.ids("store"), "-o", "again.zip", "--with-state")
    with zipfile.ZipFile("again.zip") as now, zipfile.ZipFile("bundle.zip") as then:
        assert set(now.namelist()) == set(then.namelist())
        for name in then.namelist():
            if name.endswith(("/run.json", "/figures.json")):
                assert holds(json.loads(now.read(name)), json.loads(then.read(name))), name


@from_both_sources
def test_a_run_resumes_on_its_stored_code_from_its_saved_state(cli, unpack, source):
    unpack(OWN_WORK, source)
    resumed = cli.json("resume", "stopped")
    assert resumed["notes"] == [
        "Restored: the random generators; the envs, by a replay that gave the saved observations; "
        "the callbacks. The checkpoint is from the NumPy engine of agentctl 0.1, and the rest "
        f"trains on kernels version {kernels.VERSION}, so rounding differs."
    ]
    assert (resumed["reward"], resumed["metrics"]["calls"]) == (7, 64)
    assert resumed["environment_id"] == cli.json("runs", "show", "first")["environment_id"]
    cli.json("runs", "checkout", "first", "-o", "first")
    shutil.copy("first/own_code.py", ".")
    today = cli.json("eval", "--from", "first")
    assert today["protocol_id"] == cli.json("runs", "show", "edited")["protocol_id"]


def test_this_version_has_its_project():
    assert any(name.startswith(f"{__version__}/") for name in ARCHIVES)


@from_both_sources
@pytest.mark.parametrize("archive", KINDS)
@pytest.mark.process
def test_each_kind_of_run_scores_as_it_did_and_resumes(cli, unpack, monkeypatch, archive, source):
    unpack(archive, source)
    monkeypatch.setenv("AGENTCTL_SECRET_API_KEY", "the-receivers-own")
    for name, command in KINDS[archive].items():
        run, scored = (
            cli.json("runs", "show", name),
            cli.json("eval", "--from", name, "--episodes", 2),
        )
        assert cli.rewards(scored) == pytest.approx(cli.rewards(run["evaluation"])), name
        assert scored["protocol_id"] == run["evaluation"]["protocol_id"], name
        resumed = cli.json("resume", f"{name}-stopped")
        assert (resumed["status"], resumed["setting_id"]) == ("finished", run["setting_id"]), name
        if run["provenance"]["kernels"] == kernels.VERSION:
            hashes = [
                api.get_run(one["id"]).checkpoint("final").weights_sha256 for one in (run, resumed)
            ]
            assert hashes[0] == hashes[1], name
        assert cli.json(*command.split())["setting_id"] == run["setting_id"], name


@pytest.mark.process
def test_a_grid_and_a_baseline_repeat_and_a_scripts_model_plays(cli, unpack):
    unpack(OWN_MODELS_0_3)
    assert cli.json("rerun", "grid")["rerun"]["same_rewards"]
    assert cli.json("rerun", "rule")["rerun"]["same_rewards"]
    assert cli.json("eval", "--from", "script", "--episodes", 1)["status"] == "finished"


@from_both_sources
def test_a_rerun_tells_that_the_original_ran_on_the_numpy_engine(cli, unpack, source):
    unpack(PROJECT, source)
    assert "the NumPy engine of agentctl 0.1" in cli.text("runs", "show", "parent")
    verdict = cli.json("rerun", "parent")["rerun"]
    assert verdict["differences"]["kernels"] == [None, kernels.VERSION]


@from_both_sources
def test_plain_runs_go_on(cli, unpack, source):
    unpack(PROJECT, source)
    for name in ("parent", "child"):
        run, scored = cli.json("runs", "show", name), cli.json("eval", "--from", name)
        assert cli.rewards(scored) == cli.rewards(run["evaluation"])
        assert scored["protocol_id"] == run["evaluation"]["protocol_id"]
    resumed = cli.json("resume", "stopped")
    assert resumed["metrics"]["training_step_count"] == 128
    assert resumed["notes"][0].startswith("Not restored: the episodes that were under way")
    assert "replay buffer" not in resumed["notes"][0]
    fresh = cli.json("train", "sb3", "CartPole-v1")
    assert fresh["setting_id"] == cli.json("runs", "show", "parent")["setting_id"]


@from_both_sources
@pytest.mark.slow
def test_models_that_name_code_or_data_score_as_they_did(cli, unpack, source):
    unpack(FEATURES, source)
    for name in ("table", "connector", "script", "table-script"):
        before = api.get_run(name).evaluation or api.get_run(f"{name}-score")
        scored = api.evaluate(name, episodes=2)
        rewards = [[episode.reward for episode in api.episodes(run)] for run in (scored, before)]
        assert rewards[0] == pytest.approx(rewards[1], rel=1e-9)
        changed = [key for key in IDENTIFIERS if getattr(scored, key) != getattr(before, key)]
        assert changed == CHANGED_BY_CODE.get(name, []), name
    assert cli.json("summarize", "penguins.csv", "--from", "table")["steps"]
    assert cli.json("doctor")["healthy"]


@pytest.mark.parametrize("name", TRAININGS)
def test_the_same_command_gives_the_same_spec_and_identifiers(cli, unpack, name):
    unpack(FEATURES)
    before, now = cli.json("runs", "show", name), cli.json(*TRAININGS[name].split())
    for old, new in (before, now), (before["evaluation"], now["evaluation"]):
        assert [key for key in IDENTIFIERS if new[key] != old[key]] == CHANGED_BY_CODE.get(name, [])
    assert bool(now["spec"]["agent"].pop("code", None)) == (name in CHANGED_BY_CODE)
    assert (now["spec"]["agent"], now["spec"].keys()) == (
        before["spec"]["agent"],
        before["spec"].keys(),
    )
    assert now["provenance"].keys() >= before["provenance"].keys()
    assert now["metrics"].keys() >= before["metrics"].keys()
    for file in ("manifest.json", "metrics.json"):
        old, new = (json.loads((folder_of(run) / file).read_text()) for run in (before, now))
        assert new.keys() >= old.keys()


@from_both_sources
@pytest.mark.slow
def test_an_off_policy_run_resumes_with_its_buffer_connectors_and_metrics(cli, unpack, source):
    unpack(FEATURES, source)
    stopped = cli.json("runs", "show", "stopped")
    step, folder = stopped["metrics"]["step_count"], folder_of(stopped, "latest")
    saved, metrics = json.loads((folder / "metrics.json").read_text()), MetricsLogger()
    metrics.load_state(saved)
    assert json.dumps(metrics.state()) == json.dumps(saved)

    resumed = cli.json("resume", "stopped", "--engine", "stock")
    assert resumed["metrics"]["training_step_count"] == 128 > step
    assert "replay buffer" not in resumed["notes"][0]
    assert resumed["setting_id"] == stopped["setting_id"]
    # The connector logs its count of steps at each step, so both went on from the checkpoint.
    assert resumed["metrics"]["shift/lifetime_sum"] == sum(range(129))
    assert not same_weights(weights(resumed), weights(stopped, "latest"))
    with np.load(folder / "replay_buffer.npz") as buffer:
        assert buffer["pos"] == step


@pytest.mark.process
def test_a_sweep_resumes_with_the_runs_that_it_has(cli, unpack):
    unpack(FEATURES)
    before, (done,) = cli.ids("store"), cli.json("compare", "sweep")["rows"]
    assert cli.json("resume", "sweep")["status"] == "finished"
    rows = cli.json("compare", "sweep")["rows"]
    assert len(rows) == 2 and done["evaluations"] in [row["evaluations"] for row in rows]
    assert len([run for run in api.list_runs(type="learn") if run.id not in before]) == 1


@pytest.mark.process
def test_a_search_resumes_and_still_knows_its_pruned_trial(cli, unpack):
    unpack(FEATURES)
    before = trials_of("search")
    assert [run.status for run in before[:6]] == ["finished"] * 5 + ["interrupted"]
    printed = cli.text("resume", "search")
    assert "1 pruned" in printed
    # Of seven trials one is left. Had the pruned one been taken as cut short, there would be two.
    assert len(trials_of("search")) == len(before) + 1
    assert api.get_run("search-winner").status == "finished"


def test_plain_sb3_loads_a_table_policy(cli, unpack):
    unpack(FEATURES)
    run = cli.json("runs", "show", "table")
    model = MaskablePPO.load(folder_of(run) / "model.zip", device="cpu")
    named = pkgutil.resolve_name("agentctl.agents.table_summary.policy.TwoActorPolicy")
    assert type(model.policy) is named
    assert same_weights(model.policy.state_dict(), weights(run))


def test_a_script_stores_no_wrapper_of_ours_though_an_older_one_did(unpack):
    unpack(FEATURES)
    assert api.get_run("script").spec["environment"]["wrappers"] == [
        "agentctl.agents.ledger.PayMeter"
    ]
    for name in ("connector", "script"):
        model = PPO("MlpPolicy", api.load_policy(name).make_env(), n_steps=32, batch_size=32)
        model.learn(32, callback=(callback := api.RecordingCallback()))
        run = api.get_run(callback.run_id)
        assert run.spec["environment"] == {"id": "CartPole-v1", "args": {}, "wrappers": []}
        assert run.environment_id == api.get_run("connector").environment_id
        assert not run.notes


@pytest.mark.parametrize(
    "path",
    [
        "agentctl.agents.ledger.PayMeter",
        "agentctl.agents.table_summary",
        "agentctl.agents.table_summary.env:TableSummary",
        "agentctl.agents.table_summary.policy.TwoActorPolicy",
        "agentctl.api",
        "agentctl.cli.main:run",
    ],
)
def test_a_stored_or_public_path_keeps_importing(path):
    assert pkgutil.resolve_name(path)


@pytest.mark.process
def test_the_table_env_is_registered_by_the_module_that_users_and_specs_name():
    entry_point = "agentctl.agents.table_summary.env:TableSummary"
    # A script's spec names the entry point's module, so its identifiers depend on this text.
    assert gym.spec("agentctl/TableSummary-v0").entry_point == entry_point
    code = (
        "import agentctl.agents.table_summary, gymnasium as g; g.spec('agentctl/TableSummary-v0')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
