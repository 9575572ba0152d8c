"""The values that flow between nodes while a graph is imported.

A NumPy array is static: it is known at import. A `Constant` is a weight, which is known too, but is
left to the compiler, so that it is neither copied nor read again for each input shape. A sequence
is a list, and an empty optional is None.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from npujit.dispatch.jit import jit
from npujit.importers.onnx import limits
from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ConcretizationError
from npujit.tracing import promotion, trace_context
from npujit.tracing.bind import bind, bind_many, tensor
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer, active_trace

Leaf: TypeAlias = Tensor | NDArray | Constant
Value: TypeAlias = "Leaf | list[Any] | None"


def type_of(x: Leaf) -> TensorType:
    return TensorType(x.shape, x.dtype) if isinstance(x, np.ndarray) else x.type


def stored_part(x: NDArray) -> NDArray:
    """`x` without the repeats that broadcasting gave it."""
    return x[*(slice(None) if stride else slice(1) for stride in x.strides), ...]


def as_tensor(x: Leaf) -> Tensor:
    if isinstance(x, Constant):
        return bind(ops.constant, value=x)
    if isinstance(x, np.ndarray):
        return tensor(promotion.broadcast(stored_part(x), x.shape))
    return x


def static(x: Any) -> NDArray:
    """The value of an operand that decides a shape or an axis."""
    if not isinstance(x, np.ndarray):
        limits.STATIC_ELEMENTS.check(x.type.size)
    if isinstance(x, Constant):
        return x.value()
    return _computed(x) if isinstance(x, Tracer) else np.asarray(x)


def _computed(x: Tracer) -> NDArray:
    """What was too much work to fold is compiled on its own, and run at full precision."""
    builder, captured = x.owner.builder, x.owner.captured
    needed = Graph.pruned([*builder.inputs, *builder.nodes], [], [x.node]).nodes
    inputs = [node for node in needed if node.op is ops.parameter]
    if not captured.keys() >= set(inputs):
        raise ConcretizationError(
            f"A {x.type} value decides a shape or an axis, and is only known when the program "
            "runs. Pass the inputs that it depends on as NumPy arrays."
        )
    limits.STATIC_WORK.check(max(type.size for node in needed for type in node.types))
    body = Graph.pruned(needed, inputs, [x.node])
    arguments = [_computed(captured[node]) for node in inputs]
    run = jit(lambda *xs: bind_many(ops.named, *xs, body=body, op_type="Const"), device="cpu")
    with trace_context.replaced(active_trace, None):
        return np.asarray(run(*arguments)[0])
