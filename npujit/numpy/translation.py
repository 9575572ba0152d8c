"""Gives a user's call of an array function JAX's meaning, while JAX's semantics are in force.

The call comes in, and its result goes out narrowed to 32 bits, and weak where JAX's would be. The
calls that npujit's own code makes pass through unchanged, since its indices and random bits need 64
bits. Promotion is JAX's for both: see `tracing/lattice.py`.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npujit.numpy.scalar_types import ScalarType
from npujit.numpy.strictness import check_promotion
from npujit.tracing import lattice, promotion
from npujit.tracing.bind import tensor
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

# By NumPy's name, the functions for which JAX has other parameters, defaults or results.
JAX_FORMS: dict[str, Callable[..., Any]] = {}


class _Unsharded:
    """The sharding in an array's type. No type is split over a mesh here, so there is only one."""

    mesh = types.SimpleNamespace(
        axis_names=(), axis_sizes=(), explicit_axes=(), are_all_axes_explicit=False, empty=True
    )
    spec = ()


UNSHARDED = _Unsharded()

# These modules only pass the call of an operator or a method on.
_FORWARDING = frozenset([
    "npujit.jax.keys", "npujit.numpy.operators", "npujit.numpy.scalar_types", "npujit.numpy.ufuncs",
    "npujit.tracing.array", "npujit.tracing.tensor", "npujit.tracing.trace", __name__,
])  # fmt: skip
# These call an array function only if a user gave it to them, as in `vmap(argmax)`.
_HIGHER_ORDER = ("npujit.dispatch", "npujit.transforms", "npujit.tree")

_ALL, _FIRST = slice(None), slice(1)
_KEEP_WEAKNESS = """
array asarray bessel_i0e bessel_i1e block broadcast_to clz copy cummax cummin diag diff digamma entr
erf erfc erfinv expand_dims expit factorial fft.fftshift fft.ifftshift flip fliplr flipud full_like
gammaln getitem glu gradient hard_tanh i0 i0e i1 i1e imag log1mexp log_sigmoid mish moveaxis
ones_like pad population_count ravel real reduce_precision relu repeat reshape roll round sigmoid
silu soft_sign softplus sort squeeze swapaxes take tile transpose unstack zeros_like
"""
_PROMOTE_ALL = """
betainc betaln clamp clip dot igamma igammac kl_div matmul outer polygamma rel_entr
shift_right_arithmetic shift_right_logical squareplus xlog1py xlogy zeta
"""
# Each of their results is weak if its own argument is.
_ONE_FOR_EACH = ("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "meshgrid")
# The result is weak if these positional arguments promote to a weak type. So is that of a ufunc.
_DECIDE_WEAKNESS = {
    **dict.fromkeys([*_KEEP_WEAKNESS.split(), *_ONE_FOR_EACH], _FIRST),
    **dict.fromkeys(_PROMOTE_ALL.split(), _ALL),
    **dict.fromkeys(["append", "inner", "kron", "vdot"], slice(2)),
    **dict.fromkeys(["full", "where"], slice(1, 3)),
    "select_n": slice(1, None),
    **dict.fromkeys(["bitwise_count", "frexp", "log10", "log2"], slice(0)),  # These never are.
}
# JAX writes these with Python's floats, so they make an integer array weak too.
_WITH_PYTHON_FLOATS = (
    "celu", "elu", "hard_sigmoid", "hard_swish", "leaky_relu", "relu6", "selu", "sparse_plus",
    "sparse_sigmoid",
)  # fmt: skip
# Their first argument lists the arrays.
_JOINING = ("column_stack", "concatenate", "dstack", "hstack", "stack", "vstack")
# These ask about dtypes, wide ones too, and make no array.
_DTYPE_QUERIES = ("can_cast", "finfo", "iinfo", "isdtype", "issubdtype", "promote_types")


def _is_called_by_user() -> bool:
    frame: Any = sys._getframe(1)
    is_method = False
    while (module := frame.f_globals.get("__name__", "")) in _FORWARDING:
        is_method = is_method or frame.f_code.co_name == "method"
        frame = frame.f_back
    return not module.startswith("npujit.") or (not is_method and module.startswith(_HIGHER_ORDER))


def _translated(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if not _is_called_by_user():
        return function(*args, **kwargs)
    check_promotion(name, args)
    return as_jax_would(name, JAX_FORMS.get(name, function), args, kwargs)


FUNCTIONS["translated"] = _translated


def as_jax_would(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Calls `function` with narrowed dtypes, and narrows what it returns."""
    if name in _DTYPE_QUERIES:
        return function(*args, **kwargs)
    args = [*map(_narrowed_dtype, args)]
    kwargs = {key: _narrowed_dtype(x) for key, x in kwargs.items() if not _is_unset(key, x)}
    result = narrowed(function(*args, **kwargs))

    def marked(part: Any, sources: Sequence[Any]) -> Any:
        is_weak = isinstance(part, Tensor) and _is_result_weak(name, part, sources, kwargs)
        return promotion.weakened(part) if is_weak else part

    if type(result) not in (tuple, list):
        return marked(result, args)
    if name in _ONE_FOR_EACH:
        return type(result)(marked(part, [x]) for part, x in zip(result, args, strict=True))
    return type(result)(marked(part, args) for part in result)


def _is_unset(keyword: str, value: Any) -> bool:
    """Libraries pass JAX's defaults on, which NumPy spells otherwise or lacks."""
    if keyword == "out_sharding":
        return value is None or value is UNSHARDED
    return value is None and keyword in ("dtype", "out", "sharding", "where")


def _is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return value in (bool, int, float, complex, *np.sctypeDict.values())
    if isinstance(value, str):
        return value in np.sctypeDict or value == "bfloat16"
    return isinstance(value, np.dtype | ScalarType)


def _narrowed_dtype(argument: Any) -> Any:
    """Strings are left to the narrowing of the result, since not all of them mean dtypes."""
    if isinstance(argument, str) or not _is_dtype(argument):
        return argument
    dtype = np.dtype(argument)
    return argument if in_force().narrowed(dtype) == dtype else in_force().narrowed(dtype)


def narrowed(result: Any) -> Any:
    """Returns the arrays and dtypes in `result` as users see them under the semantics in force."""
    if isinstance(result, Tensor):
        dtype = in_force().narrowed(result.dtype)
        return result if dtype == result.dtype else tensor(promotion.cast(result, dtype))
    if isinstance(result, np.dtype):
        return in_force().narrowed(result)
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return type(result)(*map(narrowed, result))
    return type(result)(map(narrowed, result)) if type(result) in (tuple, list) else result


def _is_result_weak(name: str, result: Tensor, args: Sequence[Any], kwargs: Any) -> bool:
    is_ufunc = isinstance(getattr(np, name, None), np.ufunc)
    deciding = args[_DECIDE_WEAKNESS.get(name, _ALL if is_ufunc else slice(0))]
    if name in _JOINING and args and isinstance(args[0], list | tuple):
        deciding = args[0]
    if name in _WITH_PYTHON_FLOATS:
        deciding = [*args[_FIRST], 1.0] if args else []
    if not any(map(promotion.is_weak, deciding)) or promotion.kind_of(result) == "b":
        return False
    if any(map(_is_dtype, [*args, kwargs.get("dtype")])):
        return False
    values = promotion.scalars_and_operands(x for x in deciding if x is not None)
    return not isinstance(lattice.join(map(promotion.promotion_key, values)), np.dtype)
