"""Keeps the work of an update to the elements that it changes.

A graph comes in. In the one that goes out, `where(flag, x.at[i].set(v), x)` chooses between `v` and
`x[i]`, a loop's `where(arange(n) == i, v, x)` is an update, and adding to a slice of a 16-bit array
widens that slice alone.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops.reductions import identity
from npujit.runtime.base import dtypes, sizes

_SHORTEST_AXIS = 16
_MOST_STEPS = 6  # between an update and a read of its result for the next update


def confine_updates(graph: Graph) -> Graph:
    if any(node.op is ops.loop for node in graph.walk()):
        graph = rewrite(graph, _update_one_slice, ops.select)
    if all(node.op not in ops.UPDATES for node in graph.walk()):
        return graph
    return rewrite(rewrite(graph, _combine_narrow, ops.scatter), _choose_inside, ops.select)


def _update_one_slice(node: Node, build: Builder) -> Node | None:
    """If no position equals `i`, the slice that stands in for it gets its own values again."""
    mask, _, x = node.args
    if x.op is not ops.parameter and x.op not in ops.UPDATES:
        return None
    for axis in range(len(x.shape)):
        if position := _only_true_at(mask, axis):
            starts = [build.size(0)] * len(x.shape)
            starts[axis] = build.cast(build.reshape(position, ()), dtypes.INT64)
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            part = build(ops.dynamic_slice, build.like(node, node.args), *starts, sizes=shape)
            return build(ops.dynamic_update_slice, x, part, *starts)
    return None


def _only_true_at(mask: Node, axis: int) -> Node | None:
    """Returns `i`, if the mask is `arange(n) == i` along a long axis."""
    line = _line_along(mask, axis)
    if sizes.hint(mask.shape[axis]) < _SHORTEST_AXIS or line is None or line.op is not ops.equal:
        return None
    for numbers, other in (line.args, line.args[::-1]):
        while numbers.op is ops.reshape:
            numbers = numbers.args[0]
        is_scalar = other.op is ops.broadcast and sizes.same(other.args[0].type.size, 1)
        if is_scalar and numbers.op is ops.iota:
            return other.args[0]
    return None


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


def _line_along(node: Node, axis: int) -> Node | None:
    """Returns the line that `node` repeats, if it varies along that axis alone."""
    shape = tuple(extent if n == axis else 1 for n, extent in enumerate(node.shape))
    source = node.args[0] if node.op is ops.broadcast else node
    if not sizes.same((1,) * (len(shape) - len(source.shape)) + source.shape, shape):
        return None
    while source.op is ops.reshape:
        source = source.args[0]
    return source


def counts_along(index: Node, axis: int) -> bool:
    """Says whether each element of `index` is its own coordinate on that axis."""
    source = _line_along(index, axis)
    if source is None:
        return False
    if source.op is ops.constant:
        return bool(
            source.attrs["value"].value().ravel().tolist() == list(range(index.shape[axis]))
        )
    return source.op is ops.iota
