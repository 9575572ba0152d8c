"""Computes with shapes that hold symbols. A graph and its operands go in, and its results come out.

An array that holds a `Size` has the dtype `object`. NumPy moves such elements as it does any, and
the table here does the arithmetic. What no `Size` can stand for, such as a float that is made from
one, raises `NotShapeArithmetic`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.folding import has_symbols, may_fold
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, INT32, INT64, NDArray

_MOST_SYMBOLIC_ELEMENTS = 256  # A longer array is data, and no shape.


class NotShapeArithmetic(Exception):
    """The value is only known when the program runs."""


def _truncated_remainder(a: int, b: int) -> int:
    return abs(a) % abs(b) if a >= 0 else -(abs(a) % abs(b))


_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.floor_divide: operator.floordiv,
    ops.remainder: operator.mod,
    ops.fmod: _truncated_remainder,
    ops.minimum: sizes.minimum,
    ops.maximum: sizes.maximum,
    ops.negative: operator.neg,
    ops.absolute: abs,
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
    ops.select: lambda condition, a, b: a if condition else b,
}
_COMBINERS = {
    ops.reduce_sum: operator.add,
    ops.reduce_prod: operator.mul,
    ops.reduce_min: sizes.minimum,
    ops.reduce_max: sizes.maximum,
}
_FIRST_INDEX = {ops.gather: 1, ops.scatter: 2}  # From this operand on, no `Size` may occur.


def evaluate(graph: Graph, arguments: Sequence[NDArray], most_elements: int) -> list[NDArray]:
    """A comparison that the bounds of the symbols leave open records a guard."""
    values: dict[Node, Any] = dict(zip(graph.inputs, arguments, strict=True))
    for node in graph.nodes[len(graph.inputs) :]:
        values[node] = apply(node, [values[arg] for arg in node.args], most_elements)
    return [values[node] for node in graph.outputs]


def apply(node: Node, operands: Sequence[Any], most_elements: int) -> Any:
    if node.op is ops.named:
        results = evaluate(node.attrs["body"], operands, most_elements)
        return results[0] if len(results) == 1 else results
    if node.op is ops.size:
        return np.array(node.attrs["value"], object)
    if node.op is ops.result:
        return operands[0][node.attrs["position"]]
    if not may_fold([node]) or has_symbols(node) or node.type.size > most_elements:
        raise NotShapeArithmetic
    if all(x.dtype != object for x in operands):
        return interpreter.apply(node.op, operands, node.attrs)
    if node.dtype not in (BOOL, INT32, INT64) or node.type.size > _MOST_SYMBOLIC_ELEMENTS:
        raise NotShapeArithmetic
    try:
        result = np.asarray(_on_symbols(node, operands), object)
    except ZeroDivisionError:
        raise NotShapeArithmetic from None
    return result if sizes.is_symbolic(*result.flat) else result.astype(node.dtype)


def _on_symbols(node: Node, operands: Sequence[NDArray]) -> Any:
    op = node.op
    if op is ops.cast:
        return np.frompyfunc(bool, 1, 1)(*operands) if node.dtype == BOOL else operands[0]
    if op in _ARITHMETIC:
        return np.frompyfunc(_ARITHMETIC[op], len(operands), 1)(*operands)
    if op in _COMBINERS:
        combine = np.frompyfunc(_COMBINERS[op], 2, 1)
        return functools.reduce(combine.reduce, sorted(node.attrs["axes"])[::-1], operands[0])
    if op.kind is Kind.VIEW or op is ops.concatenate:
        return op.reference(*operands, **node.attrs)
    if op in _FIRST_INDEX and not node.computes:
        count = _FIRST_INDEX[op]
        if all(index.dtype != object for index in operands[count:]):
            moved = (x.astype(object) for x in operands[:count])
            return op.reference(*moved, *operands[count:], **node.attrs)
    raise NotShapeArithmetic
