"""The dtypes, questions about them, and conversions between them."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.lowering.ir import ops
from npujit.numpy.scalar_types import ScalarType
from npujit.runtime import devices
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, DType
from npujit.runtime.base.errors import DTypeError, ShapeError, UnsupportedError
from npujit.tracing.arguments import choice
from npujit.tracing.array import Array
from npujit.tracing.bind import bind, tensor
from npujit.tracing.promotion import cast, is_weak, operand, result_dtype
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements
from npujit.tracing.trace import Tracer, as_view
from npujit.tracing.views import Step

__all__ = [
    "astype", "can_cast", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "isscalar",
    "issubdtype", "promote_types", "result_type",
]  # fmt: skip

_ABSTRACT_TYPES = (
    np.floating, np.inexact, np.number, np.integer, np.signedinteger, np.unsignedinteger,
    np.complexfloating,
)  # fmt: skip


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else dtypes.canonical(x)


@implements()
def astype(
    x: Any, dtype: Any, /, *, casting: str = "unsafe", copy: bool = True, device: Any = None
) -> Tensor:
    x, dtype = operand(x), dtypes.canonical(dtype)
    if casting != "unsafe" and not can_cast(x, dtype, casting):
        raise DTypeError(f"astype: casting={casting!r} does not allow {x.dtype} to {dtype}.")
    return to_device(cast(x, dtype), device)


@implements()
def to_device(x: Any, device: Any, /, *, stream: None = None) -> Tensor:
    """`x` on `device`, or for None where it is."""
    choice("to_device", "stream", stream, [None])
    array = tensor(operand(x))
    if device is None:
        return array
    if isinstance(array, Tracer):
        raise UnsupportedError(
            "A traced function runs on one device. Leave out device=, and use jit(device=...)."
        )
    target = devices.resolve(device)
    if array.device is target:
        return array
    return Array(target.memory.copy_of(np.asarray(array)), target)


@implements("view")
def _shared_view(x: Tensor, dtype: Any = None) -> Tensor:
    step = Step(
        ("view", dtype), lambda base: _view(base, dtype), lambda base, new: _view(new, base.dtype)
    )
    values = _view(x, dtype)
    return x if values is x else as_view(values, x, step)


def _view(x: Tensor, dtype: Any = None) -> Tensor:
    """The same bytes as another dtype. If its width differs, the last axis changes in length."""
    dtype = x.dtype if dtype is None else dtypes.canonical(dtype)
    if dtype == x.dtype:
        return x
    if dtypes.is_complex(x.dtype) or dtypes.is_complex(dtype):
        return _view_of_parts(x, dtype)
    old, new = (dtypes.integer(8 * d.itemsize, signed=False) for d in (x.dtype, dtype))
    bits = x.astype(old) if x.dtype == BOOL else bind(ops.bitcast, x, dtype=old)
    if old != new:
        if x.ndim == 0 or x.shape[-1] * old.itemsize % new.itemsize:
            raise ShapeError(f"view: the last axis of {x.type} is no whole number of {dtype}s.")
        narrow, wide = sorted([old, new], key=lambda d: d.itemsize)
        shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
        shape = (*x.shape[:-1], x.shape[-1] * old.itemsize // new.itemsize)
        if new == narrow:
            bits = (bits[..., None] >> shifts).astype(new).reshape(shape)
        else:
            bits = (bits.reshape(*shape, len(shifts)).astype(new) << shifts).sum(-1, new)
    return bits != 0 if dtype == BOOL else bind(ops.bitcast, bits, dtype=dtype)


def _view_of_parts(x: Tensor, dtype: DType) -> Tensor:
    """In memory a complex number is its real part, and then its imaginary one."""
    rows = x.reshape(x.shape or 1)
    if dtypes.is_complex(x.dtype):
        pairs = bind(ops.concatenate, rows.real[..., None], rows.imag[..., None], axis=rows.ndim)
        rows = pairs.reshape(*rows.shape[:-1], 2 * rows.shape[-1])
    rows = _view(rows, dtypes.real_of(dtype))
    if rows.shape[-1] % (1 + dtypes.is_complex(dtype)) or not (
        x.ndim or x.itemsize == dtype.itemsize
    ):
        raise ShapeError(f"view: the last axis of {x.type} is no whole number of {dtype}s.")
    if dtypes.is_complex(dtype):
        rows = bind(ops.make_complex, rows[..., ::2], rows[..., 1::2])
    return rows if x.ndim else rows[0]


@implements()
def result_type(*arrays_and_dtypes: Any) -> DType:
    return result_dtype(
        *(
            dtypes.canonical(x) if isinstance(x, str | type | ScalarType) else x
            for x in arrays_and_dtypes
        )
    )


def promote_types(type1: Any, type2: Any, /) -> DType:
    return result_dtype(dtypes.canonical(type1), dtypes.canonical(type2))


@implements()
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return bool(np.can_cast(_dtype_of(from_), dtypes.canonical(to), casting))


def _known_to_numpy(dtype: Any) -> Any:
    """Returns one of NumPy's own dtypes, of the kind that one of ml_dtypes' should have."""
    return dtypes.computed_in(dtypes.canonical(dtype)) if _is_extension(dtype) else dtype


def _is_extension(dtype: Any) -> bool:
    return getattr(dtype, "__name__", str(dtype)) in dtypes.EXTENSIONS


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str):
        return bool(np.isdtype(_known_to_numpy(np.dtype(dtype)), kind))
    return _dtype_of(dtype) == dtypes.canonical(kind)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    is_abstract = arg2 in _ABSTRACT_TYPES
    return np.issubdtype(_known_to_numpy(arg1) if is_abstract else arg1, arg2)


def isscalar(element: Any) -> bool:
    if isinstance(element, Tensor | np.ndarray) and in_force().is_jax:
        return element.ndim == 0
    return is_weak(element) or np.isscalar(element)


@implements()
def iscomplexobj(x: Any) -> bool:
    return dtypes.is_complex(x.dtype) if isinstance(x, Tensor) else np.iscomplexobj(x)


@implements()
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def finfo(dtype: Any, /) -> Any:
    if _is_extension(dtype := _dtype_of(dtype)):
        import ml_dtypes

        return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return np.finfo(dtype)


def iinfo(dtype: Any, /) -> Any:
    if _is_extension(dtype := _dtype_of(dtype)):
        import ml_dtypes

        return ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return np.iinfo(dtype)
