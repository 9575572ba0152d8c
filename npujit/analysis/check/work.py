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

# The Cube unit takes this many cycles for a block. The rate of HF32 is unconfirmed on the 910B.
CUBE_CYCLES = {"float16": 1, "bfloat16": 1, "int8": 0.5, "hf32": 2, "float32": 4}

# The kernels of these op types take this many cycles for each vector of 64 elements of their
# largest operand. They compute in float32, whatever they read. `tools/fit_chip_speed.py` prints
# the kernels that the figures come from.
KERNEL_CYCLES = {
    **dict.fromkeys(("SoftmaxV2", "LogSoftmaxV2"), 30),
    **dict.fromkeys(("LayerNorm", "LayerNormV3", "RmsNorm"), 28),
    **dict.fromkeys(("GroupNorm", "GroupNormalization", "InstanceNormalization"), 28),
    **dict.fromkeys(("Gelu", "ExactGelu", "Mish"), 18),
    **dict.fromkeys(("Sigmoid", "Swish", "Softplus", "Elu", "Selu"), 8),
    "BatchNorm": 1,
}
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
TRANSPOSE_CYCLES = 40  # It holds where the last axis moves. Any other transpose copies whole rows.
LAYOUT_CYCLES = 20  # A change to or from the blocked layout of convolutions takes this many.
ROW_CYCLES = 20  # A gather or a scatter takes this many for each row, however short.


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
    if cycles := KERNEL_CYCLES.get(node.origin.op_type) if node.op is ops.named else None:
        elements = max(arg.type.size for arg in node.args)
        if placed.unit == AI_CPU:
            return Work(ai_cpu_steps=elements * cycles)
        return Work(vector_cycles=vectors(elements, 4) * cycles)
    work = Work()
    for piece, repeats in _pieces(node, 1):
        work = work.plus(_primitive_work(piece, placed, itemsize), repeats)
    return work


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
        return Work(vector_cycles=piece.args[-1].type.size * ROW_CYCLES)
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
        return count, rows, *b.shape[-2:]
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
    sharing = min(piece.attrs.get("groups", 1), _BLOCK // max(depth, columns, 1))
    return blocks / max(sharing, 1)
