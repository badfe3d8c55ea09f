"""Gives an RL Zoo run a spec and checkpoints, so that it can be evaluated and continued."""

import hashlib
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from agentctl.agents.specs.allowlist import unlisted_names
from agentctl.agents.specs.recipes import AgentRecipe, EnvRecipe
from agentctl.agents.specs.training import TrainSpec
from agentctl.config.settings import TRAIN, merge, read_layer
from agentctl.config.zoo import ALGORITHMS_BY_ZOO_NAME, entry_layer
from agentctl.errors import InputError
from agentctl.exchange.formats.zoo_logs import ZooLog
from agentctl.exchange.interface import own_file
from agentctl.store.transfer.portable import PortableCheckpoint

STATISTICS_FILE = "vecnormalize.pkl"


@dataclass(frozen=True)
class Converted:
    spec: TrainSpec
    checkpoints: list[PortableCheckpoint]
    hashes: dict[str, tuple[str, int]]
    files: dict[str, Callable[[], IO[bytes]]]
    has_statistics: bool


def convert(
    log: ZooLog, parent: ZooLog | None, prior: tuple[int, int], *, trust: bool
) -> Converted:
    """The run's spec and checkpoints. Raises an error that says why, if it cannot have them.

    `prior` is the steps and episodes behind its model input.
    """
    if (algo := ALGORITHMS_BY_ZOO_NAME.get(log.args["algo"])) is None:
        raise InputError(f"agentctl does not have the algorithm {log.args['algo']}.")
    env, values = log.args["env"], _settings(log, algo, None)
    packages = list(log.args.get("gym_packages") or [])
    if "NoVel-" in env:
        packages.insert(0, "rl_zoo3.import_envs")
    connectors = tuple(values.get("connectors", ()))
    # A continued run takes over its parent's statistics, whatever its own settings say.
    pickles = [source.settings_folder / STATISTICS_FILE for source in (log, parent) if source]
    has_statistics = bool(log.config.get("normalize")) or any(file.exists() for file in pickles)
    has_statistics |= any(
        connector.startswith(("normalize", "scale_reward")) for connector in connectors
    )
    if has_statistics and not pickles[0].exists():
        raise InputError(f"It was trained with normalisation, and has no {STATISTICS_FILE}.")
    needs_trust = unlisted_names(
        EnvRecipe(env, values.get("env_args", {}), tuple(values.get("wrappers", ()))),
        AgentRecipe(algo, values.get("policy", "MlpPolicy"), 1, values.get("set", {}), connectors),
    )
    needs_trust += packages
    if has_statistics:
        needs_trust.append(f"the pickle {STATISTICS_FILE}")
    if needs_trust and not trust:
        raise InputError(
            f"It needs {', '.join(needs_trust)}. If you trust that, import it again with --trust."
        )
    from agentctl.agents.jobs.resolution import resolve_training
    from agentctl.agents.sb3.checkpoints import MANIFEST, MODEL
    from agentctl.agents.sb3.plain_models import PlainModelImporter, Statistics

    statistics = Statistics.unpickle(own_file(log.folder, pickles[0])) if has_statistics else None
    if statistics and not any(
        connector.startswith(("normalize", "scale_")) for connector in connectors
    ):
        values = _settings(log, algo, statistics.arguments)
    spec = resolve_training(TrainSpec, _env_id(env, packages), values, None)
    importer = PlainModelImporter(spec, statistics)
    converted = Converted(spec, [], {}, {}, has_statistics)
    for name, model in log.models.items():
        folder = f"checkpoints/{name}"
        converted.hashes[f"{folder}/{MODEL}"] = model.sha256, model.file.stat().st_size
        converted.files[f"{folder}/{MODEL}"] = model.open
        for file, content in importer.files_around(model.sha256, model.attributes).items():
            converted.hashes[f"{folder}/{file}"] = hashlib.sha256(content).hexdigest(), len(content)
            converted.files[f"{folder}/{file}"] = partial(io.BytesIO, content)
        converted.checkpoints.append(
            PortableCheckpoint(
                name=name,
                step=model.step,
                folder=folder,
                sha256=converted.hashes[f"{folder}/{MANIFEST}"][0],
                training_step_count=prior[0] + model.step,
                training_episode_count=prior[1] + log.episodes_until(model.step),
            )
        )
    return converted


def planned_steps(log: ZooLog) -> int:
    flagged = log.args.get("n_timesteps") or -1
    return int(float(flagged if flagged > 0 else log.config.get("n_timesteps", 0)))


def _settings(log: ZooLog, algo: str, normalize: dict[str, Any] | None) -> Mapping[str, Any]:
    # Callbacks have done their work, and the model does not depend on them.
    entry = {key: value for key, value in log.config.items() if key != "callback"}
    entry["normalize"] = normalize
    if log.args.get("trained_agent"):
        # The Zoo builds such a model from its parent's file, whatever its own settings say.
        entry["policy_kwargs"] = next(iter(log.models.values())).policy_kwargs
    flags = {
        "steps": planned_steps(log),
        "seed": log.args.get("seed"),
        "env_args": log.args.get("env_kwargs"),
    }
    layers = [entry_layer("config.yml", entry, algo), read_layer("args.yml", flags, TRAIN)]
    return merge(layers).values


def _env_id(env: str, packages: list[str]) -> str:
    """The env's id, with the one of the Zoo's `--gym-packages` that registers it."""
    from agentctl.agents.envs.factory import canonical_env_id, is_registered
    from agentctl.agents.user_code.imports import import_module

    for package in packages:
        import_module(package)
        if is_registered(env):
            return canonical_env_id(f"{package}:{env}")
    return canonical_env_id(env)
