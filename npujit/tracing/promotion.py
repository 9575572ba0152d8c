"""From what users pass to what ops take: one dtype, by NumPy 2's rules, and one shape."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npujit.lowering import ops
from npujit.runtime import dtypes
from npujit.runtime.dtypes import FLOAT16, FLOAT32, DType, Shape
from npujit.runtime.errors import AxisError, DTypeError, IntegerOverflowError, ShapeError
from npujit.tracing.bind import Operand, bind
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace import Tracer

_PYTHON_SCALARS = (bool, int, float)


def operand(x: Any) -> Operand:
    """`x` as an array of a supported dtype."""
    if isinstance(x, Tensor):
        return x
    array = np.asarray(x)
    return array.astype(dtypes.canonical(array.dtype), copy=False)


def is_weak(x: Any) -> bool:
    return type(x) in _PYTHON_SCALARS or (isinstance(x, Tracer) and x.is_weak)


def _promotion_key(x: Any) -> Any:
    """A dtype, or for a weak value the Python type that stands for it."""
    if not is_weak(x):
        return x.dtype
    kind = x.dtype.kind if isinstance(x, Tracer) else np.dtype(type(x)).kind
    return {"b": dtypes.BOOL, "i": int, "f": float}[kind]


def _resolve(values: Sequence[Any], resolve: Any) -> Any:
    """NumPy does not know bfloat16. It promotes as float16 does, and the two meet in float32."""
    keys = [_promotion_key(x) for x in values]
    brain = next((key for key in keys if isinstance(key, np.dtype) and key.kind == "V"), None)
    if brain is None:
        return resolve(keys)
    stand_in = FLOAT32 if any(key is FLOAT16 for key in keys) else FLOAT16
    resolved = resolve([stand_in if key is brain else key for key in keys])
    return [brain if dtype == FLOAT16 else dtype for dtype in resolved]


def scalars_and_operands(values: Iterable[Any]) -> list[Any]:
    """Python scalars stay as they are, since they have no dtype yet."""
    return [x if type(x) in _PYTHON_SCALARS else operand(x) for x in values]


def result_dtype(*values: Any) -> DType:
    def resolve(keys: list[Any]) -> list[DType]:
        return [np.result_type(*(key() if isinstance(key, type) else key for key in keys))]

    dtype: DType = _resolve(scalars_and_operands(values), resolve)[0]
    return dtype


def ufunc_dtypes(ufunc: np.ufunc, values: Sequence[Any]) -> list[DType]:
    """The dtypes in which NumPy computes `ufunc(*values)`: the operands', then the results'."""
    try:
        return [*_resolve(values, lambda keys: ufunc.resolve_dtypes((*keys, *[None] * ufunc.nout)))]
    except TypeError:
        found = " and ".join(str(np.dtype(_promotion_key(x))) for x in values)
        raise DTypeError(
            f"{ufunc.__name__} does not take {found}. Convert the operands with astype."
        ) from None


def cast(x: Any, dtype: DType) -> Operand:
    if type(x) in _PYTHON_SCALARS:
        try:
            with np.errstate(over="ignore"):
                return np.asarray(x, dtype)
        except OverflowError:
            raise IntegerOverflowError(
                f"Python integer {x} is out of bounds for {dtype}. Widen the array with astype."
            ) from None
    x = operand(x)
    return x if x.dtype == dtype else bind(ops.cast, x, dtype=dtype)


def promoted(*values: Any) -> list[Operand]:
    values = (*scalars_and_operands(values),)
    dtype = result_dtype(*values)
    return [cast(x, dtype) for x in values]


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"{op}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together. Counted "
            "from the last axis, lengths must be equal or 1; reshape or transpose one of them."
        ) from None


def broadcast(x: Operand, shape: Shape) -> Operand:
    return x if x.shape == shape else bind(ops.broadcast, x, shape=shape)


def broadcast_together(op: str, *operands: Operand) -> list[Operand]:
    if len(shapes := {x.shape: None for x in operands}) == 1:
        return [*operands]
    shape = broadcast_shapes(op, *shapes)
    return [broadcast(x, shape) for x in operands]


def normalise_axis(op: str, axis: Any, ndim: int) -> int:
    number = operator.index(axis)
    if not -ndim <= number < ndim:
        choices = f"Use one from {-ndim} to {ndim - 1}." if ndim else "A scalar has no axes."
        raise AxisError(
            f"{op}: axis {number} is out of bounds for an array of dimension {ndim}. {choices}"
        )
    return number % ndim


def normalise_axes(op: str, axes: Any, ndim: int) -> Shape:
    """None is every axis. The order given is kept."""
    if axes is None:
        return tuple(range(ndim))
    listed = axes if isinstance(axes, tuple | list | range) else [axes]
    numbers = tuple(normalise_axis(op, axis, ndim) for axis in listed)
    if len(set(numbers)) < len(numbers):
        raise AxisError(f"{op}: axes {axes} name an axis twice.")
    return numbers
