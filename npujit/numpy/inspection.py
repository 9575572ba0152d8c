"""The array API's `__array_namespace_info__`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.numpy.datatypes import isdtype
from npujit.runtime import devices
from npujit.runtime.base.dtypes import DType
from npujit.runtime.devices import Device
from npujit.tracing.semantics import in_force

__all__ = ["__array_namespace_info__"]

_STANDARD_DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float32", "float64", "complex64", "complex128"),
)


class __array_namespace_info__:
    """Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """They hold outside `jit` and under it, though not under `vmap` or in an export."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return devices.default_device()

    def devices(self) -> list[Device]:
        return [device for kind in ("ascend", "gpu", "cpu") for device in devices.devices(kind)]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        kinds = {
            "real floating": float,
            "complex floating": complex,
            "integral": int,
            "indexing": int,
        }
        return {kind: in_force().default(python_type) for kind, python_type in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = {name: np.dtype(name) for name in _STANDARD_DTYPES}
        usable = {name: d for name, d in standard.items() if in_force().narrowed(d) == d}
        return {name: d for name, d in usable.items() if kind is None or isdtype(d, kind)}
