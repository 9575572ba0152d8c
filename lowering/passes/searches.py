"""Finds a row's extreme and its position in one sweep.

`argmax` is traced as a maximum, and then the least position that equals it. A graph with that form
comes in, and one with `first_max` or `first_min` in its place goes out.
"""

from __future__ import annotations

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import dtypes, sizes

_SEARCHES = {ops.reduce_max: ops.first_max, ops.reduce_min: ops.first_min}


def fuse_searches(graph: Graph) -> Graph:
    if all(node.op is not ops.reduce_min for node in graph.walk()):
        return graph
    return rewrite(graph, _as_search, ops.reduce_min)


def _as_search(node: Node, build: Builder) -> Node | None:
    (candidates,), last = node.args, len(node.args[0].shape) - 1
    if candidates.op is not ops.select or node.dtype != dtypes.INT32:
        return None
    is_extreme, positions, elsewhere = candidates.args
    if node.attrs["axes"] != (last,) or not _are_positions(positions, elsewhere):
        return None
    nan_test = None
    if is_extreme.op is ops.bitwise_or:
        is_extreme, nan_test = is_extreme.args
    if is_extreme.op is not ops.equal:
        return None
    x, spread = is_extreme.args
    counts_nan = nan_test is not None and (nan_test.op, nan_test.args) == (ops.not_equal, (x, x))
    if x.dtype == dtypes.BOOL or not (counts_nan if nan_test else dtypes.is_integer(x.dtype)):
        return None
    column = spread.args[0] if spread.op is ops.broadcast else spread
    if column.op is not ops.reshape or not sizes.same(column.shape, (*node.shape, 1)):
        return None
    (extreme,) = column.args
    if extreme.op not in _SEARCHES or extreme.args != (x,) or extreme.attrs != node.attrs:
        return None
    return build(_SEARCHES[extreme.op], x, axes=(last,))


def _are_positions(positions: Node, elsewhere: Node) -> bool:
    """Says whether the first counts along the last axis, and the second is that axis's length."""
    length = positions.shape[-1]
    while positions.op in (ops.broadcast, ops.reshape) or _casts_to_int32(positions):
        positions = positions.args[0]
        if not sizes.same(positions.shape[-1:], (length,)):
            return False
    while elsewhere.op is ops.broadcast or _casts_to_int32(elsewhere):
        elsewhere = elsewhere.args[0]
    if positions.op is not ops.iota or elsewhere.shape != ():
        return False
    if elsewhere.op is ops.constant:
        return sizes.same(elsewhere.attrs["value"].value().item(), length)
    return elsewhere.op is ops.size and sizes.same(elsewhere.attrs["value"], length)


def _casts_to_int32(node: Node) -> bool:
    return node.op is ops.cast and node.dtype == dtypes.INT32
