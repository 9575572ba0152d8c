"""`jax.image`. An array and a shape come in, and the array resampled to that shape goes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npujit import lax
from npujit import numpy as xp
from npujit.runtime.base.errors import ShapeError
from npujit.tracing.arguments import choice
from npujit.tracing.promotion import as_float
from npujit.tracing.tensor import Tensor

__all__ = ["resize"]


def _cubic(d: Tensor) -> Tensor:
    """This is Keys's kernel, with a = -1/2."""
    outer = xp.where(d < 2, ((2.5 - 0.5 * d) * d - 4) * d + 2, 0)
    return xp.where(d < 1, (1.5 * d - 2.5) * d * d + 1, outer)


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda d: xp.where(d < radius, xp.sinc(d) * xp.sinc(d / radius), 0)


# Each gives the weight of an element from its distance.
_KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(
        ["linear", "bilinear", "trilinear", "triangle"], lambda d: xp.maximum(1 - d, 0)
    ),
    **dict.fromkeys(["cubic", "bicubic", "tricubic"], _cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def resize(
    image: Any,
    shape: Sequence[int],
    method: str,
    antialias: bool = True,
    precision: Any = "highest",
) -> Tensor:
    """With `antialias`, the kernel widens along the axes that shrink."""
    choice("resize", "method", method, ["nearest", *_KERNELS])
    x = xp.asarray(image if method == "nearest" else as_float(image))
    if len(shape) != x.ndim:
        raise ShapeError(f"resize needs a length for each axis of shape {x.shape}, not {shape}.")
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if old == new:
            continue
        if method == "nearest":
            x = x.take((2 * xp.arange(new) + 1) * old // (2 * new), axis)
            continue
        centres = (xp.arange(new) + 0.5) * (old / new) - 0.5
        width = max(old / new, 1) if antialias else 1
        weights = _KERNELS[method](abs(centres - xp.arange(old)[:, None]) / width)
        weights = (weights / weights.sum(0)).astype(x.dtype)
        x = xp.moveaxis(lax.dot_general(x, weights, (([axis], [0]), ([], [])), precision), -1, axis)
    return x
