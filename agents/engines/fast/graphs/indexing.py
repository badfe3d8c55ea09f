"""The composite operations that join, pad, slice and look up."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def places_along(x: Tensor, dim: int) -> Tensor:
    """Returns 0, 1, 2 and so on along that axis, shaped to broadcast with the tensor."""
    return torch.arange(x.shape[dim]).view([-1] + [1] * (x.ndim - 1 - dim % x.ndim))


def _placed(part: Tensor, shape: Sequence[int], view: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns zeros, with `part` in a view of them."""
    whole = part.new_zeros(shape)
    view(whole).copy_(part)
    return whole


def _pad(x: Tensor, sizes: Sequence[int], value: float = 0) -> Tensor:
    for pair, (before, after) in enumerate(zip(sizes[::2], sizes[1::2], strict=True)):
        dim = x.ndim - 1 - pair
        x = x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
        first, last = (
            x.new_full([*x.shape[:dim], max(count, 0), *x.shape[dim + 1 :]], value)
            for count in (before, after)
        )
        x = torch.cat([first, x, last], dim)
    return x


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    x = x[(None,) * (len(counts) - x.ndim)]
    for dim, count in enumerate(counts):
        x = torch.cat([x] * count, dim)
    return x


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not dims:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[dim]], dim)[::-1], dim)
    return x


def _diag_embed(x: Tensor, *where: int) -> Any:
    if where:
        return NotImplemented
    return _placed(x, [*x.shape, x.shape[-1]], lambda whole: whole.diagonal(0, -2, -1))


def _spread(index: Tensor, like: Tensor, dim: int) -> Tensor:
    """Returns a list of indices along one axis as the index that `gather` takes."""
    shape = [*like.shape[:dim], index.numel(), *like.shape[dim:][1:]]
    return index.reshape([-1] + [1] * (like.ndim - 1 - dim % like.ndim)).long().expand(shape)


def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.gather(dim, _spread(index, x, dim))


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return x.scatter_add(dim, _spread(index, x, dim), source)


def _embedding_backward(
    grad: Tensor, index: Tensor, size: int, padding: int, by_count: bool
) -> Any:
    if by_count:
        return NotImplemented
    rows = grad.reshape(index.numel(), -1)
    grads = rows.new_zeros(size, rows.shape[1]).index_add(0, index.flatten(), rows)
    return grads * (torch.arange(size) != padding)[:, None] if padding >= 0 else grads


def _as_one_index(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[int, int, Tensor] | None:
    """Returns the first and last axis that are indexed, and the index into those as one axis.

    It is None for a mask, and for axes that are not neighbours.
    """
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    first, last, flat = min(given), max(given), torch.zeros((), dtype=torch.int64)
    if len(given) <= last - first or any(each.dtype == torch.bool for each in given.values()):
        return None
    for dim, index in given.items():
        size = x.shape[dim]
        index = torch.where(index < 0, index + size, index)
        # An index that is out of range stays so.
        flat = torch.where((index < 0) | (index >= size) | (flat < 0), -1, flat * size + index)
    return first, last, flat


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if not (found := _as_one_index(x, indices)):
        return NotImplemented
    first, last, flat = found
    taken = x.flatten(first, last).index_select(first, flat.flatten())
    return taken.view(*x.shape[:first], *flat.shape, *x.shape[last + 1 :])


def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False, *_: Any
) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and not values.ndim:
        mask = mask[(..., *[None] * (x.ndim - mask.ndim))]
        return torch.where(mask, x + values if adds else values, x)
    if not (adds and (found := _as_one_index(x, indices))):
        return NotImplemented
    first, last, flat = found
    before, after = x.shape[:first], x.shape[last + 1 :]
    rows = values.expand(*before, *flat.shape, *after).reshape(*before, flat.numel(), *after)
    return x.flatten(first, last).index_add(first, flat.flatten(), rows).view(x.shape)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    """Covers one index along the axis, as a one-hot code and the gradient of a maximum have."""
    if (
        index.shape != x.narrow(dim, 0, 1).shape
        or getattr(source, "shape", index.shape) != index.shape
    ):
        return NotImplemented
    return torch.where(places_along(x, dim) == index, source, x)


COMPOSITES: dict[str, Callable[..., Any]] = {
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "repeat": _repeat,
    "roll": _roll,
    "tril": lambda x, diagonal=0: x.where(
        x.new_ones(x.shape[-2:]).tril(diagonal).bool(), x.new_zeros(())
    ),
    "triu": lambda x, diagonal=0: x.mT.tril(-diagonal).mT,
    "diag_embed": _diag_embed,
    "diagonal_backward": lambda grad, shape, *where: _placed(
        grad, shape, lambda whole: whole.diagonal(*where)
    ),
    "constant_pad_nd": _pad,
    "select_backward": lambda grad, shape, dim, index: _placed(
        grad, shape, lambda whole: whole.select(dim, index)
    ),
    "slice_backward": lambda grad, shape, dim, *span: _placed(
        grad, shape, lambda whole: whole[(slice(None),) * (dim % len(shape)) + (slice(*span),)]
    ),
    "index_select": _index_select,
    "index_add": _index_add,
    "embedding": lambda table, index, *_: _index_select(table, 0, index).view(*index.shape, -1),
    "embedding_dense_backward": _embedding_backward,
    "index": _index,
    "index_put": _index_put,
    "scatter": _scatter,
}
