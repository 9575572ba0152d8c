"""Sorting, and searching what is sorted. NaN sorts last."""

from __future__ import annotations

from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.comparisons import equal
from npujit.numpy.creation import full, zeros
from npujit.numpy.selection import where
from npujit.numpy.shapes import flattened_unless_given, flip, moveaxis, with_axes
from npujit.numpy.taking import take, take_along_axis
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import is_symbolic
from npujit.tracing.arguments import choice, integers
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import kind_of, operand, promoted
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "argpartition", "argsort", "digitize", "isin", "lexsort", "partition", "searchsorted", "sort",
]  # fmt: skip

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


@implements()
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    """Always stable, which is a right answer for every `kind` and for `stable=False`."""
    choice("argsort", "kind", kind, _KINDS)
    x, axis = flattened_unless_given("argsort", a, axis)
    rows = moveaxis(x, axis, -1)
    if descending:  # reversed before and after, so that ties keep their order
        order = rows.shape[-1] - 1 - flip(bind(ops.argsort, flip(rows, -1)), -1)
    else:
        order = bind(ops.argsort, rows)
    return moveaxis(order, -1, axis)


@implements()
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Tensor:
    choice("sort", "kind", kind, _KINDS)
    x, axis = flattened_unless_given("sort", a, axis)

    def body(x: Tensor) -> Tensor:
        """Descending rows are reversed before and after, so that ties keep their order."""
        rows = moveaxis(flip(x, axis) if descending else x, axis, -1)
        ascending = moveaxis(take_along_axis(rows, argsort(rows), -1), -1, axis)
        return flip(ascending, axis) if descending else ascending

    return named_op("Sort", body, x)


def _checked_rank(op: str, a: Any, kth: Any, axis: int | None) -> tuple[Tensor, int]:
    x, axis = flattened_unless_given(op, a, axis)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in integers(op, "kth", kth)):
        raise ArgumentError(
            f"{op}: kth {kth} is out of bounds for an axis of size {x.shape[axis]}."
        )
    return x, axis


@implements()
def partition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    """Sorts, which partitions at every position."""
    return sort(*_checked_rank("partition", a, kth, axis))


@implements()
def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Tensor:
    return argsort(*_checked_rank("argpartition", a, kth, axis))


@implements()
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    first, *others = keys
    if operand(first).ndim == 0:  # The keys describe one element.
        return argsort(first)[0]
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | ((b != b) & (a == a)) if kind_of(a) in "fc" else a < b


def halvings(length: int) -> int:
    """Returns how many halvings take a length to 0, or more. Symbolic ones share a few counts."""
    if not is_symbolic(length):
        return length.bit_length()
    return next((steps for steps in (12, 24) if length < 2**steps), 48)


@implements()
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    choice("searchsorted", "side", side, ["left", "right"])
    table, values = promoted(operand(a), operand(v))
    if table.ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, not an array of shape {table.shape}.")

    def body(table: Tensor, values: Tensor) -> Tensor:
        """A binary search without branches: the answer is `low` or one of the `span` after it."""
        low, span = zeros(values.shape, INT64), table.size
        for _ in range(halvings(span)):
            step = (span + 1) // 2
            probe = table[low + (step - 1)]  # A step of 0 probes any element, and stays.
            is_past = (
                _sorts_before(probe, values) if side == "left" else ~_sorts_before(values, probe)
            )
            low, span = where(is_past, low + step, low), span // 2
        return low

    return named_op("SearchSorted", body, table if sorter is None else take(table, sorter), values)


@implements()
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """`bins` ascends or descends."""
    bins, side = with_axes("digitize", bins, 1), "left" if right else "right"
    if bins.size < 2:
        return searchsorted(bins, x, side)
    descends = bins[0] > bins[-1]
    places = searchsorted(where(descends, bins[::-1], bins), x, side)
    return where(descends, bins.size - places, places)


@implements()
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Tensor:
    element, table = operand(element), sort(test_elements, None)
    if table.size == 0:
        return full(element.shape, invert)
    is_found = equal(take(table, searchsorted(table, element), mode="clip"), element)
    return ~is_found if invert else is_found
