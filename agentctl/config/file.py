"""Finds agentctl.toml, checks all of it, and hands out its tables as layers of settings."""

import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path, PureWindowsPath
from typing import Any

from agentctl.agents.errors import did_you_mean
from agentctl.agents.user_code.snapshots import ANY_ENV, CodeRules
from agentctl.config import settings
from agentctl.config.settings import Layer, read_layer
from agentctl.errors import InputError
from agentctl.system.files import read_text

STORE_NAME = ".agentctl"
FILE_NAME = "agentctl.toml"
_TABLES = ("store", "train", "eval", "env", "sweep", "tune", "code")

# The env and the algorithm that a table is for. None stands for any.
Scope = tuple[str | None, str | None]


@dataclass(frozen=True)
class Config:
    file: Path | None = None
    store_path: Path | None = None
    evaluation: Layer = field(default_factory=lambda: Layer(FILE_NAME, {}))
    training: Mapping[Scope, Layer] = field(default_factory=dict)
    # By header: `sweep`, `sweep.NAME`, `tune` and `tune.NAME`.
    experiments: Mapping[str, Layer] = field(default_factory=dict)
    code: CodeRules = field(default_factory=CodeRules)
    # The training settings in the table of the experiment that is being run.
    topmost: tuple[Layer, ...] = ()
    # What `--resume` takes from the stored run, unless any other layer has it.
    lowest: tuple[Layer, ...] = ()
    time_limit: Layer = field(default_factory=lambda: Layer(FILE_NAME, {}))

    def deadline(self, max_time: object, started_at: float) -> float:
        """When a command has to stop: by its flag, else by the variable, else by [train]."""
        schema = settings.TIME_LIMIT
        flag = settings.flag_layer({"max_time": max_time}, schema)
        merged = settings.merge([self.time_limit, *settings.environment_layers(schema), flag])
        return started_at + float(merged.values.get("max_time", math.inf))

    def training_layers(self, env_id: str, algo: str | None) -> list[Layer]:
        """The tables that apply, most specific last. Without `algo`, those that can name one."""
        shared = {
            in_train: self.evaluation.values[key]
            for key, in_train in settings.EVAL_IN_TRAIN.items()
            if key in self.evaluation.values
        }
        scopes = dict.fromkeys([(None, None), (None, algo), (env_id, None), (env_id, algo)])
        tables = [self.training[scope] for scope in scopes if scope in self.training]
        return [*self.lowest, Layer(self.evaluation.source, shared), *tables, *self.topmost]

    def experiment(self, kind: str, name: str | None) -> Layer:
        if name is None:
            return self.experiments.get(kind, Layer(FILE_NAME, {}))
        if (header := f"{kind}.{name}") not in self.experiments:
            hint = did_you_mean(header, self.experiments.keys() - {kind})
            raise InputError(f"{self.file or FILE_NAME} has no table [{header}].{hint}")
        return self.experiments[header]


def find_config(start: Path) -> Config:
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).is_file():
            return read_config(folder / FILE_NAME)
    return Config()


def read_config(file: Path) -> Config:
    try:
        document = tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a Windows path in 'single quotes'." if _is_about_escapes(error) else ""
        raise InputError(f"{file} is not valid TOML: {error}.{hint}") from None
    for name in document:
        if name not in _TABLES:
            hint = did_you_mean(name, _TABLES, "Put it under [store], [train] or [eval].")
            raise InputError(f"{file}: {name} is not a table that agentctl knows.{hint}")
    train = dict(_table(file, document, "train"))
    limits = [key for key in train if settings.setting_name(key) in settings.TIME_LIMIT]
    time_limit = {key: train.pop(key) for key in limits}
    training = _training_tables(file, None, "train", train)
    environments = _table(file, document, "env")
    for env_id in environments:
        training |= _training_tables(
            file, env_id, f'env."{env_id}"', _table(file, environments, env_id)
        )
    return Config(
        file=file,
        store_path=_store_path(file, _table(file, document, "store")),
        evaluation=read_layer(f"{FILE_NAME} [eval]", _table(file, document, "eval"), settings.EVAL),
        training=training,
        time_limit=read_layer(f"{FILE_NAME} [train]", time_limit, settings.TIME_LIMIT),
        code=_code_rules(file, _table(file, document, "code")),
        experiments=_experiment_tables("sweep", _table(file, document, "sweep"), settings.SWEEP)
        | _experiment_tables("tune", _table(file, document, "tune"), settings.TUNE),
    )


def default_store(config: Config) -> Path:
    if named := os.environ.get("AGENTCTL_STORE"):
        return Path(named).expanduser()
    if config.file:
        return config.store_path or config.file.parent / STORE_NAME
    here = Path.cwd()
    nearest = (folder / STORE_NAME for folder in (here, *here.parents))
    return next((store for store in nearest if store.is_dir()), here / STORE_NAME)


def write_template(folder: Path, *, overwrite: bool) -> Path:
    file = folder / FILE_NAME
    template = resources.files(__package__).joinpath("template.toml").read_bytes()
    try:
        with file.open("wb" if overwrite else "xb") as stream:
            stream.write(template)
    except FileExistsError:
        raise InputError(f"{file} exists already. --force replaces it.") from None
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    return file


def _is_about_escapes(error: Exception) -> bool:
    return any(words in str(error) for words in ("Unescaped", "hex value", "Escaped character"))


def _table(file: Path, parent: Mapping[str, Any], name: str) -> dict[str, Any]:
    table = parent.get(name, {})
    if not isinstance(table, dict):
        raise InputError(f"{file}: {name} should be a table, with a [header] of its own.")
    return table


def _training_tables(
    file: Path, env_id: str | None, header: str, table: Mapping[str, Any]
) -> dict[Scope, Layer]:
    algos = [name for name in table if name.lower() in settings.BY_ALGORITHM]
    own = {key: value for key, value in table.items() if key not in algos}
    for key, value in own.items():
        is_table_of_ours = settings.setting_name(key) in settings.TABLES
        if isinstance(value, dict) and not is_table_of_ours:
            quoting = "Put an env id that has dots in quotes." if env_id else ""
            hint = did_you_mean(key, [*settings.BY_ALGORITHM, *settings.TABLES], quoting)
            raise InputError(f"{file}: [{header}.{key}] names no algorithm.{hint}")
    layers: dict[Scope, Layer] = {
        (env_id, None): read_layer(f"{FILE_NAME} [{header}]", own, settings.TRAIN)
    }
    for algo in algos:
        schema = settings.BY_ALGORITHM[algo.lower()]
        layer = read_layer(f"{FILE_NAME} [{header}.{algo}]", _table(file, table, algo), schema)
        if "algo" in layer.values:
            raise InputError(f"{layer.source} is for {algo} alone. Put algo under [{header}].")
        layers[env_id, algo.lower()] = layer
    return layers


def _experiment_tables(
    kind: str, table: Mapping[str, Any], schema: settings.Schema
) -> dict[str, Layer]:
    named = {
        name: value
        for name, value in table.items()
        if isinstance(value, dict)
        and settings.setting_name(name) not in ("grid", "space", *settings.TABLES)
    }
    tables = {f"{kind}.{name}": value for name, value in named.items()}
    tables[kind] = {key: value for key, value in table.items() if key not in named}
    return {h: read_layer(f"{FILE_NAME} [{h}]", inner, schema) for h, inner in tables.items()}


def _store_path(file: Path, table: Mapping[str, Any]) -> Path | None:
    if unknown := table.keys() - {"path"}:
        raise InputError(f"{file}: [store] has no setting {min(unknown)}. It takes only path.")
    if "path" not in table:
        return None
    path = table["path"]
    if not isinstance(path, str) or not path.strip():
        raise InputError(f"{file}: [store] path should name a folder, not {path!r}.")
    if any(character < " " for character in path):
        raise InputError(
            f"{file}: a backslash in [store] path was read as an escape, giving {path!r}. "
            "Put a Windows path in 'single quotes'."
        )
    return file.parent / Path(path).expanduser()


def _code_rules(file: Path, table: Mapping[str, Any]) -> CodeRules:
    if unknown := table.keys() - {"include", "exclude"}:
        raise InputError(
            f"{file}: [code] has no setting {min(unknown)}. It takes include and exclude."
        )
    include = table.get("include", [])
    by_env = include if isinstance(include, dict) else {ANY_ENV: include}
    return CodeRules(
        file.parent,
        {env: _patterns(file, "include", patterns) for env, patterns in by_env.items()},
        _patterns(file, "exclude", table.get("exclude", [])),
    )


def _patterns(file: Path, key: str, given: Any) -> list[str]:
    """Paths with wildcards, in either kind of slash, that stay inside the file's folder."""
    patterns = []
    for text in given if isinstance(given, list) else [given]:
        path = PureWindowsPath(text.strip() if isinstance(text, str) else "")
        has_stray_stars = any("**" in part and part != "**" for part in path.parts)
        is_inside = path.parts and not path.anchor and ".." not in path.parts
        if not is_inside or has_stray_stars or not str(path).isprintable():
            raise InputError(
                f"{file}: [code] {key} takes paths inside that folder, such as 'assets/*.xml' "
                f"in single quotes, not {text!r}."
            )
        patterns.append(path.as_posix())
    return patterns
