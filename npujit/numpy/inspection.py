"""The array API's `__array_namespace_info__`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.numpy.datatypes import isdtype
from npujit.runtime import devices
from npujit.runtime.base.dtypes import COMPLEX128, FLOAT64, INT64, DType
from npujit.runtime.devices import Device

__all__ = ["__array_namespace_info__"]

_STANDARD_DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "complex64", "complex128"),
)


class __array_namespace_info__:
    """Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """As they are under `jit`. Outside it, masks and data-dependent shapes work too."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> Device:
        return devices.default_device()

    def devices(self) -> list[Device]:
        return [device for kind in ("ascend", "gpu", "cpu") for device in devices.devices(kind)]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        return {
            "real floating": FLOAT64,
            "complex floating": COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = {name: np.dtype(name) for name in _STANDARD_DTYPES}
        return {name: d for name, d in standard.items() if kind is None or isdtype(d, kind)}
