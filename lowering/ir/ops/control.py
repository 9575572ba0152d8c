"""Ops that carry nested graphs. A body sees only its own inputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.ir.interpreter import evaluate
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base.dtypes import BOOL, INT64, DType, NDArray, Shape, TensorType

INDEX = TensorType((), INT64)
PREDICATE = TensorType((), BOOL)

_Item = TypeVar("_Item")


class LoopOperands(NamedTuple, Generic[_Item]):
    """The three runs of a loop's operands, in their order."""

    fixed: Sequence[_Item]  # These are the same in every step.
    carried: Sequence[_Item]  # Each step passes these on, and they are the loop's first results.
    scanned: Sequence[_Item]  # Each step takes one row of these. Only a scan has any.


def split_operands(node: Node, items: Sequence[_Item]) -> LoopOperands[_Item]:
    """Splits anything that has one item for each operand of a `scan`, `while_loop` or `loop`.

    That may be the operands themselves, their values, their positions or the body's inputs.
    """
    start = node.attrs["fixed"]
    stop = start + node.attrs.get("carried", len(node.types))
    return LoopOperands(items[:start], items[start:stop], items[stop:])


class Evaluator(NamedTuple):
    """The references of branches and loops run their bodies through this.

    The precision report passes its own, which runs each op of a body as compiled code.
    """

    evaluate: Callable[[Graph, Sequence[Any]], list[Any]]
    empty: Callable[[Shape, DType], Any]  # It makes a value for a scan to stack its rows in.


_NUMPY = Evaluator(evaluate, np.empty)


def _require_types(op: str, found: Sequence[TensorType], expected: Sequence[TensorType]) -> None:
    require([*found] == [*expected], op, f"({', '.join(map(str, expected))})", *found)


def _named_type(
    *operands: TensorType, body: Graph, op_type: str, result_dtypes: tuple[DType, ...] = ()
) -> list[TensorType]:
    """One op of the user's program, defined by `body`.

    Precision assignment may narrow its operands and set `result_dtypes`. The body still computes in
    its own dtypes, so the op rounds once, at its result.
    """
    fits = [t.shape for t in operands] == [t.shape for t in body.input_types]
    require(fits, op_type, "the shapes that it was traced with", *operands)
    dtypes = result_dtypes or [node.dtype for node in body.outputs]
    return [TensorType(node.shape, dtype) for node, dtype in zip(body.outputs, dtypes, strict=True)]


def _named(
    *operands: NDArray, body: Graph, op_type: str, result_dtypes: tuple[DType, ...] = ()
) -> list[NDArray]:
    inputs = [
        x.astype(t.dtype, copy=False) for x, t in zip(operands, body.input_types, strict=True)
    ]
    results = evaluate(body, inputs)
    if not result_dtypes:
        return results
    return [result.astype(dtype) for result, dtype in zip(results, result_dtypes, strict=True)]


def _switch_type(
    index: TensorType, *operands: TensorType, branches: tuple[Graph, ...]
) -> list[TensorType]:
    """Runs `branches[index]` on the operands. The index is clamped."""
    _require_types("switch", [index], [INDEX])
    for branch in branches:
        _require_types("switch", operands, branch.input_types)
        _require_types("switch", branch.output_types, branches[0].output_types)
    return branches[0].output_types


def _switch(
    index: NDArray, *operands: NDArray, branches: tuple[Graph, ...], evaluator: Evaluator = _NUMPY
) -> list[NDArray]:
    taken = min(max(int(index), 0), len(branches) - 1)
    return evaluator.evaluate(branches[taken], operands)


def _while_type(
    *operands: TensorType, condition: Graph, body: Graph, fixed: int
) -> list[TensorType]:
    """Operands are `fixed` loop invariants, then the carry. Both graphs take all of them."""
    _require_types("while_loop", operands, condition.input_types)
    _require_types("while_loop", operands, body.input_types)
    _require_types("while_loop", condition.output_types, [PREDICATE])
    _require_types("while_loop", body.output_types, operands[fixed:])
    return body.output_types


def _while(
    *operands: NDArray, condition: Graph, body: Graph, fixed: int, evaluator: Evaluator = _NUMPY
) -> list[NDArray]:
    carry = list(operands[fixed:])
    while evaluator.evaluate(condition, [*operands[:fixed], *carry])[0]:
        carry = evaluator.evaluate(body, [*operands[:fixed], *carry])
    return carry


def _scan_type(
    *operands: TensorType, body: Graph, fixed: int, carried: int, length: int, reverse: bool
) -> list[TensorType]:
    """Operands are `fixed` invariants, `carried` carries, then arrays that give a row each step.

    The body returns the carry, then rows, which are stacked.
    """

    def stacked(rows: Sequence[TensorType]) -> list[TensorType]:
        return [TensorType((length, *row.shape), row.dtype) for row in rows]

    inputs, outputs, whole = body.input_types, body.output_types, fixed + carried
    _require_types("scan", operands, inputs[:whole] + stacked(inputs[whole:]))
    _require_types("scan", outputs[:carried], inputs[fixed:whole])
    return outputs[:carried] + stacked(outputs[carried:])


def _scan(
    *operands: NDArray,
    body: Graph,
    fixed: int,
    carried: int,
    length: int,
    reverse: bool,
    evaluator: Evaluator = _NUMPY,
) -> list[NDArray]:
    carry, scanned = list(operands[fixed : fixed + carried]), operands[fixed + carried :]
    stacks = [evaluator.empty((length, *row.shape), row.dtype) for row in body.outputs[carried:]]
    for step in reversed(range(length)) if reverse else range(length):
        rows = [x[step, ...] for x in scanned]
        results = evaluator.evaluate(body, [*operands[:fixed], *carry, *rows])
        carry = results[:carried]
        for stack, row in zip(stacks, results[carried:], strict=True):
            stack[step] = row
    return carry + stacks


def _loop_type(
    *operands: TensorType, body: Graph, fixed: int, count: int | None
) -> list[TensorType]:
    """What scan and while_loop lower to. The body takes the step's number before the operands.

    It runs `count` times or, with no count, for as long as the first carry is true.
    """
    _require_types("loop", [INDEX, *operands], body.input_types)
    _require_types("loop", body.output_types, operands[fixed:])
    return body.output_types


def _loop(*operands: NDArray, body: Graph, fixed: int, count: int | None) -> list[NDArray]:
    carry = list(operands[fixed:])
    for step in itertools.count():
        if step == count or (count is None and not carry[0]):
            break
        carry = evaluate(body, [np.asarray(step, INT64), *operands[:fixed], *carry])
    return carry


def _parallel_map_type(*operands: TensorType, body: Graph, count: int) -> list[TensorType]:
    """Stacks `body(i, *operands)` for each i below `count`. Each runs on one thread, in its cache.

    Only passes make these. The body has no control flow and no gather, and small temporaries.
    """
    _require_types("parallel_map", [INDEX, *operands], body.input_types)
    return [TensorType((count, *row.shape), row.dtype) for row in body.outputs]


def _parallel_map(*operands: NDArray, body: Graph, count: int) -> list[NDArray]:
    rows = [evaluate(body, [np.asarray(number, INT64), *operands]) for number in range(count)]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _amend_type(
    flag: TensorType, value: TensorType, *operands: TensorType, body: Graph
) -> list[TensorType]:
    """Gives `value` or, if `flag` is not 0, `body(value, *operands)` in the same memory.

    Only passes make these, for a case that is rare.
    """
    _require_types("amend", [flag], [INDEX])
    _require_types("amend", [value, *operands], body.input_types)
    _require_types("amend", body.output_types, [value])
    return [value]


def _amend(flag: NDArray, value: NDArray, *operands: NDArray, body: Graph) -> list[NDArray]:
    return evaluate(body, [value, *operands]) if flag else [value]


named = Op("named", Kind.CONTROL, "PartitionedCall", _named_type, _named)
switch = Op("switch", Kind.CONTROL, "Case", _switch_type, _switch)
while_loop = Op("while_loop", Kind.CONTROL, "While", _while_type, _while)
scan = Op("scan", Kind.CONTROL, "For", _scan_type, _scan)
loop = Op("loop", Kind.CONTROL, "While", _loop_type, _loop)
parallel_map = Op("parallel_map", Kind.CONTROL, "For", _parallel_map_type, _parallel_map)
amend = Op("amend", Kind.CONTROL, "If", _amend_type, _amend)
result = Op(
    "result",
    Kind.CONTROL,
    "Identity",
    lambda types, position: types[position],
    lambda values, position: values[position],
)
