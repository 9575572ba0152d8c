"""Python's operators, where they are more than the ufunc of the same meaning."""

from __future__ import annotations

import sys
import types
from typing import Any

import numpy as np

from npujit.numpy import python_ints
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.base.errors import DTypeError, Source
from npujit.tracing import in_place
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import cast, is_weak, kind_of, weakened
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor, implements
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace
from npujit.tracing.views import Update

_KEEP_BOOLEANS = ("bitwise_and", "bitwise_or", "bitwise_xor")
_OPERATOR_MODULES = (__name__, Tensor.__module__)


def _users_frame() -> types.FrameType | None:
    """The frame that wrote the operator, or None if that is npujit's own code."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _OPERATOR_MODULES:
        frame = frame.f_back
    return None if frame.f_globals.get("__name__", "").startswith("npujit.") else frame


@implements("operator")
def _apply(name: str, *operands: Any) -> Tensor:
    """Between Python scalars an operator is Python's own, so its result is weak again."""
    if in_force().is_jax or not all(map(is_weak, operands)):
        result: Tensor = FUNCTIONS[name](*operands)
        return result
    if name not in _KEEP_BOOLEANS:
        operands = tuple(cast(x, INT64) if kind_of(x) == "b" else x for x in operands)
    if name == "power" and type(operands[1]) is int and operands[1] < 0:
        operands = operands[0], float(operands[1])
    result = FUNCTIONS[name](*operands)
    if result.dtype == INT64 and _users_frame():
        result = python_ints.exact(name, result, operands)
    return weakened(result)


@implements("operator.reflected")
def _reflected(name: str, x: Tensor, other: Any) -> Any:
    """NumPy also sends `ndarray += x` here, which must write into the ndarray."""
    is_writeable = isinstance(other, np.ndarray) and other.flags.writeable and not in_force().is_jax
    frame = _users_frame() if is_writeable and active_trace.get() is None else None
    if frame and in_place.statement_at(frame.f_code, frame.f_lasti):
        return getattr(np, name)(other, np.asarray(x), out=other)
    return _apply(name, other, x)


@implements("operator.augmented")
def _augmented(name: str, x: Tensor, other: Any) -> Tensor:
    """`x += y` binds `x` to a new array. That keeps the dtype wherever NumPy's `+=` would."""
    result = _apply(name, x, other)
    if in_force().is_jax:
        return result
    fits = x.ndim > 0 and result.shape == x.shape and kind_of(result) == kind_of(x)
    result = result.astype(x.dtype) if fits else result
    is_view = isinstance(x, Tracer) and x.place is not None and x.place.parent is not None
    if (x.ndim > 0 or is_view) and (frame := _users_frame()):  # NumPy rebinds a scalar too
        _note_update(x, result, frame)
    return result


def _note_update(x: Tensor, result: Tensor, frame: types.FrameType) -> None:
    source = Source(frame.f_code.co_filename, frame.f_lineno)
    called = in_place.Statement("+=", None)  # as `operator.iadd`
    symbol, name = in_place.statement_at(frame.f_code, frame.f_lasti) or called
    if name and x.ndim:
        raise in_place.lost(
            f"`{name} {symbol} ...` only binds `{name}` to a new one, which is never read",
            f"Keep the result: `params = [{name} {symbol[:-1]} g for {name} in params]` for a "
            f"loop, or `return {name} {symbol[:-1]} g` for an argument. Under jit, "
            f"`{name}[...] {symbol} g` changes the array itself.",
            source,
        )
    if isinstance(x, Tracer) and isinstance(result, Tracer):
        target = x.shared_view()
        update = Update(
            target,
            result.shared_view(),
            f"`x {symbol} y` binds `x` to a new array, but another name, a container, a view or "
            "the caller still holds the old values. NumPy would have changed those too",
            f"Write `x[...] {symbol} y` to change them, or `x = x {symbol[:-1]} y` to keep them.",
            source,
            is_tolerated=not target.is_plain(),
        )
        target.note(update)
        if x.ndim and result.type != x.type:
            cause = f"NumPy cannot cast {result.type} to {x.type} for `{symbol}`, and raises."
            error = DTypeError(f"{cause} Write `x = x {symbol[:-1]} y`, or convert with astype.")
            error.source = source
            x.owner.history.note_difference(error)


@implements("operator.round")
def _round(x: Tensor, ndigits: int | None = None) -> Tensor:
    result = x.round(ndigits or 0)
    if in_force().is_jax:
        return result.astype(int) if ndigits is None else result
    if ndigits is None and x.ndim == 0:
        result = python_ints.from_float(result) if is_weak(x) else result.astype(INT64)
    return weakened(result) if is_weak(x) else result
