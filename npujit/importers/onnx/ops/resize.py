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
from npujit.runtime.base.errors import ShapeError
from npujit.runtime.base.sizes import exact_quotient, hint, is_symbolic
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
    extent = (axis.end - axis.start) * _float32(axis.old - 1)
    offsets = x * extent / (axis.new - 1) if axis.new > 1 else x + extent / 2
    return axis.start * _float32(axis.old - 1) + offsets


# Where each new element lies among the old ones.
_COORDINATES: dict[str, Callable[[NDArray, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda x, a: (
        _float32(a.old) / 2 * (1 - a.new / a.exact) + _half_pixel(x, a)
    ),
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
_BY_LENGTH = ("align_corners", "tf_crop_and_resize")  # Their places follow more than the scale.
_SAMPLE_LENGTH = 7
_LARGEST_EXACT_FACTOR = 64  # Times a length of up to 2**18, this fits the mantissa of a float32.


def _axes(old: list[int], roi: Any, scales: Any, wanted: Any, policy: str) -> list[_Axis]:
    new = ints(wanted)
    if new and (fit := _FITS[policy]):
        # Which axis decides the scale depends on all their lengths, so those are fixed.
        lengths = np.array([*map(int, old)], FLOAT32)
        scale = fit(np.array([*map(int, new)], FLOAT32) / lengths)
        measures = [(int(n), int(scale * n + 0.5), scale, scale * n) for n in lengths]
    elif new:
        measures = [*map(_to_length, old, new)]
    else:
        measures = [*map(_by_scale, old, np.asarray(scales, FLOAT32))]
    if len(new or scales) != len(old):
        raise ShapeError(f"Resize needs a size or a scale for each of {len(old)} axes.")
    has_roi = roi is not None and roi.size
    ends = roi.astype(FLOAT32).reshape(2, -1) if has_roi else ([0] * len(old), [1] * len(old))
    return [_Axis(*each, *region) for each, *region in zip(measures, *ends, strict=True)]


def _float32(length: int) -> Any:
    return xp.asarray(length).astype(FLOAT32) if is_symbolic(length) else np.float32(length)


def _to_length(old: int, new: int) -> tuple[int, int, Any, Any]:
    times = exact_quotient(new, old) if is_symbolic(old) else None
    scale = _float32(new) / _float32(old) if times is None else _float32(times)
    return old, new, scale, _float32(new)


def _by_scale(old: int, scale: np.float32) -> tuple[int, int, Any, Any]:
    """The product is rounded to float32, which a `Size` can only follow where it is exact."""
    numerator, denominator = float(scale).as_integer_ratio()
    if is_symbolic(old) and max(numerator, denominator) <= _LARGEST_EXACT_FACTOR:
        return old, old * numerator // denominator, scale, scale * _float32(old)
    exact = scale * np.float32(int(old))
    return int(old), int(exact), scale, exact


def _antialias_scale(axis: _Axis) -> float:
    """It decides the number of taps, so an axis that shrinks by a varying ratio is fixed."""
    if not isinstance(axis.scale, Tensor):
        return min(float(axis.scale), 1)
    return 1 if axis.new >= axis.old else float(np.float32(int(axis.new)) / int(axis.old))


def _repeats(axis: _Axis, places_of: Callable[[_Axis], Any]) -> int | None:
    """Returns how often each element is repeated, if the axis has that and no other change.

    For a symbolic axis a short one answers, since a whole scale treats all lengths alike.
    """
    times = exact_quotient(axis.new, axis.old) if axis.old else None
    if not times or is_symbolic(times) or isinstance(axis.scale, Tensor):
        return None
    if is_symbolic(axis.old):
        new = _SAMPLE_LENGTH * times
        axis = axis._replace(old=_SAMPLE_LENGTH, new=new, exact=np.float32(new))
    return times if np.array_equal(places_of(axis), np.arange(axis.old).repeat(times)) else None


@op("Resize", since=11, static=["roi", "scales"], sized=["sizes"])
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

    def places_of(axis: _Axis) -> Any:
        limits.STATIC_ELEMENTS.check(hint(axis.new))
        steps = (xp if is_symbolic(axis.old, axis.new) else np).arange(axis.new, dtype=FLOAT32)
        return _COORDINATES[transformation](steps, axis)

    def nearest_of(axis: _Axis) -> Any:
        return _ROUNDINGS[nearest_mode](places_of(axis), axis).clip(0, axis.old - 1).astype(INT64)

    for number, axis in zip(numbers, described, strict=True):
        if _repeats(axis, places_of) == 1:
            continue
        places = places_of(axis)
        is_periodic = transformation not in _BY_LENGTH or not is_symbolic(axis.old)
        if mode == "nearest" and is_periodic and (times := _repeats(axis, nearest_of)):
            y = xp.repeat(y, times, number)  # This is a view, so it needs no table.
        elif mode == "nearest":
            y = xp.take(y, nearest_of(axis), number)
        else:
            y = resizing.interpolate(
                y,
                number,
                places,
                cubic_coefficient=cubic_coeff_a if mode == "cubic" else None,
                antialias_scale=_antialias_scale(axis) if antialias else 1,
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
