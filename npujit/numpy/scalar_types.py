"""`float32` and its kin: dtypes that can also be called on a traced value, to convert it."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from npujit.runtime.base import dtypes
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import holds_tracer, operand
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

__all__ = [
    "bool",
    "bool_",
    "cdouble",
    "complex64",
    "complex128",
    "csingle",
    "double",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "intp",
    "single",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]  # fmt: skip


class ScalarType:
    """Stands for NumPy's scalar type, and is equal to it. NumPy reads its `dtype` attribute."""

    def __init__(self, name: str) -> None:
        self.dtype = dtypes.canonical(name)
        self.__name__ = name

    def __call__(self, x: Any = 0, /) -> Any:
        if in_force().is_jax:
            return FUNCTIONS["array"](x, self.dtype)
        if isinstance(x, Tensor) or holds_tracer(x):
            return operand(x).astype(self.dtype)
        return self.dtype.type(x)

    def __eq__(self, other: object) -> builtins.bool:
        return other is self.dtype.type or (
            isinstance(other, ScalarType | np.dtype) and self.dtype == other
        )

    def __hash__(self) -> int:
        return hash(self.dtype.type)

    def __instancecheck__(self, instance: object) -> builtins.bool:
        return isinstance(instance, self.dtype.type)

    def __repr__(self) -> str:
        return f"npujit.numpy.{self.__name__}"


bool = bool_ = ScalarType("bool")
int8, int16, int32, int64 = map(ScalarType, ["int8", "int16", "int32", "int64"])
uint8, uint16, uint32, uint64 = map(ScalarType, ["uint8", "uint16", "uint32", "uint64"])
float16, float32, float64 = map(ScalarType, ["float16", "float32", "float64"])
complex64, complex128 = csingle, cdouble = ScalarType("complex64"), ScalarType("complex128")
half, single, double, int_, intp, uint = float16, float32, float64, int64, int64, uint64
