"""Features extractors, which turn rows of observations into what a network is given."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.graphs.arrays import apply
from agentctl.agents.engines.fast.networks.network import Inputs
from agentctl.agents.engines.fast.networks.observations import Observations
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.traced import Traced, TracedPass


def only_flattens(extractor: nn.Module, space: spaces.Space[Any]) -> bool:
    """Returns whether it is SB3's own extractor, which puts an observation's parts side by side."""
    layers: Any = extractor
    if isinstance(space, spaces.Dict):
        is_own = type(extractor) is CombinedExtractor and [*layers.extractors] == [*space.keys()]
        return is_own and all(type(part) is nn.Flatten for part in layers.extractors.values())
    return type(extractor) is FlattenExtractor and type(layers.flatten) is nn.Flatten


class Extractor:
    """What comes before the networks of `owner`, an SB3 module: by default its own extractor.

    Otherwise it is a `function` of observations that uses `modules`, and may return several rows.
    """

    def __init__(
        self,
        owner: Any,
        parameters: Parameters,
        modules: Sequence[nn.Module] | None = None,
        function: Callable[[Any], Any] | None = None,
    ) -> None:
        space, modules = owner.observation_space, modules or [owner.features_extractor]
        self.observations, self._scales_images = Observations(space), owner.normalize_images
        self._traced: Traced | None = None
        if not all(only_flattens(module, space) for module in modules):
            extract, keys = (
                function or modules[0],
                space.keys() if isinstance(space, spaces.Dict) else (),
            )

            def of_parts(*parts: Any) -> Any:
                return extract(dict(zip(keys, parts, strict=True)) if keys else parts[0])

            self._traced = Traced(
                of_parts, modules, parameters, cache(partial(_examples, space, self._scales_images))
            )

    def forward(
        self, rows: np.ndarray, spare_columns: int = 0, *, is_training: bool = False
    ) -> "Features":
        """Records the features of some rows of observations, with room after them."""
        observations, traced = self.observations, self._traced
        inputs = observations.encode(
            rows, 0 if traced else spare_columns, scales_images=self._scales_images
        )
        if not traced:
            return Features([Inputs(inputs, observations.size)])
        parts = [*observations.input_views(inputs, is_from_buffer=is_training).values()]
        made = TracedPass(traced, parts, spare_columns, is_training=is_training)
        pairs = zip(made.outputs, made.sizes, strict=True)
        return Features([Inputs(*pair, traced.learns) for pair in pairs], made)


def _examples(space: spaces.Space[Any], scales_images: bool) -> list[np.ndarray]:
    """Returns three observations as an extractor gets them, by part."""
    found = []
    for part in map(copy.deepcopy, space.values() if isinstance(space, spaces.Dict) else [space]):
        part.seed(0)
        rows = np.array([part.sample() for _ in range(3)])
        if isinstance(part, spaces.Box) and rows.dtype.kind == "f":
            # Bounds may be as large as a float can be, and so overflow.
            rows = (np.sign(rows) * (abs(rows) % 100)).clip(part.low, part.high)
        seen: Any = preprocess_obs(torch.as_tensor(rows), part, scales_images)
        found.append(seen.numpy())
    return found


class Features:
    """One batch's way through an extractor. Where it gives two results, they are in this order."""

    def __init__(self, results: Sequence[Inputs], traced: TracedPass | None = None) -> None:
        self.first, self.second = results[0], results[-1]
        self._traced, self._is_shared = traced, len(results) == 1
        self.has_effects = bool(traced and traced.has_effects)

    def backward(self, *grads: np.ndarray | None) -> None:
        """Sets the weights' gradients, from those that the networks have handed back."""
        if not (self._traced and self.first.learns):
            return
        size = self.first.size
        if self._is_shared:
            total, *others = (each[:, :size] for each in grads if each is not None)
            for other in others:
                total = apply("add", total, other)
            self._traced.backward([total])
        else:
            self._traced.backward(
                [zeros(*self.second.rows.shape) if g is None else g for g in grads]
            )
