"""Lets SB3's own `collect_rollouts` take a rollout, or the rest of one that kernels have begun."""

from collections.abc import Callable
from typing import Any

from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit

from agentctl.agents.engines.accelerated.parts import Rollout, Watcher

# SB3's names for how far a rollout has come.
_STEPS, _EPISODES = ("n_steps", "num_collected_steps"), "num_collected_episodes"


class WatchedCallback:
    """A callback, with a watcher that hears of each event first.

    With `begun`, it stands for the rest of that rollout, and the callback sees the whole.
    """

    def __init__(
        self, callback: Any, watcher: Watcher | None, begun: Rollout | None = None
    ) -> None:
        self._callback, self._watcher, self._begun = callback, watcher, begun
        self._names: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def on_rollout_start(self) -> None:
        if not self._begun:
            if self._watcher:
                self._watcher.rollout_began()
            self._callback.on_rollout_start()

    def update_locals(self, names: dict[str, Any]) -> None:
        self._names = names = names | {"callback": self._callback}
        if begun := self._begun:
            done = dict.fromkeys(_STEPS, begun.steps) | {_EPISODES: begun.episodes}
            names |= {name: names[name] + done[name] for name in done.keys() & names.keys()}
            names |= {k: begun.names[k] for k in ("n_rollout_steps", "train_freq") if k in names}
        self._callback.update_locals(names)

    def on_step(self) -> Any:
        names = self._names
        if self._watcher and names.keys() >= {"rewards", "dones", "infos"}:
            self._watcher.stepped(names["rewards"], names["dones"], names["infos"])
        return self._callback.on_step()

    def on_rollout_end(self) -> None:
        if self._watcher:
            self._watcher.rollout_ended()
        self._callback.on_rollout_end()


def finish_on_policy(original: Callable[..., bool], rollout: Rollout) -> bool:
    """Has SB3 take the steps that the rollout lacks, of which there is at least one."""
    names = rollout.names
    buffer, callback = names["rollout_buffer"], names["callback"]
    # SB3 begins by emptying the buffer.
    buffer.reset = lambda: delattr(buffer, "reset")
    masking = [names["use_masking"]] if "use_masking" in names else []
    rest = names["n_rollout_steps"] - rollout.steps
    watched = WatchedCallback(callback, rollout.watcher, rollout)
    return original(names["env"], watched, buffer, rest, *masking)


def finish_off_policy(original: Callable[..., RolloutReturn], rollout: Rollout) -> RolloutReturn:
    """Has SB3 take the steps or episodes that the rollout lacks, of which there is at least one."""
    names = rollout.names
    frequency, unit = names["train_freq"]
    done = rollout.steps if unit is TrainFrequencyUnit.STEP else rollout.episodes
    rest = original(
        names["env"],
        WatchedCallback(names["callback"], rollout.watcher, rollout),
        TrainFreq(frequency - done, unit),
        names["replay_buffer"],
        action_noise=names["action_noise"],
        learning_starts=names["learning_starts"],
        log_interval=names["log_interval"],
    )
    steps = rest.episode_timesteps + rollout.steps * names["env"].num_envs
    return RolloutReturn(steps, rest.n_episodes + rollout.episodes, rest.continue_training)
