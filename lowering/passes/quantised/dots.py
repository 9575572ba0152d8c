"""The table of dot instructions, and the product that one of them computes.

A CPU goes into `available`, and its instructions come out. Each is exact for all operands, which
rules out x86's `pmaddubsw`: it saturates.
"""

from __future__ import annotations

import math

import numpy as np

from npujit.lowering.cpus import Cpu
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.passes.fold import constant_value
from npujit.lowering.passes.matmuls import transposed
from npujit.lowering.passes.quantised.operands import is_constant
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import INT32, DType, NDArray, Shape, TensorType

_UINT8, _INT8, _INT16 = map(np.dtype, ("uint8", "int8", "int16"))

PLAIN = Dot("plain", _INT16, _INT16)
DOTS = (  # the fastest first
    Dot("vpdpbusd", _UINT8, _INT8, "avx512vnni", "x86.avx512.vpdpbusd.512", 16, accumulates=True),
    Dot("sdot", _INT8, _INT8, "dotprod", "aarch64.neon.sdot", 4, accumulates=True),
    Dot("vpmaddwd512", _INT16, _INT16, "avx512bw", "x86.avx512.pmaddw.d.512", 16),
    Dot("vpmaddwd", _INT16, _INT16, "avx2", "x86.avx2.pmadd.wd", 8),
    PLAIN,
)


def available(cpu: Cpu) -> list[Dot]:
    return [dot for dot in DOTS if dot is PLAIN or cpu.offers(dot.feature)]


def words(codes: Node, dot: Dot, build: Builder) -> Node:
    """Joins the codes along the last axis into words. Zeros fill up the last one."""
    *outer, depth = codes.shape
    count, spare = divmod(depth, dot.depths)
    if not sizes.same(spare, 0):  # A run-time depth always gets a further word, and so no guard.
        count += 1
        widths = (*[(0, 0)] * len(outer), (0, dot.depths - spare))
        codes = build(ops.pad, codes, build.constant(0, codes.dtype), widths=widths)
    while codes.op is ops.reshape:  # Storing a reshape would copy what others read too.
        (codes,) = codes.args
    joined = build(narrow.words, codes, shape=(*outer, count))
    return build(ops.constant, value=constant_value(joined)) if is_constant(codes) else joined


def times(left_words: Node, right: Node, dot: Dot, build: Builder) -> Node:
    """Multiplies a matrix of words by one of codes."""
    right_words = transposed(words(transposed(right, build), dot, build), build)
    return build(narrow.dot_matmul, left_words, right_words, dot=dot)


def known_answer(dot: Dot) -> tuple[Graph, list[NDArray], NDArray]:
    """Returns a small product, its operands and its result. It meets each pair of extreme codes."""

    def operand(dtype: DType, shape: Shape) -> NDArray:
        lowest, highest = map(int, dtypes.extremes(dtype)) if dtype.itemsize == 1 else (-128, 255)
        codes = np.arange(math.prod(shape) * dot.depths).reshape(shape[0], -1) * 37 % 251 + lowest
        codes[0], codes[1] = lowest, highest
        return codes.astype(dtype).view(INT32)

    columns = 4 * dot.lanes if dot.flushes else 16  # A microkernel takes a whole panel.
    inputs = [operand(dot.left, (3, 2)), operand(dot.right, (columns, 2)).T.copy()]
    build = Builder()
    left, right = (build.parameter(TensorType(x.shape, INT32)) for x in inputs)
    graph = build.finish([build(narrow.dot_matmul, left, right, dot=dot)])
    return graph, inputs, narrow.dot_matmul.reference(*inputs, dot)
