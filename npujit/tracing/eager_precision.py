"""Outside jit, applies one op under the `precision` blocks that are open.

The op becomes a graph of its own, gets its roundings from the pass that `jit` uses, and runs on
NumPy. Arrays come in, and arrays of the op's usual dtypes go out.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npujit import settings
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node, Op, Origin
from npujit.lowering.precision import assign, listings
from npujit.lowering.precision.formats import is_under_policy
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType, NDArray, TensorType
from npujit.runtime.base.errors import UnsupportedError
from npujit.runtime.devices import Device
from npujit.tracing import trace_context
from npujit.tracing.array import Array

# In the mixed modes a grey op follows the dtype that its operand was produced in. These are the
# float32 arrays that were produced in 16 bits, by their id and that dtype.
_narrowed: weakref.WeakValueDictionary[tuple[int, DType], Array] = weakref.WeakValueDictionary()
# It follows no scalar. These are the arrays that were broadcast from one, by their id.
_scalars: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def applies() -> bool:
    """Returns whether an op that is applied now, outside any trace, has a policy to follow."""
    return bool(trace_context.precision_blocks.get()) and not trace_context.is_jit_disabled.get()


def apply(
    op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], device: Device
) -> list[Array] | None:
    """Returns None for an op that no policy changes."""
    options = _in_force(device)
    policy = options.policy
    low_dtype = _low_dtype(policy)
    build = Builder()
    op_type = attrs.get("op_type", op.op_type)
    inputs: list[NDArray] = []
    args = [_operand(build, operand, low_dtype, inputs) for operand in operands]
    build.origin = Origin(f"A {op_type} outside jit", op_type, trace_context.calling_line())
    node = build(op, *args, **attrs)
    if not any(map(_rounds, node.primitives())):
        return None

    _refuse_node_names(policy, op_type)
    graph = build.finish(build.results(node))
    graph = assign.with_roundings(graph, policy, options.chip, options.saturates_by_default)
    # Copies, since a result may be a view of a NumPy array that the user can still write to.
    results = [Array(np.array(value), device) for value in interpreter.evaluate(graph, inputs)]
    for result, output in zip(results, graph.outputs, strict=True):
        is_widened = output.op is ops.cast and output.args[0].dtype == low_dtype
        if is_widened and result.dtype == FLOAT32:
            _narrowed[id(result), low_dtype] = result
    return results


def note_move(op: Op, operands: Sequence[Any], results: Sequence[Array], device: Device) -> None:
    """An op that only moves elements hands on what is known of how they were produced."""
    low_dtype = _low_dtype(_in_force(device).policy)
    floats = [x for x in operands if x.dtype == FLOAT32]
    if floats and all((id(x), low_dtype) in _narrowed for x in floats):
        _narrowed.update({(id(x), low_dtype): x for x in results if x.dtype == FLOAT32})
    if op in (ops.broadcast, ops.reshape) and _is_scalar(operands[0]):
        _scalars.update({id(x): x for x in results})


def _is_scalar(operand: Any) -> bool:
    return id(operand) in _scalars or (isinstance(operand, np.ndarray) and not operand.shape)


def _in_force(device: Device) -> settings.Options:
    return settings.resolve(settings.current, trace_context.precision_blocks.get(), device)


def _low_dtype(policy: Policy) -> DType:
    return dtypes.canonical(MODES[policy.precision_mode].low_dtype)


def _rounds(part: Node) -> bool:
    """Moves are left exact, so that reading a part of a result, as in y[0], does not change it."""
    has_floats = any(is_under_policy(each.dtype) for each in (part, *part.args) if each.types)
    return part.computes and has_floats


def _operand(build: Builder, operand: Any, low_dtype: DType, inputs: list[NDArray]) -> Node:
    """Returns the node that `jit` would have for the operand. Its value joins `inputs`."""
    value = np.asarray(operand)
    if (id(operand), low_dtype) in _narrowed:
        inputs.append(value.astype(low_dtype))
        return build.cast(build.parameter(TensorType(value.shape, low_dtype)), value.dtype)
    if value.size and _is_scalar(operand):
        return build.broadcast(build.constant(value.flat[0]), value.shape)
    inputs.append(value)
    return build.parameter(TensorType(value.shape, value.dtype))


def _refuse_node_names(policy: Policy, op_type: str) -> None:
    """Only tracing numbers the ops, so an entry such as Exp_1 may or may not mean this one."""
    stem = "/".join([*trace_context.scopes.get(), op_type.removesuffix("V2")])
    for name in listings.node_names(policy):
        if re.fullmatch(rf"{re.escape(stem)}_[0-9]+", name):
            error = UnsupportedError(
                f"The policy names the op {name!r}, but a {op_type} outside jit has no name. "
                "Move this call into a jitted function or out of the precision block, or list "
                "the op by its type."
            )
            error.source = trace_context.calling_line()
            raise error
