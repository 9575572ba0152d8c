"""Rewrites what has no good instructions: narrow arithmetic, sorting floats, reducing bools.

A graph of primitives comes in, and one goes out that does such work in float32 or in integers.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import UnsupportedError

_LONGEST_ARGSORT = 2**32  # The kernel holds a position in half a word.


def legalise(graph: Graph) -> Graph:
    return rewrite(graph, _legalise)


def _legalise(node: Node, build: Builder) -> Node | None:
    if node.op is ops.argsort:
        if node.shape[-1] > _LONGEST_ARGSORT:
            raise UnsupportedError(
                f"argsort takes rows of up to {_LONGEST_ARGSORT} elements, not {node.shape[-1]}. "
                "Sort the row in parts."
            )
        return build(ops.argsort, _sort_keys(node.args[0], build))
    if node.op.kind is Kind.REDUCTION and node.dtype == dtypes.BOOL:
        return _reduced_as_bytes(node, build)
    is_narrow = any(dtypes.computed_in(arg.dtype) != arg.dtype for arg in node.args)
    if is_narrow and node.computes and node.op is not ops.cast:
        return build.cast(build.like(node, [_widened(arg, build) for arg in node.args]), node.dtype)
    return None


def _reduced_as_bytes(node: Node, build: Builder) -> Node:
    """LLVM would carry a long vector of bools round a loop as that many scalars."""
    op = ops.reduce_max if node.op in (ops.reduce_sum, ops.reduce_max) else ops.reduce_min
    as_bytes = build.cast(node.args[0], dtypes.integer(8, signed=False))
    return build.cast(build(op, as_bytes, **node.attrs), dtypes.BOOL)


def _widened(x: Node, build: Builder) -> Node:
    return build.cast(x, dtypes.computed_in(x.dtype))


def _sort_keys(x: Node, build: Builder) -> Node:
    """Returns integers in the order of `x`, with both zeros equal and NaN last."""
    x = _widened(x, build)
    if not dtypes.is_float(x.dtype):
        return x
    integer = dtypes.integer(8 * x.dtype.itemsize)
    magnitude = build(ops.bitcast, build(ops.absolute, x), dtype=integer)
    is_negative = build(ops.less, x, build.full(x.type, 0))
    key = build(ops.select, is_negative, build(ops.negative, magnitude), magnitude)
    last = build.full(key.type, dtypes.extremes(integer)[1])
    return build(ops.select, build(ops.not_equal, x, x), last, key)
