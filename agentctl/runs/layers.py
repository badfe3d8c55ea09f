"""The layers of a training's settings, lowest first. The last one holds the flags."""

from dataclasses import replace
from pathlib import Path

from agentctl.agents.envs.registry import is_atari, is_registered, well_known_id
from agentctl.agents.errors import did_you_mean
from agentctl.agents.jobs.resolution import base_algorithm, needs_masks
from agentctl.agents.jobs.survey import survey_environment
from agentctl.agents.specs.algorithms import MASKED_DEFAULT
from agentctl.agents.specs.inheritance import (
    inherited_by_fine_tuning,
    inherited_by_offline_training,
    inherited_by_training,
)
from agentctl.agents.specs.offline import NO_ENV, OfflineSpec
from agentctl.agents.specs.other_envs import for_training
from agentctl.agents.specs.parsers import WholeTable
from agentctl.agents.specs.presets import find_preset
from agentctl.agents.specs.recipes import EnvRecipe
from agentctl.agents.specs.training import TrainSpec
from agentctl.config import settings
from agentctl.config.file import FILE_NAME, Config
from agentctl.config.settings import Layer, environment_layers, merge, read_layer
from agentctl.config.zoo import zoo_layer
from agentctl.errors import InputError
from agentctl.runs.references import Model
from agentctl.runs.workspace import Workspace


def near_misses(config: Config, env_id: str) -> list[str]:
    """Remarks on tables that were probably meant for this env, and do not apply to it."""
    bare_id = env_id.rpartition(":")[2]
    return [
        f'{FILE_NAME}: [env."{name}"] does not apply here. Did you mean [env."{env_id}"]?'
        for name in dict.fromkeys(name for name, _ in config.training if name and name != env_id)
        if name == bare_id or (did_you_mean(name, [env_id, bare_id]) and not is_registered(name))
        if ":" not in name or did_you_mean(name.rpartition(":")[2], [bare_id])
    ]


def from_scratch(
    workspace: Workspace,
    spec_class: type[TrainSpec],
    env_id: str,
    given: Layer,
    zoo_file: Path | None = None,
) -> list[Layer]:
    above_config = [*environment_layers(settings.TRAIN), given]
    if zoo_file:
        algo_flag = given.values.get("algo")
        above_config.insert(
            -1, zoo_layer(zoo_file, env_id, is_atari=is_atari(env_id), algo=algo_flag)
        )
    general = merge([*workspace.config.training_layers(env_id, None), *above_config])
    default = spec_class.default_algo(env_id)
    layers = _for_algorithm(workspace, env_id, general.values.get("algo", default), above_config)
    if "algo" in general.values or default == MASKED_DEFAULT:
        return layers
    if not needs_masks(survey_environment(env_id, for_training(merge(layers).values))):
        return layers
    masked = _for_algorithm(workspace, env_id, MASKED_DEFAULT, above_config)
    return [Layer("the env's masks", {"algo": MASKED_DEFAULT}), *masked]


def for_baseline(workspace: Workspace, env_id: str) -> list[Layer]:
    """The settings of a training without flags, as far as they shape its env."""
    above_config = environment_layers(settings.TRAIN)
    general = merge([*workspace.config.training_layers(env_id, None), *above_config])
    algo = general.values.get("algo", TrainSpec.default_algo(env_id))
    return _for_algorithm(workspace, env_id, algo, list(above_config))


def _for_algorithm(
    workspace: Workspace, env_id: str, named: str, above_config: list[Layer]
) -> list[Layer]:
    algo = base_algorithm(named)
    layers = [*workspace.config.training_layers(env_id, algo), *above_config]
    values = merge(layers).values
    preset = find_preset(well_known_id(env_id, values.get("env_args", {})), algo)
    if preset and values.get("preset") != "none":
        layers.insert(0, read_layer("preset", preset.settings, settings.TRAIN))
    return layers


def on_parent(workspace: Workspace, model: Model, env_id: str, given: Layer) -> list[Layer]:
    parent, name, config = model.spec, model.run.short_id, workspace.config
    algo = merge([*config.topmost, given]).values.get("algo", parent.agent.algo)
    if base_algorithm(algo) != parent.agent.algo:
        raise InputError(
            f"Run {name} is a {parent.agent.algo} model, and {algo} cannot load "
            "its weights. Drop --algo, or drop --from."
        )
    if isinstance(parent, OfflineSpec):
        return _on_clone(workspace, model, env_id, given)
    if given.values.get("preset") == "auto":
        raise InputError(f"With --from, the settings are those of run {name}. Drop --preset.")
    return [
        read_layer(
            f"run {name}", inherited_by_training(parent), settings.training_schema(type(parent))
        ),
        *config.lowest,
        *config.topmost,
        given,
    ]


def from_datasets(
    config: Config,
    spec_class: type[OfflineSpec],
    env_id: str,
    named: EnvRecipe | None,
    given: Layer,
) -> list[Layer]:
    """`named` is the env that the datasets name, unless the user has named one."""
    algo = given.values.get("algo", spec_class.default_algo(env_id))
    schema = settings.training_schema(spec_class)
    # The table of an experiment is for the command that names it, whatever its kind.
    own_table = [Layer(layer.source, layer.values, schema) for layer in config.topmost]
    layers = replace(config, topmost=()).training_layers(env_id, algo)
    if named:
        recipe = {"env_args": WholeTable(named.args), "wrappers": list(named.wrappers)}
        layers.append(Layer("dataset", recipe | {"env_calls": list(named.calls)}))
    layers += [*own_table, *environment_layers(settings.TRAIN), given]
    values = merge(layers).values
    if env_id == NO_ENV or values.get("preset") == "none":
        return layers
    known_id = well_known_id(env_id, values.get("env_args", {}))
    if preset := find_preset(known_id, spec_class.OWN_ALGORITHMS[algo]):
        # The critic then values what a fine-tuning with that preset will see.
        shared = {key: preset.settings[key] for key in preset.settings.keys() & {"connectors"}}
        if gamma := preset.settings.get("set", {}).get("gamma"):
            shared["set"] = {"gamma": gamma}
        layers.insert(0, read_layer("preset", shared, schema))
    return layers


def on_parent_from_datasets(
    config: Config, spec_class: type[OfflineSpec], model: Model, env_id: str, given: Layer
) -> list[Layer]:
    """Returns the layers of an offline training that starts from a model."""
    parent, source = model.spec, f"run {model.run.short_id}"
    algo = _offline_algorithm(spec_class, model, merge([*config.topmost, given]).values.get("algo"))
    if given.values.get("preset") == "auto":
        raise InputError(f"With --from, the connectors are those of {source}. Drop --preset.")
    schema = settings.training_schema(spec_class)
    own_table = [Layer(layer.source, layer.values, schema) for layer in config.topmost]
    # How a run is evaluated does not carry over between one with an env and one without.
    if parent.algo_name == algo and (parent.environment.id == NO_ENV) == (env_id == NO_ENV):
        inherited = read_layer(source, inherited_by_training(parent), schema)
        return [inherited, *config.lowest, *own_table, given]
    inherited = read_layer(source, {**inherited_by_offline_training(parent), "algo": algo}, schema)
    usual = replace(config, topmost=()).training_layers(env_id, algo)
    usual += environment_layers(settings.TRAIN)
    return [*usual, *_in_place_of_any(inherited), *own_table, given]


def _offline_algorithm(spec_class: type[OfflineSpec], model: Model, named: str | None) -> str:
    """Returns the algorithm that goes on from the model: the one named, its own, or the first."""
    parent, table = model.spec, spec_class.OWN_ALGORITHMS
    own, run = parent.agent.algo_name, f"Run {model.run.short_id}"
    if parent.environment.agents:
        raise InputError(f"{run} has several agents, and offline training takes one.")
    if not (fitting := [algo for algo, base in table.items() if base == own]):
        bases = " or ".join(dict.fromkeys(table.values()))
        raise InputError(f"{run} is a {own} model, and offline training goes on from {bases}.")
    if named and named not in fitting:
        raise InputError(
            f"{run} is a {own} model, and {named} cannot load its weights. "
            f"Use --algo {' or '.join(fitting)}."
        )
    return named or (parent.algo_name if parent.algo_name in fitting else fitting[0])


def _in_place_of_any(inherited: Layer) -> list[Layer]:
    """Returns the layer above one that clears the env's arguments and the network's."""
    env_args = WholeTable(inherited.values["env_args"])
    return [
        Layer(inherited.source, {"env_args": env_args, "set": {"policy_kwargs": {}}}),
        inherited,
    ]


def _on_clone(workspace: Workspace, clone: Model, env_id: str, given: Layer) -> list[Layer]:
    """What the env would get from scratch, beneath the clone's network and connectors."""
    source, config = f"run {clone.run.short_id}", workspace.config
    inherited = read_layer(source, inherited_by_fine_tuning(clone.spec), settings.TRAIN)
    known = Layer(source, {**inherited.values, **given.values})
    *usual, _ = from_scratch(workspace, TrainSpec, env_id, known)
    return [*usual, *_in_place_of_any(inherited), *config.topmost, given]
