"""Python's operators, where they are more than the ufunc of the same meaning."""

from __future__ import annotations

from typing import Any

from npujit.runtime.dtypes import INT64
from npujit.tracing.promotion import cast, is_weak, kind_of
from npujit.tracing.tensor import FUNCTIONS, Tensor, implements
from npujit.tracing.trace import Tracer

_KEEP_BOOLEANS = ("bitwise_and", "bitwise_or", "bitwise_xor")


@implements("operator")
def _apply(name: str, *operands: Any) -> Tensor:
    """Between Python scalars an operator is Python's own, so its result is weak again."""
    if not all(map(is_weak, operands)):
        result: Tensor = FUNCTIONS[name](*operands)
        return result
    if name not in _KEEP_BOOLEANS:
        operands = tuple(cast(x, INT64) if kind_of(x) == "b" else x for x in operands)
    if name == "power" and type(operands[1]) is int and operands[1] < 0:
        operands = operands[0], float(operands[1])
    return _weakened(FUNCTIONS[name](*operands))


def _weakened(x: Tensor) -> Tensor:
    assert isinstance(x, Tracer)
    return Tracer(x.owner, x.node, is_weak=True)


@implements("operator.reflected")
def _reflected(name: str, x: Tensor, other: Any) -> Tensor:
    return _apply(name, other, x)


@implements("operator.augmented")
def _augmented(name: str, x: Tensor, other: Any) -> Tensor:
    """`x += y` binds `x` to a new array. That keeps the dtype wherever NumPy's `+=` would."""
    result = _apply(name, x, other)
    fits = x.ndim > 0 and result.shape == x.shape and kind_of(result) == kind_of(x)
    return result.astype(x.dtype) if fits else result


@implements("operator.round")
def _round(x: Tensor, ndigits: int | None = None) -> Tensor:
    result = x.round(ndigits or 0)
    if ndigits is None and x.ndim == 0:
        result = result.astype(INT64)
    return _weakened(result) if is_weak(x) else result
