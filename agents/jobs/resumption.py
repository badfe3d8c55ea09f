"""Saves all that a training holds beside its weights, and puts it back when the run is resumed.

Both happen between an update and the next rollout. The note that comes of it says what was
restored, how that was checked, and what was not.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from agentctl.agents.engines.base import TrainingContext
from agentctl.agents.engines.stock import AcceleratedEngine
from agentctl.agents.envs.state.journal import Restored
from agentctl.agents.envs.state.random_state import (
    global_generator_states,
    seed_global_generators,
    set_global_generator_states,
)
from agentctl.agents.envs.state.saved_modules import load_modules, save_modules
from agentctl.agents.envs.state.state_keeper import MAX_AGENT_BYTES, StateKeeper
from agentctl.agents.errors import describe, listed
from agentctl.agents.jobs.judging.curriculum import Curriculum
from agentctl.agents.sb3 import internals
from agentctl.agents.sb3.callbacks import inner_callbacks, nested_callbacks
from agentctl.agents.sb3.checkpoints import SavedCheckpoint
from agentctl.agents.sb3.model_parts import parts_state, restore_parts
from agentctl.agents.sb3.replay_buffers import end_open_episodes
from agentctl.agents.specs.recipes import Placement, kernels_name
from agentctl.agents.specs.training import TrainSpec

NAMES_SHOWN = 3
_EPISODES = "the episodes that were under way"
# What SB3 gives a callback, rather than what the callback keeps.
_CALLBACK_CONTEXT = ("model", "locals", "globals", "parent")


def seed_after_break(seed: int | None, step: int) -> int:
    """The seed of new episodes. With the plan's own, they would be the first ones again."""
    return int(np.random.SeedSequence([seed or 0, step]).generate_state(1)[0] >> 1)


@dataclass
class Findings:
    restored: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def add_envs(self, results: Sequence[Restored], n_envs: int, *, may_go_on: bool) -> bool:
        """Notes how the envs came back, and returns whether their episodes go on."""
        failed = [result.problem for result in results if not result.method]
        if not may_go_on:
            failed = ["the run ended in the middle of a rollout"]
        elif len(results) < n_envs:
            failed = ["the envs could not be saved"]
        if failed:
            self.lost.insert(0, f"{_EPISODES} ({failed[0]})")
            return False
        self.unchecked += [name for result in results for name in result.unchecked]
        if lost := [name for result in results for name in result.lost]:
            self.lost.append(_listed(lost))
        if all(result.method == "replay" for result in results):
            self.restored.append("the envs, by a replay that gave the saved observations")
        else:
            self.restored.append("the envs, from their attributes and any state()")
            self.doubts.append(
                "No replay could confirm the envs: this is exact only if they keep no other state."
            )
        return True

    def add_modules(self, saved: Mapping[str, Any]) -> None:
        """Puts the variables of the user's modules back, and notes how that went."""
        if failed := load_modules(saved):
            self.lost.append(_listed(failed))
        elif saved["values"]:
            self.restored.append(_listed(list(saved["values"])))
        self.unchecked += saved["opaque"]

    def note(self) -> str:
        sentences = []
        if self.lost:
            sentences.append(f"Not restored: {'; '.join(self.lost)}.")
            sentences.append("The weights can differ from an unbroken run's.")
        if self.restored:
            sentences.append(f"Restored: {'; '.join(self.restored)}.")
        if self.unchecked:
            sentences.append(f"Not checked: {_listed(self.unchecked)}.")
        if self.unchecked and not self.lost:
            sentences.append("The resume is exact only if no lasting state is kept there.")
        return " ".join([*sentences, *self.doubts])


class TrainingState(ABC):
    """All that a training holds beside its weights. Make it before training starts."""

    def __init__(self, spec: TrainSpec, placement: Placement) -> None:
        self._spec, self._placement, self._has_had_break = spec, placement, spec.resume

    def save(self, *, is_between_rollouts: bool) -> dict[str, Any]:
        """The state as plain data. From inside a rollout, no resume can go on exactly."""
        return {
            "is_between_rollouts": is_between_rollouts,
            "has_had_break": self._has_had_break,
            "placement": [self._placement.engine, self._placement.device, self._placement.threads],
            "kernels": self._placement.kernels,
            **self._save(),
            "global_generators": global_generator_states(),
            "modules": save_modules(),
        }

    def restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        lost: Iterable[str],
        *,
        has_ended: bool,
    ) -> str:
        """Goes on from `saved`, and returns the note. `lost` is what is already known to be.

        A training that `has_ended` takes no further step, so its episodes do not matter.
        """
        findings = Findings(lost=list(lost))
        goes_on = self._restore(checkpoint, saved, findings, has_ended=has_ended)
        if modules := saved.get("modules"):
            findings.add_modules(modules)
        try:
            set_global_generator_states(saved["global_generators"])
            findings.restored.insert(0, "the random generators")
        except Exception as error:
            findings.lost.append(f"the random generators ({describe(error)})")
        if not goes_on:
            seed = seed_after_break(self._spec.seed, self._spec.first_step)
            seed_global_generators(seed)
            self._start_new_episodes(seed)
        if doubt := _rounding_doubt(saved, self._placement):
            findings.doubts.append(doubt)
        if saved["has_had_break"]:
            findings.doubts.append("An earlier resume was not exact.")
        self._has_had_break = bool(findings.lost or saved["has_had_break"])
        return findings.note()

    @abstractmethod
    def _save(self) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        findings: Findings,
        *,
        has_ended: bool,
    ) -> bool:
        """Takes back what `_save` gave. Returns False if new episodes have to start."""

    @abstractmethod
    def _start_new_episodes(self, seed: int) -> None: ...


class SingleAgentState(TrainingState):
    """What has changed in the envs, the connectors, the model and the callbacks."""

    def __init__(
        self,
        context: TrainingContext,
        placement: Placement,
        curriculum: Curriculum | None,
        engine: AcceleratedEngine | None = None,
    ) -> None:
        super().__init__(context.spec, placement)
        self._context, self._curriculum, self._engine = context, curriculum, engine
        in_zip = chain(
            internals.weights_beside_policy(context.model), internals.optimizers(context.model)
        )
        left_out = [*internals.NOT_RESUMED, *(name for name, _ in in_zip)]
        self._model = StateKeeper(context.model, left_out, max_bytes=MAX_AGENT_BYTES)
        self._connectors = [
            StateKeeper(stage.connector, ["context"], max_bytes=MAX_AGENT_BYTES)
            for stage in context.envs.pipelines.stages
        ]
        self._callbacks = [
            StateKeeper(owner, [*_CALLBACK_CONTEXT, *inner_callbacks(owner)])
            for owner in nested_callbacks(context.user_callbacks)
        ]

    def _save(self) -> dict[str, Any]:
        venv, batch = self._context.envs.venv, self._context.envs.batch_envs
        try:
            envs = [batch.save_state()] if batch else venv.env_method("save_journal")
        except Exception:
            # A worker has died, which must not cost the run its weights.
            envs = None
        return {
            "envs": envs,
            "model": self._model.save(),
            "parts": parts_state(self._context.model) if self._callbacks else None,
            "fallback": self._engine and self._engine.fallback,
            "connectors": [keeper.save() for keeper in self._connectors],
            "callbacks": [keeper.save() for keeper in self._callbacks],
            "curriculum": self._curriculum and self._curriculum.state(),
        }

    def _restore(
        self,
        checkpoint: SavedCheckpoint,
        saved: Mapping[str, Any],
        findings: Findings,
        *,
        has_ended: bool,
    ) -> bool:
        if self._engine and (reason := saved.get("fallback")):
            self._engine.fall_back(reason)
        if self._callbacks:
            self._restore_parts(checkpoint, saved.get("parts"), findings)
        goes_on = self._restore_envs(saved, Findings() if has_ended else findings) or has_ended
        self._load("the connectors", self._connectors, saved["connectors"], findings)
        self._load("the callbacks", self._callbacks, saved["callbacks"], findings)
        self._load("the model's attributes", [self._model], [saved["model"]], findings)
        if self._curriculum:
            self._curriculum.load_state(saved.get("curriculum"))
        return goes_on

    def _restore_parts(self, checkpoint: SavedCheckpoint, saved: Any, findings: Findings) -> None:
        # A checkpoint of 0.2 has none if its callbacks left the parts as they were made.
        saved = saved or parts_state(self._context.model)
        try:
            findings.lost += restore_parts(self._context.model, checkpoint, saved)
        except Exception as error:
            findings.lost.append(f"the model as the callbacks had left it ({describe(error)})")

    def _restore_envs(self, saved: Mapping[str, Any], findings: Findings) -> bool:
        envs, may_go_on = self._context.envs.venv, saved["is_between_rollouts"]
        if batch := self._context.envs.batch_envs:
            whole = [
                batch.restore_state(state, may_go_on=may_go_on) for state in saved["envs"] or ()
            ]
            return findings.add_envs(whole, 1, may_go_on=may_go_on)
        results: list[Restored] = [
            envs.env_method("restore_journal", journal, may_go_on=may_go_on, indices=index)[0]
            for index, journal in enumerate((saved["envs"] or ())[: envs.num_envs])
        ]
        return findings.add_envs(results, envs.num_envs, may_go_on=may_go_on)

    def _load(
        self, what: str, keepers: list[StateKeeper], states: list[Any], findings: Findings
    ) -> None:
        if not keepers:
            return
        try:
            pairs = list(zip(keepers, states, strict=True))
            failed = [name for keeper, state in pairs for name in keeper.load(state)]
            unsaved = [
                f"{keeper.name}.{name}" for keeper, state in pairs for name in keeper.unsaved(state)
            ]
        except Exception as error:
            findings.lost.append(f"{what} ({describe(error)})")
            return
        if failed:
            findings.lost.append(_listed(failed))
        elif keepers != [self._model]:
            findings.restored.append(f"{what}' plain attributes" if unsaved else what)
        findings.unchecked += unsaved

    def _start_new_episodes(self, seed: int) -> None:
        model = self._context.model
        model.env.seed(seed)
        internals.reset_envs(model)
        if (buffer := getattr(model, "replay_buffer", None)) is not None:
            end_open_episodes(buffer)


def _rounding_doubt(saved: Mapping[str, Any], now: Placement) -> str | None:
    """Why the rest of the training may round otherwise than the part that was saved."""
    engine, device, threads = saved["placement"]
    if not engine == now.engine == "fast":
        is_same = (engine, device, threads) == (now.engine, now.device, now.threads)
        return None if is_same else "Engine, device or threads have changed, and so may rounding."
    # The same kernels give the same bits on any number of threads.
    if (kernels := saved.get("kernels")) == now.kernels:
        return None
    return (
        f"The checkpoint is from {kernels_name(kernels)}, and the rest trains on "
        f"{kernels_name(now.kernels)}, so rounding differs."
    )


def _listed(names: list[str]) -> str:
    return listed(dict.fromkeys(names), NAMES_SHOWN)
