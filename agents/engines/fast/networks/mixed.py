"""The distribution of actions that mix choices, bits and continuous numbers, as their product."""

import copy
from typing import Any

import numpy as np
import torch

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels import batches
from agentctl.agents.engines.fast.networks.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Evaluation,
    Gaussian,
)
from agentctl.agents.engines.fast.networks.network import Pass
from agentctl.agents.engines.fast.networks.noise import Normals
from agentctl.agents.engines.fast.networks.parameters import Parameters


class Mixed(Distribution):
    """The distribution of mixed actions.

    Each part is a distribution, with its columns of an action and of the actor's outputs.
    """

    def __init__(self, model: Any, parameters: Parameters) -> None:
        head, rows = model.policy.action_dist, model.n_steps * model.n_envs
        parts: list[tuple[Distribution, int, int]] = []
        if head.choices:
            parts.append((Categorical(head.choices, rows), len(head.choices), sum(head.choices)))
        if head.n_bits:
            parts.append((Bernoulli(head.n_bits, rows), head.n_bits, head.n_bits))
        self._uniforms = [
            torch.from_numpy(part.noise).view(model.n_steps, -1).unbind() for part, *_ in parts
        ]
        self._normals = Normals(1, model.n_envs, head.n_continuous) if head.n_continuous else None
        if head.n_continuous:
            parts.append((Gaussian(model, parameters), head.n_continuous, head.n_continuous))
        self._n_steps, action, output = model.n_steps, 0, 0
        self._parts = [
            (part, slice(action, action := action + width), slice(output, output := output + size))
            for part, width, size in parts
        ]

    def draw_noise(self) -> None:
        """The parts take turns at each step, as in torch."""
        normals, by_step = self._normals, self._parts[-1][0].noise.reshape(self._n_steps, -1)
        drawn = normals.values.reshape(-1) if normals else None
        for step in range(self._n_steps):
            for uniforms in self._uniforms:
                uniforms[step].uniform_()
            if normals:
                normals.draw()
                by_step[step] = drawn

    @property
    def noise(self) -> np.ndarray:
        """A copy of the parts' numbers."""
        return np.concatenate([part.noise.ravel() for part, *_ in self._parts])

    def noise_of(self, envs: slice, n_envs: int) -> np.ndarray:
        return np.concatenate([part.noise_of(envs, n_envs).ravel() for part, *_ in self._parts])

    def take_noise(self, noise: np.ndarray) -> None:
        for part, *_ in self._parts:
            own, noise = np.split(noise, [part.noise.size])
            part.take_noise(own)

    def sample(self, actions: np.ndarray, actor: Pass, start: np.ndarray) -> None:
        for part, columns, outputs in self._parts:
            part.sample(actions[:, columns], _narrowed(actor, outputs), start)

    def evaluate(self, actor: Pass, actions: np.ndarray) -> Evaluation:
        log_probs, entropies = zeros(len(actions), 1), zeros(*actions.shape)
        found: list[tuple[Evaluation, slice]] = []
        for part, columns, outputs in self._parts:
            own = part.evaluate(_narrowed(actor, outputs), actions[:, columns])
            (batches.add if found else batches.copy)(log_probs, own.log_probs[:, None])
            batches.copy(entropies[:, columns], own.entropies)
            found.append((own, outputs))

        def backward(log_prob_grads: np.ndarray, entropy_grad: float) -> np.ndarray:
            grads = zeros(*actor.outputs.shape)
            for own, outputs in found:
                batches.copy(grads[:, outputs], own.backward(log_prob_grads, entropy_grad))
            return grads

        return Evaluation(log_probs[:, 0], entropies, backward)


def _narrowed(actor: Pass, columns: slice) -> Pass:
    narrowed = copy.copy(actor)
    narrowed.outputs = actor.outputs[:, columns]
    return narrowed
