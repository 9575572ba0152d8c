"""Lets a kernel's formula be written with Python's operators.

A formula on `Value`s comes in, and the body of an op goes out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node, Op
from npujit.lowering.precision.bodies import rewrite_pieces
from npujit.runtime.base.dtypes import FLOAT32, DType


@dataclass(frozen=True)
class Value:
    """A node, and the builder that takes the ops on it. A number stands for a tensor like it."""

    build: Builder
    node: Node

    def apply(self, op: Op, *others: Value | float) -> Value:
        operands = [self._like(other).node for other in others]
        return Value(self.build, self.build(op, self.node, *operands))

    def _like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        return Value(self.build, self.build.full(self.node.type, other))

    def __add__(self, other: Value | float) -> Value:
        return self.apply(ops.add, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply(ops.subtract, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply(ops.multiply, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply(ops.divide, other)

    def __rsub__(self, other: float) -> Value:
        return self._like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self._like(other) / self

    def __abs__(self) -> Value:
        return self.apply(ops.absolute)

    def exp(self) -> Value:
        return self.apply(ops.exp)

    def square(self) -> Value:
        return self.apply(ops.square)

    def with_sign_of(self, other: Value) -> Value:
        return self.apply(ops.copysign, other)

    def bits_as(self, dtype: DType) -> Value:
        return Value(self.build, self.build(ops.bitcast, self.node, dtype=dtype))

    def at_least(self, bound: float) -> Value:
        """Clamps in one instruction, where `maximum` takes three. NaN passes."""
        return self.apply(ops.less, bound).apply(ops.select, self._like(bound), self)

    def at_most(self, bound: float) -> Value:
        return self.apply(ops.greater, bound).apply(ops.select, self._like(bound), self)

    def polynomial(self, *coefficients: float) -> Value:
        """Evaluates a polynomial whose coefficients start with the highest power's."""
        result = self._like(coefficients[0])
        for coefficient in coefficients[1:]:
            result = result * self + coefficient
        return result


def replace_pieces(op: Op, formula: Callable[..., Value], body: Graph) -> Graph:
    """Puts the formula in place of each float32 use of one primitive."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not op or node.dtype != FLOAT32:
            return None
        return formula(*(Value(build, arg) for arg in node.args)).node

    return rewrite_pieces(body, rule)


def replace_whole(formula: Callable[..., Value], body: Graph, operands: int = 1) -> Graph:
    """Puts the formula in place of the whole body of an elementwise op."""
    if len(body.outputs) != 1 or body.input_types != body.output_types * operands:
        return body  # A saved model may give any op this op type.
    build = Builder()
    values = [Value(build, build.parameter(type)) for type in body.input_types]
    return build.finish([formula(*values).node])
