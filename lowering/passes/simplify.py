"""Local clean-ups. A graph comes in, and a smaller one with the same results goes out.

The rules are in the tables at the end. None of them moves or drops a rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite_exhaustively
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.ir.ops.reductions import COMBINER, identity
from npujit.lowering.ir.ops.views import broadcast_shape
from npujit.lowering.passes.fold import fold
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import DType

_Rule = Callable[[Node, Builder], Node | None]


def simplify(graph: Graph) -> Graph:
    return rewrite_exhaustively(graph, _simplify)


def _simplify(node: Node, build: Builder) -> Node | None:
    if node.op is ops.iota:
        return _drop_empty(node, build)
    if node.op.kind in (Kind.SOURCE, Kind.CONTROL):
        return None
    by_op, by_kind = _BY_OP.get(node.op), _BY_KIND.get(node.op.kind)
    for rule in (_drop_empty, by_op, by_kind, _widen_after_view, _fold_unless_weight):
        if rule and (replacement := rule(node, build)):
            return replacement
    return None


def repeated_value(node: Node) -> float | None:
    """Returns the number that fills `node`, if that is known."""
    source = node.args[0] if node.op is ops.broadcast else node
    if source.op is not ops.constant or source.type.size != 1:
        return None
    value: float = source.attrs["value"].value().item()
    return value


def _drop_empty(node: Node, build: Builder) -> Node | None:
    """After this rule no kernel meets an axis of length zero."""
    if node.type.size == 0:
        if sizes.is_symbolic(*node.shape):
            return build(ops.uninitialised, type=node.type)
        return build.constant(np.empty(*node.type))
    if all(arg.type.size for arg in node.args):
        return None
    if node.op.kind is Kind.REDUCTION:
        return build.full(node.type, identity(COMBINER[node.op].name, node.dtype))
    if node.op.kind is Kind.CONTRACTION:
        return build.full(node.type, 0)
    if node.op is ops.concatenate:
        return build.like(node, [arg for arg in node.args if arg.type.size])
    if node.op is ops.pad:
        return build.broadcast(node.args[1], node.shape)
    return node.args[0]  # an update of nothing


def _compute_before_broadcast(node: Node, build: Builder) -> Node | None:
    if any(arg.op is not ops.broadcast for arg in node.args):
        return None
    shape = broadcast_shape(*(arg.args[0].shape for arg in node.args))
    if sizes.same(shape, node.shape):
        return None
    small = build.like(node, [build.broadcast(arg.args[0], shape) for arg in node.args])
    return build.broadcast(small, node.shape)


def _drop_trivial_view(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if node.op in (ops.reshape, ops.broadcast) and sizes.same(node.shape, x.shape):
        return x
    if x.op is ops.broadcast and sizes.same(x.args[0].type.size, 1) and x.args[0].shape != ():
        return build.broadcast(build.reshape(x.args[0], ()), node.shape)
    if x.op is ops.broadcast and x.args[0].shape == ():
        return build.broadcast(x.args[0], node.shape)
    return None


def _drop_trivial_reduction(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if not sizes.same(x.type.size, node.type.size):
        return None
    if node.op in ops.SEARCHES:
        return build.full(node.type, 0)
    same = build.reshape(x, node.shape)
    # NumPy's sums start from +0.0, which a lone -0.0 does not survive.
    return build(ops.add, same, build.full(node.type, 0)) if node.op is ops.reduce_sum else same


def _skip_reordering(node: Node, build: Builder) -> Node | None:
    """The extreme of all elements is found fastest in the order in which they lie."""
    (x,) = node.args
    if node.shape or x.op not in (ops.reshape, ops.transpose):
        return None
    return build.like(node, x.args, axes=tuple(range(len(x.args[0].shape))))


def _merge_with_same_op(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    return build.like(node, x.args) if x.op is node.op else None


def _merge_transposes(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if x.op is not ops.transpose:
        return None
    return build.transpose(x.args[0], [x.attrs["axes"][axis] for axis in node.attrs["axes"]])


def _drop_whole_slice(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    return x if sizes.same(node.attrs["ranges"], tuple(map(sizes.span, x.shape))) else None


def _drop_empty_padding(node: Node, build: Builder) -> Node | None:
    return node.args[0] if sizes.same(node.shape, node.args[0].shape) else None


def is_widening(source: DType, target: DType) -> bool:
    """Says whether `target` is a wider dtype of the same kind, so that a cast loses nothing."""
    if dtypes.is_small(source) and target == dtypes.FLOAT16:  # E8M0 has a larger range.
        return False
    return (
        dtypes.info(source).kind == dtypes.info(target).kind and source.itemsize < target.itemsize
    )


def _merge_casts(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    if x.dtype == node.dtype:
        return x
    if x.op is ops.cast and is_widening(x.args[0].dtype, x.dtype) and x.args[0].dtype == node.dtype:
        return x.args[0]
    return None


def _widens_narrow_float(node: Node) -> bool:
    is_cast = node.op is ops.cast and node.dtype == dtypes.FLOAT32 != node.args[0].dtype
    return is_cast and dtypes.computed_in(node.args[0].dtype) == dtypes.FLOAT32


def _widen_after_view(node: Node, build: Builder) -> Node | None:
    """Brings the cast next to its user, where it may cancel, and lets a narrow weight fold."""
    is_view = node.op.kind is Kind.VIEW and node.op is not ops.broadcast
    if not is_view or not _widens_narrow_float(node.args[0]):
        return None
    return build.cast(build.like(node, node.args[0].args), node.dtype)


def _fold_unless_weight(node: Node, build: Builder) -> Node | None:
    """A matrix of narrow floats stays narrow in memory, and is widened as it is read."""
    is_matrix = sum(sizes.hint(extent) > 1 for extent in node.shape) > 1
    return None if is_matrix and _widens_narrow_float(node) else fold(node, build)


def _expand_small_power(node: Node, build: Builder) -> Node | None:
    """NumPy has the same shortcuts, except for powers 3 and 4, which are within 2 ulp."""
    x, exponent = node.args[0], repeated_value(node.args[1])
    match exponent:
        case 0:
            return build.full(node.type, 1)
        case 1:
            return x
        case 2:
            return build(ops.square, x)
        case 3:
            return build(ops.multiply, build(ops.square, x), x)
        case 4:
            return build(ops.square, build(ops.square, x))
        case 0.5:
            return build(ops.sqrt, x)
        case -1 if dtypes.is_float(x.dtype):
            return build(ops.divide, build.full(node.type, 1), x)
    return None


def _multiply_by_exact_reciprocal(node: Node, build: Builder) -> Node | None:
    divisor = repeated_value(node.args[1])
    if (
        divisor is None
        or abs(np.frexp(divisor)[0]) != 0.5
        or not 2.0**-100 < abs(divisor) < 2.0**100
    ):
        return None
    return build(ops.multiply, node.args[0], build.full(node.type, 1 / divisor))


def _share_right_operand(node: Node, build: Builder) -> Node | None:
    """A matrix that every batch entry is multiplied by makes one tall product."""
    a, b = node.args
    if len(b.shape) == 2 or b.op is not ops.broadcast:
        return None
    if not sizes.same(math.prod(b.args[0].shape[:-2]), 1):
        return None
    source = build.reshape(b.args[0], b.args[0].shape[-2:])
    return build(ops.matmul, a, build.broadcast(source, b.shape[-2:]))


_BY_KIND: dict[Kind, _Rule] = {
    Kind.ELEMENTWISE: _compute_before_broadcast,
    Kind.VIEW: _drop_trivial_view,
    Kind.REDUCTION: _drop_trivial_reduction,
}
_BY_OP: dict[Op, _Rule] = {
    ops.stop_gradient: lambda node, build: node.args[0],
    ops.reshape: _merge_with_same_op,
    ops.broadcast: _merge_with_same_op,
    ops.transpose: _merge_transposes,
    ops.strided_slice: _drop_whole_slice,
    ops.concatenate: lambda node, build: node.args[0] if len(node.args) == 1 else None,
    ops.pad: _drop_empty_padding,
    ops.reduce_max: _skip_reordering,
    ops.reduce_min: _skip_reordering,
    ops.cast: _merge_casts,
    ops.power: _expand_small_power,
    ops.divide: _multiply_by_exact_reciprocal,
    ops.matmul: _share_right_operand,
}
