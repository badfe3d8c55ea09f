"""Reads the settings that RL Zoo saves with a run, for its logs and for its uploads to a hub."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentctl.config.settings import TRAIN, merge, read_layer
from agentctl.config.zoo import ALGORITHMS_BY_ZOO_NAME, entry_layer, evaluation_arguments
from agentctl.errors import InputError
from agentctl.exchange.interface import ImportContext, own_file
from agentctl.exchange.sb3_logs.saved_models import SavedModel
from agentctl.exchange.sb3_logs.training_logs import ATARI_FRAME_SKIP
from agentctl.system.files import parse_yaml, read_text

if TYPE_CHECKING:
    from agentctl.exchange.sb3_logs.conversion import Origin

# What a zip lacks, or holds only as a pickle.
_NOT_IN_A_ZIP = (
    *("env_wrapper", "vec_env_wrapper", "frame_stack", "env_kwargs"),
    *("learning_rate", "clip_range", "clip_range_vf", "noise_type", "noise_std"),
)
_MOVED_WRAPPERS = {
    "utils.wrappers.TimeFeatureWrapper": "sb3_contrib.common.wrappers.TimeFeatureWrapper",
    "utils.wrappers.DoneOnSuccessWrapper": "rl_zoo3.wrappers.TruncatedOnSuccessWrapper",
    "utils.wrappers.": "rl_zoo3.wrappers.",
    "gym.wrappers.": "gymnasium.wrappers.",
}


@dataclass(frozen=True)
class ZooSettings:
    """The command's arguments, and the env's entry in the algorithm's file."""

    args: Mapping[str, Any]
    config: Mapping[str, Any]

    @classmethod
    def read(cls, settings_folder: Path, run_folder: Path) -> "ZooSettings":
        files = (
            own_file(run_folder, settings_folder / name) for name in ("args.yml", "config.yml")
        )
        return cls(*map(_read_table, files))

    @property
    def planned_steps(self) -> int:
        flagged = self.args.get("n_timesteps") or -1
        return int(float(flagged if flagged > 0 else self.config.get("n_timesteps", 0)))

    @property
    def frame_skip(self) -> int:
        """How many frames its monitors count for each step."""
        wrappers = json.dumps(self.config.get("env_wrapper"))
        if named := re.search(r'"(?:frame_)?skip": (\d+)', wrappers):
            return max(int(named[1]), 1)
        return ATARI_FRAME_SKIP if re.search("AtariWrapper|FrameSkip", wrappers) else 1

    def origin(self, model: SavedModel, context: ImportContext) -> "Origin":
        """Raises an error that says why, if the model cannot have a spec."""
        from agentctl.exchange.sb3_logs.conversion import Origin

        if (algo := ALGORITHMS_BY_ZOO_NAME.get(self.args["algo"])) is None:
            raise InputError(f"agentctl does not have the algorithm {self.args['algo']}.")
        # Callbacks have done their work, and the statistics' own file says how they were used.
        entry = {key: value for key, value in self.config.items() if key != "callback"}
        entry["normalize"] = None
        # Old entries have keys that SB3 has since dropped. And the Zoo builds a continued run's
        # model from its parent's file, whatever its own settings say.
        is_whole = not (model.is_from_gym or self.args.get("trained_agent"))
        if not is_whole:
            entry = {key: entry[key] for key in _NOT_IN_A_ZIP if key in entry}
        if model.is_from_gym:
            entry = _with_todays_wrappers(entry)
        flags = {
            "steps": self.planned_steps,
            "seed": self.args.get("seed"),
            "env_args": self.args.get("env_kwargs"),
        }
        layers = [entry_layer("config.yml", entry, algo), read_layer("args.yml", flags, TRAIN)]
        env_args = merge(layers).values.get("env_args")
        of_evaluations = evaluation_arguments(env_args, self.args.get("eval_env_kwargs"))
        layers.append(read_layer("args.yml", {"eval_env_args": of_evaluations}, TRAIN))
        return Origin(
            env=context.given.env or self._env_id(context),
            layers=layers,
            has_all_settings=is_whole,
            is_normalized=bool(self.config.get("normalize")),
        )

    def _env_id(self, context: ImportContext) -> str:
        """The env's id, with the one of the Zoo's `--gym-packages` that registers it."""
        from agentctl.agents.envs.registry import is_registered
        from agentctl.agents.user_code.imports import import_module

        env, packages = str(self.args["env"]), list(self.args.get("gym_packages") or [])
        if "NoVel-" in env:
            packages.insert(0, "rl_zoo3.import_envs")
        context.require_trust(packages)
        for package in packages:
            import_module(package)
            if is_registered(env):
                return f"{package}:{env}"
        return env


def _read_table(file: Path) -> dict[str, Any]:
    settings = parse_yaml(read_text(file), file, python_tags=True)
    if not isinstance(settings, dict):
        raise InputError(f"{file} does not hold the Zoo's settings.")
    # As JSON will give it back, which has no tuples and only text for keys.
    return dict(json.loads(json.dumps(settings, default=repr)))


def _with_todays_wrappers(entry: Mapping[str, Any]) -> dict[str, Any]:
    text = json.dumps(entry)
    for old, new in _MOVED_WRAPPERS.items():
        text = text.replace(f'"{old}', f'"{new}')
    return dict(json.loads(text))
