"""Makes the user's SB3 callbacks from their text, and runs them as one."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList

from agentctl.agents.errors import Finished, SpecError
from agentctl.agents.specs.literals import parse_call
from agentctl.agents.user_code.imports import call_with, failure_of, import_object


def make_callback(text: str) -> BaseCallback:
    call = parse_call(text)
    maker = import_object(call.name)
    wrong_kind = SpecError(f"{call.name} is no callback. Derive it from SB3's BaseCallback.")
    if isinstance(maker, type) and not issubclass(maker, BaseCallback):
        raise wrong_kind
    if call.name.endswith(".RecordingCallback") and maker.__module__.startswith("agentctl."):
        raise SpecError("agentctl records this run itself. RecordingCallback is for scripts.")
    try:
        callback = call_with(maker, call)
    except SpecError:
        raise
    except Exception as error:
        raise SpecError(failure_of(f"The callback {call}", error)) from error
    if not isinstance(callback, BaseCallback):
        raise wrong_kind
    return callback


def inner_callbacks(callback: BaseCallback) -> dict[str, list[BaseCallback]]:
    """The callbacks that this one holds, as EveryNTimesteps does, by the attribute's name."""
    held = {
        k: v if isinstance(v, list) else [v] for k, v in vars(callback).items() if k != "parent"
    }
    return {
        name: items
        for name, items in held.items()
        if items and all(isinstance(item, BaseCallback) for item in items)
    }


def nested_callbacks(outer: BaseCallback) -> list[BaseCallback]:
    """All callbacks inside this one, however deeply, each once."""
    found = [outer]
    for callback in found:
        for inner in chain.from_iterable(inner_callbacks(callback).values()):
            if not any(inner is known for known in found):
                found.append(inner)
    return found[1:]


class UserCallbacks(CallbackList):
    """SB3's list of callbacks, which raises Finished where one of them returns False.

    Then, or after `--stop-at`, SB3 cannot tell them that training has ended, so `end` does.
    """

    def __init__(self, callbacks: Sequence[BaseCallback] = ()) -> None:
        super().__init__(list(callbacks))
        # Calls each event's method. An engine that has to know of the events replaces it.
        self.around: Callable[..., Any] = lambda event, **_: event()

    def end(self) -> None:
        for callback in self.callbacks:
            callback.on_training_end()

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.around(partial(super().on_training_start, locals_, globals_))

    def on_rollout_start(self) -> None:
        self.around(super().on_rollout_start)

    def on_step(self) -> bool:
        return bool(self.around(super().on_step))

    def on_rollout_end(self) -> None:
        self.around(super().on_rollout_end, ends_rollout=True)

    def _on_training_end(self) -> None:
        pass

    def _on_step(self) -> bool:
        # As in SB3, each is called even if an earlier one has said to stop.
        results: list[Any] = [callback.on_step() for callback in self.callbacks]
        for callback, result in zip(self.callbacks, results, strict=True):
            if not result:
                raise Finished(f"{type(callback).__name__}._on_step returned {result}")
        return True
