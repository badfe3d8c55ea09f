"""Convolutions and pooling, as arithmetic on a view that has each window of an image.

Shapes are torch's, with channels first. In memory the channels come last, and so fill the vectors.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from agentctl.agents.engines.fast.compiler.language import zeros
from agentctl.agents.engines.fast.graphs.arrays import apply, contract, copy, reduce
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.kernels.reductions import SUM

Sizes = Sequence[int]


class _Windows:
    """The windows of images that have `shape`, for a result that has `out_shape`."""

    def __init__(
        self,
        shape: Sizes,
        out_shape: Sizes,
        size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
    ) -> None:
        self.axes = axes = len(shape) - 2
        self.size, self._stride, self._padding, self._dilation = (
            np.broadcast_to(each, axes).tolist()
            for each in (size, stride or size, padding, dilation)
        )
        self._shape, self._places = shape, out_shape[2:]
        spans = zip(self._places, self._stride, self.size, self._dilation, strict=True)
        reach = [(count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in spans]
        self._padded = np.maximum(reach, np.add(shape[2:], self._padding)).tolist()

    def room(self) -> np.ndarray:
        """Returns zeros for the images with their padding."""
        return np.moveaxis(zeros(self._shape[0], *self._padded, self._shape[1]), -1, 1)

    def inside(self, padded: np.ndarray) -> np.ndarray:
        spans = zip(self._padding, self._shape[2:], strict=True)
        return padded[:, :, *(slice(first, first + size) for first, size in spans)]

    def of_images(self, images: np.ndarray, padding: float = 0.0) -> np.ndarray:
        """Returns what `of` does, and records the padding of the images if they need any."""
        if list(images.shape[2:]) == self._padded:
            return self.of(images)
        room = self.room()
        room[...] = padding
        copy(images, self.inside(room))
        return self.of(room)

    def of(self, padded: np.ndarray) -> np.ndarray:
        """Returns a view by image, then place, then place within the window, and then channel."""
        by_image, by_channel, *steps = padded.strides
        strides = [*np.multiply(steps, self._stride), *np.multiply(steps, self._dilation)]
        shape = len(padded), *self._places, *self.size, padded.shape[1]
        return as_strided(padded, shape, [by_image, *strides, by_channel])

    def taps(self, windows: np.ndarray) -> list[np.ndarray]:
        """Returns, for each place within a window, what all windows have there."""
        whole = (slice(None),) * (self.axes + 1)
        return [np.moveaxis(windows[*whole, *tap], -1, 1) for tap in np.ndindex(*self.size)]


def convolve(
    shape: Sizes,
    images: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray | None,
    *settings: Any,
) -> np.ndarray:
    windows, groups = _of_convolution(images, shape, weights, *settings)
    out = zeros(shape[0], *shape[2:], shape[1])
    patches, filters = windows.of_images(images), _by_tap(weights)
    biases = [None] * groups if bias is None else np.split(bias, groups)
    for parts in zip(*_split(groups, out, patches, filters), biases, strict=True):
        contract(*parts)
    return np.moveaxis(out, -1, 1)


def convolve_backward(
    grads: np.ndarray, images: np.ndarray, weights: np.ndarray, bias_shape: Any, *settings: Any
) -> tuple[np.ndarray | None, ...]:
    """Returns the gradients at the images, the weights and the bias, where they are wanted."""
    wants_images, wants_weights, wants_bias = settings[-1]
    windows, groups = _of_convolution(images, grads.shape, weights, *settings[:-1])
    axes, image_grads, weight_grads = windows.axes, None, None
    grads = np.moveaxis(grads, 1, -1)
    places, taps = list(range(axes + 1)), list(range(axes + 1, 2 * axes + 1))
    if wants_images:
        room = copy(0.0, windows.room())
        # Each tap adds its share to the pixels that it has seen.
        outs = windows.of(room).transpose(*taps, *places, -1)
        filters = _by_tap(weights).swapaxes(-1, -2)
        filters = copy(filters, zeros(*filters.shape))
        lefts = np.broadcast_to(grads, (*windows.size, *grads.shape))
        for parts in zip(*_split(groups, outs, lefts), np.split(filters, groups, -2), strict=True):
            contract(*parts, batch_axes=axes, adds=True)
        image_grads = windows.inside(room)
    if wants_weights:
        out = zeros(*weights.shape[1:], len(weights))
        patches = windows.of_images(images).transpose(-1, *taps, *places)
        for own, left, right in zip(
            np.split(out, groups, -1),
            np.split(patches, groups),
            np.split(grads, groups, -1),
            strict=True,
        ):
            contract(own, left, right)
        weight_grads = np.moveaxis(out, -1, 0)
    return image_grads, weight_grads, reduce(SUM, grads, places) if wants_bias else None


def _of_convolution(
    images: np.ndarray, out_shape: Sizes, weights: np.ndarray, *settings: Any
) -> tuple[_Windows, int]:
    stride, padding, dilation, is_transposed, _, groups = settings
    if is_transposed:
        raise Unsupported("a transposed convolution")
    return _Windows(images.shape, out_shape, weights.shape[2:], stride, padding, dilation), groups


def _by_tap(weights: np.ndarray) -> np.ndarray:
    """Returns a view by place within the window, then input channel, and then output channel."""
    return weights.transpose(*range(2, weights.ndim), 1, 0)


def _split(groups: int, *arrays: np.ndarray) -> list[list[np.ndarray]]:
    return [np.split(array, groups, -1) for array in arrays]


def max_pool(
    shape: Sizes,
    images: np.ndarray,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    rounds_up: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the maxima, and the first pixel that has each, counted as torch does."""
    windows = _Windows(_batched(images).shape, _batch_shape(shape), size, stride, padding, dilation)
    taps = windows.taps(windows.of_images(_batched(images), -math.inf))
    pixels = _pixel_numbers(windows, images)
    highest, chosen = taps[0], pixels[0]
    for tap, numbers in zip(taps[1:], pixels[1:], strict=True):
        chosen = apply("where", apply("lt", highest, tap), numbers, chosen)
        highest = apply("maximum", highest, tap)
    return highest, np.broadcast_to(chosen, highest.shape)


def max_pool_backward(grads: np.ndarray, images: np.ndarray, *settings: Any) -> np.ndarray:
    *sizes, _, chosen = settings
    windows = _Windows(_batched(images).shape, _batched(grads).shape, *sizes)
    room, pixels = copy(0.0, windows.room()), _pixel_numbers(windows, images)
    for tap, numbers in zip(windows.taps(windows.of(room)), pixels, strict=True):
        apply("addcmul", tap, apply("eq", _batched(chosen), numbers), _batched(grads), out=tap)
    return windows.inside(room)


def average_pool(shape: Sizes, images: np.ndarray, *settings: Any) -> np.ndarray:
    windows, shares = _of_average(images, shape, *settings)
    taps = range(windows.axes + 1, 2 * windows.axes + 1)
    sums = reduce(SUM, windows.of_images(_batched(images)), taps).squeeze(tuple(taps))
    return apply("mul", np.moveaxis(sums, -1, 1), shares)


def average_pool_backward(grads: np.ndarray, images: np.ndarray, *settings: Any) -> np.ndarray:
    windows, shares = _of_average(images, grads.shape, *settings)
    room = copy(0.0, windows.room())
    for tap in windows.taps(windows.of(room)):
        apply("addcmul", tap, _batched(grads), shares, out=tap)
    return windows.inside(room)


def _of_average(
    images: np.ndarray,
    out_shape: Sizes,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[_Windows, np.ndarray]:
    """Returns the windows, and the share that one pixel has in each."""
    windows = _Windows(_batched(images).shape, _batch_shape(out_shape), size, stride, padding, (1,))
    margins = np.broadcast_to(padding, 2)
    counted = (
        np.ones(images.shape[-2:])
        if not counts_padding
        else np.ones(images.shape[-2:] + 2 * margins)
    )
    counted = np.pad(
        counted, [(0 if counts_padding else margin, max(size) + margin) for margin in margins]
    )
    counts = sum(windows.taps(windows.of(counted[None, None])))
    return windows, np.asarray(1 / (divisor or counts), np.float32)


def _pixel_numbers(windows: _Windows, images: np.ndarray) -> list[np.ndarray]:
    """Returns, for each tap, the number of the pixel that each window has there."""
    numbers = np.full((1, 1, *windows.room().shape[2:]), -1, np.float32)
    windows.inside(numbers)[...] = np.arange(math.prod(images.shape[-2:])).reshape(
        images.shape[-2:]
    )
    return windows.taps(windows.of(numbers))


def _batched(images: np.ndarray) -> np.ndarray:
    """Returns images with an axis for the batch, since pooling also takes a single one."""
    return images if images.ndim == 4 else images[None]


def _batch_shape(shape: Sizes) -> Sizes:
    return shape if len(shape) == 4 else (1, *shape)
