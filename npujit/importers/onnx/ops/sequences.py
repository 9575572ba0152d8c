"""The rules for sequences and optionals. Their structure is static, so they are lists and None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import exact_op, ints, number, op
from npujit.importers.onnx.ops.shapes import chunk_lengths, cut
from npujit.importers.values import Leaf, Value, exact
from npujit.runtime.base.dtypes import INT64, NDArray
from npujit.runtime.base.errors import ArgumentError, IndexingError
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.tensor import Tensor


def _place(position: Leaf, length: int, places: int) -> int:
    index: int = number(exact(position))
    if not -length <= index < places:
        raise IndexingError(f"Position {index} is out of bounds for a sequence of {length}.")
    return index + length if index < 0 else index


@op("SequenceEmpty", is_direct=True)
def empty(*, dtype: int | None = None) -> list[Leaf]:
    return []


@op("SequenceConstruct", is_direct=True)
def construct(*items: Leaf) -> list[Leaf]:
    return [*items]


@op("SequenceLength", is_direct=True)
def length(items: list[Leaf]) -> NDArray:
    return np.array(len(items), INT64)


@op("SequenceAt", static=["position"], is_direct=True)
def item_at(items: list[Leaf], position: Leaf) -> Leaf:
    return items[_place(position, len(items), len(items))]


@op("SequenceInsert", static=["position"], is_direct=True)
def insert(items: list[Leaf], item: Leaf, position: Leaf | None = None) -> list[Leaf]:
    place = len(items) if position is None else _place(position, len(items), len(items) + 1)
    return [*items[:place], item, *items[place:]]


@op("SequenceErase", static=["position"], is_direct=True)
def erase(items: list[Leaf], position: Leaf | None = None) -> list[Leaf]:
    place = _place(np.array(-1) if position is None else position, len(items), len(items))
    return [*items[:place], *items[place + 1 :]]


@op("SequenceMap", is_direct=True)
def map_over(
    items: list[Leaf], *others: Value, body: Callable[..., list[Value]], output_count: int
) -> tuple[list[Value], ...]:
    columns = [other if isinstance(other, list) else [other] * len(items) for other in others]
    rows = [body(*operands) for operands in zip(items, *columns, strict=True)]
    return tuple([row[output] for row in rows] for output in range(output_count))


@exact_op("SplitToSequence", static=["split"])
def split(x: Tensor, split: NDArray | None = None, *, axis: int, keepdims: int) -> list[Tensor]:
    axis = normalise_axis("SplitToSequence", axis, x.ndim)
    if split is not None and split.ndim:
        return cut(x, axis, ints(split))
    total = x.shape[axis]
    each = 1 if split is None else number(split)
    parts = cut(x, axis, chunk_lengths(total, each, -(-total // each)))
    return parts if keepdims or split is not None else [xp.squeeze(part, axis) for part in parts]


@exact_op("ConcatFromSequence")
def concat(items: list[Tensor], *, axis: int, new_axis: int) -> Tensor:
    return xp.stack(items, axis) if new_axis else xp.concatenate(items, axis)


@op("Optional", is_direct=True)
def optional(x: Value = None, *, type: Any = None) -> Value:
    return x


@op("OptionalHasElement", is_direct=True)
def has_element(x: Value = None) -> NDArray:
    return np.array(x is not None)


@op("OptionalGetElement", is_direct=True)
def element(x: Value) -> Value:
    if x is None:
        raise ArgumentError("OptionalGetElement got an optional that is empty.")
    return x
