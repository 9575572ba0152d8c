"""Prepares matrix products for the gemm kernel: packs constant weights, reroutes thin products."""

from __future__ import annotations

import numpy as np

from npujit.lowering import ops
from npujit.lowering.builder import Builder, rewrite
from npujit.lowering.cpus import Cpu
from npujit.lowering.graph.constants import Constant
from npujit.lowering.graph.nodes import Graph, Node
from npujit.runtime.dtypes import NDArray, TensorType


def dot_products(graph: Graph) -> Graph:
    """A product with one column has no tile to fill: it is a sum along each row."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not ops.matmul or node.shape[-1] != 1:
            return None
        a, b = node.args
        row = build.reshape(b, (*b.shape[:-2], 1, b.shape[-2]))
        products = build(ops.multiply, a, build.broadcast(row, a.shape))
        return build.reshape(build(ops.reduce_sum, products, axes=(len(a.shape) - 1,)), node.shape)

    return rewrite(graph, rule)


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
