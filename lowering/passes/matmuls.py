"""Recasts the matrix products whose shapes would suit the gemm kernel badly.

Each of the three passes takes a graph, and returns one with such products written another way.
"""

from __future__ import annotations

import math

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.knobs import Knobs
from npujit.runtime.base import sizes

_FEW_ROWS = 3
_WIDE = 256
_MOST_CONVERTED_ROWS = 256  # with more, a stored copy costs memory and gains little
_SMALL_RESULT = 2**13  # elements; up to here, the result has too few blocks for threads to share
_SHALLOWEST_PART, _PART_PRODUCTS, _MOST_PARTS = 512, 2**19, 16
_RUN_TIME_PARTS = 8


def reroute_thin_products(graph: Graph) -> Graph:
    """Rewrites the products that would not fill a register tile, or not repay its packing."""

    def rule(node: Node, build: Builder) -> Node | None:
        a, b = node.args
        columns = node.shape[-1]
        rows = node.type.size // columns // math.prod(b.shape[:-2])
        has_few_rows, has_few_columns = (sizes.at_most(n, _FEW_ROWS) for n in (rows, columns))
        is_tall = has_few_columns and not has_few_rows
        if is_tall and is_transposed(a) and len(a.shape) == len(b.shape):
            swapped = build(ops.matmul, transposed(b, build), transposed(a, build))
            return transposed(swapped, build)
        # With so few rows, packing a transposed operand would be most of the work.
        if sizes.same(columns, 1) or (has_few_rows and is_transposed(b)):
            return build.reshape(_dot_products(a, b, rows, build), node.shape)
        return None

    return rewrite(graph, rule, ops.matmul)


def _dot_products(a: Node, b: Node, rows: int, build: Builder) -> Node:
    *batch, depth, columns = b.shape
    shape = (*batch, columns, rows, depth)
    left = build.reshape(a, (*batch, 1, rows, depth))
    right = build.reshape(transposed(b, build), (*batch, columns, 1, depth))
    products = build(ops.multiply, build.broadcast(left, shape), build.broadcast(right, shape))
    return transposed(build(ops.reduce_sum, products, axes=(len(batch) + 2,)), build)


def transposed(x: Node, build: Builder) -> Node:
    rank = len(x.shape) - 2
    return build.transpose(x, (*range(rank), rank + 1, rank))


def split_depths(graph: Graph) -> Graph:
    """A deep product with a small result, such as a weight's gradient, is summed in parts."""

    def rule(node: Node, build: Builder) -> Node | None:
        if not sizes.at_most(node.type.size, _SMALL_RESULT):
            return None
        a, b = node.args
        *batch, depth, columns = b.shape
        rows = node.type.size // columns // math.prod(batch)
        rank = len(batch)
        parts = 1 if b.op is ops.constant else _parts(node, depth)
        if parts == 1:
            return None
        # Of a run-time depth some is always left over, so that one program serves them all.
        part = (depth - sizes.is_symbolic(depth)) // parts
        a = build.reshape(a, (*batch, rows, depth))

        def over(depths: range) -> tuple[Node, Node]:
            return build.slice(a, rank + 1, depths), build.slice(b, rank, depths)

        left, right = over(sizes.span(parts * part))
        left = build.reshape(left, (*batch, rows, parts, part))
        left = build.transpose(left, (*range(rank), rank + 1, rank, rank + 2))
        products = build(ops.matmul, left, build.reshape(right, (*batch, parts, part, columns)))
        total = build(ops.reduce_sum, products, axes=(rank,))
        if parts * part != depth:
            total = build(ops.add, total, build(ops.matmul, *over(sizes.span(parts * part, depth))))
        return build.reshape(total, node.shape)

    return rewrite(graph, rule, ops.matmul)


def _parts(product: Node, depth: int) -> int:
    size, columns = sizes.hint(product.type.size), sizes.hint(product.shape[-1])
    if sizes.is_symbolic(depth):
        is_alone = sizes.same(math.prod(product.args[1].shape[:-2]), 1)
        return _RUN_TIME_PARTS if is_alone and depth >= _RUN_TIME_PARTS * _SHALLOWEST_PART else 1
    most = min(_MOST_PARTS, depth // _SHALLOWEST_PART, depth * size // _PART_PRODUCTS)
    if most < 4 or depth < 4 * columns:
        return 1
    return next((count for count in range(most, most // 2, -1) if depth % count == 0), most)


def is_transposed(x: Node) -> bool:
    while x.op in ops.ROUNDINGS:
        x = x.args[0]
    return x.op is ops.transpose and x.attrs["axes"][-2] == len(x.shape) - 1


def store_left_operands(graph: Graph, knobs: Knobs) -> Graph:
    """A wide product would transpose or round its left operand for each block of its columns."""

    def rule(node: Node, build: Builder) -> Node | None:
        a, b = node.args
        rows, columns = sizes.hint(math.prod(node.shape[:-1])), sizes.hint(node.shape[-1])
        is_converted = a.op in ops.ROUNDINGS and rows <= _MOST_CONVERTED_ROWS
        if columns < _WIDE or not (is_converted or is_transposed(a)):
            return None
        return build(ops.matmul, build(ops.materialise, a), b)

    return rewrite(graph, rule, ops.matmul) if knobs.get("turns_left_operands", 1) else graph
