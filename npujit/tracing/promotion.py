"""Promotes and broadcasts by NumPy 2's rules, or by JAX's where those are in force.

What users pass comes in, and what ops take goes out: operands of one dtype and one shape.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.runtime import value_checks
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32, DType, NDArray, Shape
from npujit.runtime.base.errors import (
    ArgumentTypeError,
    DTypeError,
    IntegerOverflowError,
    ShapeError,
    warn,
)
from npujit.runtime.base.sizes import Size, is_symbolic, same
from npujit.tracing import lattice
from npujit.tracing.array import Array, WeakArray
from npujit.tracing.bind import bind, named_op, tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Operand, Tensor
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace

_PYTHON_SCALARS = (bool, int, float, complex)


def operand(x: Any) -> Operand:
    """Returns `x` as an array of a supported dtype. The result is never weak."""
    if type(x) is WeakArray:
        return Array(x.buffer, x.device, x.producer)
    if isinstance(x, Tensor):
        return Tracer(x.owner, x.node) if isinstance(x, Tracer) and x.is_weak else x
    if type(x) is Size:
        return bind(ops.size, value=x)
    if hasattr(type(x), "__jax_array__"):
        return operand(x.__jax_array__())
    if holds_tracer(x):
        stacked: Tensor = FUNCTIONS["stack"](x)
        return stacked
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and np.ma.isMaskedArray(x):
        raise ArgumentTypeError("A masked array would lose its mask. Use x.filled() and x.mask.")
    if isinstance(x, np.matrix):
        raise ArgumentTypeError(
            "An np.matrix would lose its own meaning of * and **. Use np.asarray(x), and @."
        )
    array = np.asarray(x)
    if array.dtype.kind in "OU" and not isinstance(x, np.ndarray):
        raise ArgumentTypeError(f"Expected an array or a number, and got {x!r:.60}.")
    return _narrowed(array.astype(dtypes.canonical(array.dtype), copy=False))


def _narrowed(array: NDArray) -> NDArray:
    """Integers that need 64 bits keep them, for the sake of seeds and masks."""
    dtype = in_force().narrowed(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(dtype)
    return array if dtypes.is_integer(dtype) and (narrow != array).any() else narrow


def weakened(x: Tensor) -> Tensor:
    """Returns the same values, which take the dtype of the array that they meet."""
    if isinstance(x, Tracer):
        return Tracer(x.owner, x.node, is_weak=True)
    is_weakened = isinstance(x, Array) and in_force().is_jax
    return WeakArray(x.buffer, x.device, x.producer) if is_weakened else x  # type: ignore[attr-defined]


def holds_tracer(x: Any) -> bool:
    """A `Size` counts as one, since it becomes one as an operand."""
    if isinstance(x, list | tuple):
        return any(map(holds_tracer, x))
    return isinstance(x, Tracer | Size) or hasattr(type(x), "__jax_array__")


def traced_on_sizes(name: str, *operands: Any, **options: Any) -> Any:
    """Records NumPy's function of that name, where a `Size` meets a float or an array."""
    if active_trace.get() is None or name not in FUNCTIONS:
        return NotImplemented
    return FUNCTIONS[name](*operands, **options)


def concrete(x: Any, use: str, way_out: str) -> NDArray:
    """Returns the values of an argument that decides a shape."""
    x = operand(x)
    return x.concrete(use, way_out) if isinstance(x, Tracer) else np.asarray(x)


def is_weak(x: Any) -> bool:
    if type(x) is WeakArray:
        return in_force().is_jax
    return type(x) in _PYTHON_SCALARS or (isinstance(x, Tracer | Size) and x.is_weak)


def kind_of(x: Any) -> str:
    """Returns the letter for the dtype of an operand or a Python scalar, one of "biufc"."""
    if type(x) is Size:
        return "i"
    return dtypes.info(np.dtype(type(x)) if type(x) in _PYTHON_SCALARS else x.dtype).kind


def promotion_key(x: Any) -> Any:
    """Returns a dtype or, for a weak value, the Python type that stands for it."""
    if isinstance(x, np.dtype):
        return x
    weak_keys = {"b": dtypes.BOOL, "i": int, "f": float, "c": complex}
    return weak_keys[kind_of(x)] if is_weak(x) else x.dtype


def _is_bfloat16(key: Any) -> bool:
    return isinstance(key, np.dtype) and key.kind == "V" and key.name == "bfloat16"


def _is_small(key: Any) -> bool:
    return isinstance(key, np.dtype) and dtypes.is_small(key)


def _common_to_small(keys: Iterable[Any]) -> DType:
    """ml_dtypes leaves most pairs out of `np.result_type`, so they meet as they do in a sum."""
    strong = [key for key in keys if isinstance(key, np.dtype)]
    common: DType = functools.reduce(lambda a, b: np.add.resolve_dtypes((a, b, None))[-1], strong)
    if complex in keys:
        return np.result_type(dtypes.computed_in(common), 1j)
    if float in keys and not dtypes.is_float(common):
        return np.add.resolve_dtypes((common, float, None))[-1]
    return common


def _resolve(values: Sequence[Any], resolve: Callable[[list[Any]], Sequence[DType]]) -> list[DType]:
    """NumPy does not know bfloat16. It promotes as float16 does, and the two meet in float32."""
    keys = [promotion_key(x) for x in values]
    brain = next((key for key in keys if _is_bfloat16(key)), None)
    if brain is None or any(map(_is_small, keys)):  # ml_dtypes has rules for its small types.
        return [*resolve(keys)]
    stand_in = FLOAT32 if FLOAT16 in keys else FLOAT16
    resolved = resolve([stand_in if key == brain else key for key in keys])
    return [brain if dtype == FLOAT16 else dtype for dtype in resolved]


def scalars_and_operands(values: Iterable[Any]) -> list[Any]:
    """Weak values stay as they are, since they have no dtype yet."""
    return [x if is_weak(x) else operand(x) for x in values]


def result_dtype(*values: Any) -> DType:
    """Returns the dtype that these arrays, scalars and dtypes promote to."""

    def resolve(keys: list[Any]) -> list[DType]:
        distinct = dict.fromkeys(keys)
        if any(map(_is_small, distinct)):
            return [_common_to_small(distinct)]
        return [np.result_type(*(key() if isinstance(key, type) else key for key in distinct))]

    listed = [x if is_weak(x) or isinstance(x, np.dtype) else operand(x) for x in values]
    if in_force().is_jax:
        return lattice.common_dtype([*map(promotion_key, listed)], in_force())
    return _resolve(listed, resolve)[0]


def ufunc_dtypes(
    ufunc: np.ufunc, values: Sequence[Any], dtype: DType | None = None, casting: Any = "same_kind"
) -> list[DType]:
    """Returns the dtypes that NumPy computes `ufunc(*values)` in: of operands, then of results."""

    def resolve(keys: list[Any]) -> Sequence[DType]:
        signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
        return ufunc.resolve_dtypes(
            (*keys, *[None] * ufunc.nout), signature=signature, casting=casting
        )

    try:
        if in_force().is_jax and dtype is None and ufunc is not np.ldexp:
            return lattice.ufunc_dtypes(ufunc, [*map(promotion_key, values)], in_force())
        return _resolve(values, resolve)
    except TypeError:
        found = " and ".join(str(np.dtype(promotion_key(x))) for x in values)
        wanted = "" if dtype is None else f" with dtype={dtype}"
        raise DTypeError(
            f"{ufunc.__name__} does not take {found}{wanted}. Convert the operands with astype."
        ) from None


def as_float(x: Any) -> Operand:
    """Integers and booleans become floats, as in a true division."""
    x = operand(x)
    if in_force().is_jax:
        return cast(x, lattice.inexact(x.dtype, in_force()))
    return x if dtypes.is_inexact(x.dtype) else cast(x, dtypes.FLOAT64)


def as_inexact(x: Any) -> Operand:
    """Integers and booleans become the narrowest float that holds them, as in `np.exp`."""
    x = operand(x)
    return cast(x, ufunc_dtypes(np.exp, [x])[0])


def _is_complex(x: Any) -> bool:
    is_array = isinstance(x, Tensor | np.ndarray | np.generic)
    return dtypes.is_complex(x.dtype) if is_array else type(x) is complex


def cast(x: Any, dtype: DType) -> Operand:
    if _is_complex(x) and dtypes.info(dtype).kind not in "bc":
        warn(f"A cast to {dtype} discards the imaginary part. Take .real first, or stay complex.")
        x = bind(ops.real, operand(x))
    if in_force().is_jax and type(x) is not Size:
        converted = _cast_as_jax(x, dtype)
        # On the host, 64 bits would be narrowed again by the next function that gets them.
        return converted if in_force().narrowed(dtype) == dtype else tensor(converted)
    if type(x) in _PYTHON_SCALARS:
        try:
            with np.errstate(over="ignore"):
                return np.asarray(x, dtype)
        except OverflowError:
            raise _out_of_bounds(x, dtype) from None
    if is_weak(x) and kind_of(x) == "i" and dtypes.is_integer(dtype) and dtype != dtypes.INT64:
        lowest, highest = dtypes.extremes(dtype)
        if type(x) is not Size:
            x = checked(x, (x >= lowest) & (x <= highest), "CheckIntegerFits")
        elif not lowest <= x <= highest:
            raise _out_of_bounds(int(x), dtype)
    x = operand(x)
    return x if x.dtype == dtype else bind(ops.cast, x, dtype=dtype)


def _cast_as_jax(x: Any, dtype: DType) -> Operand:
    """Integers wrap. Floats saturate at the ends of an integer's range, and NaN becomes 0."""
    if type(x) is int and not (dtypes.is_integer(dtype) and x.bit_length() <= 64):
        x = float(x)
    if type(x) in _PYTHON_SCALARS or (type(x) is np.ndarray and x.dtype.kind in "biuf"):
        x = np.asarray(x)  # The value is rounded once, and not to 32 bits first.
    else:
        x = operand(x)
    if x.dtype == dtype:
        unchanged: Operand = x
        return unchanged
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        with np.errstate(over="ignore"):
            is_on_host = isinstance(x, np.ndarray)
            return np.asarray(x, dtype) if is_on_host else bind(ops.cast, x, dtype=dtype)

    def saturated(x: Tensor) -> Tensor:
        lowest, highest = dtypes.extremes(dtype)
        where = FUNCTIONS["where"]
        is_inside = (x > float(lowest)) & (x < float(highest))
        inside = bind(ops.cast, where(is_inside, x, 0), dtype=dtype)
        result: Tensor = where(
            x >= float(highest), highest, where(x <= float(lowest), lowest, inside)
        )
        return result

    return named_op(ops.cast.op_type, saturated, x)


def _out_of_bounds(number: int, dtype: DType) -> IntegerOverflowError:
    return IntegerOverflowError(
        f"Python integer {number} is out of bounds for {dtype}. Widen the array with astype."
    )


def checked(x: Operand, is_valid: Tensor | np.bool, failure: str) -> Tensor:
    """Returns `x` if the scalar `is_valid` holds, and else raises the error that `failure` names.

    For a traced condition, the program raises it as it runs. See `runtime.value_checks`.
    """

    def body(x: Tensor, is_valid: Tensor) -> Tensor:
        return bind(ops.check, x, broadcast(is_valid, x.shape), failure=failure)

    if isinstance(is_valid, Tracer):
        return named_op(failure, body, x, is_valid)  # Policies and profiles see one op.
    if not is_valid:
        raise value_checks.error(failure)
    return tensor(x)


def promoted(*values: Any) -> list[Operand]:
    values = (*scalars_and_operands(values),)
    dtype = result_dtype(*values)
    return [cast(x, dtype) for x in values]


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    """Symbolic lengths are first taken to be equal, so that few guards ask whether one is 1."""
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        common = 1
        for length in lengths:
            if same(common, 1) or same(length, 1):
                common = length if same(common, 1) else common
            elif length == common:
                common = common if is_symbolic(length) else length
            elif common == 1:
                common = length
            elif length != 1:
                raise ShapeError(
                    f"{op}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together. "
                    "Counted from the last axis, lengths must be equal or 1; reshape or transpose "
                    "one of them."
                )
        result.append(common)
    return tuple(reversed(result))


def broadcast(x: Operand, shape: Shape) -> Operand:
    return x if same(x.shape, shape) else bind(ops.broadcast, x, shape=shape)


def broadcast_together(op: str, *operands: Operand) -> list[Operand]:
    if all(same(x.shape, operands[0].shape) for x in operands[1:]):
        return [*operands]
    shape = broadcast_shapes(op, *(x.shape for x in operands))
    return [broadcast(x, shape) for x in operands]
