"""Provides JAX's collectives, over the axes that `shard_map`, `pmap` and `vmap` have named."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from npujit import tree
from npujit.lowering.ir import collectives
from npujit.lowering.ir.graph import Op
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, INT32
from npujit.runtime.base.errors import ArgumentError, ShapeError, UnsupportedError
from npujit.tracing import promotion
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Tensor
from npujit.transforms.named_axes import Binder, binder_of
from npujit.transforms.primitives import cast, move_axis, reshape

__all__ = [
    "all_gather",
    "all_to_all",
    "axis_index",
    "axis_size",
    "pcast",
    "pmax",
    "pmean",
    "pmin",
    "ppermute",
    "pshuffle",
    "psum",
    "psum_scatter",
    "pswapaxes",
    "pvary",
]

AxisName: TypeAlias = str | Sequence[str]
IndexGroups: TypeAlias = Sequence[Sequence[int]] | None


class _Group(NamedTuple):
    """These are the ranks that meet in one collective."""

    binder: Binder
    axes: Sequence[str]
    size: int
    subgroups: tuple[tuple[int, ...], ...] = ()

    def apply(self, op: Op, x: Tensor, **attrs: Any) -> Tensor:
        if self.subgroups:
            attrs["subgroups"] = self.subgroups
        return self.binder.apply(op, x, self.axes, size=self.size, **attrs)


def _names(axis_name: Any) -> list[str]:
    return [*axis_name] if isinstance(axis_name, tuple | list) else [axis_name]


def _rank_lists(op: str, argument: str, lists: Any) -> tuple[tuple[int, ...], ...]:
    try:
        return tuple(tuple(map(operator.index, each)) for each in lists)
    except TypeError:
        raise ArgumentError(
            f"{op}: {argument} holds sequences of ranks, as Python integers, not {lists!r}."
        ) from None


def _groups(op: str, axis_name: AxisName, index_groups: IndexGroups = None) -> list[_Group]:
    """Returns a group for each transform that has bound some of the names."""
    names = _names(axis_name)
    if len(set(names)) < len(names):
        raise ArgumentError(f"{op}: axis_name={axis_name} repeats a name.")
    bound: dict[Binder, list[str]] = {}
    for name in names:
        bound.setdefault(binder_of(name, op), []).append(name)
    groups = [_Group(binder, axes, binder.layout.size_of(axes)) for binder, axes in bound.items()]
    if index_groups is None:
        return groups
    if len(groups) != 1 or not groups[0].binder.layout.devices:
        raise UnsupportedError(f"{op}: axis_index_groups needs the axes of a shard_map or a pmap.")
    subgroups, count = _rank_lists(op, "axis_index_groups", index_groups), groups[0].size
    if sorted(itertools.chain(*subgroups)) != [*range(count)] or len({*map(len, subgroups)}) > 1:
        raise ArgumentError(
            f"{op}: axis_index_groups={index_groups} must have each of the {count} ranks once, in "
            "groups of one size."
        )
    return [groups[0]._replace(size=len(subgroups[0]), subgroups=subgroups)]


def _one_group(op: str, axis_name: AxisName, index_groups: IndexGroups = None) -> _Group:
    groups = _groups(op, axis_name, index_groups)
    if len(groups) != 1:
        raise UnsupportedError(
            f"{op}: axis_name={axis_name} must name axes of one mesh, or the axis of one vmap. "
            "Apply it to each in turn."
        )
    return groups[0]


def _size(groups: Sequence[_Group]) -> int:
    return math.prod(group.size for group in groups)


def _map(function: Callable[[Tensor], Tensor], values: Any) -> Any:
    return tree.map(lambda leaf: function(tensor(promotion.operand(leaf))), values)


def axis_size(axis_name: AxisName) -> int:
    """Returns the number of ranks along one axis or several."""
    return _size(_groups("axis_size", axis_name))


def axis_index(axis_name: AxisName) -> Tensor:
    """Returns this rank's position along one axis or several, as an int32."""
    if not (names := _names(axis_name)):
        raise ArgumentError("axis_index: axis_name has no name. Give at least one.")
    first, *others = names
    index = binder_of(first, "axis_index").indices[first].copy()
    for name in others:
        index = index * axis_size(name) + axis_index(name)
    return index


def _reduce(combine: str, values: Any, groups: Sequence[_Group]) -> Any:
    def reduced(leaf: Any) -> Any:
        if isinstance(leaf, int | float | complex):  # All ranks have the same Python number.
            return leaf * _size(groups) if combine == "sum" else leaf
        x = tensor(promotion.operand(leaf))
        is_bool = x.dtype == BOOL
        x = cast(x, INT32) if is_bool else x
        for group in groups:
            x = group.apply(collectives.all_reduce, x, combine=combine)
            if not group.binder.has_types and not group.subgroups and dtypes.is_inexact(x.dtype):
                x = group.apply(collectives.vary, x)
        return cast(x, BOOL) if is_bool and combine != "sum" else x

    return tree.map(reduced, values)


def psum(x: Any, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Any:
    """Sums over the ranks as HCCL does: in the dtype of `x`, with a rounding after every step."""
    return _reduce("sum", x, _groups("psum", axis_name, axis_index_groups))


def pmean(x: Any, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Any:
    """Sums and then divides, since HCCL has no mean. It overflows where the sum does."""
    groups = _groups("pmean", axis_name, axis_index_groups)
    return tree.map(lambda total: total / _size(groups), _reduce("sum", x, groups))


def pmax(x: Any, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Any:
    return _reduce("max", x, _groups("pmax", axis_name, axis_index_groups))


def pmin(x: Any, axis_name: AxisName, *, axis_index_groups: IndexGroups = None) -> Any:
    return _reduce("min", x, _groups("pmin", axis_name, axis_index_groups))


def pvary(x: Any, axis_name: AxisName) -> Any:
    """Makes `x` each rank's own, so that a gradient with respect to it is not summed over them."""
    for group in _groups("pvary", axis_name):
        if group.binder.has_types:
            x = _map(functools.partial(group.apply, collectives.vary), x)
    return x


def pcast(x: Any, axis_name: AxisName, *, to: str) -> Any:
    """This is `pvary` under its newer name."""
    if to != "varying":
        raise UnsupportedError(f"pcast takes only to='varying', not {to!r}.")
    return pvary(x, axis_name)


def _merged(x: Tensor, axis: int) -> Tensor:
    """Makes one axis of `axis` and the next."""
    return reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _ranks_first(op: str, argument: str, x: Tensor, axis: int, size: int, tiled: bool) -> Tensor:
    """Returns `x` with a first axis that has each rank's piece of `axis`."""
    axis = normalise_axis(f"{op}'s {argument}", axis, x.ndim)
    length = x.shape[axis]
    if length % size if tiled else length != size:
        wanted = f"a multiple of {size}" if tiled else f"{size}, unless tiled=True"
        raise ShapeError(
            f"{op}: {argument}={axis} of {x.type} has length {length}, and with {size} ranks it "
            f"must be {wanted}."
        )
    if tiled:
        x = reshape(x, (*x.shape[:axis], size, length // size, *x.shape[axis + 1 :]))
    return move_axis(x, axis, 0)


def _placed(op: str, argument: str, stacked: Tensor, axis: int, tiled: bool) -> Tensor:
    """Moves the first axis, which has the ranks, to `axis`."""
    axis = normalise_axis(f"{op}'s {argument}", axis, stacked.ndim - tiled)
    moved = move_axis(stacked, 0, axis)
    return _merged(moved, axis) if tiled else moved


def all_gather(
    x: Any,
    axis_name: AxisName,
    *,
    axis_index_groups: IndexGroups = None,
    axis: int = 0,
    tiled: bool = False,
) -> Any:
    """Gives every rank the values of all, stacked along `axis` or, if `tiled`, concatenated."""
    group = _one_group("all_gather", axis_name, axis_index_groups)

    def gathered(x: Tensor) -> Tensor:
        stacked = group.apply(collectives.all_gather, x)
        return _placed("all_gather", "axis", stacked, axis, tiled)

    return _map(gathered, x)


def psum_scatter(
    x: Any,
    axis_name: AxisName,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> Any:
    """Sums as `psum` does, and gives each rank its piece of `scatter_dimension`."""
    group = _one_group("psum_scatter", axis_name, axis_index_groups)

    def scattered(x: Tensor) -> Tensor:
        pieces = _ranks_first(
            "psum_scatter", "scatter_dimension", x, scatter_dimension, group.size, tiled
        )
        pieces = cast(pieces, INT32) if x.dtype == BOOL else pieces
        return group.apply(collectives.reduce_scatter, pieces, combine="sum")

    return _map(scattered, x)


def all_to_all(
    x: Any,
    axis_name: AxisName,
    split_axis: int,
    concat_axis: int,
    *,
    axis_index_groups: IndexGroups = None,
    tiled: bool = False,
) -> Any:
    """Sends each rank its piece of `split_axis`, and lays what arrives along `concat_axis`."""
    group = _one_group("all_to_all", axis_name, axis_index_groups)

    def exchanged(x: Tensor) -> Tensor:
        pieces = _ranks_first("all_to_all", "split_axis", x, split_axis, group.size, tiled)
        received = group.apply(collectives.all_to_all, pieces)
        return _placed("all_to_all", "concat_axis", received, concat_axis, tiled)

    return _map(exchanged, x)


def pswapaxes(
    x: Any, axis_name: AxisName, axis: int, *, axis_index_groups: IndexGroups = None
) -> Any:
    """Swaps the axis of the ranks with `axis`, which has the same length."""
    return all_to_all(x, axis_name, axis, axis, axis_index_groups=axis_index_groups)


def ppermute(x: Any, axis_name: AxisName, perm: Sequence[tuple[int, int]]) -> Any:
    """Sends `x` along pairs of (source, target). A rank that is no target gets zeros."""
    group = _one_group("ppermute", axis_name)
    # As in JAX, its ranks count in the mesh's order of the axes, whatever their order here.
    group, size = (
        group._replace(axes=group.binder.layout.in_order(frozenset(group.axes))),
        group.size,
    )
    pairs = _rank_lists("ppermute", "perm", perm)
    if any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"ppermute: perm lists (source, target), not {[*pairs]}.")
    if not all(-size <= rank < size for pair in pairs for rank in pair):
        raise ArgumentError(f"ppermute: perm={[*pairs]} must have ranks from 0 to {size - 1}.")
    pairs = tuple((source % size, target % size) for source, target in pairs)
    for side, ranks in zip(("source", "target"), zip(*pairs, strict=True), strict=False):
        if repeated := [rank for rank in ranks if ranks.count(rank) > 1]:
            raise ArgumentError(
                f"ppermute: perm={[*pairs]} repeats the {side} {repeated[0]}. Sources and targets "
                "must be unique."
            )
    return _map(lambda leaf: group.apply(collectives.permute, leaf, pairs=pairs), x)


def pshuffle(x: Any, axis_name: AxisName, perm: Sequence[int]) -> Any:
    """Gives rank `i` the value of rank `perm[i]`."""
    return ppermute(x, axis_name, [(source, target) for target, source in enumerate(perm)])
