"""Prepares matrix products for the gemm kernel: packs constant weights, reroutes thin products."""

from __future__ import annotations

import math

import numpy as np

from npujit.lowering import ops
from npujit.lowering.builder import Builder, rewrite
from npujit.lowering.cpus import Cpu
from npujit.lowering.graph.constants import Constant
from npujit.lowering.graph.nodes import Graph, Node
from npujit.lowering.knobs import Knobs
from npujit.runtime.dtypes import NDArray, TensorType

_FEW_ROWS = 3
_WIDE = 256


def dot_products(graph: Graph) -> Graph:
    """Turns into sums along rows those products that would not fill, or not repay, a tile.

    They have one column, or so few rows that packing a transposed operand is most of the work.
    """

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not ops.matmul:
            return None
        a, b = node.args
        *batch, depth, columns = b.shape
        rows, rank = a.type.size // depth // math.prod(batch), len(batch)
        if columns > 1 and (rows > _FEW_ROWS or not is_transposed(b)):
            return None
        shape, swap = (*batch, columns, rows, depth), (*range(rank), rank + 1, rank)
        left = build.reshape(a, (*batch, 1, rows, depth))
        right = build.reshape(build.transpose(b, swap), (*batch, columns, 1, depth))
        products = build(ops.multiply, build.broadcast(left, shape), build.broadcast(right, shape))
        sums = build(ops.reduce_sum, products, axes=(rank + 2,))
        return build.reshape(build.transpose(sums, swap), node.shape)

    return rewrite(graph, rule)


def is_transposed(x: Node) -> bool:
    while x.op in ops.ROUNDINGS:
        x = x.args[0]
    return x.op is ops.transpose and x.attrs["axes"][-2] == len(x.shape) - 1


def turn_left_operands(graph: Graph, knobs: Knobs) -> Graph:
    """A wide product would pack a transposed left operand again for each block of its columns."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not ops.matmul or node.shape[-1] < _WIDE or not is_transposed(node.args[0]):
            return None
        return build(ops.matmul, build(ops.materialise, node.args[0]), node.args[1])

    return rewrite(graph, rule) if knobs.get("turns_left_operands", 1) else graph


def pack_weights(graph: Graph, cpu: Cpu) -> Graph:
    """Stores each constant right operand as the panels that the register tile streams through.

    The product then reads a view of the panels, so the gemm kernel needs no notion of a weight.
    """

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not ops.matmul:
            return None
        a, b = node.args
        weight = b.args[0] if b.op is ops.cast else b  # 16-bit weights stay narrow
        if weight.op is not ops.constant:
            return None
        *batch, depth, columns = weight.shape
        panels = build(
            ops.constant, value=_panels(weight.attrs["value"], cpu.panel_width(b.dtype.itemsize))
        )
        rank = len(batch)
        view = build.transpose(panels, [*range(rank), rank + 1, rank, rank + 2])
        view = build.reshape(view, (*batch, depth, view.shape[-2] * view.shape[-1]))
        return build(
            ops.matmul, a, build.cast(build.slice(view, rank + 1, range(columns)), b.dtype)
        )

    return rewrite(graph, rule)


def _panels(weight: Constant, width: int) -> Constant:
    *batch, depth, columns = weight.type.shape
    count = -(-columns // width)

    def pack(matrix: NDArray) -> NDArray:
        if columns % width:
            matrix = np.pad(matrix, [(0, 0)] * (len(batch) + 1) + [(0, count * width - columns)])
        return matrix.reshape(*batch, depth, count, width).swapaxes(-3, -2)

    type = TensorType((*batch, count, depth, width), weight.type.dtype)
    return Constant.derived(f"panels of {width}", [weight], type, pack)
