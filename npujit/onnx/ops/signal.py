"""Fourier transforms, as products with a matrix of roots of unity, and the mel filters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit.numpy.shapes import sliding_window_view
from npujit.onnx import element_types, limits
from npujit.onnx.ops.registry import number, op
from npujit.runtime.dtypes import DType, NDArray
from npujit.runtime.errors import ShapeError
from npujit.tracing.promotion import normalise_axis
from npujit.tracing.tensor import Tensor


def _roots(length: int, rows: int, columns: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """The cosines and the sines of 2 pi j k / length. Those that should be 0 are."""
    limits.STATIC_ELEMENTS.check(length)
    angles = 2 * np.pi * np.arange(length) / length
    turns = xp.arange(rows)[:, None] * xp.arange(columns) % length
    tables = (
        np.where(abs(t) < 1e-12, 0, t).astype(dtype) for t in (np.cos(angles), np.sin(angles))
    )
    cosines, sines = (xp.take(table, turns) for table in tables)
    return cosines, sines


def _transform(x: Tensor, length: int, onesided: int, inverse: int = 0) -> Tensor:
    """Along the last axis but one. The last holds a real part, and perhaps an imaginary one."""
    if x.shape[-1] not in (1, 2) or length < 1:
        raise ShapeError(f"A DFT of length {length} cannot be taken of shape {x.shape}.")
    half, is_real = length // 2 + 1, onesided and inverse
    x = x[..., : half if is_real else length, :]
    if is_real:  # the other half of the spectrum mirrors this one
        bins = xp.arange(x.shape[-2])[:, None]
        x = xp.where((bins == 0) | (2 * bins == length), x, 2 * x)
    cosines, sines = _roots(
        length, x.shape[-2], half if onesided and not inverse else length, x.dtype
    )
    sines = sines if inverse else -sines
    real, imaginary = x[..., 0] @ cosines, x[..., 0] @ sines
    if x.shape[-1] == 2:
        real, imaginary = real - x[..., 1] @ sines, imaginary + x[..., 1] @ cosines
    y = xp.stack([real] if is_real else [real, imaginary], -1)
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
    """Triangles whose corners are evenly spaced in mel, then rounded down to a frequency bin."""
    low, high = (math.log1p(number(hertz) / 700) for hertz in (lowest, highest))
    length, count = number(dft_length), number(mel_bins) + 2
    hertz = 700 * xp.expm1(low + xp.arange(count) * ((high - low) / count))
    corners = (length + 1) * hertz // number(sample_rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = xp.arange(length // 2 + 1)[:, None]
    slopes = xp.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = xp.where(bins == peak, 1, xp.maximum(slopes, 0))
    return weights.astype(element_types.dtype(output_datatype))
