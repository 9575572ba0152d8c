"""Writes a dot instruction. Two vectors of words and the sums go in, and the new sums come out."""

from __future__ import annotations

import functools
import operator

from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.llvm.conversions import cast
from npujit.lowering.llvm.writer import Vec, element_type, vector_type
from npujit.runtime.base.dtypes import FLOAT32, INT32, DType


def add_dot(left: Vec, right: Vec, sums: Vec, dot: Dot) -> Vec:
    """An intrinsic takes whole registers, so wider vectors are cut up and others filled up."""
    if not dot.intrinsic and dot.sums == FLOAT32:
        (left_low, left_high), (right_low, right_high) = _halves(left), _halves(right)
        return left_low.mul_add(right_low, left_high.mul_add(right_high, sums))  # x86's order
    if not dot.intrinsic:
        return sums + _plain(left, right, dot)
    parts = []
    for first in range(0, sums.lanes, dot.lanes):
        a, b, before = (_register(x, first, dot.lanes) for x in (left, right, sums))
        parts.append(_intrinsic(a, b, before, dot))
    joined = functools.reduce(_joined, parts)
    return joined if joined.lanes == sums.lanes else joined.pick(joined, range(sums.lanes))


def _intrinsic(left: Vec, right: Vec, sums: Vec, dot: Dot) -> Vec:
    operands = f"{_operand(left, dot.left)}, {_operand(right, dot.right)}"
    if dot.accumulates:
        return sums.like(f"call {sums.type} @llvm.{dot.intrinsic}({sums}, {operands})")
    return sums + sums.like(f"call {sums.type} @llvm.{dot.intrinsic}({operands})")


def _plain(left: Vec, right: Vec, dot: Dot) -> Vec:
    """LLVM makes `pmaddwd` of this on x86, and `smull` and `addp` on NEON."""
    products = cast(_codes(left, dot.left), INT32) * cast(_codes(right, dot.right), INT32)
    terms = (range(first, products.lanes, dot.depths) for first in range(dot.depths))
    return functools.reduce(operator.add, (products.pick(products, term) for term in terms))


def _halves(words: Vec) -> tuple[Vec, Vec]:
    """Returns the two bfloat16 numbers of each word as float32."""
    return (words << 16).view(FLOAT32), (words & 0xFFFF0000).view(FLOAT32)


def _codes(words: Vec, dtype: DType) -> Vec:
    lanes = words.lanes * INT32.itemsize // dtype.itemsize
    type = vector_type(element_type(dtype), lanes)
    return words.writer.vec(f"bitcast {words} to {type}", dtype, lanes)


def _operand(words: Vec, dtype: DType) -> str:
    codes = _codes(words, dtype)
    if dtype.name != "bfloat16":
        return str(codes)
    type = vector_type("bfloat", codes.lanes)  # All other code holds these numbers as bits.
    return f"{type} {words.writer.let(f'bitcast {codes} to {type}')}"


def _register(x: Vec, first: int, lanes: int) -> Vec:
    if x.lanes in (1, lanes):
        return x.splat(lanes)
    return x.shuffle(x, [n if n < x.lanes else None for n in range(first, first + lanes)])


def _joined(first: Vec, second: Vec) -> Vec:
    return first.shuffle(_register(second, 0, first.lanes), range(first.lanes + second.lanes))
