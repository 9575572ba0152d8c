"""The ops on sliding windows that models have and `npujit.nn` lacks.

A tensor of shape (batch, channels, *spatial) and the `Geometry` of its windows go in, and a tensor
comes out. An importer makes the geometry from its framework's attributes.
"""

from __future__ import annotations

import math

from npujit import numpy as xp
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.nn import pooling
from npujit.numpy.moments import norm_root
from npujit.numpy.taking import open_grid
from npujit.runtime.base import dtypes
from npujit.tracing.tensor import Tensor


def argmax_pool(x: Tensor, geometry: Geometry, *, is_column_major: bool = False) -> Tensor:
    """Returns where each window's largest element is, as an index into the flattened `x`.

    With `is_column_major`, the index counts through the spatial axes in reverse order.
    """
    lowest, _ = dtypes.extremes(x.dtype)
    best = xp.argmax(_patches(x, geometry, lowest), -1)
    batch, channel, *outputs = open_grid(best.shape)
    taps = xp.unravel_index(best, geometry.taps)
    index = batch * x.shape[1] + channel
    axes = [*zip(geometry, outputs, taps, strict=True)]
    if is_column_major:
        axes.reverse()
    for axis, output, tap in axes:
        position = output * axis.stride + tap * axis.dilation - axis.before
        index = index * axis.size + xp.maximum(position, 0)
    return index


def lp_pool(x: Tensor, geometry: Geometry, p: int) -> Tensor:
    """Returns the p-norm of each window."""
    powers = _patches(abs(x) ** p, geometry, 0)
    return norm_root(xp.sum(powers, -1), p)


def col2im(columns: Tensor, geometry: Geometry) -> Tensor:
    """Adds windows back into an image. `columns` has shape (batch, channels * taps, windows)."""
    batch = columns.shape[0]
    channels = columns.shape[1] // math.prod(geometry.taps)
    blocks = columns.reshape(batch, channels, *geometry.taps, *geometry.outputs)
    zeros = xp.zeros((batch, channels, *(axis.padded for axis in geometry)), columns.dtype)
    padded: Tensor = zeros.at[:, :, *tap_positions(geometry)].add(blocks)
    inside = [slice(axis.before, axis.before + axis.size) for axis in geometry]
    return padded[:, :, *inside]


def tap_positions(geometry: Geometry) -> list[Tensor]:
    """Returns for each axis where in the padded input the taps lie.

    The results broadcast to (*taps, *outputs).
    """
    grid = open_grid((*geometry.taps, *geometry.outputs))
    taps, outputs = grid[: len(geometry)], grid[len(geometry) :]
    return [
        tap * axis.dilation + output * axis.stride
        for axis, tap, output in zip(geometry, taps, outputs, strict=True)
    ]


def _patches(x: Tensor, geometry: Geometry, fill: float) -> Tensor:
    """Returns each window's elements along one last axis, with `fill` as the padding."""
    shape = (*x.shape[:2], *geometry.outputs, math.prod(geometry.taps))
    return pooling.windows(x, geometry, fill).reshape(shape)
