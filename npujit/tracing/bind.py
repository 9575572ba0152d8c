"""Applies ops. An op and its operands come in, and its results go out.

While a trace is active the op is recorded. Otherwise it is computed at once with NumPy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from npujit import settings
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.graph import Graph, Kind, Op, Origin
from npujit.runtime import devices
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ConcretizationError, NpujitError
from npujit.tracing import eager_precision, nans, trace_context
from npujit.tracing.array import Array
from npujit.tracing.tensor import Operand, Signature, Tensor
from npujit.tracing.trace import NOT_IN_NDARRAY, Trace, Tracer, inherited_origin
from npujit.tracing.trace_context import active_trace

_Result = TypeVar("_Result", bound=Tensor | tuple[Tensor, ...])


def bind(op: Op, *operands: Operand, **attrs: Any) -> Tensor:
    (result,) = bind_many(op, *operands, **attrs)
    return result


def bind_many(op: Op, *operands: Operand, **attrs: Any) -> list[Tensor]:
    if trace := active_trace.get():
        return [*trace.record(op, operands, attrs)]
    values = [np.asarray(operand) for operand in operands]  # a leaked tracer raises here
    op.infer(*(TensorType(value.shape, value.dtype) for value in values), **attrs)
    # What was made with no device in mind, such as a range, follows the other operands.
    default = devices.default_device()
    placed = (x.device for x in operands if isinstance(x, Array) and x.device is not default)
    device = next(placed, default)
    has_policy = eager_precision.applies()
    if has_policy and (rounded := eager_precision.apply(op, operands, attrs, device)):
        return [*rounded]

    result = interpreter.apply(op, values, attrs)
    if settings.current.debugs_nans and op.kind is not Kind.VIEW:
        made = result if isinstance(result, list) else [result]
        if nans.has_nan(made) and not nans.has_nan(values):
            nans.refuse(attrs.get("op_type", op.op_type))
    hosts = [operand for operand in operands if isinstance(operand, np.ndarray)]
    results = []
    for value in result if isinstance(result, list) else [result]:
        is_shared = any(np.may_share_memory(value, host) for host in hosts)  # The user may write.
        results.append(Array(value.copy() if is_shared else value, device))
    if has_policy:
        eager_precision.note_move(op, operands, results, device)
    return [*results]


def tensor(x: Operand) -> Tensor:
    """Returns a NumPy array as a constant of the active trace, or else as an `Array`."""
    if isinstance(x, Tracer):
        return x
    if trace := active_trace.get():
        return Tracer(trace, trace.node_of(x))
    return x if isinstance(x, Tensor) else Array(np.array(x), devices.default_device())


def borrowed(x: Operand) -> Tensor:
    """Returns an argument as `tensor` does. An assignment could not reach the caller's array."""
    result = tensor(x)
    if isinstance(result, Tracer) and result is not x:
        result.shared_view().refusal = (
            "it is a NumPy array that the outermost function does not take as a traced argument. "
            "Make it with npujit.numpy, or assign to a .copy()"
        )
    return result


class Traced(NamedTuple):
    """The graph's inputs are the function's arguments, then `captured`."""

    graph: Graph
    captured: list[Tracer]


def trace_function(
    function: Callable[..., Sequence[Operand]],
    signatures: Sequence[Signature],
    name: str,
    known_values: Sequence[Operand] = (),
    derivatives: int = 0,
) -> Traced:
    """Records a function of flat arrays. With `known_values`, Python may branch on them.

    `derivatives` is how many more will be taken of it than of the function around it.
    """
    trace = Trace(name, derivatives)
    arguments = [
        Tracer(trace, trace.parameter(type), is_weak=is_weak) for type, is_weak in signatures
    ]
    trace.known_inputs.update(zip(trace.builder.inputs, known_values, strict=False))
    try:
        with trace_context.replaced(active_trace, trace):
            outputs = [trace.node_of(result) for result in function(*arguments)]
    except NpujitError as error:
        error.source = error.source or trace_context.failing_line(error.__traceback__)
        raise
    except (TypeError, ValueError) as error:
        if (explained := _hidden_by_numpy(error, trace)) is None:
            raise
        raise explained from error
    graph = trace.builder.finish(outputs)
    used = graph.nodes_read()
    captured = {node: tracer for node, tracer in trace.captured.items() if node in used}
    inputs = [*graph.inputs[: len(arguments)], *captured]
    return Traced(Graph.pruned(graph.nodes, inputs, outputs), [*captured.values()])


def _hidden_by_numpy(error: Exception, trace: Trace) -> ConcretizationError | None:
    """Returns the tracer's own error, if the line that raised `error` first made a tracer fail.

    NumPy replaces that error with one of its own in `np.zeros(n)`, and in `ndarray[0] = x`, where
    it keeps the first as the cause.
    """
    line = trace_context.failing_line(error.__traceback__)
    if line is None or line not in trace.refusals:
        return None
    message = trace.refusals[line]
    if isinstance(error.__cause__, ConcretizationError):
        message = NOT_IN_NDARRAY
    explained = ConcretizationError(message)
    explained.source = line
    return explained


def as_part_of(origin: Origin) -> contextlib.AbstractContextManager[None]:
    """Ops traced in the block keep their own op types, and take all else from `origin`."""
    return trace_context.replaced(inherited_origin, origin)


def named_op(op_type: str, body: Callable[..., _Result], *operands: Operand) -> _Result:
    """Applies `body`, which returns a tensor or a tuple of them, as one op of the graph.

    Policies, errors and profiles see only that op. It computes in at least float32: narrower float
    operands are widened, and its float32 results are then rounded once.
    """
    narrow = {x.dtype for x in operands if dtypes.computed_in(x.dtype) == dtypes.FLOAT32 != x.dtype}
    has_wide = any(dtypes.is_inexact(x.dtype) and x.dtype not in narrow for x in operands)
    is_single = False

    def widened(*args: Operand) -> list[Tensor]:
        nonlocal is_single
        returned = body(*(_cast(x, dtypes.FLOAT32) if x.dtype in narrow else x for x in args))
        is_single = isinstance(returned, Tensor)
        results = [returned] if isinstance(returned, Tensor) else [*returned]
        if len(narrow) != 1 or has_wide:
            return results
        return [_cast(x, *narrow) if x.dtype == dtypes.FLOAT32 else x for x in results]

    # `debug_nans` is to see the op whole, since a formula may drop a NaN that it has made.
    is_whole = eager_precision.applies() or settings.current.debugs_nans
    if active_trace.get() is None and not is_whole:
        results = widened(*map(tensor, operands))
    else:
        with as_part_of(Origin(op_type, op_type)):
            signatures = [Signature(TensorType(x.shape, x.dtype)) for x in operands]
            graph, captured = trace_function(widened, signatures, op_type)
        results = bind_many(ops.named, *operands, *captured, body=graph, op_type=op_type)
    return cast(_Result, results[0] if is_single else tuple(results))


def _cast(x: Operand, dtype: dtypes.DType) -> Tensor:
    return bind(ops.cast, x, dtype=dtype)
