"""Running results. Arrays come in, and what a function makes of each prefix or row goes out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.numpy.cumulative import running
from npujit.numpy.shapes import sliced
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import is_symbolic
from npujit.tracing import promotion
from npujit.tracing.arguments import (
    integer,
    normalise_axis,
)
from npujit.tracing.tensor import Tensor
from npujit.transforms.functions import flatten
from npujit.transforms.loops import scan
from npujit.transforms.vectorise import vmap

__all__ = [
    "associative_scan", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "map",
]  # fmt: skip


def map(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Stacks `f(x)` for each row of `xs`, one after another. It takes less memory than vmap.

    With a `batch_size`, that many rows are mapped at once.
    """
    if batch_size is not None:
        return _map_in_batches(f, xs, integer("map", "batch_size", batch_size))

    @functools.wraps(f, updated=())
    def body(_: None, x: Any) -> tuple[None, Any]:
        return None, f(x)

    return scan(body, None, xs)[1]


def associative_scan(
    fn: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Returns the running results of an associative `fn`, which gets slices along `axis`."""
    leaves, _, structure = flatten(elems, "The elements of associative_scan")
    axes = [normalise_axis("associative_scan", axis, x.ndim) for x in leaves]
    lengths = [x.shape[axis] for x in leaves]
    if any(length != lengths[0] for length in lengths):
        raise ShapeError(f"associative_scan needs one length along axis {axis}, not {lengths}.")

    def rows(arrays: list[Tensor], *bounds: int | None) -> list[Tensor]:
        return [sliced(x, n, *bounds) for x, n in zip(arrays, axes, strict=True)]

    def combined(*operands: list[Tensor]) -> list[Tensor]:
        return structure.flatten_up_to(fn(*(structure.unflatten(each) for each in operands)))

    def one_by_one(arrays: list[Tensor]) -> list[Tensor]:
        def step(total: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            total = combined(total, [xp.expand_dims(x, axis) for x in row])
            return total, [xp.squeeze(x, axis) for x in total]

        first, rest = rows(arrays, 0, 1), [xp.moveaxis(x, axis, 0) for x in rows(arrays, 1)]
        pairs = zip(first, scan(step, first, rest)[1], strict=True)
        return [xp.concatenate([x, xp.moveaxis(totals, 0, axis)], axis) for x, totals in pairs]

    def prefixes(arrays: list[Tensor], length: int) -> list[Tensor]:
        """The running results of neighbouring pairs are the odd ones. One step gives the rest."""
        if length < 2:
            return arrays
        if is_symbolic(length):  # The depth of the recursion would depend on it.
            return one_by_one(arrays)
        odd = prefixes(combined(rows(arrays, 0, -1, 2), rows(arrays, 1, None, 2)), length // 2)
        even = combined(rows(odd, 0, (length - 1) // 2), rows(arrays, 2, None, 2))
        places = np.argsort(np.r_[0, 1:length:2, 2:length:2])
        parts = zip(rows(arrays, 0, 1), odd, even, strict=True)
        return [xp.concatenate(each, axis).take(places, axis) for each in parts]

    order = None, None, -1 if reverse else 1
    results = prefixes(rows(leaves, *order), max(lengths, default=0))
    return structure.unflatten(rows(results, *order))


def _map_in_batches(f: Callable[[Any], Any], xs: Any, size: int) -> Any:
    length = tree.leaves(xs)[0].shape[0]
    count = length // size if size else 0
    if count == 0:
        return vmap(f)(xs)
    whole = count * size
    batches = tree.map(lambda x: x[:whole].reshape(count, size, *x.shape[1:]), xs)
    results = tree.map(lambda y: y.reshape(whole, *y.shape[2:]), map(vmap(f), batches))
    if whole == length:
        return results
    rest = vmap(f)(tree.map(lambda x: x[whole:], xs))
    return tree.map(lambda *parts: xp.concatenate(parts), results, rest)


def _cumulative(combine: str, operand: Any, axis: int, reverse: bool) -> Tensor:
    x = promotion.operand(operand)
    axis = normalise_axis(f"The running {combine}", axis, x.ndim)
    if not reverse:
        return running(combine, x, axis)
    return xp.flip(running(combine, xp.flip(x, axis), axis), axis)


def cumsum(operand: Any, axis: int = 0, reverse: bool = False) -> Tensor:
    return _cumulative("add", operand, axis, reverse)


def cumprod(operand: Any, axis: int = 0, reverse: bool = False) -> Tensor:
    return _cumulative("multiply", operand, axis, reverse)


def cummax(operand: Any, axis: int = 0, reverse: bool = False) -> Tensor:
    return _cumulative("maximum", operand, axis, reverse)


def cummin(operand: Any, axis: int = 0, reverse: bool = False) -> Tensor:
    return _cumulative("minimum", operand, axis, reverse)


def cumlogsumexp(operand: Any, axis: int = 0, reverse: bool = False) -> Tensor:
    totals: Tensor = associative_scan(xp.logaddexp, operand, reverse, axis)
    return totals
