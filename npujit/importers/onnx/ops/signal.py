"""The rules for the mel filters, and for Fourier transforms as products with roots of unity."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.importers import limits
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import number, op
from npujit.numpy.shapes import sliding_window_view
from npujit.runtime.base.dtypes import DType, NDArray
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import normalise_axis
from npujit.tracing.tensor import Tensor

_LONGEST_DIRECT = 1024  # its two matrices of roots then take 8 MiB
_Complex = Sequence[Tensor]  # a real part, and perhaps an imaginary one


def _roots(length: int, sign: int, rows: int, columns: int, dtype: DType) -> _Complex:
    """Returns the matrix of exp(sign 2 pi i j k / length)."""
    roots = np.exp(sign * 2j * np.pi * np.arange(length) / length)
    turns = xp.arange(rows)[:, None] * xp.arange(columns) % length
    return [xp.take(part.astype(dtype), turns) for part in (roots.real, roots.imag)]


def _product(times: Callable[..., Tensor], x: _Complex, y: _Complex) -> _Complex:
    real, imaginary = (times(x[0], part) for part in y)
    if len(x) == 1:
        return real, imaginary
    return real - times(x[1], y[1]), imaginary + times(x[1], y[0])


def _spectrum(x: _Complex, length: int, sign: int, bins: int) -> _Complex:
    """Transforms the last axis. A long signal is reshaped into a matrix, as Cooley and Tukey do."""
    *batch, given = x[0].shape
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _LONGEST_DIRECT or rows == 1:
        return _product(xp.matmul, x, _roots(length, sign, given, bins, x[0].dtype))
    columns = length // rows
    widths = [*[(0, 0)] * len(batch), (0, length - given)]
    x = [xp.matrix_transpose(xp.pad(part, widths).reshape(*batch, rows, columns)) for part in x]
    twiddles = _roots(length, sign, columns, rows, x[0].dtype)
    x = _product(xp.multiply, _spectrum(x, rows, sign, rows), twiddles)
    x = _spectrum([*map(xp.matrix_transpose, x)], columns, sign, columns)
    return [xp.matrix_transpose(part).reshape(*batch, length)[..., :bins] for part in x]


def _transform(x: Tensor, length: int, onesided: int, inverse: int = 0) -> Tensor:
    """Transforms the last axis but one. The last holds the real and imaginary parts."""
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ShapeError(f"A DFT of length {length} cannot be taken of shape {x.shape}.")
    length = int(length)  # The roots of unity are a table.
    limits.STATIC_ELEMENTS.check(length)
    half, is_real = length // 2 + 1, onesided and inverse
    x = x[..., : half if is_real else length, :]
    if is_real:  # the other half of the spectrum mirrors this one
        given = xp.arange(x.shape[-2])[:, None]
        x = xp.where((given == 0) | (2 * given == length), x, 2 * x)
    bins = half if onesided and not inverse else length
    parts = _spectrum(xp.unstack(x, axis=-1), length, 1 if inverse else -1, bins)
    y = xp.stack(parts[:1] if is_real else parts, -1)
    return y / length if inverse else y


@op("DFT", static=["dft_length", "axis"])
def dft(
    x: Tensor, dft_length: NDArray | None = None, axis: Any = None, *, inverse: int, onesided: int
) -> Tensor:
    axis = normalise_axis("DFT", -2 if axis is None else number(axis), x.ndim)
    whole = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    length = whole if dft_length is None else number(dft_length)
    return xp.moveaxis(_transform(xp.moveaxis(x, axis, -2), length, onesided, inverse), -2, axis)


@op("STFT", static=["frame_step", "frame_length"])
def stft(
    x: Tensor,
    frame_step: NDArray,
    window: Tensor | None = None,
    frame_length: NDArray | None = None,
    *,
    onesided: int,
) -> Tensor:
    x = x if x.ndim == 3 else x[..., None]  # PyTorch exports a real signal without that axis
    whole = x.shape[1] if window is None else len(window)
    length = whole if frame_length is None else number(frame_length)
    frames = xp.swapaxes(sliding_window_view(x, length, 1)[:, :: number(frame_step)], -1, -2)
    return _transform(frames if window is None else frames * window[:, None], length, onesided)


@op("MelWeightMatrix", static=["mel_bins", "dft_length", "sample_rate", "lowest", "highest"])
def mel_weights(
    mel_bins: NDArray,
    dft_length: NDArray,
    sample_rate: NDArray,
    lowest: NDArray,
    highest: NDArray,
    *,
    output_datatype: int,
) -> Tensor:
    """Returns triangles whose corners are evenly spaced in mel, then rounded down to a bin."""
    low, high = (math.log1p(number(hertz) / 700) for hertz in (lowest, highest))
    length, count = number(dft_length), number(mel_bins) + 2
    hertz = 700 * xp.expm1(low + xp.arange(count) * ((high - low) / count))
    corners = (length + 1) * hertz // number(sample_rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = xp.arange(length // 2 + 1)[:, None]
    slopes = xp.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = xp.where(bins == peak, 1, xp.maximum(slopes, 0))
    return weights.astype(element_types.dtype(output_datatype))
