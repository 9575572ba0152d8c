"""The rules that convert a tensor to another element type."""

from __future__ import annotations

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import exact_op
from npujit.lowering.ir import ops
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, FLOAT64, DType
from npujit.tracing.arguments import choice
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor

_E8M0_BIAS, _E8M0_NAN = 127, 255


@exact_op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, element_types.dtype(to), saturate=saturate, round_mode=round_mode)


@exact_op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate=saturate, round_mode=round_mode)


def converted(x: Tensor, dtype: DType, *, saturate: int, round_mode: str = "up") -> Tensor:
    """`saturate` is for 8-bit floats, and `round_mode` for E8M0 alone."""
    if x.dtype == dtype or not dtypes.info(dtype).name.startswith("float8"):
        return x.astype(dtype)
    if dtype.name == "float8_e8m0fnu":
        return bind(ops.bitcast, _e8m0_codes(x, saturate, round_mode), dtype=dtype)
    limit = dtypes.largest_finite(dtype)
    return (xp.clip(x.astype(FLOAT32), -limit, limit) if saturate else x).astype(dtype)


def _e8m0_codes(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    choice("Cast", "round_mode", round_mode, ["up", "down", "nearest"])
    size = abs(x if x.dtype == FLOAT64 else x.astype(FLOAT32))
    fraction, exponent = xp.frexp(size)
    code = exponent + (_E8M0_BIAS - 1)
    if round_mode != "down":
        code = code + (fraction > 0.5 if round_mode == "up" else fraction >= 0.75)
    code = xp.where(size == 0, -1, xp.where(xp.isinf(size), _E8M0_NAN, code))
    if saturate:
        code = xp.clip(code, 0, _E8M0_NAN - 1)
    is_nan = xp.isnan(size) | (code < 0) | (code > _E8M0_NAN)
    return xp.where(is_nan, _E8M0_NAN, code).astype(np.uint8)


@exact_op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_types.dtype(to)
    if dtypes.BOOL in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return x.astype(dtype)
    return bind(ops.bitcast, x, dtype=dtype)
