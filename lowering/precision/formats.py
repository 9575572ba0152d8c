"""The number formats that an op's operands and result can be held in."""

from __future__ import annotations

from dataclasses import dataclass

from npujit.runtime import dtypes
from npujit.runtime.dtypes import DType


@dataclass(frozen=True)
class Format:
    name: str
    storage: str
    mantissa_bits: int | None = None  # set where it is float32 with a shortened mantissa

    @property
    def dtype(self) -> DType:
        return dtypes.canonical(self.storage)


FLOAT32 = Format("float32", "float32")
FLOAT16 = Format("float16", "float16")
HF32 = Format("hf32", "float32", mantissa_bits=11)
