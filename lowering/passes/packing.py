"""Lays right operands out as the panels that the register tile streams through.

The product then reads a view of the panels, so the gemm kernel needs no notion of a weight. A graph
goes in, and the same graph comes out with its constant right operands packed.
"""

from __future__ import annotations

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.memory import aligned_empty


def pack_weights(graph: Graph, cpu: Cpu) -> Graph:
    """Constants are packed once, at compile time."""

    def rule(node: Node, build: Builder) -> Node | None:
        a, b = node.args
        weight = b.args[0] if b.op is ops.cast else b  # 16-bit weights stay narrow
        if weight.op is not ops.constant:
            return None
        panels = _panels(weight.attrs["value"], cpu.panel_width(b.dtype.itemsize))
        view = _as_matrix(build(ops.constant, value=panels), b.shape[-1], build)
        return build(ops.matmul, a, build.cast(view, b.dtype))

    return rewrite(graph, rule, ops.matmul)


def packed(b: Node, cpu: Cpu, build: Builder) -> Node:
    """Packs a right operand that is computed at run time, and read by many products."""
    width, (*batch, depth, columns) = cpu.panel_width(b.dtype.itemsize), b.shape
    if not sizes.divides(width, columns):
        widths = (*[(0, 0)] * (len(batch) + 1), (0, -columns % width))
        b = build(ops.pad, b, build.constant(0, b.dtype), widths=widths)
    panels = _swap_outer(build.reshape(b, (*batch, depth, b.shape[-1] // width, width)), build)
    return _as_matrix(build(ops.materialise, panels), columns, build)


def _as_matrix(panels: Node, columns: int, build: Builder) -> Node:
    *batch, count, depth, width = panels.shape
    view = build.reshape(_swap_outer(panels, build), (*batch, depth, count * width))
    return build.slice(view, len(batch) + 1, sizes.span(columns))


def _swap_outer(x: Node, build: Builder) -> Node:
    rank = len(x.shape) - 3
    return build.transpose(x, (*range(rank), rank + 1, rank, rank + 2))


def _panels(weight: Constant, width: int) -> Constant:
    *batch, depth, columns = weight.type.shape
    whole, rest = divmod(columns, width)
    type = TensorType((*batch, whole + bool(rest), depth, width), weight.type.dtype)

    def pack(matrix: NDArray) -> NDArray:
        panels = aligned_empty(*type)
        in_whole_panels = matrix[..., : whole * width].reshape(*batch, depth, whole, width)
        panels[..., :whole, :, :] = in_whole_panels.swapaxes(-3, -2)
        if rest:
            panels[..., whole, :, :rest] = matrix[..., whole * width :]
            panels[..., whole, :, rest:] = 0
        return panels

    return Constant.derived(f"panels of {width}", [weight], type, pack, is_laid_out=True)
