"""Converts between ONNX's numbers for element types and the dtypes that they stand for."""

from __future__ import annotations

import functools

import onnx
from onnx import TensorProto

from npujit.runtime.base.dtypes import DType
from npujit.runtime.base.errors import DTypeError

_NAMES = (
    *("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"),
    *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (2, 4, 8, 16, 32, 64)),
    *("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT8E8M0"),
    *("FLOAT6E2M3", "FLOAT6E3M2", "FLOAT4E2M1"),
)
# An older onnx package lacks some of them.
_SUPPORTED = frozenset(code for name, code in TensorProto.DataType.items() if name in _NAMES)


def is_supported(code: int) -> bool:
    return code in _SUPPORTED


def name(code: int) -> str:
    is_known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if is_known else f"number {code}"


def item_size(code: int) -> int:
    return dtype(code).itemsize if is_supported(code) else 1


@functools.cache
def dtype(code: int) -> DType:
    if not is_supported(code):
        raise DTypeError(f"npujit cannot compute with the element type {name(code)}.")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def code(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)
