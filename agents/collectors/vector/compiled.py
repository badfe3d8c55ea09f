"""Takes many steps of a rollout in one call, where the envs' `step` is compiled.

The call stops at the first thing that needs Python, such as an episode's end. The collector then
finishes that step in its usual way.
"""

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from agentctl.agents.collectors.vector.stepping import DirectStepper
from agentctl.agents.engines.fast.buffers.replay import EpisodeEnd
from agentctl.agents.engines.fast.compiler.kernel import Call
from agentctl.agents.engines.fast.compiler.program import CallTable, Program, in_sequence
from agentctl.agents.engines.fast.kernels.rollouts import increase, take_steps
from agentctl.agents.engines.fast.networks.distributions import write_masks
from agentctl.agents.envs.tracing.compiled import CompiledFunction, Site
from agentctl.agents.specs.algorithms import MASKS

# The most env steps of one call, during which no other thread runs and no signal is handled.
MAX_STEPS = 2**14


class Interruption(NamedTuple):
    """How far a step has come: the envs that have given their masks, and those that have stepped.

    `result` is what the last of these returned, if its episode has ended.
    """

    masked: int = 0
    stepped: int = 0
    result: Any = None


NOTHING_DONE = Interruption()


def mask_into(env: Any, row: np.ndarray) -> None:
    write_masks(row, [env.get_wrapper_attr(MASKS)()])


class CompiledSteps:
    """Acts and steps, for the rollout's rows from `start[0]` on. `masks` are the envs' if any."""

    def __init__(
        self,
        stepper: DirectStepper,
        act: Program,
        actions: np.ndarray,
        start: np.ndarray,
        masks: np.ndarray | None,
        memory: np.ndarray,
    ) -> None:
        self._memory = memory
        self._stepper, self._act, self._actions, self._start = stepper, act, actions, start
        self._step, self._step_args = stepper.step_into, stepper.arguments(actions)
        self._mask = stepper.engine.compiled(mask_into, is_step=False)
        self._step.is_for_kernels = self._mask.is_for_kernels = True
        rows = () if masks is None else masks[:, None]
        self._mask_args = [(args[0], row) for args, row in zip(self._step_args, rows, strict=False)]
        self._place = np.zeros(3, np.int64)
        self._machines: tuple[object, object] = None, None
        # The time that acting takes for one step of all envs.
        self.act_seconds = 0.0

    @property
    def is_ready(self) -> bool:
        return self._step.is_compiled and (self._mask.is_compiled or not self._mask_args)

    def write_masks(self, first: int) -> None:
        for args in self._mask_args[first:]:
            self._mask.run(*args)

    def take(self, step: int, end: int) -> tuple[int, BaseException | None]:
        """Takes steps up to `end`. Returns their number, and what to pass to `interruption`."""
        if (self._step.machine, self._mask.machine) != self._machines:
            self._start[0] = step * len(self._step_args)
            self._record()
        place, error = self._place, None
        place[0], place[1] = step, min(end, step + max(MAX_STEPS // len(self._step_args), 1))
        self._step.python_has_run()
        began = perf_counter()
        try:
            self._run()
        except BaseException as raised:
            error = raised
        taken, seconds = place.item(0) - step, perf_counter() - began
        self._stepper.stepped_in_kernel(taken, max(seconds - taken * self.act_seconds, 0))
        return taken, error

    def finish_step(self, done: Interruption) -> list[EpisodeEnd]:
        return self._stepper.step(self._actions, done.stepped, done.result)

    def interruption(self, error: BaseException | None) -> Interruption | None:
        """Returns how far the step after those taken has come, or raises what the env does."""
        row, masks = self._place.item(2), len(self._mask_args)
        if error and row not in self._sites:
            raise error
        if not row:
            return None
        if row not in self._sites:
            # The check that all is finite comes last. Any other row acts, and will raise again.
            if row == len(self._table.calls):
                self._stepper.explain_not_finite()
            return Interruption(masks)
        function, site = self._sites[row]
        result = function.finish(site, error)
        if function is self._mask:
            return Interruption(site.index + 1)
        return Interruption(masks, site.index + 1, result)

    def _record(self) -> None:
        self._machines = self._step.machine, self._mask.machine
        self._sites: dict[int, tuple[CompiledFunction, Site]] = {}
        calls: list[Call] = []
        for function, each_args in (self._mask, self._mask_args), (self._step, self._step_args):
            if self._mask_args:
                # To either of the two functions, the other one is as Python.
                calls.append(increase.bind(*function.epoch))
            if function is self._step:
                calls.append(self._act.call)
            for index, args in enumerate(each_args):
                site = function.site(args, index)
                calls.append(Call(site.address, site.cache, (site,), None))
                self._sites[len(calls)] = function, site
        self._table = table = CallTable([*calls, *self._stepper.calls_after_envs()])
        n_envs = len(self._step_args)
        self._call = take_steps.bind(
            self._place, self._start, table.address, len(table.calls), n_envs
        )
        self._run = self._call.function(is_brief=True)
        self.act_seconds = self._time_of_acting()

    def _time_of_acting(self, count: int = 16) -> float:
        """Returns the seconds that acting takes within a kernel.

        It is measured once, since reading a clock at each step would cost as much.
        """
        # Its noise is drawn ahead, so acting once more for the same step changes only the memory.
        call, memory = in_sequence([self._act.call] * count), self._memory.copy()
        run, began = call.function(is_brief=True), perf_counter()
        run()
        seconds, self._memory[...] = perf_counter() - began, memory
        return seconds / count
