"""Writes what happens in an evaluation to files: a trace of every step, or a video."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol, TextIO

import numpy as np
import torch

from agentctl.agents.envs.monitors import Env, EpisodeMonitor, RawRewardMonitor
from agentctl.agents.envs.values import copied
from agentctl.agents.errors import SpecError, describe, missing_extra
from agentctl.agents.events import Outcome

DEFAULT_FPS = 30
# Viewers slow down a GIF that is faster than this.
MAX_GIF_FPS = 50
_TRACE_SUFFIXES = ("", ".jsonl", ".ndjson", ".json", ".txt", ".log")
_VIDEO_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "macro_block_size": 2, "quality": 7},
    # A palette per frame, so that ffmpeg need not hold the whole episode in memory.
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "macro_block_size": 1,
        "quality": None,
        "output_params": [
            "-filter_complex",
            "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
        ],
    },
}


class Rendered(Protocol):
    """An env of either library, as a video sees it."""

    @property
    def episode_seed(self) -> int | None: ...

    @property
    def metadata(self) -> dict[str, Any]: ...

    def render(self) -> Any: ...


class Watcher(Protocol):
    """Follows an evaluation's steps. It touches its file only once the evaluation runs."""

    def began(self, env: "WatchedMonitor") -> None: ...

    def stepped(self, env: "WatchedMonitor", action: Any, result: Any) -> None: ...

    def ended(self, episode: Outcome) -> None:
        """Takes a finished episode. They come in the protocol's order."""

    def close(self) -> None: ...


class WatchedMonitor(EpisodeMonitor):
    """For the watchers of a step, it has the observation before it, and the env's own reward."""

    acted_on: Any
    own_reward: float
    _total: float

    def __init__(
        self,
        env: Env,
        raw_monitor: RawRewardMonitor,
        watchers: Sequence[Watcher],
        info: Sequence[str] = (),
    ) -> None:
        super().__init__(env, raw_monitor, info)
        self._watchers = watchers

    def step(self, action: Any) -> Any:
        # The greedy baseline's action may be an array of the env's own.
        action = copied(action)
        result = super().step(action)
        wrapped_reward, total = float(result[1]), self.raw_monitor.episode_reward
        reward, self._total = total - self._total, total
        # Where no wrapper changed it, the reward itself has none of a difference's rounding. And
        # once the total is not finite, its differences say nothing.
        is_same = not math.isfinite(reward) or math.isclose(reward, wrapped_reward, abs_tol=1e-9)
        self.own_reward = wrapped_reward if is_same else reward
        for watcher in self._watchers:
            watcher.stepped(self, action, result)
        self.acted_on = copied(result[0])
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = super().reset(seed=seed, options=options)
        self.acted_on = copied(result[0])
        if self.length == 0:
            self._total = 0.0
            for watcher in self._watchers:
                watcher.began(self)
        return result


class Trace:
    """Writes each step as JSON Lines, an episode at a time, with the env's own reward."""

    def __init__(self, file: Path, first_seed: int) -> None:
        if file.suffix.lower() not in _TRACE_SUFFIXES:
            raise SpecError(
                f"A trace is JSON Lines, and needs a file of its own, as {file.stem}.jsonl."
            )
        _check_writable(file)
        self._file, self._first_seed = file, first_seed
        self._stream: TextIO | None = None
        self._lines: defaultdict[int | None, list[str]] = defaultdict(list)

    def began(self, env: object) -> None:
        self._stream = self._stream or self._file.open("w", encoding="utf-8")

    def stepped(self, env: WatchedMonitor, action: Any, result: Any) -> None:
        _, _, terminated, truncated, info = result
        fields = {
            "action": action,
            "reward": env.own_reward,
            "terminated": terminated,
            "truncated": truncated,
            "info": info,
        }
        self.add(env.episode_seed, env.length - 1, fields)

    def add(self, seed: int | None, step: int, fields: Mapping[str, Any]) -> None:
        place = {"episode": (seed or 0) - self._first_seed, "seed": seed, "step": step}
        self._lines[seed].append(json.dumps(_plain({**place, **fields})) + "\n")

    def ended(self, episode: Outcome) -> None:
        if self._stream:
            self._stream.writelines(self._lines.pop(episode.seed))

    def close(self) -> None:
        """Writes the episodes that a failure or a signal cut short, since they show the cause."""
        if self._stream:
            with self._stream:
                for seed in sorted(self._lines, key=lambda seed: seed or 0):
                    self._stream.writelines(self._lines.pop(seed))


class Video:
    """Records the first episode as a video."""

    def __init__(self, file: Path, first_seed: int, make_env: Callable[..., Any]) -> None:
        if file.suffix.lower() not in _VIDEO_FORMATS:
            raise SpecError(f"A video is a .gif or an .mp4 file, and {file} is neither.")
        _check_writable(file)
        try:
            import imageio_ffmpeg  # noqa: F401
        except ImportError:
            raise missing_extra("--video", "video") from None
        # pygame would otherwise look for a display and a sound card.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        _check_renders(make_env)
        self._file, self._first_seed = file, first_seed
        self._encoder: Generator[None, Any, None] | None = None

    def began(self, env: Rendered) -> None:
        self.stepped(env, None, None)

    def stepped(self, env: Rendered, action: Any, result: Any) -> None:
        if env.episode_seed == self._first_seed:
            frame = _frame(env)
            self._encoder = self._encoder or self._start(frame, env.metadata.get("render_fps"))
            self._encoder.send(frame)

    def ended(self, episode: Outcome) -> None:
        self.close()

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()

    def _start(self, frame: np.ndarray, fps: float | None) -> Generator[None, Any, None]:
        from imageio_ffmpeg import write_frames

        suffix, fps = self._file.suffix.lower(), fps or DEFAULT_FPS
        encoder: Generator[None, Any, None] = write_frames(
            # With a bare name, ffmpeg would take `-x.gif` for an option and `a:b.gif` for a URL.
            f"file:{self._file.absolute()}",
            (frame.shape[1], frame.shape[0]),
            fps=min(fps, MAX_GIF_FPS) if suffix == ".gif" else fps,
            ffmpeg_log_level="error",
            **_VIDEO_FORMATS[suffix],
        )
        encoder.send(None)
        return encoder


def _frame(env: Rendered) -> np.ndarray:
    frame: Any = env.render()
    if np.ndim(frame) != 3 or np.shape(frame)[2] not in (3, 4):
        raise ValueError("render() gave no RGB image")
    return np.ascontiguousarray(np.asarray(frame)[:, :, :3], np.uint8)


def _check_renders(make_env: Callable[..., Any]) -> None:
    try:
        with closing(make_env(render_mode="rgb_array")) as env:
            env.reset(seed=0)
            _frame(env)
    except Exception as error:
        if "pygame" in str(error):
            raise missing_extra("--video", "video") from error
        cause = str(error) if isinstance(error, SpecError) else describe(error)
        raise SpecError(f"--video needs render_mode='rgb_array' to work. {cause}") from error


def _check_writable(file: Path) -> None:
    try:
        if file.is_dir() or not file.parent.is_dir():
            problem = "it is a folder" if file.is_dir() else f"there is no folder {file.parent}"
            raise SpecError(f"Cannot write {file}: {problem}.")
        if not os.access(file if file.exists() else file.parent, os.W_OK):
            raise SpecError(f"Cannot write {file}: permission denied.")
    except OSError as error:
        raise SpecError(f"Cannot write {file}: {error.strerror}.") from None


def _plain(value: Any) -> Any:
    """Anything as JSON. What JSON has no form for becomes its `repr`."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        # `tolist` leaves a long double as it is.
        value = float(value) if isinstance(value, np.floating) else value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if value is None or isinstance(value, str | int | float) else repr(value)
