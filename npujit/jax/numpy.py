"""The names of `jax.numpy` that `npujit.numpy` lacks, or takes from NumPy as they are."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy import (
    array_repr,
    array_str,
    complexfloating,
    get_printoptions,
    iterable,
    printoptions,
    save,
    savez,
    set_printoptions,
)

from npujit import numpy as xp
from npujit import tree
from npujit.jax.types import Array as ndarray
from npujit.jax.types import KeyArray, dtypes
from npujit.numpy import out_of_range
from npujit.numpy.special import i0
from npujit.numpy.taking import open_grid
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.promotion import as_float, promoted
from npujit.tracing.tensor import Tensor
from npujit.transforms import vmap

__all__ = [
    "apply_along_axis", "apply_over_axes", "array_equiv", "array_repr", "array_str", "bartlett",
    "blackman", "complexfloating", "diag_indices", "diag_indices_from", "fill_diagonal", "float_",
    "frombuffer", "fromfunction", "get_printoptions", "hamming", "hanning", "histogram2d",
    "histogram_bin_edges", "i0", "issubdtype", "iterable", "kaiser", "load", "mgrid", "ndarray",
    "ndim", "ogrid", "piecewise", "polyadd", "polyder", "polyint", "polymul", "polysub",
    "printoptions", "put", "put_along_axis", "result_type", "save", "savez", "set_printoptions",
    "shape", "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from", "vectorize",
]  # fmt: skip


def shape(a: Any) -> tuple[int, ...]:
    return a.shape if hasattr(a, "shape") else xp.shape(a)


def ndim(a: Any) -> int:
    return len(shape(a))


def result_type(*args: Any) -> Any:
    is_key = len(args) == 1 and isinstance(args[0], KeyArray)
    return args[0].dtype if is_key else xp.result_type(*args)


float_, issubdtype = xp.float64, dtypes.issubdtype


def _as_arrays(made: Any) -> Any:
    return tree.map(lambda x: xp.asarray(x) if isinstance(x, np.ndarray) else x, made)


def _from_host(make: Any) -> Callable[..., Any]:
    """Wraps a function of NumPy's that makes constants, and takes no array."""
    return functools.wraps(make)(lambda *args, **kwargs: _as_arrays(make(*args, **kwargs)))


bartlett, blackman, kaiser = map(_from_host, [np.bartlett, np.blackman, np.kaiser])
hamming, hanning, load = map(_from_host, [np.hamming, np.hanning, np.load])
frombuffer, tril_indices, triu_indices = map(
    _from_host, [np.frombuffer, np.tril_indices, np.triu_indices]
)
diag_indices, diag_indices_from = map(_from_host, [xp.diag_indices, xp.diag_indices_from])
tril_indices_from, triu_indices_from = map(_from_host, [xp.tril_indices_from, xp.triu_indices_from])


class _Grid:
    def __init__(self, numpys: Any) -> None:
        self._numpys = numpys

    def __getitem__(self, slices: Any) -> Any:
        return _as_arrays(self._numpys[slices])


mgrid, ogrid = _Grid(np.mgrid), _Grid(np.ogrid)


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[Any] = (), signature: str | None = None
) -> Callable[..., Any]:
    """Maps `pyfunc` over all axes but the last ones, which a signature like "(n),(n)->()" names."""

    @functools.wraps(pyfunc, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        places = [n for n, x in enumerate(args) if n not in excluded and x is not None]
        arrays = [xp.asarray(args[place]) for place in places]
        cores = re.findall(r"\((.*?)\)", signature.partition("->")[0]) if signature else None
        ranks = [len(re.findall(r"\w+", core)) for core in cores or [""] * len(arrays)]
        if len(ranks) != len(arrays) or any(x.ndim < n for x, n in zip(arrays, ranks, strict=True)):
            shapes = [x.shape for x in arrays]
            raise ShapeError(f"vectorize: shapes {shapes} do not fit the signature {signature}.")
        batches = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks, strict=True)]
        batch = xp.broadcast_shapes(*batches)

        def one(*cores: Tensor) -> Any:
            given = dict(zip(places, cores, strict=True))
            return pyfunc(*(given.get(place, x) for place, x in enumerate(args)), **kwargs)

        pairs = zip(arrays, batches, strict=True)
        whole = (xp.broadcast_to(x, batch + x.shape[len(own) :]) for x, own in pairs)
        return _over_leading_axes(one, len(batch))(*whole)

    return mapped


def _over_leading_axes(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    return vmap(_over_leading_axes(function, count - 1)) if count else function


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    axis = normalise_axis("apply_along_axis", axis, xp.ndim(arr))
    rows, others = xp.moveaxis(arr, axis, -1), xp.ndim(arr) - 1
    result = _over_leading_axes(lambda row: func1d(row, *args, **kwargs), others)(rows)
    return xp.moveaxis(result, range(axis, others), range(axis - others, 0))


def apply_over_axes(func: Callable[..., Any], a: Any, axes: Sequence[int]) -> Any:
    for axis in axes:
        result = func(a, axis)
        a = result if result.ndim == xp.ndim(a) else xp.expand_dims(result, axis)
    return a


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    positions = xp.indices(shape, dtypes.canonicalize_dtype(dtype))
    return vectorize(function)(*positions, **kwargs)


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Tensor:
    """The last condition that holds decides. One more function than conditions is the default."""
    x = xp.asarray(x)
    conditions = (
        [*condlist] if isinstance(condlist, Sequence) or condlist.ndim > x.ndim else [condlist]
    )
    if len(funclist) - len(conditions) not in (0, 1):
        raise ArgumentError("piecewise needs a function for each condition, and at most one more.")
    pieces = [f(x, *args, **kwargs) if callable(f) else f for f in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return xp.select(conditions[::-1], pieces[::-1], default).astype(x.dtype)


def array_equiv(a1: Any, a2: Any) -> Tensor:
    try:
        return xp.equal(a1, a2).all()
    except ShapeError:
        return xp.asarray(False)


def put(a: Any, ind: Any, v: Any, mode: str | None = None, *, inplace: bool = True) -> Tensor:
    choice("put", "inplace", inplace, [False])
    flat, places = xp.ravel(a), xp.ravel(ind)
    if mode is not None:
        places = xp.take(xp.arange(flat.size), places, mode=mode)
    updated = out_of_range.update(flat, places, "set", xp.resize(v, places.shape), None)
    return updated.reshape(xp.shape(a))


def put_along_axis(
    arr: Any, indices: Any, values: Any, axis: int, inplace: bool = True, *, mode: Any = None
) -> Tensor:
    choice("put_along_axis", "inplace", inplace, [False])
    x = xp.asarray(arr)
    index: list[Any] = open_grid(x.shape)
    index[normalise_axis("put_along_axis", axis, x.ndim)] = indices
    return out_of_range.update(x, tuple(index), "set", values, mode)


def fill_diagonal(a: Any, val: Any, wrap: bool = False, *, inplace: bool = True) -> Tensor:
    choice("fill_diagonal", "inplace", inplace, [False])
    choice("fill_diagonal", "wrap", wrap, [False])
    x = xp.asarray(a)
    diagonal = xp.arange(min(x.shape))
    filled: Tensor = x.at[(diagonal,) * x.ndim].set(xp.resize(val, diagonal.shape))
    return filled


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return xp.asarray(as_float(xp.histogram(a, bins, range)[1]))


def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    weights: Any = None,
    density: bool | None = None,
) -> tuple[Tensor, ...]:
    each_bins = bins if isinstance(bins, Sequence) and len(bins) == 2 else (bins, bins)
    edges = [*map(histogram_bin_edges, (x, y), each_bins, range or (None, None))]
    places = tuple(
        xp.where(values == own[-1], own.size - 1, xp.searchsorted(own, values, "right"))
        for values, own in zip(map(xp.asarray, (x, y)), edges, strict=True)
    )
    amounts = xp.asarray(1 if weights is None else weights)
    with_outliers = xp.zeros([own.size + 1 for own in edges], amounts.dtype).at[places].add(amounts)
    totals, areas = with_outliers[1:-1, 1:-1], xp.outer(xp.diff(edges[0]), xp.diff(edges[1]))
    return totals / totals.sum() / areas if density else totals, *edges


def polyadd(a1: Any, a2: Any) -> Tensor:
    length = max(len(a1), len(a2))
    return xp.add(*(xp.pad(p, (length - len(p), 0)) for p in (a1, a2)))


def polysub(a1: Any, a2: Any) -> Tensor:
    first, second = promoted(a1, a2)
    return polyadd(first, xp.negative(second))


def polymul(a1: Any, a2: Any) -> Tensor:
    first, second = map(as_float, promoted(a1, a2))
    return xp.convolve(first, second)


def polyder(p: Any, m: int = 1) -> Tensor:
    p = xp.asarray(as_float(p))
    return polyder(p[:-1] * xp.arange(len(p) - 1, 0, -1), m - 1) if m else p


def polyint(p: Any, m: int = 1, k: Any = 0) -> Tensor:
    p, constants = xp.asarray(as_float(p)), xp.broadcast_to(k, (m,))
    for constant in constants:
        p = xp.append(p / xp.arange(len(p), 0, -1), constant)
    return xp.asarray(p)
