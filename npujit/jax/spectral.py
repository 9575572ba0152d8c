"""The functions of `jax.scipy.fft` and `jax.scipy.signal` that are written with FFTs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.numpy.shapes import sliced
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice, normalise_axes
from npujit.tracing.promotion import as_float, promoted
from npujit.tracing.tensor import Tensor


def _quick_length(n: int) -> int:
    """Returns a length of at least `n` that has small factors alone."""
    return min(odd << (math.ceil(n / odd) - 1).bit_length() for odd in (1, 3, 5))


class signal:
    @staticmethod
    def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Tensor:
        """The axes that are not listed are broadcast."""
        choice("fftconvolve", "mode", mode, ["full", "same", "valid"])
        x, w = map(as_float, promoted(in1, in2))
        if x.ndim != w.ndim:
            raise ShapeError(f"convolve needs arrays of one rank, not {x.shape} and {w.shape}.")
        axes = normalise_axes("fftconvolve", axes, x.ndim)
        pairs = [(x.shape[axis], w.shape[axis]) for axis in axes]
        if mode == "valid" and any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
            raise ShapeError(f'For "valid", one of {x.shape} and {w.shape} must hold the other.')
        lengths = [_quick_length(m + n - 1) for m, n in pairs]
        is_real = not xp.iscomplexobj(x)
        forward, inverse = (xp.fft.rfftn, xp.fft.irfftn) if is_real else (xp.fft.fftn, xp.fft.ifftn)
        y: Tensor = inverse(forward(x, lengths, axes) * forward(w, lengths, axes), lengths, axes)
        for axis, (m, n) in zip(axes, pairs, strict=True):
            kept = {"full": m + n - 1, "same": m, "valid": abs(m - n) + 1}[mode]
            start = (m + n - 1 - kept) // 2
            y = sliced(y, axis, start, start + kept)
        return y


def _weights(x: Tensor, norm: str | None) -> Tensor:
    """Returns the factors that turn the FFT of a padded row into its cosine transform."""
    n = x.shape[-1]
    bins = xp.arange(n, dtype=xp.result_type(x, xp.float32))
    scale = xp.where(bins == 0, 0.5, math.sqrt(0.5)) / math.sqrt(n) if norm == "ortho" else 1
    return 2 * scale * xp.exp(bins * (-0.5j * math.pi / n))


def _cosines(x: Tensor, norm: str | None) -> Tensor:
    n = x.shape[-1]
    return (xp.fft.fft(x, 2 * n)[..., :n] * _weights(x, norm)).real


def _inverse_cosines(x: Tensor, norm: str | None) -> Tensor:
    """The inverse is the transpose, once each row of the matrix is divided by its squared norm."""
    n = x.shape[-1]
    x = x if norm == "ortho" else xp.where(xp.arange(n) == 0, x / 2, x) / (2 * n)
    return xp.fft.fft(x * _weights(x, norm), 2 * n)[..., :n].real


def _transforms(of_rows: Callable[[Tensor, str | None], Tensor]) -> tuple[Any, Any]:
    def of_one(
        x: Any, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
    ) -> Tensor:
        choice("dct", "type", type, [2])
        choice("dct", "norm", norm, [None, "backward", "ortho"])
        rows = xp.moveaxis(as_float(x), axis, -1)[..., :n]
        missing = 0 if n is None else n - rows.shape[-1]
        rows = xp.pad(rows, {rows.ndim - 1: (0, missing)})
        y = of_rows(rows.real, norm)
        y = y + 1j * of_rows(rows.imag, norm) if xp.iscomplexobj(rows) else y
        return xp.moveaxis(y, -1, axis)

    def of_many(
        x: Any,
        type: int = 2,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = None,
        norm: str | None = None,
    ) -> Any:
        axes = range(-(xp.ndim(x) if s is None else len(s)), 0) if axes is None else axes
        for axis, n in zip(axes, [None] * len(axes) if s is None else s, strict=True):
            x = of_one(x, type, n, axis, norm)
        return x

    return of_one, of_many


class fft:
    dct, dctn = _transforms(_cosines)
    idct, idctn = _transforms(_inverse_cosines)
