"""The values that flow between the nodes of a model while it is imported.

A NumPy array is static, which means that it is known at import. A `Constant` is a weight. It is
known too, but is left to the compiler, so that it is neither copied nor read again for each input
shape. `Sizes` is a shape, or a part of one, that holds symbols. A `Tensor` is only known when the
program runs. A sequence is a list, and an empty optional is None.

Any of them goes into `as_tensor` or `static`, and comes out in the form that a rule needs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from npujit.importers import full_precision, limits, shape_arithmetic
from npujit.lowering import compiler, cpus
from npujit.lowering.ir import ops, specialising
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Origin
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Policy
from npujit.runtime import devices, timeout
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64, DType, NDArray, TensorType
from npujit.runtime.base.errors import ConcretizationError
from npujit.runtime.executable import Executable
from npujit.tracing import promotion
from npujit.tracing.bind import bind, tensor
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer


@dataclass(frozen=True, eq=False)
class Sizes:
    """This is a small array of integers, of which at least one is a `Size`."""

    items: NDArray  # Its own dtype is `object`.
    dtype: DType

    @property
    def type(self) -> TensorType:
        return TensorType(self.items.shape, self.dtype)


Leaf: TypeAlias = Tensor | NDArray | Constant | Sizes
Value: TypeAlias = "Leaf | list[Any] | None"


def type_of(x: Leaf) -> TensorType:
    return TensorType(x.shape, x.dtype) if isinstance(x, np.ndarray) else x.type


def known(items: Any, dtype: DType = INT64) -> NDArray | Sizes:
    """Returns the value that has these elements, among which may be a `Size`."""
    if isinstance(items, np.ndarray) and items.dtype != object:
        return items
    array = np.array(items, object)
    return Sizes(array, dtype) if sizes.is_symbolic(*array.flat) else array.astype(dtype)


def stored_part(x: NDArray) -> NDArray:
    """Returns `x` without the repeats that broadcasting gave it."""
    index = [slice(None) if stride else slice(1) for stride in x.strides]
    return x[*index, ...]


def as_tensor(x: Leaf) -> Tensor:
    if isinstance(x, Constant):
        return bind(ops.constant, value=x)
    if isinstance(x, np.ndarray):
        return tensor(promotion.broadcast(stored_part(x), x.shape))
    if isinstance(x, Sizes):
        return tensor(promotion.cast(promotion.operand(x.items.tolist()), x.dtype))
    return x


def static(x: Any) -> NDArray:
    """Returns the value of an operand that decides a shape or an axis.

    If a `Size` is among the elements, the array's dtype is `object`.
    """
    if isinstance(x, Sizes):
        return x.items
    if not isinstance(x, np.ndarray):
        limits.STATIC_ELEMENTS.check(int(x.type.size))
    if isinstance(x, Constant):
        return x.value()
    if not isinstance(x, Tracer):
        return np.asarray(x)
    try:
        return _from_shapes(x)
    except shape_arithmetic.NotShapeArithmetic:
        return _computed(x)


def _from_shapes(x: Tracer) -> NDArray:
    """Evaluates a tracer that was not folded, since that would have taken a guard."""
    trace = x.owner
    needed = Graph.pruned([*trace.builder.inputs, *trace.builder.nodes], [], [x.node]).nodes
    if any(node.op is ops.parameter and node not in trace.captured for node in needed):
        raise shape_arithmetic.NotShapeArithmetic
    inputs = [node for node in needed if node.op is ops.parameter]
    arguments = [_from_shapes(trace.captured[node]) for node in inputs]
    graph = Graph.pruned(needed, inputs, [x.node])
    return shape_arithmetic.evaluate(graph, arguments, limits.STATIC_ELEMENTS.most)[0]


def _computed(x: Tracer) -> NDArray:
    """Returns the value of a tracer that depends on constants alone, but was too costly to fold."""
    builder = x.owner.builder
    captured = x.owner.captured
    needed = Graph.pruned([*builder.inputs, *builder.nodes], [], [x.node]).nodes
    inputs = [node for node in needed if node.op is ops.parameter]
    if not captured.keys() >= set(inputs):
        raise ConcretizationError(
            f"A {x.type} value decides a shape or an axis, and is only known when the program "
            "runs. Pass the inputs that it depends on as NumPy arrays."
        )
    graph = Graph.pruned(needed, inputs, [x.node])
    if present := sizes.guards.active.get():
        for node in graph.walk():
            sizes.map_sizes((*node.types, *node.attrs.values()), int)
        graph = specialising.at_sizes(graph, present.values)
    limits.STATIC_WORK.check(max(type.size for node in graph.nodes for type in node.types))
    arguments = [_computed(captured[node]) for node in inputs]
    full_precision.note_computed(needed)
    return _run_on_host(graph, arguments)


def _run_on_host(body: Graph, arguments: list[NDArray]) -> NDArray:
    """Compiles and runs a graph with one output, at full precision.

    The interpreter will not do: all of a detector up to its NonMaxSuppression may come through
    here, and only native code can be stopped by the timeout.
    """
    # As one named op, the body is out of reach of the precision blocks that it was traced in.
    build = Builder()
    build.origin = Origin("Const_1", "Const")
    parameters = [build.parameter(type) for type in body.input_types]
    graph = build.finish([build(ops.named, *parameters, body=body, op_type="Const")])

    host = devices.resolve("cpu")
    options = Options(Policy(), host.chip, cpus.selected())
    # Its constants come from one call's inputs, which have no place in the disk cache.
    executable = Executable(compiler.compile_uncached(graph, options))
    outputs = executable.allocate_outputs(host.memory)
    executable.run(arguments, outputs, host.memory, timeout.seconds)
    return outputs[0]
