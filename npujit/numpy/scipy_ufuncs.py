"""Traces the ufuncs of `scipy.special`. A call of one comes in, and goes to `special.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import UnsupportedError
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import cast, is_weak, kind_of, scalars_and_operands
from npujit.tracing.semantics import in_force

_OUR_NAMES = {"psi": "digamma", "_zeta": "zeta"}
_PYTHON_ONES = {"b": True, "i": 1, "f": 1.0, "c": 1j}


def _call(ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True) -> Any:
    from npujit.numpy import special  # Few programs need it.

    name = _OUR_NAMES.get(ufunc.__name__, ufunc.__name__)
    values = scalars_and_operands(args)
    if name not in special.__all__ or any(kind_of(x) == "c" for x in values):
        raise UnsupportedError(
            f"scipy.special.{name} cannot be compiled for these arguments. Of real numbers, these "
            f"can: {', '.join(special.__all__)}."
        )
    # SciPy itself says which dtype it would give.
    examples = [_PYTHON_ONES[kind_of(x)] if is_weak(x) else np.ones(0, x.dtype) for x in values]
    dtype = in_force().narrowed(dtypes.canonical(ufunc(*examples).dtype))
    result = getattr(special, name)(*(cast(x, dtype) for x in values))
    if out is None:
        return result
    return FUNCTIONS["assignment.out"](name, out, result, where)


FUNCTIONS["scipy.special"] = _call
