"""The small modules of `jax.scipy`, each as a class whose attributes are the module's names."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from npujit import lax
from npujit import numpy as xp
from npujit.jax import nn, spectral
from npujit.numpy.special import gammaln
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import INT32
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.promotion import as_float, promoted
from npujit.tracing.tensor import Tensor


class special:
    """`npujit.numpy.special` has the rest."""

    gammainc, gammaincc, betainc = lax.igamma, lax.igammac, lax.betainc
    logsumexp = nn.logsumexp

    @staticmethod
    def softmax(x: Any, /, *, axis: Any = None) -> Tensor:
        return nn.softmax(x, axis)

    @staticmethod
    def log_softmax(x: Any, /, *, axis: Any = None) -> Tensor:
        return nn.log_softmax(x, axis)

    @staticmethod
    def multigammaln(a: Any, d: int) -> Tensor:
        points = xp.expand_dims(as_float(a), -1)
        terms = gammaln(points - xp.arange(d, dtype=points.dtype) / 2)
        return terms.sum(-1) + d * (d - 1) / 4 * math.log(math.pi)


class integrate:
    trapezoid = xp.trapezoid


def _convolve(in1: Any, in2: Any, mode: str, precision: Any) -> Tensor:
    choice("convolve", "mode", mode, ["full", "same", "valid"])
    x, w = map(as_float, promoted(in1, in2))
    if x.ndim != w.ndim:
        raise ShapeError(f"convolve needs arrays of one rank, and got {x.shape} and {w.shape}.")
    if mode == "valid" and x.size < w.size:
        x, w = w, x
    padding = [
        {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
        for n in w.shape
    ]
    # These are filters and stencils, whose users expect no rounding of the operands.
    precision = lax.Precision.HIGHEST if precision is None else precision
    flipped = xp.flip(w)[None, None]
    y = lax.conv_general_dilated(
        x[None, None], flipped, (1,) * x.ndim, padding, precision=precision
    )
    return y[0, 0]


class signal:
    @staticmethod
    def convolve(
        in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
    ) -> Tensor:
        """As in JAX, "auto" takes the sums directly."""
        choice("convolve", "method", method, ["auto", "direct", "fft"])
        if method == "fft":
            return spectral.signal.fftconvolve(in1, in2, mode)
        return _convolve(in1, in2, mode, precision)

    @staticmethod
    def correlate(
        in1: Any, in2: Any, mode: str = "full", method: str = "auto", precision: Any = None
    ) -> Tensor:
        return signal.convolve(in1, xp.flip(xp.conj(in2)), mode, method, precision)

    @staticmethod
    def convolve2d(
        in1: Any,
        in2: Any,
        mode: str = "full",
        boundary: str = "fill",
        fillvalue: float = 0,
        precision: Any = None,
    ) -> Tensor:
        choice("convolve2d", "(boundary, fillvalue)", (boundary, fillvalue), [("fill", 0)])
        return _convolve(in1, in2, mode, precision)

    @staticmethod
    def correlate2d(in1: Any, in2: Any, *args: Any, **kwargs: Any) -> Tensor:
        """With "same" and an even length, it is centred one place later than `correlate`."""
        return xp.flip(signal.convolve2d(xp.flip(in1), xp.conj(in2), *args, **kwargs))


def _mirrored(index: Tensor, length: int) -> Tensor:
    return abs((index + length - 1) % max(2 * length - 2, 1) - (length - 1))


def _reflected(index: Tensor, length: int) -> Tensor:
    return xp.minimum(index % (2 * length), -(index + 1) % (2 * length))


_EDGES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "constant": lambda index, length: xp.clip(index, 0, length - 1),
    "nearest": lambda index, length: xp.clip(index, 0, length - 1),
    "wrap": lambda index, length: index % length,
    "mirror": _mirrored,
    "reflect": _reflected,
}


class ndimage:
    @staticmethod
    def map_coordinates(
        input: Any, coordinates: Sequence[Any], order: int, mode: str = "constant", cval: Any = 0.0
    ) -> Tensor:
        """Reads the nearest element for order 0, and interpolates linearly for order 1."""
        choice("map_coordinates", "order", order, [0, 1])
        choice("map_coordinates", "mode", mode, _EDGES)
        x = xp.asarray(input)

        def neighbours(position: Any) -> list[tuple[Tensor, Any]]:
            position = xp.asarray(as_float(position))
            below = xp.floor(position) if order else lax.round(position)
            index, share = below.astype(INT32), position - below
            return [(index, 1 - share), (index + 1, share)] if order else [(index, 1)]

        total: Any = 0
        for corner in itertools.product(*map(neighbours, coordinates)):
            indices, weights = zip(*corner, strict=True)
            inside = tuple(map(_EDGES[mode], indices, x.shape))
            value = x[inside]
            if mode == "constant":
                is_inside = functools.reduce(xp.logical_and, map(xp.equal, inside, indices))
                value = xp.where(is_inside, value, xp.asarray(cval, x.dtype))
            total = total + math.prod(weights) * value
        return (lax.round(total) if dtypes.is_integer(x.dtype) else total).astype(x.dtype)
