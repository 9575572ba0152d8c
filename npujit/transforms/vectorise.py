"""Implements vmap. A function for one example comes in, and one for a batch goes out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import tree
from npujit.lowering.ir.meshes import Layout
from npujit.runtime.base.dtypes import EXTENSIONS, INT32, TensorType
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, ShapeError
from npujit.tracing import promotion
from npujit.tracing.arguments import normalise_axis, normalise_shape
from npujit.tracing.bind import borrowed, tensor
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Signature, Tensor
from npujit.transforms import named_axes
from npujit.transforms.batching import replay_batched
from npujit.transforms.functions import (
    at_users_line,
    flatten,
    is_none,
    name_of,
    require_callable,
    trace_tree,
    with_weakness,
)
from npujit.transforms.primitives import cast, move_axis, positions
from npujit.transforms.rules import Mapped
from npujit.transforms.side_effects import SideEffects, emit, emit_rows
from npujit.transforms.staging import staged


@at_users_line()
def for_each_leaf(name: str, axes: Any, values: Any, of_what: str) -> list[Any]:
    """`axes` is a prefix of the tree `values`: each of its entries holds for a whole subtree."""
    entries, structure = tree.flatten(axes, is_none)
    try:
        subtrees = structure.flatten_up_to(values)
    except ArgumentError:
        raise ArgumentError(
            f"{name}={axes} does not fit {of_what}, {tree.structure(values)}. Give one entry for "
            "all, or the same nesting with an entry for each part."
        ) from None
    return [axis for axis, part in zip(entries, subtrees, strict=True) for _ in tree.leaves(part)]


def batch_size(
    transform: str, arrays: Sequence[Tensor], axes: Sequence[int], axis_size: int | None
) -> int:
    found = [x.shape[axis] for x, axis in zip(arrays, axes, strict=True)]
    found += [] if axis_size is None else [axis_size]
    if not found:
        raise ArgumentError(
            f"{transform} needs an array to map over, or axis_size. All in_axes are None."
        )
    if any(size != found[0] for size in found):
        parts = [f"axis {axis} of {x.type}" for x, axis in zip(arrays, axes, strict=True)]
        parts += [] if axis_size is None else [f"axis_size={axis_size}"]
        raise ShapeError(
            f"{transform} needs mapped axes of one length, and got "
            f"{', '.join(dict.fromkeys(parts))}. "
            "Give in_axes None for an argument that all examples share."
        )
    return found[0]


def in_axis(transform: str, x: Tensor, axis: int) -> int:
    if not x.shape:
        raise ShapeError(
            f"{transform} cannot map over the scalar {x.type}. Give in_axes None for it."
        )
    return normalise_axis(f"{transform}'s in_axes", axis, x.ndim)


def _placed(result: Mapped, axis: int | None) -> Tensor:
    if axis is not None:
        axis = normalise_axis("vmap's out_axes", axis, len(result.shape) + 1)
        return move_axis(result.spread(), 0, axis)
    if result.is_batched:
        raise ArgumentError(
            "vmap: out_axes is None for a result that differs between examples. Give it an axis."
        )
    return result.value


def _emit_batched(side: SideEffects, operands: Sequence[Mapped]) -> None:
    """As in JAX, a callback runs for each example, or once if they all give it the same values."""
    values = iter(operands)
    for run, count in side.callbacks:
        own = [*itertools.islice(values, count)]
        if batched := [x.value for x in own if x.is_batched]:
            emit_rows(
                run, tensor(promotion.operand(batched[0].shape[0])), [x.spread() for x in own]
            )
        else:
            emit(run, [x.value for x in own])


def _unbatched(result: Mapped, is_same_for_all: bool) -> Mapped:
    """The result of a `psum` needs no axis."""
    if result.is_batched and is_same_for_all and result.size:
        return Mapped(result.value[0], False, result.size)
    return result


def _shared(leaf: Any) -> Any:
    """A NumPy array that is not mapped is still traced, so that mapped values can index it."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    is_numeric = leaf.dtype.kind in "biufc" or leaf.dtype.name in EXTENSIONS
    return borrowed(promotion.operand(leaf)) if is_numeric else leaf


@at_users_line()
def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: str | None = None,
    *,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """Maps `fun` over an axis of its arguments. Keyword arguments are mapped over axis 0.

    Collectives such as `lax.psum` reach across the examples by the `axis_name`.
    """
    require_callable("vmap", fun)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    if axis_size is not None:
        (axis_size,) = normalise_shape("vmap's axis_size", [axis_size])
    for axis in tree.leaves((in_axes, out_axes)):
        if not isinstance(axis, int | np.integer):
            raise ArgumentTypeError(f"vmap's in_axes and out_axes hold ints or None, not {axis!r}.")

    def run(leaves: list[Any], axes: list[int | None], structure: tree.TreeDef, mapped: Any) -> Any:
        arrays = originals = flatten(mapped, "Mapped arguments").leaves
        mapped_axes = [axis for axis in axes if axis is not None]
        numbers = [in_axis("vmap", x, axis) for x, axis in zip(arrays, mapped_axes, strict=True)]
        size = batch_size("vmap", arrays, numbers, axis_size)
        arrays = [move_axis(x, axis, 0) for x, axis in zip(arrays, numbers, strict=True)]

        if axis_name is not None:
            arrays.append(cast(positions((size,), 0), INT32))

        def one(*example: Tensor) -> Any:
            given, pairs = iter(example), zip(leaves, axes, strict=True)
            args, kwargs = structure.unflatten(
                _shared(leaf) if axis is None else next(given) for leaf, axis in pairs
            )
            if axis_name is None:
                return fun(*args, **kwargs)
            layout = Layout((axis_name,), (int(size),))
            with named_axes.binding(named_axes.Binder(layout, {axis_name: example[-1]})):
                return fun(*args, **kwargs)

        signatures = [Signature(TensorType(x.shape[1:], x.dtype)) for x in arrays]
        traced = trace_tree(one, signatures, tree.structure(arrays), name_of(fun), like=arrays)
        inputs = [Mapped(x, True, size) for x in arrays]
        inputs += [Mapped(x, False, size) for x in traced.captured]
        results = replay_batched(traced.graph, inputs, size)
        if axis_name is not None:
            alike = named_axes.is_same_for_all(traced.graph, axis_name, len(arrays))
            results = [*map(_unbatched, results, alike)]
        outline = traced.structure.unflatten(range(len(results)))
        places = for_each_leaf("vmap: out_axes", out_axes, outline, "the result")
        placed = [x.__copy__() for x in map(_placed, results, places)]
        if side := traced.side_effects:
            closed_over = [Mapped(x, False, size) for x in side.traced.captured]
            values = replay_batched(side.traced.graph, inputs[: len(arrays)] + closed_over, size)
            _emit_batched(side, values[len(side.assigned) :])
            pairs = zip(side.assigned, values, strict=False)
            side.write_back(originals, [_placed(x, numbers[each.position]) for each, x in pairs])
        if in_force().is_jax:  # Under NumPy's semantics only a scalar can be weak.
            placed = with_weakness(placed, traced.signatures)
        return traced.structure.unflatten(placed)

    @functools.wraps(fun, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        axes = for_each_leaf("vmap: in_axes", in_axes, args, "the arguments")
        axes += [0] * (len(leaves) - len(axes))
        mapped = [leaf for leaf, axis in zip(leaves, axes, strict=True) if axis is not None]
        return staged("vmap", functools.partial(run, leaves, axes, structure), mapped)

    return wrapped
