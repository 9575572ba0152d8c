"""NumPy 2's functions and semantics, on traced values and on `Array`s."""

# ruff: noqa: F401, F403
from typing import Any as _Any

from npujit.numpy import (
    assignment,
    indexing,
    jax_forms,
    operators,
    out_of_range,
    scipy_ufuncs,
    ufunc_methods,
    updates,
)
from npujit.numpy import fft as fft
from npujit.numpy import linalg as linalg
from npujit.numpy.calculus import *
from npujit.numpy.comparisons import *
from npujit.numpy.complex_numbers import *
from npujit.numpy.creation import *
from npujit.numpy.cumulative import *
from npujit.numpy.datatypes import *
from npujit.numpy.diagonals import *
from npujit.numpy.dynamic import *
from npujit.numpy.elementwise import *
from npujit.numpy.fitting import *
from npujit.numpy.floats import *
from npujit.numpy.hifloat8 import *
from npujit.numpy.histograms import *
from npujit.numpy.inspection import *
from npujit.numpy.integers import *
from npujit.numpy.joining import *
from npujit.numpy.moments import *
from npujit.numpy.nan_reductions import *
from npujit.numpy.padding import *
from npujit.numpy.products import *
from npujit.numpy.quantiles import *
from npujit.numpy.reductions import *
from npujit.numpy.scalar_types import *
from npujit.numpy.scalar_types import ScalarType as _ScalarType
from npujit.numpy.selection import *
from npujit.numpy.shapes import *
from npujit.numpy.shared import *
from npujit.numpy.sorting import *
from npujit.numpy.summation import *
from npujit.numpy.taking import *
from npujit.runtime.base.dtypes import EXTENSIONS as _EXTENSIONS
from npujit.tracing.tensor import API_VERSIONS as _API_VERSIONS
from npujit.tracing.tensor import Tensor as _Tensor

__array_api_version__ = _API_VERSIONS[-1]
ndarray = _Tensor


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXTENSIONS})


def __getattr__(name: str) -> _Any:
    if name in _EXTENSIONS:  # Their library is slow to import
        return _ScalarType(name)
    raise AttributeError(f"npujit.numpy has no {name!r}. docs/arrays.md lists what it covers.")
