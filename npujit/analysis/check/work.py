"""Counts what one op asks of a chip. An op and its placement come in, and `Work` goes out.

The counts are the same for every chip: `roofline.py` turns them into time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from npujit.analysis.check.placement import Placed
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.precision.op_types import AI_CPU, CUBE

_BLOCK = 16  # A Cube core multiplies two blocks of this side in one cycle of float16.
_VECTOR_BYTES = 256  # A Vector core takes this many bytes in one cycle.

# The Cube unit takes this many cycles for a block. Published int8 products fall short of twice the
# rate of float16. No source confirms the rate of HF32 on the 910B.
CUBE_CYCLES = {"float16": 1, "bfloat16": 1, "int8": 0.65, "hf32": 2, "float32": 4}
_CUBE_START = 0.5  # Filling its buffers takes a Cube kernel this share of another launch.
_MOST_SHARING = 8  # At most this many narrow groups of a convolution share one block.

# The kernels of these op types take this many cycles for each 64 elements of their largest value,
# since they compute in float32 whatever they read. The figures are rounded from the 910B's times
# in `tools/chip_speed/kernels.tsv`, and from its other published kernels.
KERNEL_CYCLES = {
    **dict.fromkeys(("SoftmaxV2", "LogSoftmaxV2", "ArgMaxV2", "ArgMin"), 22),
    **dict.fromkeys(("LayerNorm", "LayerNormV3", "RmsNorm"), 24),
    **dict.fromkeys(("GroupNorm", "GroupNormalization", "InstanceNormalization"), 18),
    **dict.fromkeys(("Gelu", "ExactGelu", "Mish", "Resize", "Upsample"), 18),
    **dict.fromkeys(("Sigmoid", "Swish", "Softplus", "Elu", "Selu"), 9),
    "BatchNorm": 1,
}
_ACROSS_ROWS = 3  # Such a kernel is this much slower where it reduces any axis but the last.
_UNALIGNED_ROWS = 1.4  # It is this much slower where the last axis is no whole number of blocks.
# Any other op is counted by its primitives, in cycles for each vector. The default is 1.
PRIMITIVE_CYCLES = {
    **dict.fromkeys(("exp", "log", "sqrt", "divide", "select"), 2),
    **dict.fromkeys(("reduce_sum", "reduce_max", "reduce_min", "reduce_prod"), 2),
    **dict.fromkeys(("expm1", "log1p", "log2", "log10", "tanh", "sinh", "cosh", "hypot"), 8),
    **dict.fromkeys(("erf", "power", "floor_divide", "remainder", "fmod"), 14),
    **dict.fromkeys(("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"), 24),
    **dict.fromkeys(("arcsinh", "arccosh", "arctanh", "cumulative"), 24),
    "argsort": 400,
    "check": 0,
}
TRANSPOSE_CYCLES = 55  # It holds where the last axis moves. Any other transpose copies whole rows.
LAYOUT_CYCLES = 28  # A change to or from the blocked layout of convolutions takes this many.
INDEX_CYCLES = 2  # A gather or a scatter takes this many for each index.

# The textbook counts these operations for each element of the last operand and each column.
_ROUTINE_STEPS = {
    ops.cholesky: 1 / 3,
    ops.lu: 2 / 3,
    ops.triangular_solve: 1,
    ops.lu_solve: 2,
    ops.qr: 8 / 3,
    ops.eigh: 9,
    ops.svd: 21,
}


class Work(NamedTuple):
    """Cycles are those of one core that did all the work."""

    cube_cycles: float = 0
    vector_cycles: float = 0
    ai_cpu_steps: float = 0  # Each is one simple operation on one element.
    launches: float = 0

    def plus(self, other: Work, times: float = 1) -> Work:
        return Work(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))


def vectors(elements: float, itemsize: int) -> float:
    """Bytes and bools are computed on as float16."""
    return elements * max(itemsize, 2) / _VECTOR_BYTES


def work_of(node: Node, placed: Placed, itemsize: int) -> Work:
    """`itemsize` is that of the format which the op computes in."""
    if node.op is ops.named and node.origin.op_type in KERNEL_CYCLES:
        return _kernel_work(node, placed)
    work = Work(launches=_CUBE_START if placed.unit == CUBE else 0)
    for piece, repeats in _pieces(node, 1):
        if piece.op is ops.exp and node.origin.op_type == "FlashAttentionScore":
            cycles = vectors(piece.type.size, 4) * KERNEL_CYCLES["SoftmaxV2"]
            work = work.plus(Work(vector_cycles=cycles), repeats)
        else:
            work = work.plus(_primitive_work(piece, placed, itemsize), repeats)
    return work


def _kernel_work(node: Node, placed: Placed) -> Work:
    """A kernel that makes several passes along its rows takes as long to start as two others."""
    steps = KERNEL_CYCLES[node.origin.op_type] * max(x.type.size for x in (node, *node.args))
    if placed.unit == AI_CPU:
        return Work(ai_cpu_steps=steps)
    reduction = next((x for x in node.primitives() if x.op.kind is Kind.REDUCTION), None)
    if reduction is None or node.origin.op_type == "BatchNorm":
        return Work(vector_cycles=vectors(steps, 4))
    shape, axes = reduction.args[0].shape, reduction.attrs["axes"]
    slowdown = 1.0
    if axes and math.prod(shape[axes[-1] + 1 :]) > 1:
        slowdown = _ACROSS_ROWS
    elif math.prod(shape[axis] for axis in axes) % _BLOCK:
        slowdown = _UNALIGNED_ROWS
    return Work(vector_cycles=vectors(steps, 4) * slowdown, launches=1)


def _pieces(node: Node, repeats: int) -> Iterator[tuple[Node, int]]:
    """Yields the primitives of an op, each with the number of times that it runs."""
    yield node, repeats
    for body in node.bodies():
        for inner in _computed(body):
            yield from _pieces(inner, repeats * node.attrs.get("length", 1))


def _computed(body: Graph) -> Iterator[Node]:
    """A body widens its operands and transposes its factors, which no kernel spends time on."""
    has_product = any(node.op.kind is Kind.CONTRACTION for node in body.walk())
    for node in body.nodes:
        if node.op is not ops.cast and not (has_product and node.op is ops.transpose):
            yield node


def _primitive_work(piece: Node, placed: Placed, itemsize: int) -> Work:
    if piece.op is ops.scan:
        return Work(launches=piece.attrs["length"])  # Each step waits for the one before.
    if piece.op.kind is Kind.CONTRACTION:
        if placed.unit == CUBE:
            return Work(cube_cycles=_blocks(piece) * CUBE_CYCLES.get(placed.operand_format, 1))
        steps = math.prod(_product_sizes(piece)) * 2.0
    elif piece.op in (ops.gather, ops.scatter) and placed.unit != AI_CPU:
        return Work(vector_cycles=piece.args[-1].type.size * INDEX_CYCLES)
    else:
        steps = _steps(piece)
    if placed.unit == AI_CPU:
        return Work(ai_cpu_steps=steps)
    return Work(vector_cycles=vectors(steps, itemsize))


def _steps(piece: Node) -> float:
    """Returns the elements that a primitive handles, times the cycles for a vector of them."""
    if piece.op is ops.transpose:
        long_axes = [axis for axis in piece.attrs["axes"] if piece.args[0].shape[axis] > 1]
        moves_last_axis = bool(long_axes) and long_axes[-1] != max(long_axes)
        return piece.type.size * (TRANSPOSE_CYCLES if moves_last_axis else 1)
    if piece.op.kind in (Kind.SOURCE, Kind.VIEW, Kind.CONTROL):
        return 0
    if piece.op is ops.fft:
        return 5 * piece.type.size * math.log2(piece.shape[-1])
    if piece.op.kind is Kind.ROUTINE:
        operand = piece.args[-1]
        return operand.type.size * piece.args[0].shape[-1] * _ROUTINE_STEPS[piece.op]
    counted = piece.args[0] if piece.op.kind is Kind.REDUCTION else piece
    if piece.op in (ops.scatter, ops.dynamic_update_slice):
        counted = piece.args[1]
    return counted.type.size * PRIMITIVE_CYCLES.get(piece.op.name, 1)


def _product_sizes(piece: Node) -> tuple[int, int, int, int]:
    """Returns how many matrix products it is, and their rows, depth and columns."""
    a, b = piece.args
    if piece.op is ops.matmul:
        count = math.prod(b.shape[:-2])
        rows = a.shape[-2] if len(b.shape) > 2 else math.prod(a.shape[:-1])
        return count, rows, b.shape[-2], b.shape[-1]
    shapes = dict(zip(ops.CONVOLUTIONS[piece.op], (a.shape, b.shape, piece.shape), strict=True))
    filters, channels, *taps = shapes["w"]
    batch, _, *outputs = shapes["y"]
    groups = piece.attrs["groups"]
    return groups * math.prod(taps), batch * math.prod(outputs), channels, filters // groups


def _blocks(piece: Node) -> float:
    """Each size is padded to whole blocks. A convolution's narrow groups share a block."""
    count, *sizes = _product_sizes(piece)
    _, depth, columns = sizes
    blocks = count * math.prod(math.ceil(size / _BLOCK) for size in sizes)
    sharing = min(piece.attrs.get("groups", 1), _BLOCK // max(depth, columns, 1), _MOST_SHARING)
    return blocks / max(sharing, 1)
