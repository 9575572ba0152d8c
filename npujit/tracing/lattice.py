"""Promotes by JAX's lattice. The operands' types come in, and the type of their result goes out.

A type is a dtype or, for a weak value, the Python type that stands for it. Unlike in NumPy, an
integer never widens a float: int32 and float16 meet in float16.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType
from npujit.runtime.base.errors import DTypeError
from npujit.tracing.semantics import Semantics

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _rank(key: Any) -> int:
    return _RANKS[dtypes.info(np.dtype(key)).kind]


def _join_two(a: Any, b: Any) -> Any:
    low, high = sorted((a, b), key=lambda key: (_rank(key), isinstance(key, np.dtype)))
    if not isinstance(low, np.dtype):
        return high
    if _rank(low) == _RANKS["f"] and _rank(high) == _RANKS["c"]:
        narrowest = high if isinstance(high, np.dtype) else np.complex64
        return np.promote_types(dtypes.computed_in(low), narrowest)
    if _rank(low) < _rank(high) or low == high:
        return high
    if dtypes.is_small(low) or dtypes.is_small(high):
        raise DTypeError(f"JAX does not promote {low} with {high}. Convert one with astype.")
    common = np.promote_types(dtypes.computed_in(low), dtypes.computed_in(high))
    return common if _rank(common) == _rank(low) else float  # No integer holds uint64 and int8.


def join(keys: Iterable[Any]) -> Any:
    """Returns the least type that all promote to. That is a Python type if the result is weak."""
    return functools.reduce(_join_two, keys)


def common_dtype(keys: Sequence[Any], semantics: Semantics) -> DType:
    """A 64-bit operand stays one. Only npujit's own code has such, where the semantics has none."""
    common = join(keys)
    is_given = isinstance(common, np.dtype) and any(key is common for key in keys)
    return np.dtype(common) if is_given else semantics.narrowed(np.dtype(common))


def inexact(dtype: DType, semantics: Semantics) -> DType:
    """Returns the dtype in which `exp` or a division takes this one."""
    if _rank(dtype) >= _RANKS["f"]:
        return dtype
    return semantics.narrowed(FLOAT64) if dtype.itemsize == 8 else FLOAT32


def ufunc_dtypes(ufunc: np.ufunc, keys: Sequence[Any], semantics: Semantics) -> list[DType]:
    """Returns the dtypes of a ufunc's operands, which are all one, and then of its results."""
    common = common_dtype(keys, semantics)
    is_numpys = common.name not in dtypes.EXTENSIONS
    probe = common if is_numpys else dtypes.computed_in(common)
    numpys = ufunc.resolve_dtypes((*[probe] * ufunc.nin, *[None] * ufunc.nout))
    if _rank(numpys[0]) >= _RANKS["f"]:
        common = inexact(common, semantics)
    elif common == BOOL != numpys[0]:
        common = INT32
    results = [common if dtype == numpys[0] else dtype for dtype in numpys[ufunc.nin :]]
    return [*[common] * ufunc.nin, *results]
