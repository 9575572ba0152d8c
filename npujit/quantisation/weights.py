"""Makes a layer's narrow weight, its scales and its bias, in each scheme.

A layer in floats comes in with the range of its input, and the operands of a quantised one go out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npujit import numpy as xp
from npujit.analysis.layers import Layer
from npujit.lowering.ir import ops
from npujit.lowering.precision.quantised import WITH_FLOAT16_SCALES
from npujit.nn.quantised import GROUP_SIZE, Quant
from npujit.quantisation.ranges import Histogram
from npujit.runtime.base import dtypes
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32, INT32, NDArray
from npujit.runtime.base.errors import ArgumentError

_HALF = np.finfo(FLOAT16)
_LARGEST_HALF = float(_HALF.max)
# An input with a smaller range has no scale that float16 holds, even as a square.
SMALLEST_RANGE = 2 * 255 / _LARGEST_HALF**2
_LARGEST_BIAS = 2**30  # It leaves half of int32 to the sums.
_LONE_BIAS = 2**15  # A channel whose weights are all zero has a bias of this many steps.
_LARGEST_HIFLOAT8 = 16  # AMCT scales to this, where HiF8 still has three bits of mantissa.


class Operands(NamedTuple):
    weight: NDArray  # A matrix is [depth, columns].
    scale: NDArray
    bias: NDArray | None
    quant: Quant = Quant()
    sqrt_mode: int = 0

    def arrays(self) -> list[NDArray]:
        given = (self.weight, self.scale, self.bias)
        return [np.ascontiguousarray(array) for array in given if array is not None]


class _Floats(NamedTuple):
    name: str
    weight: NDArray
    bias: NDArray | None
    channel_axis: int | None  # It is None where no axis of the weight has the result's channels.
    is_matmul: bool

    @property
    def depth_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.weight.ndim) if axis != self.channel_axis)

    def largest(self) -> NDArray:
        """Returns the largest magnitude of each channel, shaped to broadcast with the weight."""
        largest: NDArray = np.abs(self.weight).max(self.depth_axes, keepdims=True)
        return largest

    def refusal(self, fault: str) -> ArgumentError:
        return ArgumentError(
            f"The layer {self.name!r} cannot be quantised: {fault}. Leave it in floats with "
            f"skip=[{self.name!r}], or --skip."
        )


def quantised(layer: Layer, scheme: str, inputs: Histogram, chip: Chip) -> Operands:
    floats = _floats(layer)
    for role, array in (("weight", floats.weight), ("bias", floats.bias)):
        if array is not None and not np.isfinite(array).all():
            raise floats.refusal(f"its {role} holds inf or NaN")
    match scheme:
        case "w8a8":
            return _static(floats, inputs, chip)
        case "w8a8_dynamic":
            steps = _nonzero(floats.largest() / 127)
            weight = _int8(floats.weight, steps)
            _check_sums(floats, weight, 127, 0)
            return Operands(weight, steps.ravel(), floats.bias)
        case "w8a16" | "w4a16":
            return _weight_only(floats, bits=8 if scheme == "w8a16" else 4)
        case _:
            return _small_floats(floats, inputs, is_hifloat8=scheme == "hif8")


def _floats(layer: Layer) -> _Floats:
    with np.errstate(over="ignore"):
        weight = layer.weight.value().astype(FLOAT32, copy=False)
        bias = layer.bias.value().astype(FLOAT32).ravel() if layer.bias else None
    channel_axis: int | None = 0 if layer.product.op is ops.conv else 1
    if layer.product.op is ops.conv_dgrad and layer.product.attrs["groups"] > 1:
        channel_axis = None
    weight = weight.T if layer.is_on_the_left else weight
    return _Floats(layer.name, weight, bias, channel_axis, layer.is_matmul)


def _nonzero(steps: NDArray) -> NDArray:
    """Any step holds a channel of zeros."""
    return np.where(np.abs(steps) < np.finfo(FLOAT32).tiny, 1, steps).astype(FLOAT32)


def _int8(weight: NDArray, steps: NDArray) -> NDArray:
    narrow: NDArray = np.clip(np.rint(weight / steps), -127, 127).astype(np.int8)
    return narrow


def _check_sums(floats: _Floats, weight: NDArray, largest_input: int, bias: NDArray | int) -> None:
    magnitudes = np.abs(weight).sum(floats.depth_axes, dtype=np.int64)
    if np.max(magnitudes * largest_input + np.abs(bias)) > np.iinfo(INT32).max:
        raise floats.refusal("it is so deep that its sums could overflow int32")


def _static(floats: _Floats, inputs: Histogram, chip: Chip) -> Operands:
    """As in AMCT, a convolution has a step for each filter, and a matrix has one in all."""
    input_step, offset = inputs.step_and_offset()
    steps = floats.largest() / 127
    steps = steps.max(keepdims=True) if floats.is_matmul else steps
    steps = _nonzero(_wide_enough_for_bias(floats, steps, input_step))
    weight = _int8(floats.weight, steps)
    scale = steps.ravel().astype(np.float64) * input_step
    bias = None if floats.bias is None else np.rint(floats.bias / scale).astype(INT32)
    _check_sums(floats, weight, 255, 0 if bias is None else bias)

    # Where float16 cannot hold a scale, the chip applies its square root twice.
    quant = Quant(1 / input_step, offset)
    if quant.scale > _LARGEST_HALF:
        quant = Quant(quant.scale**0.5, offset, sqrt_mode=1)
    is_root = chip.family in WITH_FLOAT16_SCALES and scale.min() < _HALF.smallest_normal
    scale = np.sqrt(scale) if is_root else scale
    return Operands(weight, scale.astype(FLOAT32), bias, _in_float32(quant), int(is_root))


def _wide_enough_for_bias(floats: _Floats, steps: NDArray, input_step: float) -> NDArray:
    """A bias beyond int32 dwarfs its channel's weights, so a wider step loses nothing of note."""
    if floats.bias is None:
        return steps
    sizes = np.abs(floats.bias).astype(np.float64)
    if floats.channel_axis is None:
        sizes = sizes.max(keepdims=True)
    sizes = np.expand_dims(sizes, floats.depth_axes) if sizes.size > 1 else sizes
    least = sizes / input_step / np.where(steps == 0, _LONE_BIAS, _LARGEST_BIAS)
    is_beyond = least > steps
    if np.any(is_beyond & (sizes > _LARGEST_HALF)):
        raise floats.refusal(f"its bias of {sizes.max():.3g} fits neither int32 nor float16")
    return np.maximum(steps, least) if is_beyond.any() else steps


def _in_float32(quant: Quant) -> Quant:
    return quant._replace(scale=float(np.float32(quant.scale)))


def _weight_only(floats: _Floats, bits: int) -> Operands:
    """Each step has so few bits that its product with any weight is exact in float16."""
    weight = floats.weight
    if np.abs(weight).max() > _LARGEST_HALF / 2:
        raise floats.refusal("its weight is too large for float16, which the chip widens it to")
    if bits == 8:
        steps = _shortened(floats.largest() / 127, significant_bits=4)
        return Operands(_int8(weight, steps), steps, floats.bias)

    grouped, axes = weight, floats.depth_axes
    if floats.is_matmul:
        padded = np.pad(weight, [(0, -len(weight) % GROUP_SIZE), (0, 0)])
        grouped, axes = padded.reshape(-1, GROUP_SIZE, weight.shape[1]), (1,)
    # The weight of the largest magnitude becomes -8, whatever its sign, so all 16 values serve.
    lowest, highest = grouped.min(axes, keepdims=True), grouped.max(axes, keepdims=True)
    steps = _shortened(np.where(highest > -lowest, highest, lowest) / -8, significant_bits=8)
    narrow = np.clip(np.rint(grouped / steps), -8, 7).astype(np.int8)
    if floats.is_matmul:
        narrow, steps = narrow.reshape(padded.shape)[: len(weight)], steps[:, 0]
    return Operands(narrow.astype(dtypes.canonical("int4")), steps, floats.bias)


def _shortened(steps: NDArray, significant_bits: int) -> NDArray:
    """Rounds away from zero, to a float16 that has only so many significant bits."""
    _, exponents = np.frexp(steps)
    units = np.maximum(np.ldexp(1.0, exponents - significant_bits), float(_HALF.smallest_subnormal))
    return _nonzero(np.copysign(np.ceil(np.abs(steps) / units) * units, steps))


def _small_floats(floats: _Floats, inputs: Histogram, *, is_hifloat8: bool) -> Operands:
    e4m3 = dtypes.canonical("float8_e4m3fn")
    limit = _LARGEST_HIFLOAT8 if is_hifloat8 else dtypes.largest_finite(e4m3)
    steps = _nonzero(floats.largest() / limit)
    scaled = np.clip(floats.weight / steps, -limit, limit)
    weight = np.asarray(xp.to_hifloat8(scaled)) if is_hifloat8 else scaled.astype(e4m3)
    quant = _in_float32(Quant(limit / inputs.largest))
    return Operands(weight, steps.ravel() / np.float32(quant.scale), floats.bias, quant)
