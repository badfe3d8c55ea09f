"""Writes an evaluation's episodes as a Minari dataset, which appears only once it is whole."""

import os
import re
import secrets
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from agentctl.agents.datasets.locations import minari_root
from agentctl.agents.datasets.reader import DATA_FOLDER, OWN_ENTRY, DatasetReader, minari_storage
from agentctl.agents.envs import layouts
from agentctl.agents.envs.monitors import Env
from agentctl.agents.envs.values import copied, stacked
from agentctl.agents.errors import SpecError
from agentctl.agents.events import Outcome
from agentctl.agents.jobs.watchers import WatchedMonitor
from agentctl.agents.specs.evaluation import EvalSpec
from agentctl.agents.specs.literals import to_json_value
from agentctl.secrets.withholding import withheld


class DatasetWriter:
    """A watcher. It keeps what the wrappers give the connectors, and the env's own rewards."""

    # The evaluation's, which is known once it runs.
    run_id: str

    def __init__(self, folder: Path, spec: EvalSpec) -> None:
        self._storages = minari_storage("--dataset")
        self.folder, self._id = _placed(Path(os.path.abspath(folder.expanduser())))  # noqa: PTH100
        self._spec = spec
        _check_free(self.folder, folder if folder.name == self.folder.name else self.folder)
        self._draft = self.folder.with_name(f".{self.folder.name}.{secrets.token_hex(4)}.partial")
        self._storage: Any = None
        self._steps: defaultdict[int | None, list[tuple[Any, Any, float]]] = defaultdict(list)
        self._last_observations: dict[int | None, Any] = {}
        self._count = 0

    def check_spaces(self, env: Env) -> None:
        for space in env.observation_space, env.action_space:
            if not (layouts.holds_only_arrays(space) and _has_plain_keys(space)):
                flag = not layouts.holds_only_arrays(space) and layouts.filtering_wrapper(space)
                raise SpecError(
                    f"A dataset holds arrays, under keys without a /, unlike {space}."
                    + (f" Add {flag}" if flag and space is env.observation_space else "")
                )

    def began(self, env: WatchedMonitor) -> None:
        if self._storage is None:
            self._draft.mkdir(parents=True)
            self._storage = self._storages.new(
                data_path=self._draft / DATA_FOLDER,
                observation_space=env.observation_space,
                action_space=env.action_space,
                env_spec=_env_spec(env, self._spec.environment.id),
                jpeg_encoding=False,
            )

    def stepped(self, env: WatchedMonitor, action: Any, result: Any) -> None:
        self._steps[env.episode_seed].append((env.acted_on, action, env.own_reward))
        self._last_observations[env.episode_seed] = copied(result[0])

    def ended(self, episode: Outcome) -> None:
        from minari.data_collector import EpisodeBuffer

        observations, actions, rewards = zip(*self._steps.pop(episode.seed), strict=True)
        observations += (self._last_observations.pop(episode.seed),)
        is_last, is_terminated = (
            np.arange(len(rewards), 0, -1) == 1,
            episode.ended_by == "terminated",
        )
        buffer = EpisodeBuffer(
            seed=episode.seed,
            observations=stacked(self._storage.observation_space, observations),
            actions=stacked(self._storage.action_space, actions),
            rewards=np.array(rewards),
            terminations=is_last & is_terminated,
            truncations=is_last & (not is_terminated),
        )
        self._storage.update_episodes([buffer])
        self._count += 1
        if self._count == self._spec.protocol.episodes:
            self._finish()

    def close(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)

    def _finish(self) -> None:
        import minari

        spec = self._spec.without_secrets()
        own = {
            "run": self.run_id,
            "sha256": DatasetReader(self._draft, self.folder.name).content.sha256,
            "env": to_json_value(spec.environment.as_named.as_dict()),
        }
        self._storage.update_metadata(
            {
                "dataset_id": self._id,
                "minari_version": minari.__version__,
                "algorithm_name": spec.agent.algo_name if spec.agent else spec.baseline,
                "description": f"The episodes of agentctl's run {self.run_id}.",
                OWN_ENTRY: own,
            }
        )
        if self.folder.exists():
            self.folder.rmdir()
        self._draft.rename(self.folder)


def _check_free(folder: Path, typed: Path) -> None:
    try:
        if folder.is_symlink() or (folder.exists() and (folder.is_file() or any(folder.iterdir()))):
            raise SpecError(f"{typed} exists already. Name a new folder for the dataset.")
        nearest = next(parent for parent in folder.parents if parent.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise SpecError(f"Cannot write {typed}: {nearest} is no folder that you can write to.")
    except OSError as error:
        raise SpecError(f"Cannot write {typed}: {error.strerror}.") from None
    if folder == Path.cwd():
        raise SpecError("A dataset needs a folder of its own, as in --dataset demos.")


def _has_plain_keys(space: Space[Any]) -> bool:
    keys = space.keys() if isinstance(space, spaces.Dict) else ()
    are_plain = all(isinstance(key, str) and key.strip(".") and "/" not in key for key in keys)
    return are_plain and all(map(_has_plain_keys, layouts.parts_of(space).values()))


def _placed(folder: Path) -> tuple[Path, str]:
    """The dataset's folder and its id. Among Minari's own, a folder has to be named by its id."""
    root, real = minari_root().resolve(), folder.parent.resolve() / folder.name
    is_inside = real.is_relative_to(root)
    *namespace, name = (real.relative_to(root).parts or [""]) if is_inside else [folder.name]
    name = re.sub(r"[^\w-]", "_", name)
    name = name if re.search(r".-v\d+$", name) else f"{name}-v0"
    if not is_inside:
        return folder, name
    is_valid = re.fullmatch(r"([\w/-]{2,})?", "/".join(namespace)) and DATA_FOLDER not in namespace
    if real == root or not is_valid:
        raise SpecError(f"Minari could not list {folder}. Name a folder such as {root}/demos-v0.")
    return folder.with_name(name), "/".join([*namespace, name])


def _env_spec(env: Env, env_id: str) -> EnvSpec | None:
    """What Minari's `recover_environment` makes, unless JSON cannot hold it."""
    if (spec := env.spec) is None:
        return None
    spec = replace(
        spec,
        entry_point=spec.entry_point if isinstance(spec.entry_point, str) else env_id,
        kwargs=withheld({key: value for key, value in spec.kwargs.items() if key != "render_mode"}),
        additional_wrappers=tuple(
            replace(wrapper, kwargs=withheld(wrapper.kwargs))
            for wrapper in spec.additional_wrappers
            if not wrapper.entry_point.startswith("agentctl.")
        ),
    )
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec
