"""Gives a plain SB3 training's models a spec and checkpoints, for `eval` and `train --from`."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from agentctl.agents.connectors.pipelines import Pipelines
from agentctl.agents.connectors.registry import canonical_connector
from agentctl.agents.envs.factory import canonical_wrapper
from agentctl.agents.envs.registry import canonical_env_id, is_atari, successor
from agentctl.agents.errors import SpecError, listed
from agentctl.agents.jobs.resolution import resolve_training
from agentctl.agents.sb3.checkpoints import MANIFEST, MODEL
from agentctl.agents.sb3.plain import models as plain_models
from agentctl.agents.sb3.plain.settings import UNREADABLE, PlainSettings
from agentctl.agents.sb3.plain.statistics import Statistics
from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.evaluation import default_step_cap
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.specs.offline import NO_ENV
from agentctl.agents.specs.presets import find_preset
from agentctl.agents.specs.recipes import SCALING, AgentRecipe, EnvRecipe
from agentctl.agents.specs.stored import identifier
from agentctl.agents.specs.training import TrainSpec
from agentctl.config.settings import ARGUMENT_TABLES, TRAIN, Layer, merge, read_layer
from agentctl.errors import InputError
from agentctl.exchange.interface import NO_STATISTICS, ImportContext
from agentctl.exchange.sb3_logs.statistics_files import Choice, read_statistics
from agentctl.exchange.sb3_logs.training_logs import TrainingLogs
from agentctl.runs.facts import setting_identifier
from agentctl.store.records.hashes import bytes_hash
from agentctl.store.transfer.portable import PortableCheckpoint

_ATARI_SETTINGS = ("env_args", "wrappers", "connectors", "eval_max_steps")
_Values = Mapping[str, Any]


@dataclass(frozen=True)
class Origin:
    """What the files beside the models say about them."""

    env: str | None = None
    statistics: Choice = field(default_factory=Choice)
    # Settings that another tool wrote down. They win over those in the zip.
    layers: Sequence[Layer] = ()
    # Whether those are all the settings, and so spelt as they were asked for.
    has_all_settings: bool = False
    is_normalized: bool = False


@dataclass
class Converted:
    spec: TrainSpec
    # That it names code outside the allowlist, which the user has named too.
    is_users_own: bool
    notes: list[str]
    # The settings that are only there as pickles.
    pickled: _Values
    checkpoints: list[PortableCheckpoint] = field(default_factory=list)
    hashes: dict[str, tuple[str, int]] = field(default_factory=dict)
    files: dict[str, Callable[[], IO[bytes]]] = field(default_factory=dict)

    @property
    def run_fields(self) -> dict[str, Any]:
        setting = setting_identifier(self.spec, None)
        if self.spec.environment.id == NO_ENV:
            # Nothing says that another such model is a seed of the same setting.
            setting = identifier([setting, [saved.sha256 for saved in self.checkpoints]])
        elif self.pickled:
            # The spec has SB3's defaults in their place, with which it was not trained.
            setting = identifier([setting, self.pickled])
        return {
            "spec": self.spec.to_json(),
            "engine": "stock",
            "agent_id": self.spec.agent.identifier,
            "environment_id": self.spec.environment.identifier,
            "setting_id": setting,
            "checkpoints": self.checkpoints,
            "files": self.hashes,
        }


def convert(
    logs: TrainingLogs, origin: Origin, context: ImportContext, prior: tuple[int, int] = (0, 0)
) -> Converted:
    """The spec and checkpoints. Raises an error that says why, if the models cannot have them.

    `prior` is the steps and episodes behind the training's model input.
    """
    saved, env = PlainSettings(logs.newest_model.data), context.given.env or origin.env
    if not env:
        raise InputError("A zip does not say which env it is for. Name that with --env.")
    given = Layer("flag", context.given.settings)
    own_layers = [] if origin.has_all_settings else [_saved_layer(logs, saved, given.values)]
    values = merge([*own_layers, *origin.layers, given]).values
    _refuse_unreadable(values)
    users_own = _unlisted(context.given.env or "", merge([given]).values)
    context.require_trust([name for name in _unlisted(env, values) if name not in users_own])

    known = merge([*origin.layers, given]).values.get("set", {})
    notes = _notes_on_gaps(saved, known)
    pickled = {name: saved.pickle_of(name) for name in saved.gaps if name not in known}
    statistics = _statistics(logs, origin, saved, values, context, notes)
    newest = next(name for name, model in logs.models.items() if model is logs.newest_model)
    spec, pipelines = _fit(env, values, saved, statistics.get(newest), notes)
    spec = spec if "seed" in values else replace(spec, seed=None)
    if not context.given.is_of_training:
        spec, users_own = _on_unknown_env(spec, env, context.given.settings), []
        notes.append("The env of its training is unknown, so each use of it has to name one.")
    converted = Converted(spec, bool(users_own), notes, pickled)
    for name, model in logs.models.items():
        folder = f"checkpoints/{name}"
        plain_models.check_weights(spec.agent, pipelines, model.file)
        converted.hashes[f"{folder}/{MODEL}"] = model.sha256, model.file.stat().st_size
        converted.files[f"{folder}/{MODEL}"] = model.open
        around = plain_models.files_around(
            model.sha256, model.data, pipelines, statistics.get(name)
        )
        for file, content in around.items():
            converted.hashes[f"{folder}/{file}"] = bytes_hash(content), len(content)
            converted.files[f"{folder}/{file}"] = partial(io.BytesIO, content)
        converted.checkpoints.append(
            PortableCheckpoint(
                name=name,
                step=model.step,
                folder=folder,
                sha256=converted.hashes[f"{folder}/{MANIFEST}"][0],
                training_step_count=prior[0] + model.step,
                training_episode_count=prior[1] + logs.episodes_until(model.step),
            )
        )
    return converted


def _saved_layer(logs: TrainingLogs, saved: PlainSettings, given: _Values) -> Layer:
    model, algo = logs.newest_model, given.get("algo") or saved.algo
    settings = {
        "algo": algo,
        "policy": saved.policy(algo),
        "n_envs": model.data.get("n_envs") or 1,
        "steps": max(model.planned_steps, 1),
        "seed": model.data.get("seed"),
        "set": saved.hyperparameters(algo),
    }
    return read_layer(model.file.name, settings, TRAIN)


def _refuse_unreadable(values: _Values) -> None:
    """Raises for what acting needs, and only the pickle's code could give."""
    hyperparameters = values.get("set", {})
    named = {
        f"--set policy_kwargs.{k}=": v for k, v in hyperparameters.get("policy_kwargs", {}).items()
    }
    for flag, value in {"--policy ": values.get("policy"), **named}.items():
        if value == UNREADABLE:
            raise InputError(f"A setting is only there as a pickle. Give it: {flag}VALUE")
        if str(value).startswith("__main__."):
            name = str(value).removeprefix("__main__.")
            raise InputError(
                f"The training's script defined {name}. Put that class in a module, and name it: "
                f"{flag}MODULE.{name}"
            )


def _unlisted(env: str, values: _Values) -> list[str]:
    agent = AgentRecipe(
        algo="ppo",
        policy=values.get("policy", "MlpPolicy"),
        n_envs=1,
        hyperparameters=values.get("set", {}),
        connectors=tuple(values.get("connectors", ())),
        algo_class=values["algo"] if "." in values.get("algo", "") else None,
    )
    # By name alone, since `canonical_wrapper` imports a wrapper to fit its arguments.
    calls = map(parse_call, [*values.get("wrappers", ()), *values.get("eval_wrappers", ())])
    wrappers = tuple(str(replace(call, name=canonical_wrapper(call.name))) for call in calls)
    env_calls = tuple(values.get("env_calls", ()))
    envs = (EnvRecipe(env, values.get(key, {}), wrappers, env_calls) for key in ARGUMENT_TABLES)
    return unlisted_names(*envs, agent)


def _notes_on_gaps(saved: PlainSettings, known: _Values) -> list[str]:
    return [
        f"{name} is only there as a pickle. Further training uses {stand_in}, unless you --set it."
        for name, stand_in in saved.gaps.items()
        if name not in known
    ]


def _statistics(
    logs: TrainingLogs,
    origin: Origin,
    saved: PlainSettings,
    values: _Values,
    context: ImportContext,
    notes: list[str],
) -> dict[str, Statistics]:
    """Returns each checkpoint's normalisation statistics, if any, by its name."""
    named, choice = context.given.vecnormalize, origin.statistics
    files = choice.files
    is_asked_for = origin.is_normalized or any(map(_is_scaling, values.get("connectors", ())))
    was_normalized = is_asked_for or saved.was_normalized
    ways_on = f"`agentctl import --vecnormalize FILE`, or `--vecnormalize {NO_STATISTICS}`."
    if named:
        files = {} if named == NO_STATISTICS else dict.fromkeys(logs.models, Path(named))
    elif was_normalized is False:
        if files or choice.candidates:
            notes.append("The model was trained without VecNormalize, so it gets no statistics.")
        files = {}
    elif choice.candidates:
        raise InputError(
            f"It has {logs.newest_model.step:,} steps, and these statistics may be another "
            f"model's: {listed(choice.candidates, 4)}. Name its own with {ways_on}"
        )
    elif was_normalized and not files:
        raise InputError(
            "It was trained with normalisation, and has no vecnormalize.pkl. "
            f"Name that with {ways_on}"
        )
    is_one_for_all = named and len({model.sha256 for model in logs.models.values()}) > 1
    if files and (is_one_for_all or (choice.is_shared and not named)):
        notes.append(
            "Not each checkpoint has its own normalisation statistics, so some share them."
        )
    read = cache(read_statistics)
    return {name: read(file) for name, file in files.items()}


def _is_scaling(connector: str) -> bool:
    return parse_call(connector).name in SCALING


def _fit(
    env: str, values: _Values, saved: PlainSettings, statistics: Statistics | None, notes: list[str]
) -> tuple[TrainSpec, Pipelines]:
    """The spec under which the env gives the model's spaces, and the connectors of that spec."""
    # SB3 neither rounds actions nor changes the type of a space that it normalises.
    spaces, values = saved.spaces(), {**values, "converts_dtypes": False, "masked": saved.is_masked}
    if newest := successor(env):
        notes.append(f"Gymnasium has retired {env}. Evaluate the model with: --env {newest}")
        return _without_env(env, values, spaces, statistics)
    env, errors = canonical_env_id(env), []
    for note, settings in _readings(env, values):
        recipe = _recipe(env, settings)
        places = (
            connectors
            for scaling in (statistics.spellings if statistics else [()])
            for connectors in _with_scaling(settings.get("connectors", ()), scaling)
        )
        for connectors in places:
            try:
                pipelines = plain_models.connect(recipe, connectors, spaces)
                if statistics:
                    plain_models.check_statistics(pipelines, statistics)
            except SpecError as error:
                errors.append(error)
                continue
            notes += note
            converts = pipelines.context.converts_dtypes
            settings = {**settings, "connectors": connectors, "converts_dtypes": converts}
            return resolve_training(TrainSpec, env, settings, None), pipelines
    raise errors[0]


def _readings(env: str, values: _Values) -> Iterator[tuple[list[str], _Values]]:
    """The settings as they are, and for a bare Atari env also with the usual preprocessing."""
    yield [], values
    preset = find_preset(env, "ppo") if is_atari(env) and not values.get("wrappers") else None
    if preset:
        tuned = read_layer("preset", preset.settings, TRAIN).values
        usual = {key: tuned[key] for key in _ATARI_SETTINGS if key in tuned}
        steps = ", ".join([*usual["wrappers"], *values.get("connectors", usual["connectors"])])
        note = f"A zip records no preprocessing, so the usual one for Atari is taken: {steps}."
        yield [note], {**usual, **{key: value for key, value in values.items() if value != []}}


def _with_scaling(connectors: Sequence[str], scaling: Sequence[str]) -> Iterator[list[str]]:
    """The connectors with those of the statistics in each place that they can have had."""
    others = [connector for connector in connectors if not _is_scaling(connector)]
    named = [index for index, connector in enumerate(connectors) if _is_scaling(connector)]
    # VecNormalize is mostly the outermost wrapper. Beneath a frame stack, it has another shape.
    for place in named[:1] or range(len(others), -1, -1) if scaling else [0]:
        yield [*others[:place], *scaling, *others[place:]]


def _without_env(
    env: str, values: _Values, spaces: plain_models.Spaces, statistics: Statistics | None
) -> tuple[TrainSpec, Pipelines]:
    blank = plain_models.stand_in(spaces)
    bare = {**values, "env_args": blank.args, "wrappers": (), "connectors": ()}
    bare |= {"eval_env_args": {}, "test_env_args": {}, "eval_wrappers": (), "env_calls": ()}
    spec = resolve_training(TrainSpec, blank.id, bare, None)
    pipelines = plain_models.connect(blank, (), spaces)
    scaling = statistics.connectors if statistics else ()
    places = list(_with_scaling(values.get("connectors", ()), scaling))
    # Statistics of another shape than the model's observations are from beneath a frame stack.
    mean = statistics.state.get("normalize/mean") if statistics else None
    is_last = mean is None or mean.shape == pipelines.observation_space.shape
    connectors = tuple(map(canonical_connector, places[0 if is_last else -1]))
    agent = replace(spec.agent, connectors=connectors)
    return replace(spec, environment=_recipe(env, values), agent=agent), pipelines


def _on_unknown_env(spec: TrainSpec, env: str, given: _Values) -> TrainSpec:
    """Keeps of the env only what the model needs and the user did not give, as for Atari."""
    own, from_user = spec.environment, _recipe(env, given)
    args = {key: value for key, value in own.args.items() if key not in from_user.args}
    wrappers = () if from_user.wrappers else own.wrappers
    has_own_cap = spec.eval_max_steps != default_step_cap(spec.time_limit)
    cap = spec.eval_max_steps if has_own_cap else default_step_cap(None)
    environment = EnvRecipe(NO_ENV, args, wrappers)
    return replace(spec, environment=environment, time_limit=None, eval_max_steps=cap)


def _recipe(env: str, values: _Values) -> EnvRecipe:
    wrappers = tuple(map(canonical_wrapper, values.get("wrappers", ())))
    return EnvRecipe(env, values.get("env_args", {}), wrappers, tuple(values.get("env_calls", ())))
