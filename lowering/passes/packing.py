"""Lays right operands out as the panels that the register tile streams through.

The product then reads a view of the panels, so the gemm kernel needs no notion of a weight. A graph
goes in, and the same graph comes out with its constant right operands packed.
"""

from __future__ import annotations

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.lowering.ir.ops import narrow
from npujit.lowering.passes.quantised.weights import NarrowWeight, Rows
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import INT32, DType, NDArray, TensorType
from npujit.runtime.memory import aligned_empty

_BYTE = dtypes.integer(8, signed=False)


def pack_weights(graph: Graph, cpu: Cpu) -> Graph:
    """Constants are packed once, at compile time."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op not in (ops.matmul, narrow.dot_matmul):
            return None
        a, b = node.args
        width = cpu.panel_width(b.dtype.itemsize)
        if isinstance(value := b.attrs.get("value"), NarrowWeight):
            return build.like(node, [a, _decoded(value, width, build)])
        weight = b.args[0] if b.op is ops.cast else b  # 16-bit weights stay narrow
        if weight.op is not ops.constant:
            return None
        view = _in_panels(weight.attrs["value"], width, build)
        return build.like(node, [a, build.cast(view, b.dtype)])

    return rewrite(graph, rule)


def _in_panels(matrix: Constant, width: int, build: Builder) -> Node:
    panels = build(ops.constant, value=_panels(matrix, width))
    return _as_matrix(panels, matrix.type.shape[-1], build)


def _decoded(weight: NarrowWeight, width: int, build: Builder) -> Node:
    """Lays out the codes, scales and zero points, and applies the weight's formula to them."""
    depth, columns = weight.type.shape

    def repeated(rows: Node, run: int) -> Node:
        count = rows.shape[0]
        runs = build.broadcast(
            build.reshape(rows, (count, 1, rows.shape[1])), (count, run, columns)
        )
        return build.slice(build.reshape(runs, (count * run, columns)), 0, range(depth))

    def operand(rows: Rows) -> Node:
        if rows.is_nibbles:
            pairs = repeated(_in_panels(_paired(rows.values), width, build), 2)
            return _nibbles(pairs, rows.values.type.dtype, build)
        if rows.values.type.shape[1] == 1:
            return repeated(build(ops.constant, value=rows.values), rows.run)
        return repeated(_in_panels(rows.values, width, build), rows.run)

    (decoded,) = build.inline(weight.formula, [*map(operand, weight.tables)])
    return build(narrow.decoded, decoded)


def _paired(codes: Constant) -> Constant:
    """Each byte gets the codes of two depths, the first in its low half."""
    depth, columns = codes.type.shape
    type = TensorType((sizes.ceil_divide(depth, 2), columns), _BYTE)

    def pair(matrix: NDArray) -> NDArray:
        bits = matrix.astype(dtypes.computed_in(matrix.dtype), copy=False).view(_BYTE)
        pairs = bits[::2] & 15
        pairs[: depth // 2] |= bits[1::2] << 4
        return pairs

    return Constant.derived("pairs", [codes], type, pair)


def _nibbles(pairs: Node, dtype: DType, build: Builder) -> Node:
    """Takes each depth's half of its byte, as an int32. An unrolled tile has fixed shifts."""
    wide, depth = build.cast(pairs, INT32), pairs.shape[0]

    def apply(op: Op, x: Node, number: int) -> Node:
        return build(op, x, build.full(x.type, number))

    halves = build.broadcast(build(ops.iota, length=2), (sizes.ceil_divide(depth, 2), 2))
    half = build.slice(build.reshape(halves, (halves.type.size, 1)), 0, range(depth))
    shift = apply(ops.multiply, build.cast(half, INT32), 4)
    if dtypes.info(dtype).kind == "u":
        lowered = build(ops.right_shift, wide, build.broadcast(shift, wide.shape))
        return apply(ops.bitwise_and, lowered, 15)
    to_top = build(ops.subtract, build.full(shift.type, 28), shift)
    raised = build(ops.left_shift, wide, build.broadcast(to_top, wide.shape))
    return apply(ops.right_shift, raised, 28)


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
