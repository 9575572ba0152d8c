"""The number formats that an op's operands and result can have, and rounding to them."""

from __future__ import annotations

from dataclasses import dataclass

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType


@dataclass(frozen=True)
class Format:
    storage: str
    mantissa_bits: int | None = None  # set where it is float32 with a shortened mantissa

    @property
    def dtype(self) -> DType:
        return dtypes.canonical(self.storage)


FORMATS = {
    "float32": Format("float32"),
    "float16": Format("float16"),
    "bfloat16": Format("bfloat16"),
    "hf32": Format("float32", mantissa_bits=11),
    "hf32_10": Format("float32", mantissa_bits=10),  # This is the 950's HF32.
    "tf32": Format("float32", mantissa_bits=10),
}


def is_under_policy(dtype: DType) -> bool:
    """Says whether a policy may change the dtype. Integers and float64 are never narrowed."""
    return dtype == FLOAT32 or dtypes.is_narrow_float(dtype)


def converted(build: Builder, x: Node, dtype: DType, *, saturates: bool) -> Node:
    if not saturates or x.dtype == dtype or not dtypes.is_narrow_float(dtype):
        return build.cast(x, dtype)
    # Clamping and rounding commute, so float64 and integers round first, and only once.
    source = x if is_under_policy(x.dtype) else build.cast(x, dtype)
    return build.cast(saturated(build, build.cast(source, FLOAT32), dtype), dtype)


def saturated(build: Builder, x: Node, dtype: DType) -> Node:
    """Clamps the float32 `x` to the finite range of `dtype`."""
    return build(ops.saturate, x, limit=dtypes.largest_finite(dtype))


def rounded(build: Builder, x: Node, format: Format, *, saturates: bool) -> Node:
    """Rounds `x` to `format`. The result still has the dtype of `x`."""
    if format.mantissa_bits is not None:
        return build(ops.round_mantissa, x, bits=format.mantissa_bits)
    return build.cast(converted(build, x, format.dtype, saturates=saturates), x.dtype)
