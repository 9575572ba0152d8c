"""The rules for weights that are quantised in blocks, with a scale for each block.

A weight stays packed in the graph. The program unpacks and scales it, elementwise, as it reads it.
"""

from __future__ import annotations

import numpy as np

from npujit import numpy as xp
from npujit.importers.onnx.ops.microsoft.domain import microsoft_op, refuse
from npujit.importers.onnx.ops.microsoft.fused import plus
from npujit.numpy.shapes import sliced
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import FLOAT32
from npujit.tracing.arguments import choice, normalise_axis
from npujit.tracing.tensor import Tensor

_FP4_SIZES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3], FLOAT32) / 12
_NF4_VALUES = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
    0.7229568362236023, 1.0,
]  # fmt: skip
# These are the values of bitsandbytes' 4-bit codes, by `quant_type`.
_CODEBOOKS = {0: np.concatenate([_FP4_SIZES, -_FP4_SIZES]), 1: np.array(_NF4_VALUES, FLOAT32)}


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """Splits each byte along the last axis into codes of `bits`, the lowest first."""
    choice("A packed weight", "bits", bits, [2, 4, 8])
    if bits == 8:
        return packed
    codes = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@microsoft_op("MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    blocks_of_rows: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # It lets a kernel round `a`, and does not ask for that.
    weight_prepacked: int = 0,
) -> Tensor:
    """`b` has a row of packed blocks for each of the result's N columns."""
    refuse(weight_prepacked=weight_prepacked)
    blocks = sizes.ceil_divide(K, block_size)
    codes = unpacked(b.reshape(N, blocks, block_size * bits // 8), bits).astype(FLOAT32)
    scales = scales.reshape(N, blocks)
    if zero_points is None:
        zero_points = xp.full((N, blocks), 1 << (bits - 1), FLOAT32)
    elif dtypes.is_float(zero_points.dtype):
        zero_points = zero_points.reshape(N, blocks)
    else:
        zero_points = unpacked(zero_points.reshape(N, -1), bits)[:, :blocks].astype(FLOAT32)

    if blocks_of_rows is None:
        weight = ((codes - zero_points[..., None]) * scales[..., None]).reshape(N, -1)[:, :K]
    else:
        block = blocks_of_rows[:K]
        weight = (codes.reshape(N, -1)[:, :K] - zero_points[:, block]) * scales[:, block]
    return plus(a @ weight.T, bias)


@microsoft_op("MatMulBnb4")
def matmul_bitsandbytes(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # It only affects what a runtime keeps for the gradient.
) -> Tensor:
    """The blocks run through the whole weight, and a byte's high half comes first."""
    choice("MatMulBnb4", "quant_type", quant_type, [*_CODEBOOKS])
    codes = unpacked(b.reshape(-1, 1), 4)[:, ::-1].reshape(-1)[: N * K]
    values = xp.take(_CODEBOOKS[quant_type], codes)
    weight = (values * xp.repeat(scales, block_size)[: N * K]).reshape(N, K)
    return a @ (weight.T if transB else weight)


@microsoft_op("GatherBlockQuantized", 2)
def gather_blocks(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The data is int4 or uint4, or else bytes that are packed along the last axis."""
    axis = normalise_axis("GatherBlockQuantized", quantize_axis, data.ndim)
    is_packed = data.dtype == np.uint8
    codes = unpacked(data, bits) if is_packed else data

    def for_each_code(of_blocks: Tensor) -> Tensor:
        return sliced(xp.repeat(of_blocks, block_size, axis), axis, 0, codes.shape[axis])

    def gathered(x: Tensor) -> Tensor:
        """Gathering comes before any arithmetic, so that only those rows are computed."""
        return xp.take(x, indices, gather_axis).astype(FLOAT32)

    centre: Tensor | int = 1 << (bits - 1) if is_packed else 0
    if zero_points is not None:
        centre = gathered(for_each_code(unpacked(zero_points, bits) if is_packed else zero_points))
    return (gathered(codes) - centre) * gathered(for_each_code(scales))
