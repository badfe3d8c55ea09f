"""Follows what callbacks do to the envs in training, so that evaluations can play that task."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from operator import is_
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from agentctl.agents.envs.batches.training import BatchEnvs
from agentctl.agents.envs.calls import owner_of
from agentctl.agents.envs.factory import code_of, own_layers
from agentctl.agents.envs.vector_envs import LocalEnvs
from agentctl.agents.errors import listed
from agentctl.agents.jobs.judging.beneath import with_calls_beneath
from agentctl.agents.jobs.judging.needed_calls import (
    NotedCall,
    is_for_one_episode,
    last_of_each,
    literal,
    needed_calls,
    noted,
)
from agentctl.agents.sb3.callbacks import UserCallbacks, nested_callbacks
from agentctl.agents.specs.env_calls import (
    RESET,
    SET_ATTRIBUTE,
    name_of,
    parse_env_call,
)
from agentctl.agents.specs.literals import Call
from agentctl.agents.specs.training import TrainSpec
from agentctl.agents.user_code.mentions import names_in
from agentctl.agents.user_code.reach import Reach
from agentctl.secrets.names import is_secret_name

# Beyond so many calls, only the last on each subject is kept of the method that has the most.
MAX_CALLS = 1000
_NO_CHANGE = (RESET, "step", "render", "close", "seed", "get_wrapper_attr", "has_wrapper_attr")
# The names by which a callback gets past `env_method`, to the envs themselves.
_DIRECT = frozenset({"envs", "venv", "unwrapped", "get_attr"})
# A callback may make a call at every step.
_is_secret_name = lru_cache(is_secret_name)
Stage = tuple[str, ...]


class Curriculum:
    """All that callbacks have done to the first env, as calls that a new env can be given."""

    def __init__(self, spec: TrainSpec, envs: VecEnv, earlier: Stage = ()) -> None:
        """`earlier` is the stage of the checkpoint that the training resumes."""
        self._spec, self._envs = spec, envs
        self._calls = list(map(noted, map(parse_env_call, earlier)))
        # The names whose calls return something, lack some of theirs here, or cannot be repeated.
        self._answering, self._abridged, self._lost = set[str](), set[str](), set[str]()
        # The last call of a name, by the env, where callbacks tell the envs apart.
        self._by_env: dict[str, dict[int, str]] = {}
        self._stage: Stage | None = earlier
        self._before: list[tuple[Any, dict[str, Any]]] = []
        self._has_ended = False
        # Without the calls before a resume, the later ones would make a task that never was.
        self._has_missed_start = False

    def call(self, make_call: Callable[[], list[Any]], call: Call, indices: list[int]) -> list[Any]:
        """Makes a callback's call on the envs at `indices`, and notes it."""
        if self._before:
            self._note_assignments()
        results = make_call()
        if self._before:
            self._look()
        if call.name == SET_ATTRIBUTE:
            named = [call.kwargs[key] for key in ("name", "value") if key in call.kwargs]
            call = Call(SET_ATTRIBUTE, (*call.args, *named))
        if call.name == RESET and (options := call.kwargs.get("options")):
            self._note(Call(RESET, (), {"options": options}), indices, is_answer=False)
        elif call.name not in _NO_CHANGE and indices:
            self._note(
                call, indices, is_answer=call.name != SET_ATTRIBUTE and results[0] is not None
            )
        return results

    def watching(self, event: Callable[[], Any]) -> Any:
        """Calls the callbacks, and notes the attributes that they set on the first env itself."""
        self._look()
        try:
            return event()
        finally:
            self._note_assignments()
            self._before = []

    def stage(self) -> Stage:
        """Returns the calls that make the present task of the validation env."""
        if not self._spec.follows_curriculum:
            return ()
        if self._stage is None:
            self._stage = self._needed()
        return self._stage

    def end(self) -> list[str]:
        """Stops following, and returns what the user should know of the scores."""
        spec, notices = self._spec, []
        self._has_ended = True
        self._stage = self._stage if spec.eval_every else None
        if stage := self.stage():
            # It says nothing of the final score, which in a search is of another trial's task.
            notices.append(
                f"Callbacks have changed the env, and ended on {listed(dict.fromkeys(stage))}. "
                "Validation follows them, unless --eval-env-arg names a task."
            )
        names = {name_of(parse_env_call(text)) for text in stage}
        if any(len(set(self._by_env.get(name, {}).values())) > 1 for name in names):
            notices.append("The envs in training ended on different tasks. That is the first's.")
        if spec.follows_curriculum and (lost := sorted(self._lost - self._answering)):
            notices.append(
                f"Evaluations cannot repeat what callbacks did to the env with {listed(lost)}, "
                "so they may be of another task than the training. --eval-env-arg names theirs."
            )
        left_out = stage if spec.follows_curriculum else self._needed()
        if left_out and (spec.other_envs.test or not spec.follows_curriculum):
            what = "The test score is" if spec.follows_curriculum else "All scores are"
            calls = (*spec.final_env.calls, *left_out)
            flags = " ".join(f"--env-call {shlex.quote(text)}" for text in calls)
            notices.append(
                f"{what} of the env as you named it, without the curriculum's "
                f"{listed(dict.fromkeys(left_out))}. To add that: agentctl eval --from RUN {flags}"
            )
        return notices

    def state(self) -> dict[str, Any] | None:
        if self._has_missed_start:
            return None
        return {
            "calls": [call.text for call in self._calls],
            "names": [sorted(names) for names in (self._answering, self._abridged, self._lost)],
        }

    def load_state(self, state: Mapping[str, Any] | None) -> None:
        """Takes back what `state` returned. A checkpoint from before agentctl 0.3 has none."""
        self._has_missed_start = state is None
        state = state or {"calls": [], "names": [[], [], []]}
        self._calls = list(map(noted, map(parse_env_call, state["calls"])))
        self._answering, self._abridged, self._lost = map(set, state["names"])
        self._stage = None

    def _note(self, call: Call, indices: Sequence[int], *, is_answer: bool) -> None:
        name = name_of(call)
        if self._has_ended or self._has_missed_start or _is_secret_name(name):
            return
        if is_answer:
            self._answering.add(name)
        try:
            new = noted(Call(call.name, literal(call.args), literal(call.kwargs)))
        except TypeError:
            self._lost.add(name)
            return
        if len(indices) < self._envs.num_envs or name in self._by_env:
            by_env = self._by_env.setdefault(name, dict.fromkeys(range(self._envs.num_envs), ""))
            by_env |= dict.fromkeys(indices, new.text)
        if 0 in indices:
            self._drop_replaced(new)
            self._calls.append(new)
            self._stage = None
            if len(self._calls) > MAX_CALLS:
                self._abridge()

    def _drop_replaced(self, new: NotedCall) -> None:
        """Forgets an earlier assignment to the same attribute, if no method has seen its value."""
        for place in range(len(self._calls) - 1, -1, -1) if new.subject is None else ():
            if (call := self._calls[place]).subject is not None:
                return
            if call.name == new.name:
                del self._calls[place]
                return

    def _abridge(self) -> None:
        names = [call.name for call in self._calls]
        most = max(dict.fromkeys(names), key=names.count)
        own = last_of_each([call for call in self._calls if call.name == most])
        # Two of them still show whether the calls add up.
        own += [call for call in self._calls if call.name == most][-2:]
        kept = set(map(id, own[-MAX_CALLS // 2 :]))
        self._calls = [call for call in self._calls if call.name != most or id(call) in kept]
        self._abridged.add(most)

    def _needed(self) -> Stage:
        """Returns the calls that would bring the validation env to the present task."""
        # Without periodic evaluations, a second env may be unable to exist beside the first.
        if self._calls and self._can_try and (self._spec.eval_every or self._has_ended):
            with suppress(Exception):
                return tuple(call.text for call in self._tried())
        return tuple(call.text for call in self._likely())

    def _tried(self) -> list[NotedCall]:
        """Returns the calls that trials on new envs show to be needed."""
        spec, env = self._spec, self._spec.validation_env
        calls, failing = needed_calls(env, self._calls)
        if spec.other_envs.train_wrappers:
            # Their methods are rightly missing, but may have changed the env beneath them.
            shared = replace(env, wrappers=spec.shared_wrappers)
            training = replace(env, wrappers=spec.environment.wrappers)
            calls, is_all = with_calls_beneath(training, shared, self._calls, calls)
            left_out = {call.name for call in self._calls} - {call.name for call in calls}
            failing = set() if is_all else left_out
        resets = [call for call in self._calls if call.name == RESET]
        if self._has_ended and resets and is_for_one_episode(env, calls, resets[-1]):
            failing.add(RESET)
        self._lost |= failing
        for name in self._abridged:
            own = [call for call in calls if call.name == name]
            self._lost |= {name} if len(last_of_each(own)) < len(own) else set()
        return calls

    @cached_property
    def _can_try(self) -> bool:
        """Whether a trial on another copy is sure to leave the envs in training alone."""
        return not any(
            code_of(env).hidden for env in (self._spec.environment, self._spec.validation_env)
        )

    def _likely(self) -> list[NotedCall]:
        """Returns the calls that look like changes: those that gave no answer."""
        if self._spec.other_envs.train_wrappers:
            # Only a trial tells which of them are for those wrappers.
            self._lost |= {call.name for call in self._calls if self._has_ended}
            return []
        calls = [call for call in self._calls if call.name not in self._answering]
        last = set(map(id, last_of_each(calls)))
        return [call for call in calls if id(call) in last or call.text.endswith("()")]

    def _look(self) -> None:
        envs, layers = self._envs, list[Any]()
        if isinstance(envs, BatchEnvs):
            layers = envs.batch.layers
        elif isinstance(envs, LocalEnvs):
            layers = own_layers(envs.envs[0])[1:]
        self._before = [(layer, vars(layer).copy()) for layer in layers]

    def _note_assignments(self) -> None:
        layers = [layer for layer, _ in self._before]
        for layer, before in self._before:
            now = vars(layer)
            if len(now) == len(before) and all(map(is_, now.values(), before.values())):
                continue
            for name, value in now.items():
                if name not in before or before[name] is not value:
                    kind = "" if owner_of(name, layers) is layer else f"{type(layer).__name__}."
                    every_env = range(self._envs.num_envs)
                    self._note(
                        Call(SET_ATTRIBUTE, (kind + name, value)), every_env, is_answer=False
                    )


class _WatchedCallbacks(UserCallbacks):
    """Callbacks that may set an env's attributes themselves."""

    def __init__(self, callbacks: Sequence[BaseCallback], curriculum: Curriculum) -> None:
        super().__init__(callbacks)
        self._watching = curriculum.watching

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self._watching(partial(super().on_training_start, locals_, globals_))

    def on_rollout_start(self) -> None:
        self._watching(super().on_rollout_start)

    def on_step(self) -> bool:
        return bool(self._watching(super().on_step))

    def on_rollout_end(self) -> None:
        self._watching(super().on_rollout_end)


def followed(callbacks: Sequence[BaseCallback], curriculum: Curriculum | None) -> UserCallbacks:
    """Returns the callbacks as one. Only those that can reach the envs are watched at each step."""
    plain = UserCallbacks(callbacks)
    functions = Reach(list(map(type, nested_callbacks(plain)))).functions if curriculum else ()
    if curriculum and any(names_in(function) & _DIRECT for function in functions):
        return _WatchedCallbacks(callbacks, curriculum)
    return plain
