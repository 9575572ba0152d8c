"""The rules for ops that read an image at places which are only known when the program runs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.importers import limits
from npujit.importers.onnx.ops import windows
from npujit.importers.onnx.ops.registry import op
from npujit.importers.pooling import tap_positions
from npujit.importers.resizing import cubic_weights
from npujit.nn import sliding
from npujit.numpy.shapes import along
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_Taps = list[tuple[Tensor, Any]]  # along one axis: positions, each with its weight
_CUBIC = -0.75


def _taps(places: Tensor, mode: str = "linear") -> _Taps:
    if mode == "nearest":
        return [(xp.rint(places).astype(INT64), 1)]
    floor = xp.floor(places)
    first, fraction = floor.astype(INT64), places - floor
    if mode == "linear":
        return [(first, 1 - fraction), (first + 1, fraction)]
    return [
        (first + offset, cubic_weights(abs(fraction - offset), _CUBIC)[offset in (-1, 2)])
        for offset in (-1, 0, 1, 2)
    ]


def _inside(taps: _Taps, length: int) -> _Taps:
    """Gives no weight to the taps that lie outside the image."""
    return [(at, xp.where((at >= 0) & (at < length), weight, 0)) for at, weight in taps]


def _reflected(taps: _Taps, length: int, align_corners: int) -> _Taps:
    """Reflects taps into the image, at its outer elements or else half an element beyond them."""
    period, beyond = (sizes.maximum(2 * length - 2, 1), 0) if align_corners else (2 * length, 1)
    return [(xp.minimum(at % period, period - beyond - at % period), w) for at, w in taps]


def _terms(x: Tensor, images: Tensor, taps: Sequence[_Taps]) -> Iterator[Tensor]:
    """Yields the weighted neighbours, with their channels last. Positions are clamped."""
    limits.PIECES.check(math.prod(map(len, taps)))
    pixels = xp.moveaxis(x, 1, -1)
    for corner in itertools.product(*taps):
        index = (xp.clip(at, 0, n - 1) for (at, _), n in zip(corner, x.shape[2:], strict=True))
        weight = xp.asarray(math.prod(weight for _, weight in corner), x.dtype)
        yield pixels[images, *index] * weight[..., None]


def _sampled(x: Tensor, taps: Sequence[_Taps]) -> Tensor:
    """Samples each image at its own places."""
    images = along(xp.arange(x.shape[0]), 0, taps[0][0][0].ndim)
    return xp.moveaxis(functools.reduce(xp.add, _terms(x, images, taps)), -1, 1)


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    mode = mode.removeprefix("bi")
    choice("GridSample", "mode", mode, ["nearest", "linear", "cubic"])
    choice("GridSample", "padding_mode", padding_mode, ["zeros", "border", "reflection"])

    def taps(coordinates: Tensor, length: int) -> _Taps:
        unit = (coordinates + 1) / 2
        found = _taps(unit * (length - 1) if align_corners else unit * length - 0.5, mode)
        if padding_mode == "reflection":
            return _reflected(found, length, align_corners)
        return _inside(found, length) if padding_mode == "zeros" else found

    axes = zip(xp.unstack(grid, axis=-1)[::-1], x.shape[2:], strict=True)
    return _sampled(x, [*itertools.starmap(taps, axes)])


@op("DeformConv")
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: list[int] | None = None,
    **window: Any,
) -> Tensor:
    size, kernel = x.shape[2:], w.shape[2:]
    placement = windows.placement(size, kernel, **window)
    geometry = sliding.geometry("DeformConv", size, kernel, **placement)
    rank = len(size)
    images, outputs = x.shape[0] * offset_group, geometry.outputs
    shifts = xp.unstack(offsets.reshape(images, *kernel, rank, *outputs), axis=1 + rank)
    taps = [
        _inside(_taps(shift + (place - axis.before).astype(x.dtype)), axis.size)
        for shift, place, axis in zip(shifts, tap_positions(geometry), geometry, strict=True)
    ]
    columns = _sampled(x.reshape(images, -1, *size), taps)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, *kernel, *outputs)
    columns = columns.reshape(x.shape[0], group, -1, math.prod(outputs))
    y = (w.reshape(group, len(w) // group, -1) @ columns).reshape(x.shape[0], len(w), *outputs)
    return y if bias is None else y + along(bias, 1, y.ndim)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """With no `sampling_ratio`, a region's size decides how many samples a bin takes."""
    from npujit import lax

    choice("RoiAlign", "mode", mode, ["avg", "max"])
    is_centred = coordinate_transformation_mode == "half_pixel"
    bins = (output_height, output_width)
    corners = rois * spatial_scale - 0.5 * is_centred
    starts = corners[:, 1::-1]
    extents = corners[:, :1:-1] - corners[:, 1::-1]
    widths = (extents if is_centred else xp.maximum(extents, 1)) / xp.asarray(bins, x.dtype)
    counts = xp.full_like(widths, sampling_ratio) if sampling_ratio > 0 else xp.ceil(widths)
    samples = xp.prod(xp.maximum(counts, 0), 1).reshape(-1, 1, 1, 1)
    combine = xp.add if mode == "avg" else xp.maximum

    def taps(axis: int, sample: Tensor) -> _Taps:
        offsets = xp.arange(bins[axis], dtype=x.dtype) + ((sample + 0.5) / counts[:, axis])[:, None]
        places = xp.expand_dims(starts[:, axis, None] + offsets * widths[:, axis, None], 2 - axis)
        length = x.shape[2 + axis]
        is_near = (places >= -1) & (places <= length)
        return [(at, w * is_near) for at, w in _taps(xp.clip(places, 0, length - 1))]

    def add_sample(number: Tensor, total: Tensor) -> Tensor:
        row, column = xp.divmod(xp.astype(number, x.dtype), counts[:, 1])
        terms = _terms(x, along(batch_indices, 0, 3), [taps(0, row), taps(1, column)])
        value = functools.reduce(combine, terms)
        return xp.where(
            number < samples, xp.where(number == 0, value, combine(total, value)), total
        )

    most = sampling_ratio**2 if sampling_ratio > 0 else xp.max(samples, initial=0).astype(INT64)
    total = lax.fori_loop(
        0, most, add_sample, xp.zeros((rois.shape[0], *bins, x.shape[1]), x.dtype)
    )
    return xp.moveaxis(total / xp.maximum(samples, 1) if mode == "avg" else total, -1, 1)


@op("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float
) -> Tensor:
    """A bin that is empty gives 0."""
    scaled = rois[:, 1:] * spatial_scale
    corners = xp.trunc(scaled + xp.copysign(0.5, scaled))
    y = x[rois[:, 0].astype(INT64)]
    for axis, bins in enumerate(pooled_shape):  # each turn pools axis 2 into a new last axis
        start = corners[:, 1 - axis, None, None]
        end = corners[:, 3 - axis, None, None]
        width = xp.maximum(end - start + 1, 1) / bins
        edges = xp.arange(bins, dtype=x.dtype)
        places = xp.arange(y.shape[2])[:, None] - start
        is_in = (places >= xp.floor(edges * width)) & (places < xp.ceil((edges + 1) * width))
        y = xp.max(xp.where(is_in[:, None, :, None], y[..., None], -math.inf), 2)
    return xp.where(y == -math.inf, 0, y)
