"""`numpy.fft`. Signals or spectra come in, and each transform of an axis is one op of the graph.

All are written with one primitive, the forward complex transform of the last axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npujit.lowering.ir import ops
from npujit.numpy.complex_numbers import conjugated
from npujit.numpy.creation import arange, asarray
from npujit.numpy.joining import concatenate
from npujit.numpy.padding import pad
from npujit.numpy.selection import where
from npujit.numpy.shapes import moveaxis, sliced, with_axes
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ArgumentError, DTypeError
from npujit.tracing.arguments import choice, integer, normalise_axes, normalise_axis
from npujit.tracing.bind import bind, named_op
from npujit.tracing.promotion import as_float, kind_of
from npujit.tracing.tensor import Tensor, implements

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

# A forward transform is divided by this power of its length, and an inverse one by the rest.
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _resized(x: Tensor, length: int) -> Tensor:
    given = int(x.shape[-1])  # The roots of unity are tables, so a symbolic length is fixed.
    x = x.reshape(*x.shape[:-1], given)
    return x[..., :length] if length <= given else pad(x, {x.ndim - 1: (0, length - given)})


def _forward(x: Tensor, n: int) -> Tensor:
    return bind(ops.fft, _resized(x, n).astype(dtypes.complex_of(x.dtype)))


def _inverse(x: Tensor, n: int) -> Tensor:
    return conjugated(_forward(conjugated(x), n))


def _half_of_forward(x: Tensor, n: int) -> Tensor:
    return _forward(x, n)[..., : n // 2 + 1]


def _forward_of_half(x: Tensor, n: int) -> Tensor:
    """Each bin but the first and the middle one has a mirror image, which adds as much again."""
    bins = arange(n // 2 + 1)
    x = _resized(x, n // 2 + 1)
    return _forward(where((bins == 0) | (2 * bins == n), x.real, x + x), n).real


def _transform(
    name: str,
    compute: Callable[[Tensor, int], Tensor],
    *,
    takes_real: bool = False,
    takes_half: bool = False,
) -> Callable[..., Tensor]:
    @implements(f"fft.{name}")
    def transform(
        a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
    ) -> Tensor:
        choice(name, "norm", norm, _FORWARD_POWERS)
        x = as_float(with_axes(name, a, 1))
        axis = normalise_axis(name, axis, x.ndim)
        if takes_real and kind_of(x) == "c":
            raise DTypeError(f"{name} takes real numbers, not {x.dtype}. Pass x.real, or use fft.")
        whole = 2 * (x.shape[axis] - 1) if takes_half else x.shape[axis]
        length = int(whole if n is None else integer(name, "n", n))
        if length < 1:
            raise ArgumentError(f"{name} needs at least 1 point, not {length}. Pass a positive n.")
        power = 1 - _FORWARD_POWERS[norm] if name.startswith("i") else _FORWARD_POWERS[norm]

        def body(x: Tensor) -> Tensor:
            y = compute(moveaxis(x, axis, -1), length)
            return moveaxis(y * length**-power if power else y, -1, axis)

        return named_op(name.upper(), body, x)

    return _named(name, transform)


def _named(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return function


fft, ifft = _transform("fft", _forward), _transform("ifft", _inverse)
rfft = _transform("rfft", _half_of_forward, takes_real=True)
ihfft = _transform("ihfft", lambda x, n: conjugated(_half_of_forward(x, n)), takes_real=True)
hfft = _transform("hfft", _forward_of_half, takes_half=True)
irfft = _transform("irfft", lambda x, n: _forward_of_half(conjugated(x), n), takes_half=True)


def _of_several_axes(
    name: str, last: Callable[..., Tensor], others: Callable[..., Tensor], usual: Any = None
) -> Callable[..., Tensor]:
    """`last` transforms the last of the axes. A real result comes at the end, and else it leads."""

    @implements(f"fft.{name}")
    def transform(
        a: Any,
        s: Sequence[int] | None = None,
        axes: Sequence[int] | None = usual,
        norm: str | None = None,
        out: None = None,
    ) -> Tensor:
        x = asarray(a)
        if axes is None:
            axes = range(-(x.ndim if s is None else len(s)), 0)
        lengths = [None] * len(axes) if s is None else [*s]
        if len(lengths) != len(axes):
            raise ArgumentError(f"{name} needs one length in s={s} for each of the axes {axes}.")
        steps = [*zip([*[others] * len(axes), last][1:], lengths, axes, strict=True)]
        for step, length, axis in steps if last is irfft else reversed(steps):
            axis = normalise_axis(name, axis, x.ndim)
            x = step(x, x.shape[axis] if length == -1 else length, axis, norm)
        return x

    return _named(name, transform)


fftn, fft2 = _of_several_axes("fftn", fft, fft), _of_several_axes("fft2", fft, fft, (-2, -1))
ifftn = _of_several_axes("ifftn", ifft, ifft)
ifft2 = _of_several_axes("ifft2", ifft, ifft, (-2, -1))
rfftn = _of_several_axes("rfftn", rfft, fft)
rfft2 = _of_several_axes("rfft2", rfft, fft, (-2, -1))
irfftn = _of_several_axes("irfftn", irfft, ifft)
irfft2 = _of_several_axes("irfft2", irfft, ifft, (-2, -1))


def _frequencies(bins: Tensor, n: int, d: Any, dtype: Any, device: Any) -> Tensor:
    if n < 1:
        raise ArgumentError(f"A transform has at least 1 point, not {n}.")
    return asarray(bins * (1.0 / (n * d)), dtype, device=device)


@implements("fft.fftfreq")
def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    bins = arange(integer("fftfreq", "n", n))
    return _frequencies(where(2 * bins < n, bins, bins - n), n, d, dtype, device)


@implements("fft.rfftfreq")
def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    return _frequencies(arange(integer("rfftfreq", "n", n) // 2 + 1), n, d, dtype, device)


def _shifted(name: str, x: Any, axes: Any, rounding: int) -> Tensor:
    y = asarray(x)
    for axis in normalise_axes(name, axes, y.ndim):
        middle = (y.shape[axis] + rounding) // 2
        y = concatenate([sliced(y, axis, middle), sliced(y, axis, 0, middle)], axis)
    return y


@implements("fft.fftshift")
def fftshift(x: Any, axes: Any = None) -> Tensor:
    return _shifted("fftshift", x, axes, 1)


@implements("fft.ifftshift")
def ifftshift(x: Any, axes: Any = None) -> Tensor:
    return _shifted("ifftshift", x, axes, 0)
