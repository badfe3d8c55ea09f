"""A network from features to outputs, forwards and backwards. A batch has a padded row per sample.

A network is a list of torch's modules, whose last entry may be a tuple of modules that share their
input. What is an MLP is fused. Of any other, a last linear layer is, and the rest is traced.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.kernels.batches import copy
from agentctl.agents.engines.fast.networks.mlp import Mlp, MlpPass, is_mlp
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.traced import Traced, TracedPass


def layers_of(module: nn.Module) -> list[Any]:
    """Returns a module as a network."""
    return list(module) if type(module) is nn.Sequential else [module]


def build_networks(
    *networks: Sequence[Any],
    tensors: Sequence[Any] = (),
    modules: Sequence[nn.Module] = (),
    lender: Parameters | None = None,
) -> Any:
    """Returns the Parameters of some networks and whatever else is given, and then each Network."""
    splits = [_split(layers) for layers in networks]
    traced = [module for front, _ in splits for module in _modules(front)]
    mlps = [mlp for _, mlp in splits if mlp]
    parameters = Parameters(*mlps, tensors=tensors, modules=[*modules, *traced], lender=lender)
    placed = iter(parameters.layers)
    return parameters, *(
        Network(
            Traced(partial(_in_turn, front), _modules(front), parameters) if front else None,
            Mlp(next(placed), mlp) if mlp else None,
        )
        for front, mlp in splits
    )


def _split(layers: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Returns the part to trace, and the MLP after it."""
    first = 0 if is_mlp(layers) else len(layers) - is_mlp(layers[-1:])
    return layers[:first], layers[first:]


def _modules(layers: Sequence[Any]) -> list[nn.Module]:
    return [m for layer in layers for m in (layer if isinstance(layer, tuple) else [layer])]


def _in_turn(layers: Sequence[Any], x: torch.Tensor) -> torch.Tensor:
    # A first layer may work in place.
    x = x.clone()
    for layer in layers:
        x = torch.cat([each(x) for each in layer], 1) if isinstance(layer, tuple) else layer(x)
    return x


class Inputs(NamedTuple):
    """What a network is given: padded `rows`, of which `size` columns count.

    If something before it `learns`, the network hands back the gradient at them.
    """

    rows: np.ndarray
    size: int
    learns: bool = False
    # Whether some columns are actions, at which an actor may want the gradient.
    has_actions: bool = False


class Network:
    def __init__(self, front: Traced | None, mlp: Mlp | None) -> None:
        self.front, self.mlp = front, mlp

    def forward(
        self,
        inputs: Inputs,
        outputs: np.ndarray | None = None,
        *,
        is_kept: bool = True,
        is_training: bool = False,
    ) -> "Pass":
        """Records a forward pass.

        Of a pass that is not kept, only the outputs last beyond the next such pass.
        """
        return Pass(self, inputs, outputs, is_kept=is_kept, is_training=is_training)


class Pass:
    """One batch's way through a network. `features` is what a last linear layer saw."""

    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        outputs: np.ndarray | None,
        *,
        is_kept: bool,
        is_training: bool,
    ) -> None:
        self._front: TracedPass | None = None
        self._mlp: MlpPass | None = None
        self._passes_on, rows, size = inputs.learns, inputs.rows, inputs.size
        if network.front:
            self._front = TracedPass(
                network.front,
                [rows[:, :size]],
                is_training=is_training,
                wants_input_grads=inputs.learns or inputs.has_actions,
            )
            (rows,), (size,) = self._front.outputs, self._front.sizes
        self.has_effects = bool(self._front and self._front.has_effects)
        if network.mlp:
            self.outputs = zeros(len(rows), network.mlp.output_size) if outputs is None else outputs
            self._mlp = MlpPass(network.mlp, rows, self.outputs, is_kept=is_kept)
            self.features = self._mlp.features
        elif outputs is None:
            self.outputs = rows[:, :size]
        else:
            self.outputs = outputs
            copy(outputs, rows[:, :size])

    def backward(
        self, grads: np.ndarray, feature_grads: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Sets the weights' gradients, from the loss's at the outputs and any at `features`.

        Returns the gradient at the inputs, if something learns from it.
        """
        found: Any = grads
        if self._mlp:
            passes_on = self._passes_on or bool(self._front)
            found = self._mlp.backward(grads, feature_grads, passes_on=passes_on)
        return self._front.backward([found]) if self._front else found

    def input_grads(self, grads: np.ndarray, columns: slice) -> np.ndarray:
        """Returns the gradient at some columns of the inputs, from that at the outputs."""
        if self._mlp:
            wanted = slice(0, self._front.sizes[0]) if self._front else columns
            grads = self._mlp.input_grads(grads, wanted)
        if self._front:
            found = self._front.backward([grads], sets_weights=False)
            assert found is not None
            grads = found[:, columns]
        return grads
