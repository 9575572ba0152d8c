"""Multiplies by bfloat16 weights with a dot instruction, on a host where that is faster.

Such a product is one of float32 operands that were widened. In the graph that comes out, it is a
product of words, each of two bfloat16 numbers. Its terms are exact and its sums are float32 as
before, so only the order of summation changes.

The instruction flushes subnormal values to zero, and a result must not show it. So the microkernel
keeps its sums only if one of two things holds, and otherwise uses plain instructions.

- The exponent fields of any two operands add up to 142 or more. The last place of each term is
  then a normal float32, so nothing was subnormal.
- Each sum is at least 2**-80. Weights are normal and below 2**10, so a term loses less than
  2**-116, and the 2**12 terms of a block lose less than half of the sum's last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.passes.quantised import dots
from npujit.runtime.base.dtypes import FLOAT32

_FEATURE, _INTRINSIC = "avx512bf16", "x86.avx512bf16.dpbf16ps.512"
_BIAS = 127
_SAFE_EXPONENT_SUM = 142
_GREATEST_EXPONENT = _BIAS + 9
_USUAL_EXPONENT = _BIAS - 44  # Only the weights of dead channels are smaller.
_SHALLOWEST = 32
_FEWEST_COLUMNS = 32


def is_faster_on(cpu: Cpu) -> bool:
    """AMD's CPUs, which alone have SSE4a, run the dot as fast as an FMA. Intel's do not."""
    return cpu.offers(_FEATURE) and cpu.offers("sse4a")


def pair_products(graph: Graph, is_right: Callable[[Dot], bool], *, convolutions: bool) -> Graph:
    """`is_right` tries the instruction on the host."""

    def rule(node: Node, build: Builder) -> Node | None:
        is_product = node.op is ops.matmul or (convolutions and node.op is ops.conv)
        if not is_product or node.dtype != FLOAT32 or not all(map(_is_widened, node.args)):
            return None
        x, weight = (arg.args[0] for arg in node.args)
        if weight.op is not ops.constant or not _fills_tiles(node, weight):
            return None
        dot = Dot("vdpbf16ps", x.dtype, weight.dtype, _FEATURE, _INTRINSIC, 16, accumulates=True)
        safe_exponent = _safe_exponent(weight.attrs["value"])
        if safe_exponent is None or not is_right(dot):
            return None
        dot = dot._replace(safe_exponent=safe_exponent)
        if node.op is ops.conv:
            return build(narrow.dot_conv, x, weight, dot=dot, **node.attrs)
        return dots.times(dots.words(x, dot, build), weight, dot, build)

    return rewrite(graph, rule)


def _is_widened(x: Node) -> bool:
    return x.op is ops.cast and x.args[0].dtype.name == "bfloat16"


def _fills_tiles(product: Node, weight: Node) -> bool:
    if product.op is ops.conv:
        paired = weight.shape[1]
        depth, columns = math.prod(weight.shape[1:]), weight.shape[0] // product.attrs["groups"]
    else:
        paired = depth = weight.shape[-2]
        columns = weight.shape[-1]
    return paired % 2 == 0 and depth >= _SHALLOWEST and columns >= _FEWEST_COLUMNS


def _safe_exponent(weight: Constant) -> int | None:
    """Returns None for weights that the instruction must not be given."""
    magnitudes = weight.value().view(np.uint16) << 1  # The shift drops the sign.
    greatest = int(magnitudes.max()) >> 8
    magnitudes -= 1  # This makes a zero the largest of all.
    least = (int(magnitudes.min()) + 1) >> 8
    if least == 0 or greatest > _GREATEST_EXPONENT:
        return None
    # Each answer has microkernels of its own, so there are only two.
    return _SAFE_EXPONENT_SUM - _USUAL_EXPONENT if least >= _USUAL_EXPONENT else _SAFE_EXPONENT_SUM
