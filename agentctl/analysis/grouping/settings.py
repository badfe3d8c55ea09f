"""A run's settings as one flat table, and what differs between several such tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from agentctl.agents.specs.options import options_of, settings_of
from agentctl.agents.specs.training import inputs_of_envs
from agentctl.agents.user_code.script_inputs import as_shown
from agentctl.config.settings import ARGUMENT_TABLES
from agentctl.runs.specs import evaluation_spec, is_resume, script_inputs, spec_of, training_spec
from agentctl.store.types import Run, short_id

# The value of a setting that is not the same on all of a row's envs, as with presets.
BY_ENV = "by env"
Settings = dict[str, Any]


def flat_settings(run: Run) -> Settings:
    """Each option and hyperparameter, under the key by which a sweep would vary it."""
    spec = spec_of(run)
    if spec is None:
        return flattened(run.source.get("settings", {}))
    given = (settings_of(spec.agent) if spec.agent else {}) | settings_of(spec)
    own: Settings = given.pop("set", {})
    own |= {f"policy_kwargs.{key}": value for key, value in own.pop("policy_kwargs", {}).items()}
    for table in ARGUMENT_TABLES:
        own |= {f"{table}.{key}": value for key, value in given.pop(table, {}).items()}
    return given | own


def trained_with(seeds: Sequence[Run], scored_by: Run | None = None) -> Settings:
    """All that shaped the weights of one setting's learn runs, with their parents and code.

    `scored_by` is an evaluation, which can have run other connector or policy code.
    """
    first = seeds[0]
    if (spec := training_spec(first)) is None:
        return {"algo": first.algo}
    idle = {key for key, option in options_of(type(spec)).items() if not option.is_setting}
    settings = {
        key: value
        for key, value in flat_settings(first).items()
        if key.partition(".")[0] not in idle
    }
    if scored_by and scored_by.env != first.env:
        settings["trained_on"] = first.env
    parents = (run.model_input_run for run in seeds if not is_resume(run))
    origin = ",".join(dict.fromkeys(map(short_id, filter(None, parents)))) or None
    scored = spec_of(scored_by) if scored_by else None
    hashes = [spec.agent.code, spec.code, scored.agent.code if scored and scored.agent else None]
    code = "+".join(map(short_id, filter(None, dict.fromkeys(hashes)))) or None
    checkpoint = {"checkpoint": scored_by.input_checkpoint} if scored_by else {}
    return settings | {"engine": first.engine, **checkpoint, "from": origin, "code": code}


def played_with(evaluation: Run) -> Settings:
    """Returns the settings of a score without a training: its algorithm, and a baseline's code."""
    spec = evaluation_spec(evaluation)
    code = {"baseline_code": short_id(spec.baseline_code)} if spec and spec.baseline_code else {}
    return {"algo": evaluation.algo, **code}


def env_inputs(run: Run) -> Mapping[str, str]:
    """The hash or version of each file, variable and package that the run's env depends on."""
    spec = spec_of(run)
    return inputs_of_envs(spec) if spec else as_shown(script_inputs(run))


def differing_inputs(runs: Sequence[Run]) -> dict[str | None, list[str]]:
    """By env, the names of its inputs that are not the same in all of these runs."""
    by_env: defaultdict[str | None, list[Mapping[str, str]]] = defaultdict(list)
    for run in filter(spec_of, runs):
        by_env[run.env].append(env_inputs(run))
    found = {}
    for env, own in by_env.items():
        names = sorted({name for inputs in own for name in inputs})
        found[env] = [name for name in names if len({inputs.get(name) for inputs in own}) > 1]
    return {env: names for env, names in found.items() if names}


def over_envs(each_env: Sequence[Settings]) -> Settings:
    return {
        key: value if all(other.get(key) == value for other in each_env) else BY_ENV
        for settings in each_env
        for key, value in settings.items()
    }


def differing(rows: Sequence[Settings]) -> list[Settings]:
    """Each row's settings, less those that are the same in all rows.

    A hyperparameter that another algorithm merely lacks is no difference of its own.
    """
    seen: defaultdict[str, set[str]] = defaultdict(set)
    by_algo: defaultdict[str, list[Settings]] = defaultdict(list)
    for row in rows:
        by_algo[row["algo"]].append(row)
    for alike in by_algo.values():
        for key in {key for row in alike for key in row}:
            seen[key] |= {repr(row.get(key)) for row in alike}
    return [{key: value for key, value in row.items() if len(seen[key]) > 1} for row in rows]


def flattened(table: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in table.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
