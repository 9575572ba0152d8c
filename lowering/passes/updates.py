"""Keeps the work of an update to the elements that it changes.

A graph comes in. In the one that goes out, `where(flag, x.at[i].set(v), x)` chooses between `v` and
`x[i]`, and adding to a slice of a 16-bit array widens that slice alone.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops.reductions import identity
from npujit.runtime.base import dtypes, sizes

_MOST_STEPS = 6  # between an update and a read of its result for the next update


def confine_updates(graph: Graph) -> Graph:
    if all(node.op not in ops.UPDATES for node in graph.walk()):
        return graph
    return rewrite(rewrite(graph, _combine_narrow, ops.scatter), _choose_inside, ops.select)


def _combine_narrow(node: Node, build: Builder) -> Node | None:
    """Only where indices may repeat must the sums be held in float32 until all are done."""
    x, update, *indices = node.args
    is_narrow = dtypes.computed_in(x.dtype) != x.dtype
    if not (is_narrow and node.computes):
        return None
    for axis, extent in enumerate(indices[0].shape):
        if not (sizes.same(extent, 1) or any(counts_along(index, axis) for index in indices)):
            return None
    combined = build(getattr(ops, node.attrs["combine"]), build(ops.gather, x, *indices), update)
    return build.like(node, [x, combined, *indices], combine="set")


def _choose_inside(node: Node, build: Builder) -> Node | None:
    flag, if_true, if_false = node.args
    while flag.op in (ops.broadcast, ops.reshape):
        flag = flag.args[0]
    if not sizes.same(flag.type.size, 1):
        return None
    if updates := _updates_between(if_false, if_true):
        result = if_false
    elif updates := _updates_between(if_true, if_false):
        result, flag = if_true, build(ops.invert, flag)
    else:
        return None
    masked: dict[Node, Node] = {}
    for update in updates:
        _, values, *indices = update.args
        values = _reading(masked, values, build, _MOST_STEPS)
        flags = build.broadcast(build.reshape(flag, ()), values.shape)
        values = build(ops.select, flags, values, _without_effect(update, result, build))
        result = masked[update] = build.like(update, [result, values, *indices])
    return result


def _reading(masked: dict[Node, Node], value: Node, build: Builder, steps: int) -> Node:
    """Makes `value` read the masked updates, which equal the plain ones wherever it is used.

    Indices and checks stay as they are, so that the same ones fail.
    """
    if value in masked or not (masked and steps):
        return masked.get(value, value)
    args = list(value.args)
    if value.op.kind in (Kind.ELEMENTWISE, Kind.VIEW):
        args = [_reading(masked, arg, build, steps - 1) for arg in args]
    elif value.op in (ops.gather, ops.dynamic_slice):
        args[0] = _reading(masked, args[0], build, steps - 1)
    return value if args == list(value.args) else build.like(value, args)


def _updates_between(old: Node, new: Node) -> list[Node]:
    """Returns the updates that make `new` of `old`, in order, or none if other ops have a part."""
    updates = []
    while new is not old and new.op in ops.UPDATES:
        updates.append(new)
        new = new.args[0]
    return updates[::-1] if new is old else []


def _without_effect(update: Node, x: Node, build: Builder) -> Node:
    """Builds the values with which `update` leaves `x` as it is."""
    _, values, *indices = update.args
    if update.op is ops.dynamic_update_slice:
        return build(ops.dynamic_slice, x, *indices, sizes=values.shape)
    combine = update.attrs["combine"]
    if combine == "set":
        return build(ops.gather, x, *indices)
    keeps_negative_zero = combine == "add" and dtypes.is_float(x.dtype)
    return build.full(values.type, -0.0 if keeps_negative_zero else identity(combine, x.dtype))


def counts_along(index: Node, axis: int) -> bool:
    """Says whether each element of `index` is its own coordinate on that axis."""
    shape = tuple(extent if n == axis else 1 for n, extent in enumerate(index.shape))
    source = index.args[0] if index.op is ops.broadcast else index
    if not sizes.same(source.shape, shape):
        return False
    while source.op is ops.reshape:
        source = source.args[0]
    if source.op is ops.constant:
        return bool(source.attrs["value"].value().ravel().tolist() == list(range(shape[axis])))
    return source.op is ops.iota
