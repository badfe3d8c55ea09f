"""The stored formats, as literal values. A change that fails one breaks existing stores."""

import hashlib
import json
from dataclasses import MISSING, dataclass, field, fields, replace

import pytest
from helpers import folder_of, sql

from agentctl.agents.errors import SpecError
from agentctl.agents.metrics.logger import MetricsLogger
from agentctl.agents.metrics.reducers import REDUCERS, make_reducer
from agentctl.agents.specs.evaluation import EvalSpec, Protocol
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe, ModelInput, Placement
from agentctl.agents.specs.training import TrainSpec
from agentctl.analysis.grouping.trials import PRUNED_NOTE
from agentctl.experiments.designs import Design, Setting
from agentctl.experiments.search import Search
from agentctl.runs.facts import setting_identifier
from agentctl.store.transfer.portable import Figures, PortableCheckpoint, PortableRun

ENVIRONMENT = {
    "id": "Pendulum-v1",
    "args": {"g": 3.0, "size": {"$literal": "(2, 3)"}},
    "wrappers": ["gymnasium.wrappers.ClipAction"],
}
AGENT = {
    "algo": "ppo",
    "policy": "MlpPolicy",
    "n_envs": 2,
    "hyperparameters": {"gamma": 0.9, "policy_kwargs": {"net_arch": []}},
    "connectors": ["normalize"],
}
MODEL_INPUT = {"run": "a" * 32, "checkpoint": "final", "step": 64, "sha256": "b" * 64}
TRAINING = {
    "environment": ENVIRONMENT,
    "time_limit": 200,
    "agent": AGENT,
    "steps": 64,
    "seed": 0,
    "eval_every": 32,
    "eval_episodes": 2,
    "eval_max_steps": 200,
    "eval_n_envs": 2,
    "checkpoint_every": 0,
    "subprocess": False,
    "engine": "auto",
    "device": "auto",
    "threads": "auto",
    "model_input": None,
    "resume": False,
    "env_gaps": [],
}
EVALUATION = {
    "environment": ENVIRONMENT,
    "protocol": {"episodes": 2, "seed": 1000000, "deterministic": True, "max_steps": 200},
    "n_envs": 2,
    "engine": "auto",
    "device": "auto",
    "agent": AGENT,
    "model_input": MODEL_INPUT,
    "baseline": None,
}
SEARCH = {
    "base": TRAINING,
    "space": {"gamma": "0.9,0.99"},
    "trials": 3,
    "seed": 1,
    "seeds": [0],
    "experiment": "tune",
}
SWEEP = {
    "experiment": "sweep",
    "seeds": [0],
    "base": TRAINING,
    "settings": [
        {"variation": {"steps": "64"}, "changes": []},
        {"variation": {"steps": "96"}, "changes": [[["steps"], 96]]},
    ],
}
SPECS = [(TrainSpec, TRAINING), (EvalSpec, EVALUATION), (Search, SEARCH), (Design, SWEEP)]


@pytest.mark.parametrize(("kind", "stored"), SPECS)
def test_a_spec_is_stored_as_it_was(kind, stored):
    assert json.dumps(kind.from_json(stored).to_json()) == json.dumps(stored)


def test_identifiers():
    training, evaluation = TrainSpec.from_json(TRAINING), EvalSpec.from_json(EVALUATION)
    table = EnvRecipe("agentctl/TableSummary-v0", facts={"data": {"rows": 3}, "derived": {"x": 1}})
    assert (
        training.agent.identifier
        == "24a33f9443c9dedbe79c21c43ca737b68efcdb79e60957299064348a3e910ab5"
    )
    assert (
        training.environment.identifier
        == "dd0ab459e9ac63dbb667e9e24124df88648faaf6c139c7f7eed52e4f95eea002"
    )
    assert table.identifier == "f8564e42ec877c304a8a842871b88b48d25fac3d9c54a8ac103105ecab91f3a0"
    assert (
        setting_identifier(training, None)
        == "360cf3ba775cfb31468c2a900d6bff39938624d52d93475bad87d818ca036bd2"
    )
    assert (
        evaluation.protocol_id == "02e057433f38db8a8999a7e1729973960b7d20ac37916fd16c6ff145ae026dde"
    )


@pytest.mark.parametrize(
    "kind", [EnvRecipe, AgentRecipe, ModelInput, Protocol, TrainSpec, EvalSpec, Placement]
)
def test_a_field_is_always_stored_or_has_a_default(kind):
    required = {
        each.name for each in fields(kind) if each.default is each.default_factory is MISSING
    }
    assert required <= set(kind.ALWAYS_STORED) <= {each.name for each in fields(kind)}


def test_a_later_field_is_stored_and_hashed_only_without_its_default():
    @dataclass(frozen=True)
    class LaterAgent(AgentRecipe):
        opponents: list[str] = field(default_factory=list)

    before, later = AgentRecipe.from_dict(AGENT), LaterAgent.from_dict(AGENT)
    assert (later.as_dict(), later.identifier) == (AGENT, before.identifier)
    changed = replace(later, opponents=["random"])
    assert changed.as_dict() == AGENT | {"opponents": ["random"]}
    assert changed.identifier != before.identifier
    assert LaterAgent.from_dict(changed.as_dict()) == changed


def test_a_sweep_can_vary_a_field_that_only_some_of_its_specs_store(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class LaterSpec(TrainSpec):
        patience: int = 0

    monkeypatch.setattr("agentctl.experiments.designs.parse_training", LaterSpec.from_json)
    base = LaterSpec.from_json(TRAINING)
    assert base.to_json() == TRAINING
    settings = [Setting({"patience": str(n)}, replace(base, patience=n)) for n in (0, 3)]
    design = Design("sweep", settings, [0])
    assert Design.from_json(json.loads(json.dumps(design.to_json()))) == design


@pytest.mark.parametrize(
    ("kind", "stored", "part"),
    [
        *((kind, stored, None) for kind, stored in SPECS),
        *(
            (EvalSpec, EVALUATION, part)
            for part in ("environment", "agent", "protocol", "model_input")
        ),
    ],
)
def test_an_unknown_key_is_from_a_newer_agentctl(kind, stored, part):
    newer = stored | ({part: stored[part] | {"later": 1}} if part else {"later": 1})
    with pytest.raises(SpecError) as raised:
        kind.from_json(newer)
    key = f"{part}.later" if part else "later"
    assert str(raised.value) == (
        f"The spec was written by a newer agentctl: this one does not know its key '{key}'. "
        "Upgrade agentctl."
    )


def test_a_run_of_a_newer_agentctl_is_shown_but_not_used(cli, store):
    run = cli.train()
    sql(store, "UPDATE run SET spec = json_set(spec, '$.later', 1)")
    assert cli.json("runs", "show", run["id"])["spec"]["later"] == 1
    for command in (["eval", "--from"], ["train", "sb3", "--from"], ["rerun"]):
        assert "written by a newer agentctl" in cli.refusal(*command, run["id"])


def test_metrics_json():
    metrics = MetricsLogger()
    for value in (1, float("nan"), 3):
        for name in REDUCERS:
            metrics.log_value(name, value, reduce=name, throughput=name == "lifetime_sum")
        metrics.log_value("window", value, window=5)
    states = {
        "mean": (["mean", None, False], {"total": 4.0, "count": 2}),
        "min": (["min", None, False], {"kind": "min", "value": 1.0}),
        "max": (["max", None, False], {"kind": "max", "value": 3.0}),
        "sum": (
            ["sum", None, False],
            {"lifetime": False, "throughput": False, "before_period": 0.0, "in_period": 4.0},
        ),
        "lifetime_sum": (
            ["lifetime_sum", None, True],
            {"lifetime": True, "throughput": True, "before_period": 0.0, "in_period": 4.0},
        ),
        "ema": (["ema", None, False], {"value": 1.02, "count": 2}),
        "percentiles": (
            ["percentiles", None, False],
            {"kind": "percentiles", "size": None, "values": [1.0, 3.0]},
        ),
        "window": (["mean", 5, False], {"kind": "mean", "size": 5, "values": [1.0, 3.0]}),
    }
    stored = {
        key: {"rule": rule, "state": {"nan_count": 1, **state}}
        for key, (rule, state) in states.items()
    }
    assert json.dumps(metrics.state()) == json.dumps(stored)
    loaded = MetricsLogger()
    loaded.load_state(stored)
    assert [loaded.peek(key) for key in stored] == [metrics.peek(key) for key in stored]


@pytest.mark.parametrize("name", [name for name in REDUCERS if name != "timer"])
def test_a_reducer_stores_all_its_attributes(name):
    reducer = make_reducer(name, None, False)
    assert reducer.state() == vars(reducer)


def test_a_checkpoints_manifest_and_its_entry_in_the_record(cli):
    run = cli.train("--connector", "normalize", algo="dqn", env="CartPole-v1")
    folder = folder_of(run)
    hashes = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    files = ("connectors.npz", "metrics.json", "model.zip", "vecnormalize.pkl")
    assert json.loads((folder / "manifest.json").read_text()) == {
        "format": 2,
        "step": 64,
        "spaces": {"observations": "Box[4]", "actions": "Discrete(2)"},
        "counters": {
            "_n_updates": 12,
            "_n_calls": 64,
            "_episode_num": run["metrics"]["episode_count"],
            "exploration_rate": 0.05,
        },
        "files": {name: hashes[name] for name in files},
    }
    record = cli.json("runs", "show", run["id"], "--record")["body"]
    assert record["results"]["checkpoints"]["final"] == {
        "step": 64,
        "sha256": hashes["manifest.json"],
        "weights_sha256": run["checkpoints"][0]["weights_sha256"],
        "training_step_count": 64,
        "training_episode_count": run["metrics"]["episode_count"],
    }


def test_the_keys_of_a_bundles_documents():
    assert " ".join(PortableRun.model_fields) == (
        "id type status created_at ended_at name tags env algo seed engine outer_run "
        "model_input_run is_final_evaluation input_checkpoint input_sha256 agent_id environment_id "
        "setting_id protocol_id replicate prior_step_count prior_episode_count step_count "
        "record_id outer_record model_input_record error notes source spec provenance timers "
        "stepping checkpoints files code inputs"
    )
    assert " ".join(PortableCheckpoint.model_fields) == (
        "name step folder sha256 weights_sha256 training_step_count training_episode_count"
    )
    assert " ".join(Figures.model_fields) == "last points episodes infos agents seats"


def test_a_placement_in_a_runs_provenance():
    stored = {"engine": "fast", "device": "cpu", "threads": 1, "engine_reason": None}
    assert Placement("fast", "cpu", 1).as_dict() == stored
    assert Placement("fast", "cpu", 1, kernels=2).as_dict() == stored | {"kernels": 2}


def test_the_note_that_marks_a_pruned_trial():
    assert PRUNED_NOTE == "Pruned: its periodic evaluations fell behind those of other trials."
