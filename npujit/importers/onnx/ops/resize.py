"""The rules for Resize and Upsample.

ONNX's attributes say where each new element lies among the old ones. Those places are computed
here, and `importers.resizing` then resamples one axis at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npujit import numpy as xp
from npujit.importers import limits, resizing
from npujit.importers.onnx.ops.registry import ints, op
from npujit.numpy.shapes import along
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, INT64, NDArray
from npujit.tracing.arguments import choice, normalise_axes
from npujit.tracing.tensor import Tensor


class _Axis(NamedTuple):
    """Describes how one axis is resized. `start` and `end` bound its region of interest."""

    old: int
    new: int
    scale: Any  # float32, in which ONNX Runtime decides the ties between two nearest elements
    exact: Any  # the new length before it was rounded
    start: Any
    end: Any


def _half_pixel(x: NDArray, axis: _Axis) -> Any:
    return (x + 0.5) / axis.scale - 0.5


def _cropped(x: NDArray, axis: _Axis) -> Any:
    extent = (axis.end - axis.start) * (axis.old - 1)
    offsets = x * extent / (axis.new - 1) if axis.new > 1 else x + extent / 2
    return axis.start * (axis.old - 1) + offsets


# Where each new element lies among the old ones.
_COORDINATES: dict[str, Callable[[NDArray, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda x, a: a.old / 2 * (1 - a.new / a.exact) + _half_pixel(x, a),
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.new > 1 else 0 * x,
    "align_corners": lambda x, a: x * (a.old - 1) / (a.new - 1) if a.new > 1 else 0 * x,
    "asymmetric": lambda x, a: x / a.scale,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
    "tf_crop_and_resize": _cropped,
}
_HALF = 0.5 + 1e-6  # so that a tie stays one, though its scale was rounded
_ROUNDINGS: dict[str, Callable[[NDArray, _Axis], Any]] = {
    "round_prefer_floor": lambda x, a: np.ceil(x - _HALF),
    "round_prefer_ceil": lambda x, a: np.floor(x + _HALF),
    "floor": lambda x, a: np.floor(x),
    "ceil": lambda x, a: np.ceil(x),
    "simple": lambda x, a: np.ceil(x) if a.scale < 1 else np.floor(x),  # before opset 11
}
_FITS: dict[str, Any] = {"stretch": None, "not_larger": min, "not_smaller": max}


def _axes(old: list[int], roi: Any, scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    lengths = np.array(old, FLOAT32)
    if new := ints(sizes):
        exact = np.array(new, FLOAT32)
        scales = exact / lengths
        if fit := _FITS[policy]:
            scales = np.full_like(scales, fit(scales))
            exact = scales * lengths
            new = ints(exact + 0.5)
    else:
        scales = np.asarray(scales, FLOAT32)
        exact = scales * lengths
        new = ints(exact)
    has_roi = roi is not None and roi.size
    ends = roi.astype(FLOAT32).reshape(2, -1) if has_roi else ([0] * len(old), [1] * len(old))
    return [_Axis(*fields) for fields in zip(old, new, scales, exact, *ends, strict=True)]


@op("Resize", since=11, static=["roi", "scales", "sizes"])
def resize(
    x: Tensor,
    roi: NDArray | None = None,
    scales: Any = None,
    sizes: NDArray | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    transformation = coordinate_transformation_mode
    choice("Resize", "mode", mode, ["nearest", "linear", "cubic"])
    choice("Resize", "coordinate_transformation_mode", transformation, [*_COORDINATES])
    choice("Resize", "nearest_mode", nearest_mode, [*_ROUNDINGS])
    choice("Resize", "keep_aspect_ratio_policy", keep_aspect_ratio_policy, [*_FITS])
    numbers = normalise_axes("Resize", axes, x.ndim)
    described = _axes([x.shape[n] for n in numbers], roi, scales, sizes, keep_aspect_ratio_policy)
    is_rounded = mode != "nearest" and not dtypes.is_float(x.dtype)
    y = x.astype(FLOAT32) if is_rounded else x
    outside = []
    for number, axis in zip(numbers, described, strict=True):
        limits.STATIC_ELEMENTS.check(axis.new)
        places = _COORDINATES[transformation](np.arange(axis.new, dtype=FLOAT32), axis)
        if axis.new == axis.old and np.array_equal(places, np.arange(axis.old)):
            continue
        if mode == "nearest":
            nearest = _ROUNDINGS[nearest_mode](places, axis).clip(0, axis.old - 1)
            y = resizing.pick(y, number, nearest.astype(INT64))
        else:
            y = resizing.interpolate(
                y,
                number,
                places,
                cubic_coefficient=cubic_coeff_a if mode == "cubic" else None,
                antialias_scale=min(float(axis.scale), 1) if antialias else 1,
                excludes_outside=bool(exclude_outside),
            )
        if transformation == "tf_crop_and_resize":
            outside.append(along((places < 0) | (places > axis.old - 1), number, x.ndim))
    for mask in outside:
        y = xp.where(mask, np.asarray(extrapolation_value).astype(y.dtype), y)
    return xp.clip(xp.rint(y), *dtypes.extremes(x.dtype)) if is_rounded else y


@op("Resize", "Upsample", static=["scales"])
def upsample(x: Tensor, scales: Any, *, mode: str) -> Tensor:
    """Resizes as both ops did before opset 11."""
    return resize(
        x,
        scales=scales,
        mode=mode.removeprefix("bi"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="simple",
    )
