"""The priorities of a replay buffer, computed by kernels."""

import numpy as np

from agentctl.agents.engines.fast.compiler.program import Program
from agentctl.agents.engines.fast.kernels import priorities as kernels
from agentctl.agents.engines.prioritized.priorities import HIGHEST, Priorities


class CompiledPriorities(Priorities):
    def weigh(self, grads: np.ndarray) -> None:
        """Records that each row of a loss's gradient is scaled by its importance weight."""
        kernels.weigh_rows(grads, self.weights)

    def weigh_critics(self, grads: np.ndarray, values: np.ndarray, targets: np.ndarray) -> None:
        """Records `weigh`, and that a row's error is the mean over the columns of `values`."""
        kernels.mean_errors(self.errors, values, targets)
        self.weigh(grads)

    def _prepare(self) -> None:
        with Program() as self._drawing:
            kernels.draw_rows(self.rows, self._tree, self._uniforms, self._rejected)
            kernels.importance_weights(self.weights, self._leaves, self.rows, self._beta)
        with Program() as self._updating:
            totals = self._marks[HIGHEST : HIGHEST + 1], self._error_sum
            settings = self._settings.alpha, self._settings.eps
            kernels.to_priorities(self._values, self.errors, *totals, *settings)
            kernels.set_leaves(self._tree, self.rows, self._values)
        with Program() as self._summing:
            kernels.sum_span(self._tree, self._span)

    def _draw(self) -> None:
        self._drawing.run()

    def _update(self) -> None:
        self._updating.run()

    def _sum_span(self) -> None:
        self._summing.run()
