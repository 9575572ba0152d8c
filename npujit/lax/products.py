"""XLA's general product and convolution.

Operands in any layout come in, and go out to `matmul` and to the channels-first convolution.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from npujit import numpy as xp
from npujit.lax.reductions import padtype_to_pads
from npujit.lax.shapes import pad
from npujit.lowering.ir.ops.geometry import Axis
from npujit.nn import convolution, sliding
from npujit.numpy.product_precision import with_precision
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.tracing.arguments import (
    choice,
    integers,
    normalise_axes,
)
from npujit.tracing.tensor import Operand, Tensor

__all__ = [
    "ConvDimensionNumbers", "batch_matmul", "conv", "conv_dimension_numbers",
    "conv_general_dilated", "conv_general_dilated_patches", "conv_transpose",
    "conv_with_general_padding", "dot", "dot_general",
]  # fmt: skip


class ConvDimensionNumbers(NamedTuple):
    """Each lists the batch axis (or the filter axis), the channel axis, and the spatial axes."""

    lhs_spec: Sequence[int]
    rhs_spec: Sequence[int]
    out_spec: Sequence[int]


def dot_general(
    lhs: Any,
    rhs: Any,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    out_sharding: None = None,
) -> Tensor:
    """`dimension_numbers` is ((summed axes of lhs, of rhs), (batch axes of lhs, of rhs)).

    The result has the batch axes, then the other axes of `lhs`, and then those of `rhs`.
    """
    choice("dot_general", "out_sharding", out_sharding, [None])
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers

    def product(a: Operand, b: Operand) -> Tensor:
        shared_a = normalise_axes("dot_general", [*batch_a, *summed_a], a.ndim)
        shared_b = normalise_axes("dot_general", [*batch_b, *summed_b], b.ndim)
        if [a.shape[n] for n in shared_a] != [b.shape[n] for n in shared_b]:
            raise ShapeError(
                f"dot_general: shapes {a.shape} and {b.shape} must agree on the axes that "
                f"{dimension_numbers} pairs up."
            )
        labels_a = [*range(a.ndim)]
        paired = dict(zip(shared_b, shared_a, strict=True))
        labels_b = [paired.get(n, a.ndim + n) for n in range(b.ndim)]
        others = [label for label in labels_a + labels_b if label not in shared_a]
        return xp.einsum(a, labels_a, b, labels_b, [*shared_a[: len(batch_a)], *others])

    return with_precision(product, [lhs, rhs], precision, preferred_element_type)


def dot(
    lhs: Any,
    rhs: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    *,
    dimension_numbers: Any = None,
) -> Tensor:
    numbers: Any = dimension_numbers or (([xp.ndim(lhs) - 1], [0]), ([], []))
    return dot_general(lhs, rhs, numbers, precision, preferred_element_type)


def batch_matmul(lhs: Any, rhs: Any, precision: Any = None) -> Tensor:
    return with_precision(xp.matmul, [lhs, rhs], precision, None)


def conv_dimension_numbers(
    lhs_shape: Sequence[int], rhs_shape: Sequence[int], dimension_numbers: Any
) -> ConvDimensionNumbers:
    """Reads layouts such as ("NHWC", "HWIO", "NHWC"). None means channels first."""
    if isinstance(dimension_numbers, ConvDimensionNumbers):
        return dimension_numbers
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(len(lhs_shape)))] * 3)
    spatial = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    specs = []
    for layout, leading in zip(dimension_numbers, ["NC", "OI", "NC"], strict=True):
        letters = [*leading, *spatial]
        if sorted(layout) != sorted(letters) or not len(layout) == len(lhs_shape) == len(rhs_shape):
            raise ShapeError(
                f"The layouts {dimension_numbers} do not describe an input of shape {lhs_shape} "
                f'and filters of shape {rhs_shape}. Write them as ("NHWC", "HWIO", "NHWC").'
            )
        specs.append(tuple(map(layout.index, letters)))
    return ConvDimensionNumbers(*specs)


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: None = None,
) -> Tensor:
    """`padding` is "SAME", "SAME_LOWER", "VALID", or a (before, after) pair for each axis."""
    op = "conv_general_dilated"
    choice(op, "out_sharding", out_sharding, [None])
    numbers = conv_dimension_numbers(xp.shape(lhs), xp.shape(rhs), dimension_numbers)
    x, w = xp.transpose(lhs, numbers.lhs_spec), xp.transpose(rhs, numbers.rhs_spec)
    rank = x.ndim - 2
    strides, gaps, dilations = (
        sliding.per_axis(op, "each step", 1 if steps is None else steps, rank)
        for steps in (window_strides, lhs_dilation, rhs_dilation)
    )
    spans = [Axis(0, taps, 1, step).span for taps, step in zip(w.shape[2:], dilations, strict=True)]
    if isinstance(padding, str):
        if max(gaps) > 1:
            raise ArgumentError(f"{op}: with lhs_dilation, padding must be given as pairs.")
        padding = padtype_to_pads(x.shape[2:], spans, strides, padding)
    pairs = [integers(op, "padding", pair) for pair in padding]
    cuts = [(span - 1 - a, span - 1 - b) for span, (a, b) in zip(spans, pairs, strict=True)]
    is_plain = max(gaps) == 1 and all(n >= 0 for pair in pairs for n in pair)
    is_transposed = max(gaps) > 1 == max(*strides, feature_group_count) and all(
        n >= 0 for pair in cuts for n in pair
    )

    def convolved(x: Operand, w: Operand) -> Tensor:
        if is_transposed:  # This form does not multiply the zeros between the elements.
            flipped = xp.flip(xp.swapaxes(w, 0, 1), range(2, w.ndim))
            return convolution.conv_transpose(rank, x, flipped, None, gaps, cuts, 0, dilations)
        if not is_plain:
            widths = [(*pair, gap - 1) for pair, gap in zip(pairs, gaps, strict=True)]
            x = pad(x, 0, [(0, 0, 0), (0, 0, 0), *widths])
        rest = pairs if is_plain else 0
        return convolution.conv(rank, x, w, None, strides, rest, dilations, feature_group_count)

    groups = zip(xp.split(x, batch_group_count), xp.split(w, batch_group_count), strict=True)
    parts = [with_precision(convolved, pair, precision, preferred_element_type) for pair in groups]
    y = parts[0] if len(parts) == 1 else xp.concatenate(parts, 1)
    return xp.moveaxis(y, range(y.ndim), numbers.out_spec)


def conv_general_dilated_patches(
    lhs: Any,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Tensor:
    """Gives each window as channels, with the taps of one input channel together."""
    x, taps = xp.asarray(lhs), math.prod(filter_shape)
    numbers = conv_dimension_numbers(x.shape, (1, 1, *filter_shape), dimension_numbers)
    channels = x.shape[numbers.lhs_spec[1]]
    picks = xp.tile(xp.eye(taps, dtype=x.dtype), (channels, 1))
    return conv_general_dilated(
        x,
        picks.reshape(channels * taps, 1, *filter_shape),
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        numbers._replace(rhs_spec=range(x.ndim)),
        feature_group_count=channels,
        precision=precision or "highest",  # It only moves values, which HF32 would round.
        preferred_element_type=preferred_element_type,
    )


def conv(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Tensor:
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)


def conv_with_general_padding(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: Any,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Tensor:
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    steps = lhs_dilation, rhs_dilation
    return conv_general_dilated(lhs, rhs, window_strides, padding, *steps, **options)


def _transposed_padding(span: int, stride: int, padding: Any) -> tuple[int, int]:
    """Returns the padding of the dilated input, given that of the forward convolution."""
    if not isinstance(padding, str):
        return span - 1 - padding[0], span - 1 - padding[1]
    choice("conv_transpose", "padding", padding, ["SAME", "VALID"])
    if padding == "VALID":
        return span - 1, max(span, stride) - 1
    total = span + stride - 2
    before = span - 1 if stride >= span else total - total // 2
    return before, total - before


def conv_transpose(
    lhs: Any,
    rhs: Any,
    strides: Sequence[int],
    padding: Any,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
    use_consistent_padding: bool = False,
) -> Tensor:
    """Convolves the input with `strides - 1` zeros between its elements. Channels come last."""
    rank = xp.ndim(lhs) - 2
    spatial = "HWD"[:rank]
    layouts = dimension_numbers or (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    numbers = conv_dimension_numbers(xp.shape(lhs), xp.shape(rhs), layouts)
    filters, channels, *taps = numbers.rhs_spec
    dilations = (1,) * rank if rhs_dilation is None else rhs_dilation
    if isinstance(padding, str) or use_consistent_padding:
        spans = [(rhs.shape[n] - 1) * step + 1 for n, step in zip(taps, dilations, strict=True)]
        given = [padding] * rank if isinstance(padding, str) else padding
        padding = [*map(_transposed_padding, spans, strides, given)]
    if transpose_kernel:
        rhs = xp.swapaxes(xp.flip(rhs, taps), filters, channels)
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    return conv_general_dilated(
        lhs, rhs, (1,) * rank, padding, strides, dilations, numbers, **options
    )
