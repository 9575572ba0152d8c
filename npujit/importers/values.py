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

from npujit.importers import limits, shape_arithmetic
from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import INT64, DType, NDArray, TensorType
from npujit.tracing import promotion, size_reads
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


def at_import(x: Leaf) -> NDArray | None:
    """Returns the values of `x`, or None if they are only known when the program runs.

    If a `Size` is among the elements, the array's dtype is `object`.
    """
    if isinstance(x, Sizes):
        return x.items
    if isinstance(x, Tracer):
        try:
            return _from_shapes(x)
        except shape_arithmetic.NotShapeArithmetic:
            return None
    if isinstance(x, Constant):
        limits.STATIC_ELEMENTS.check(x.type.size)
        return x.value()
    return np.asarray(x)


def _from_shapes(x: Tracer) -> NDArray:
    """Evaluates a tracer that was not folded, as one is that takes a guard."""
    trace, needed = x.owner, x.ancestors()
    inputs = [node for node in needed if node.op is ops.parameter]
    if not trace.captured.keys() >= set(inputs):
        raise shape_arithmetic.NotShapeArithmetic
    arguments = [_from_shapes(trace.captured[node]) for node in inputs]
    graph = Graph.pruned(needed, inputs, [x.node])
    return shape_arithmetic.evaluate(graph, arguments, limits.STATIC_ELEMENTS.most)[0]


def static(x: Any, guess: int = size_reads.USUAL_GUESS) -> NDArray:
    """Works like `at_import` for an operand that decides a shape, and reads what is not known.

    An integer that is read becomes a new symbol. A float gets a program for each of its values.
    """
    if (values := at_import(x)) is not None:
        return values
    if x.owner.derivatives and not size_reads.active.get():  # Outside jit, grad has the values.
        given: NDArray = x.concrete("A shape in the model", "Call it in a jitted function.")
        return given
    limits.READ_SIZES.check(int(x.size))
    sources = (type.size for node in x.ancestors() for type in node.types)
    limits.STATIC_WORK.check(max(size for size in (0, *sources) if not sizes.is_symbolic(size)))
    shape = tuple(map(int, x.shape))
    if dtypes.is_float(x.dtype):
        bits: Any = bind(ops.bitcast, x, dtype=np.dtype(f"i{x.dtype.itemsize}"))
        patterns: NDArray = np.array([*map(int, size_reads.read(bits))], bits.dtype)
        floats: NDArray = patterns.view(x.dtype)
        return floats.reshape(shape)
    read = known(np.array(size_reads.read(x, guess), object).reshape(shape), x.dtype)
    return read.items if isinstance(read, Sizes) else read


def exact(x: Any) -> NDArray:
    """Works like `static` for an axis, a step or the like, which no symbol can stand for."""
    values = static(x)
    if values.dtype != object:
        return values
    return np.array([*map(int, values.flat)], type_of(x).dtype).reshape(values.shape)
