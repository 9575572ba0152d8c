"""The rule for DequantizePacked: the bytes of GGUF blocks go in, and floats come out.

Each decoder takes a matrix with a block in each row, and gives a row of float32 for each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops.registry import op
from npujit.runtime.base.dtypes import FLOAT16, FLOAT32
from npujit.runtime.base.errors import ShapeError, UnsupportedError
from npujit.tracing.tensor import Tensor

_IQ4_VALUES = np.array(
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.int8
)
_DOUBLED_FP4_VALUES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.int8)


def _half(blocks: Tensor, start: int) -> Tensor:
    return blocks[:, start : start + 2].view(FLOAT16).astype(FLOAT32)


def _fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """Unpacks each run of bytes: first all its lowest fields of `bits`, then all the next."""
    rows, length = packed.shape
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = (packed.reshape(rows, length // run, 1, run) >> shifts) & ((1 << bits) - 1)
    return fields.reshape(rows, length * 8 // bits).astype(np.int8)


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The codes of a row fall into as many groups as it has scales."""
    rows, groups = scales.shape
    values = scales[..., None] * codes.reshape(rows, groups, codes.shape[1] // groups)
    return (values if offsets is None else values + offsets[..., None]).reshape(codes.shape)


def _five_bits(packed: Tensor) -> Tensor:
    return _fields(packed[:, 4:], 4, 16) | _fields(packed[:, :4], 1, 1) << 4


def _q2_k(b: Tensor) -> Tensor:
    scales, minima = _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)
    return _scaled(_fields(b[:, 16:80], 2, 32), scales, -minima)


def _q3_k(b: Tensor) -> Tensor:
    scales = (_fields(b[:, 96:104], 4, 8) | _fields(b[:, 104:108], 2, 4) << 4) - 32
    codes = (_fields(b[:, 32:96], 2, 32) | _fields(b[:, :32], 1, 32) << 2) - 4
    return _scaled(codes, _half(b, 108) * scales)


def _with_six_bit_scales(b: Tensor, codes: Tensor) -> Tensor:
    """The last four scales and minima keep their top bits in the bytes of the first four."""
    first, second, shared = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = xp.concatenate([first & 63, (shared & 15) | first >> 6 << 4], 1)
    minima = xp.concatenate([second & 63, (shared >> 4) | second >> 6 << 4], 1)
    return _scaled(codes, _half(b, 0) * scales, -(_half(b, 2) * minima))


def _q5_k(b: Tensor) -> Tensor:
    return _with_six_bit_scales(b, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4)


def _q6_k(b: Tensor) -> Tensor:
    codes = (_fields(b[:, :128], 4, 64) | _fields(b[:, 128:192], 2, 32) << 4) - 32
    return _scaled(codes, _half(b, 208) * b[:, 192:208].view(np.int8))


def _iq4_xs(b: Tensor) -> Tensor:
    scales = (_fields(b[:, 4:8], 4, 1) | _fields(b[:, 2:4], 2, 1) << 4) - 32
    return _scaled(xp.take(_IQ4_VALUES, _fields(b[:, 8:], 4, 16)), _half(b, 0) * scales)


def _mxfp4(b: Tensor) -> Tensor:
    halved_scales = xp.take(np.ldexp(np.float32(1), np.arange(-128, 128)), b[:, :1])
    return halved_scales * xp.take(_DOUBLED_FP4_VALUES, _fields(b[:, 1:], 4, 16))


class _Layout(NamedTuple):
    elements: int
    bytes: int
    decode: Callable[[Tensor], Tensor]


LAYOUTS = {
    "q4_0": _Layout(32, 18, lambda b: _half(b, 0) * (_fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": _Layout(32, 20, lambda b: _half(b, 0) * _fields(b[:, 4:], 4, 16) + _half(b, 2)),
    "q5_0": _Layout(32, 22, lambda b: _half(b, 0) * (_five_bits(b[:, 2:]) - 16)),
    "q5_1": _Layout(32, 24, lambda b: _half(b, 0) * _five_bits(b[:, 4:]) + _half(b, 2)),
    "q8_0": _Layout(32, 34, lambda b: _half(b, 0) * b[:, 2:].view(np.int8)),
    "q8_1": _Layout(32, 36, lambda b: _half(b, 0) * b[:, 4:].view(np.int8)),
    "q2_k": _Layout(256, 84, _q2_k),
    "q3_k": _Layout(256, 110, _q3_k),
    "q4_k": _Layout(256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": _Layout(256, 176, _q5_k),
    "q6_k": _Layout(256, 210, _q6_k),
    "q8_k": _Layout(256, 292, lambda b: b[:, :4].view(FLOAT32) * b[:, 4:260].view(np.int8)),
    "iq4_nl": _Layout(
        32, 18, lambda b: _half(b, 0) * xp.take(_IQ4_VALUES, _fields(b[:, 2:], 4, 16))
    ),
    "iq4_xs": _Layout(256, 136, _iq4_xs),
    "tq2_0": _Layout(256, 66, lambda b: _half(b, 64) * (_fields(b[:, :64], 2, 32) - 1)),
    "mxfp4": _Layout(32, 17, _mxfp4),
}


@op("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    layouts = {f"gguf:{name}": layout for name, layout in LAYOUTS.items()}
    if format not in layouts:
        raise UnsupportedError(
            f"npujit cannot decode {format!r}. Quantise the model as one of: {', '.join(layouts)}."
        )
    layout = layouts[format]
    blocks = math.prod(shape) // layout.elements
    if shape[-1] % layout.elements or x.shape != (blocks * layout.bytes,):
        raise ShapeError(f"{x.type} is not a tensor of shape {shape} in blocks of {format}.")
    values = layout.decode(x.reshape(blocks, layout.bytes))
    return values.reshape(shape).astype(element_types.dtype(output_dtype))
