"""The parameters and results that JAX's array functions have, where they differ from NumPy's.

A user's call comes in from `translation.py`, and goes out to NumPy's function of the same name.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npujit.numpy import compaction
from npujit.numpy.creation import arange, asarray, zeros
from npujit.numpy.cumulative import cumsum
from npujit.numpy.joining import stack
from npujit.numpy.product_precision import with_precision
from npujit.numpy.selection import where
from npujit.numpy.shapes import along, flattened_unless_given, moveaxis
from npujit.numpy.sorting import searchsorted
from npujit.numpy.translation import JAX_FORMS
from npujit.runtime.base.dtypes import BOOL, INT32, INT64, computed_in
from npujit.tracing import lattice
from npujit.tracing.arguments import choice, integer, integers
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.promotion import (
    as_float,
    cast,
    is_weak,
    kind_of,
    operand,
    promoted,
    result_dtype,
)
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor

_Form = Callable[..., Any]


def _form(*names: str) -> Callable[[_Form], None]:
    """The decorated function gets NumPy's function first, and then the user's arguments."""

    def register(form: _Form) -> None:
        for name in names:
            JAX_FORMS[name] = functools.partial(_call, form, name)

    return register


def _call(form: _Form, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return form(FUNCTIONS[name], *args, **kwargs)


def _drop_hints(hints: set[str], numpys: _Form, /, *args: Any, **kwargs: Any) -> Any:
    return numpys(*args, **{name: value for name, value in kwargs.items() if name not in hints})


# These keywords choose among ways to compute one result.
for _name, _hints in {
    "delete": {"assume_unique_indices"},
    "isin": {"assume_unique", "method"},
    "meshgrid": {"copy"},
}.items():
    _form(_name)(functools.partial(_drop_hints, _hints))


@_form("convolve", "correlate", "dot", "inner", "matmul", "tensordot", "vdot", "vecdot")
def _product(
    numpys: _Form,
    a: Any,
    b: Any,
    *args: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    **kwargs: Any,
) -> Any:
    if numpys.__name__ in ("convolve", "correlate"):
        a, b = map(as_float, promoted(a, b))

    def product(a: Any, b: Any) -> Any:
        return numpys(a, b, *args, **kwargs)

    return with_precision(product, [a, b], precision, preferred_element_type)


@_form("einsum")
def _einsum(
    numpys: _Form,
    *operands: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Any = None,
    **kwargs: Any,
) -> Any:
    is_plain = getattr(_dot_general, "__module__", "jax.lax") == "jax.lax"
    choice("einsum", "_dot_general", None if is_plain else _dot_general, [None])
    places = slice(1, None) if isinstance(operands[0], str) else slice(0, -1, 2)

    def product(*arrays: Any) -> Any:
        given = [*operands]
        given[places] = arrays
        return numpys(*given, **kwargs)

    return with_precision(product, operands[places], precision, preferred_element_type)


@_form("argpartition", "digitize", "searchsorted")
def _short_positions(numpys: _Form, *args: Any, method: Any = None, **kwargs: Any) -> Any:
    """These are int32 even with 64 bits. `method` chooses among ways to compute one result."""
    return numpys(*args, **kwargs).astype(INT32)


@_form("floor_divide")
def _floor_divide(numpys: _Form, x1: Any, x2: Any, /, *args: Any, **kwargs: Any) -> Any:
    """XLA's integer over zero has all bits set. Rounding down takes 1 more off a signed one."""
    quotient = numpys(x1, x2, *args, **kwargs)
    if kind_of(quotient) not in "iu" or (type(x2) is int and x2 != 0):
        return quotient
    dividend, divisor = (asarray(x, quotient.dtype) for x in (x1, x2))
    all_bits = ~zeros((), quotient.dtype)
    is_rounded = (dividend != 0) & (kind_of(quotient) == "i")
    return where(divisor == 0, all_bits - is_rounded, quotient)


@_form("divmod")
def _divmod(numpys: _Form, x1: Any, x2: Any, /) -> Any:
    return JAX_FORMS["floor_divide"](x1, x2), FUNCTIONS["remainder"](x1, x2)


@_form("clip")
def _clip(numpys: _Form, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A Python integer wraps into the array's dtype, where NumPy ignores one that is beyond it."""

    def wrapped(bound: Any) -> Any:
        is_integer = is_weak(bound) and kind_of(bound) == "i"
        return cast(bound, result_dtype(a, bound)) if is_integer else bound

    return numpys(a, *map(wrapped, args), **{name: wrapped(x) for name, x in kwargs.items()})


@_form("reciprocal")
def _reciprocal(numpys: _Form, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return numpys(as_float(x), *args, **kwargs)


@_form("conjugate")
def _conjugate(numpys: _Form, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return asarray(x) if operand(x).dtype == BOOL else numpys(x, *args, **kwargs)


@_form("ldexp")
def _ldexp(numpys: _Form, x1: Any, x2: Any, /) -> Any:
    return numpys(as_float(x1), x2)


@_form("polyval")
def _polyval(numpys: _Form, p: Any, x: Any, *, unroll: int = 16) -> Any:
    """`unroll` chooses among ways to compute one result."""
    return numpys(*promoted(p, x))


@_form("append", "kron", "outer")
def _of_two_arrays(numpys: _Form, *args: Any, **kwargs: Any) -> Any:
    """A weak operand takes the dtype of the other."""
    has_weak = any(map(is_weak, args[:2]))
    return numpys(*(promoted(*args[:2]) if has_weak else args[:2]), *args[2:], **kwargs)


def _float_dtype(*arrays: Any) -> Any:
    """Short floats do not widen."""
    return lattice.inexact(result_dtype(*arrays), in_force())


@_form("cov", "corrcoef", "geomspace")
def _in_operands_dtype(numpys: _Form, *args: Any, **kwargs: Any) -> Any:
    result = numpys(*args, **kwargs)
    arrays = [x for x in (*args[:2], kwargs.get("y")) if x is not None]
    has_dtype = "dtype" in kwargs or (numpys.__name__ == "geomspace" and len(args) > 4)
    return result if has_dtype or not arrays else result.astype(_float_dtype(*arrays))


@_form("vander")
def _vander(numpys: _Form, x: Any, *args: Any, **kwargs: Any) -> Any:
    return numpys(x, *args, **kwargs).astype(_running_dtype(x))


@_form("fft.hfft", "fft.irfft", "fft.irfft2", "fft.irfftn")
def _real_transform(numpys: _Form, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = as_float(a)
    return numpys(cast(a, computed_in(a.dtype)), *args, **kwargs)


def _running_dtype(a: Any) -> Any:
    """Short integers do not widen."""
    dtype = operand(a).dtype
    return in_force().default(int) if dtype == BOOL else dtype


@_form("cumsum", "cumprod", "nancumsum", "nancumprod")
def _running(numpys: _Form, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    return numpys(a, axis, _running_dtype(a) if dtype is None else dtype, out)


@_form("cumulative_prod")
def _cumulative_prod(numpys: _Form, x: Any, /, *, dtype: Any = None, **kwargs: Any) -> Any:
    return numpys(x, dtype=_running_dtype(x) if dtype is None else dtype, **kwargs)


@_form("nanargmax", "nanargmin")
def _nan_position(
    numpys: _Form, a: Any, axis: Any = None, out: None = None, keepdims: Any = False
) -> Any:
    """A slice that is all NaN has the position -1."""
    x = asarray(a)
    is_all_nan = (x != x).all(axis, keepdims=True)
    found = where(is_all_nan, -1, numpys(where(is_all_nan, 0, x), axis, keepdims=True))
    return found if keepdims else found.squeeze(axis)


@_form("bincount")
def _bincount(
    numpys: _Form, x: Any, weights: Any = None, minlength: int = 0, *, length: int | None = None
) -> Any:
    """Negative values count as 0, and those from `length` on are left out."""
    positions = FUNCTIONS["maximum"](cast(x, INT64), 0)
    amounts = asarray(1 if weights is None else weights)
    if length is None:
        length = max(minlength, int(positions.max(initial=-1)) + 1)
    counts = zeros(length + 1, amounts.dtype).at[positions.clip(max=length)].add(amounts)
    return counts[:length]


@_form("full_like", "ones_like", "zeros_like")
def _like(numpys: _Form, a: Any, *args: Any, **kwargs: Any) -> Any:
    """A shape and a dtype may stand for the array."""
    is_type = hasattr(a, "shape") and not hasattr(a, "__array__") and isinstance(a.dtype, np.dtype)
    return numpys(zeros(a.shape, a.dtype) if is_type else a, *args, **kwargs)


@_form("histogram")
def _histogram(numpys: _Form, *args: Any, **kwargs: Any) -> Any:
    """The counts and the edges are floats."""
    counts, edges = numpys(*args, **kwargs)
    edges = asarray(as_float(edges))
    return counts.astype(result_dtype(counts, edges)), edges


@_form("interp")
def _interp(
    numpys: _Form, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """An end that is "extrapolate" continues the line through the last two points."""
    points, knots, values = map(asarray, (x, xp, fp))

    def beyond(end: Any, last: int, before: int) -> Any:
        if not isinstance(end, str):
            return end
        choice("interp", "left and right", end, ["extrapolate"])
        width = knots[last] - knots[before % len(knots)]
        rise = values[last] - values[before % len(knots)]
        slope = where(width == 0, 0, rise / where(width == 0, 1, width))
        return values[last] + slope * (points - knots[last])

    result = numpys(x, xp, fp, beyond(left, 0, 1), beyond(right, -1, -2), period)
    return result.astype(_float_dtype(x, xp, fp))


@_form("unravel_index")
def _unravel_index(numpys: _Form, indices: Any, shape: Any) -> Any:
    size = math.prod(integers("unravel_index", "each length", shape))
    return numpys(asarray(indices).clip(-size, size - 1) % size, shape)


@_form("concatenate", "stack")
def _joined(numpys: _Form, arrays: Any, *args: Any, **kwargs: Any) -> Any:
    """Weak parts take the dtype of the others."""
    has_weak = isinstance(arrays, list | tuple) and any(map(is_weak, arrays))
    return numpys(promoted(*arrays) if has_weak else arrays, *args, **kwargs)


@_form("repeat")
def _repeat(
    numpys: _Form, a: Any, repeats: Any, axis: Any = None, *, total_repeat_length: Any = None
) -> Any:
    """With a total length the counts may be traced. The last element fills what they leave."""
    if total_repeat_length is None:
        return numpys(a, repeats, axis)
    x, axis = flattened_unless_given("repeat", a, axis)
    ends = cumsum(FUNCTIONS["broadcast_to"](repeats, (x.shape[axis],)))
    return x.take(searchsorted(ends, arange(total_repeat_length), "right"), axis, mode="clip")


def _filled(x: Tensor, count: Any, fill_value: Any, axis: int = 0) -> Tensor:
    """Puts `fill_value` after the first `count` elements along the axis."""
    is_kept = along(arange(x.shape[axis]) < count, axis, x.ndim)
    return where(is_kept, x, cast(0 if fill_value is None else fill_value, x.dtype))


def _positions(a: Any, size: Any, fill_value: Any) -> tuple[Tensor, ...]:
    mask = FUNCTIONS["atleast_1d"](cast(a, BOOL))
    found = compaction.positions(mask, integer("nonzero", "size", size))
    fillings = fill_value if isinstance(fill_value, tuple) else [fill_value] * mask.ndim
    return tuple(
        _filled(x, mask.sum(), filling) for x, filling in zip(found, fillings, strict=True)
    )


@_form("nonzero")
def _nonzero(numpys: _Form, a: Any, *, size: Any = None, fill_value: Any = None) -> Any:
    return numpys(a) if size is None else _positions(a, size, fill_value)


@_form("flatnonzero")
def _flatnonzero(numpys: _Form, a: Any, *, size: Any = None, fill_value: Any = None) -> Any:
    return numpys(a) if size is None else _positions(asarray(a).ravel(), size, fill_value)[0]


@_form("argwhere")
def _argwhere(numpys: _Form, a: Any, *, size: Any = None, fill_value: Any = None) -> Any:
    return numpys(a) if size is None else stack(_positions(a, size, fill_value), 1)


@_form("where")
def _where(numpys: _Form, *args: Any, size: Any = None, fill_value: Any = None) -> Any:
    return (
        _positions(args[0], size, fill_value)
        if size is not None and not args[1:]
        else numpys(*args)
    )


@_form("extract")
def _extract(
    numpys: _Form, condition: Any, arr: Any, *, size: Any = None, fill_value: Any = 0
) -> Any:
    if size is None:
        return numpys(condition, arr)
    mask = asarray(condition, BOOL).ravel()
    return _filled(asarray(arr).ravel()[_positions(mask, size, 0)[0]], mask.sum(), fill_value)


@_form("compress")
def _compress(
    numpys: _Form,
    condition: Any,
    a: Any,
    axis: int | None = None,
    *,
    size: Any = None,
    fill_value: Any = 0,
) -> Any:
    if size is None:
        return numpys(condition, a, axis)
    mask, (x, axis) = asarray(condition, BOOL), flattened_unless_given("compress", a, axis)
    return _filled(x.take(_positions(mask, size, 0)[0], axis), mask.sum(), fill_value, axis)


@_form("unique")
def _unique(
    numpys: _Form,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: Any = None,
    fill_value: Any = None,
    sorted: bool = True,
) -> Any:
    """With a `size`, the least value fills what the distinct ones leave."""
    asked = return_index, return_inverse, return_counts
    if size is None:
        return numpys(ar, *asked, axis, equal_nan=equal_nan)
    x, along_axis = flattened_unless_given("unique", ar, axis)
    rows = moveaxis(x, along_axis, 0).reshape(x.shape[along_axis], -1)
    order, is_new = compaction.sorted_runs(rows, equal_nan=equal_nan)
    firsts = order[compaction.flat_positions(is_new, size)]
    inverse = (cumsum(is_new) - 1)[order.argsort()]
    counts = JAX_FORMS["bincount"](inverse, length=size)
    values = x.take(firsts, along_axis)
    if fill_value is not None:
        values = _filled(values, is_new.sum(), fill_value, along_axis)
    inverse = inverse.reshape(operand(ar).shape) if axis is None else inverse
    others = [
        each for each, is_asked in zip((firsts, inverse, counts), asked, strict=True) if is_asked
    ]
    return (values, *others) if others else values


@_form("union1d")
def _union1d(numpys: _Form, ar1: Any, ar2: Any, *, size: Any = None, fill_value: Any = None) -> Any:
    both = FUNCTIONS["concatenate"]([ar1, ar2], None)
    return JAX_FORMS["unique"](both, size=size, fill_value=fill_value)


@_form("array", "asarray")
def _array(numpys: _Form, a: Any, dtype: Any = None, *, order: Any = None, **kwargs: Any) -> Any:
    """The Python numbers in a list are weak, so its arrays decide the dtype."""
    choice("array", "order", order, [None, "K"])
    if dtype is None and isinstance(a, list | tuple) and any(isinstance(x, Tensor) for x in a):
        dtype = result_dtype(*a)
    return numpys(a, dtype, **kwargs)
