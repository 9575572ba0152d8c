"""Functions whose result's shape depends on values. NumPy computes them, outside `jit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.numpy.creation import asarray, device_of
from npujit.tracing.promotion import concrete
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "argwhere", "extract", "flatnonzero", "intersect1d", "nonzero", "setdiff1d", "setxor1d",
    "trim_zeros", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip

_POSITIONS = "Keep the shape: np.where(mask, x, 0), x.sum(where=mask), or np.argmax(mask)."
_DISTINCT = "With s = np.sort(x), s[1:] != s[:-1] marks where each new value starts."
_MEMBERS = "np.isin(a, b) marks the elements of a that are in b."


def _eager(name: str, instead: str) -> Callable[..., Any]:
    """Under a trace it works on what is known before the program runs."""

    @implements(name)
    def apply(*args: Any, **kwargs: Any) -> Any:
        def known(x: Any) -> Any:
            use = f"{name}, whose result's shape depends on the data,"
            return concrete(x, use, instead) if isinstance(x, Tensor) else x

        result = getattr(np, name)(*map(known, args), **{k: known(x) for k, x in kwargs.items()})
        device = device_of(*args)
        if not isinstance(result, tuple):
            return asarray(result, device=device)
        return getattr(result, "_make", tuple)(asarray(x, device=device) for x in result)

    return apply


nonzero, flatnonzero = _eager("nonzero", _POSITIONS), _eager("flatnonzero", _POSITIONS)
argwhere, extract = _eager("argwhere", _POSITIONS), _eager("extract", _POSITIONS)
trim_zeros = _eager("trim_zeros", _POSITIONS)
unique, unique_all = _eager("unique", _DISTINCT), _eager("unique_all", _DISTINCT)
unique_counts = _eager("unique_counts", _DISTINCT)
unique_inverse = _eager("unique_inverse", _DISTINCT)
unique_values = _eager("unique_values", _DISTINCT)
union1d, intersect1d = _eager("union1d", _MEMBERS), _eager("intersect1d", _MEMBERS)
setdiff1d, setxor1d = _eager("setdiff1d", _MEMBERS), _eager("setxor1d", _MEMBERS)
