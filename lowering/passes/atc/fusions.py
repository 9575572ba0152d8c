"""Declares ATC's fusion passes: each one's pattern, its limits, and the op that it makes.

A match comes in, and a `Fused` op goes out. Its body is plain float32 arithmetic. How the chip's
kernel rounds inside is the business of the precision pass, which finds these ops by their types:

    LayerNorm, LayerNormV3   (x) or (x, gamma, beta), with `axis`, from the end, and `epsilon`
    GroupNorm                (x, gamma, beta)
    Gelu, Mish, Square       (x). The kernel for Gelu is always the tanh form.
    Muls                     (x, factor), so that the factor is rounded to the op's dtype
    ReduceMeanD, ReduceSumD, SquareSumV1   (x)
    Conv2D, Conv3D, MatMul   as before, with the bias as the third operand

`precision/toolchains.py` has the passes' order and their chips.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Kind, Node, Op
from npujit.lowering.passes.atc.patterns import (
    Call,
    Const,
    Derived,
    Fused,
    Fusion,
    Match,
    OneOf,
    Pattern,
    Scalar,
    ScalarOfSizes,
    in_float32,
    number,
)
from npujit.runtime.base.dtypes import FLOAT32, NDArray, Shape
from npujit.runtime.base.sizes import is_symbolic, same

_LARGEST_EPSILON = np.float32(0.1)
_SMALLEST_DIVISOR = np.float32(1e-6)
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715

x = Pattern()


def _near(expected: float) -> Scalar:
    return Scalar(lambda value: abs(value - expected) <= 1e-5)


def _exactly(expected: float) -> Scalar:
    return Scalar(lambda value: value == expected)


def _product(a: Pattern, b: Pattern, c: Pattern) -> OneOf:
    """Exporters group the three factors in different ways."""
    return OneOf((a * b) * c, (a * c) * b, a * (b * c))


def _keeps_shape(match: Match) -> bool:
    """A constant with more axes than `x` would broadcast it."""
    return same(match.root.type, match[x].type)


def _apply(build: Builder, op: Op, a: Node, b: Node | float) -> Node:
    """Applies an elementwise op, with `b` broadcast to the shape of `a`."""
    operand = build.broadcast(b, a.shape) if isinstance(b, Node) else build.full(a.type, b)
    return build(op, a, operand)


def _value(constant: Node) -> NDArray:
    return np.asarray(constant.attrs["value"].value(), FLOAT32)


# LayerNorm. A Cast to float32 may precede Pow, which the importer drops from a float32 model.

epsilon = Scalar(lambda value: bool(0 <= value <= _LARGEST_EPSILON))
gamma, beta = Const(), Const()
mean = Call("ReduceMean", x)
deviation, second_deviation = x - mean, x - mean
squares = deviation ** _exactly(2)
second_squares = OneOf(second_deviation ** _exactly(2), second_deviation * second_deviation)
variance, second_variance = Call("ReduceMean", squares), Call("ReduceMean", second_squares)


def _normalised(variance: Pattern) -> OneOf:
    standardised = deviation / Call("Sqrt", variance + epsilon)
    return OneOf(standardised * gamma + beta, standardised)


def _reduced_axes(node: Node) -> Shape:
    """Reads them from the op's body, where `vmap` has renumbered them."""
    found = {piece.attrs["axes"] for piece in node.primitives() if piece.op.kind is Kind.REDUCTION}
    axes: Shape = found.pop() if len(found) == 1 else ()
    return axes


def _over_trailing_axes(match: Match) -> bool:
    """Both means reduce the same trailing axes, and keep them."""
    shape = match[x].shape
    count = len(_reduced_axes(match[mean]))
    trailing = tuple(range(len(shape) - count, len(shape)))
    kept = (*shape[: len(shape) - count], *[1] * count)
    means = match.nodes(mean, variance, second_variance)
    reductions = {(_reduced_axes(each), each.shape) for each in means}
    return count > 0 and reductions == {(trailing, kept)}


def _over_last_axis(match: Match) -> bool:
    return len(_reduced_axes(match[mean])) == 1


def _parameters_fit_axes(match: Match) -> bool:
    shape = match[x].shape[_reduced_axes(match[mean])[0] :]
    return all(same(parameter.shape, shape) for parameter in match.nodes(gamma, beta))


def _layer_norm(op_type: str, match: Match) -> Fused:
    axes, shape = _reduced_axes(match[mean]), match[x].shape
    eps = number(match[epsilon])

    def average(build: Builder, values: Node) -> Node:
        total = build.reshape(build(ops.reduce_sum, values, axes=axes), match[mean].shape)
        count = math.prod(shape[axes[0] :])
        divisor = build.cast(build.size(count), FLOAT32) if is_symbolic(count) else count
        return _apply(build, ops.divide, total, divisor)

    def define(build: Builder, values: Node, *parameters: Node) -> Node:
        centred = _apply(build, ops.subtract, values, average(build, values))
        spread = _apply(build, ops.add, average(build, build(ops.square, centred)), eps)
        inverse = build(ops.divide, build.full(spread.type, 1), build(ops.sqrt, spread))
        result = _apply(build, ops.multiply, centred, inverse)
        for op, parameter in zip((ops.multiply, ops.add), parameters, strict=False):
            result = _apply(build, op, result, parameter)
        return result

    return Fused(
        "LayerNorm" if match.chip.family == "310" else op_type,  # The 310 has no LayerNormV3.
        match.root,
        "/LayerNorm" if gamma in match else "/Mul/Add/LayerNorm",
        match.nodes(x, gamma, beta),
        define,
        {"axis": -len(axes), "epsilon": eps},
    )


_LAYER_NORM_LIMITS = (_keeps_shape, _over_trailing_axes, _parameters_fit_axes)

# Gelu. The kernel has only the tanh form, so ATC turns the erf form into that.

cube = OneOf(x ** _exactly(3), x * (x * x))
erf_gate = Call("Erf", x / _near(1.41421)) + _near(1)
tanh_gate = Call("Tanh", _near(_GELU_SCALE) * (x + _near(_GELU_CUBIC) * cube)) + _near(1)


def _gelu(match: Match) -> Fused:
    """The body stays as it is written, so that a report can tell what the tanh form costs."""
    named_after = match.bindings.get(cube, match.root)
    fused = match.as_written("Gelu", named_after, "/Gelu", match[x])
    return fused._replace(attributes={"approximate": "tanh"})


# GroupNorm, which exporters write as an InstanceNormalization of the groups.

group_scale, group_bias = Const(), Const()
groups = Call("Reshape", x)
normalised_groups = Call("InstanceNormalization", groups, group_scale, group_bias)
ungrouped = Call("Reshape", normalised_groups)
scaled_groups = ungrouped * gamma


def _varies_only_along(constant: Node, axis_from_end: int) -> bool:
    lengths = enumerate(reversed(constant.shape), 1)
    return all(length == 1 for axis, length in lengths if axis != axis_from_end)


def _groups_channels(match: Match) -> bool:
    """The channels are split into groups, and the parameters are by channel."""
    shape, grouped = match[x].shape, match[groups].shape
    reduced = _reduced_axes(match[normalised_groups])
    if not reduced or not same(match[ungrouped].shape, shape) or len(shape) < reduced[0]:
        return False
    channel_axis = reduced[0] - 1  # It is 1, unless `vmap` has put axes before the batch's.
    has_same_batch = same(shape[:channel_axis], grouped[:channel_axis])
    is_split = has_same_batch and shape[channel_axis] % max(grouped[channel_axis], 1) == 0
    from_end = len(shape) - channel_axis
    return is_split and all(_varies_only_along(each, from_end) for each in match.nodes(gamma, beta))


def _groups_are_not_scaled(match: Match) -> bool:
    return bool((_value(match[group_scale]) == 1).all() and not _value(match[group_bias]).any())


def _group_norm(match: Match) -> Fused:
    operands = match.nodes(x, gamma, beta)
    return match.as_written("GroupNorm", match[scaled_groups], "/GroupNorm", *operands)


# Convolutions, whose weight and bias take up what follows them before either is rounded.

weight, bias, by_channel = Const(), Const(), Const()
conv2d = OneOf(Call("Conv2D", x, weight, bias), Call("Conv2D", x, weight))
conv = OneOf(conv2d, Call("Conv3D", x, weight, bias), Call("Conv3D", x, weight))
moving_mean, moving_variance = Const(), Const()


def _is_by_channel(match: Match) -> bool:
    is_broadcast = not same(match.root.type, match[conv].type)
    return not is_broadcast and _varies_only_along(match[by_channel], len(match[weight].shape) - 1)


def _has_epsilon(match: Match) -> bool:
    """A traced `batch_norm` has its epsilon only in its body."""
    return "epsilon" in dict(match.root.origin.attributes)


def _fold_batch_norm(match: Match) -> Fused:
    eps = np.float32(dict(match.root.origin.attributes)["epsilon"])
    with np.errstate(all="ignore"):
        scale = _value(match[gamma]) / np.sqrt(_value(match[moving_variance]) + eps)
        shift = _value(match[beta]) - _value(match[moving_mean]) * scale
    return _folded_convolution(match, scale, shift)


def _folded_convolution(match: Match, scale: NDArray | None, shift: NDArray | None) -> Fused:
    """Returns the convolution that gives `conv * scale + shift`. Both are by output channel."""
    node, filters = match[conv], match[weight].attrs["value"]
    channel_shape = (filters.type.shape[0], *[1] * (len(filters.type.shape) - 2))
    offsets = _value(match[bias]) if bias in match else np.zeros(channel_shape[0], FLOAT32)
    with np.errstate(all="ignore"):
        if scale is not None:
            factors = Constant.of(scale.reshape(-1, *[1] * len(channel_shape)))
            filters = Constant.derived("scaled", [filters, factors], filters.type, _scaled_filters)
            offsets = offsets * scale.ravel()
        if shift is not None:
            offsets = offsets + shift.ravel()
        new_bias = Constant.of(offsets.astype(node.dtype))
    gains_bias = bias not in match and shift is not None

    def define(build: Builder, *operands: Node) -> Node:
        result = in_float32(build, node, *operands[: len(node.args)])
        if not gains_bias:
            return result
        return _apply(build, ops.add, result, build.reshape(operands[2], channel_shape))

    biases = [new_bias] if bias in match or gains_bias else []
    return Fused(node.origin.op_type, node, "", [node.args[0], filters, *biases], define)


def _scaled_filters(filters: NDArray, factors: NDArray) -> NDArray:
    scaled: NDArray = (filters * factors).astype(filters.dtype, copy=False)
    return scaled


def _has_own_parameters(match: Match) -> bool:
    """The weight and the bias are the convolution's very operands, and not broadcast to them."""
    return list(match[conv].args[1:]) == match.nodes(weight, bias)


# MatMul

right, product_bias = Pattern(), Pattern()
product = Call("MatMul", x, right)


def _is_row(match: Match) -> bool:
    """The bias has one axis, which is as long as the product's last."""
    shape = match[product].shape
    return len(shape) > 1 and same(match[product_bias].shape, shape[-1:])


def _biased_product(match: Match) -> Fused:
    node = match[product]

    def define(build: Builder, a: Node, b: Node, row: Node) -> Node:
        return _apply(build, ops.add, in_float32(build, node, a, b), row)

    return Fused("MatMul", node, "", [*node.args, match[product_bias]], define)


# Single ops that become others

two, divisor = _exactly(2), Scalar(lambda value: bool(value > _SMALLEST_DIVISOR))

varying_divisor = ScalarOfSizes()


def _is_float32(scalar: Pattern, match: Match) -> bool:
    return match[scalar].dtype == FLOAT32


def _square(match: Match) -> Fused:
    return Fused("Square", match.root, "/Square", [match[x]], lambda build, a: build(ops.square, a))


def _times_reciprocal(match: Match) -> Fused:
    factor = Constant.of(np.asarray(1 / number(match[divisor]), FLOAT32))
    return Fused(
        "Muls",
        match.root,
        "/Muls",
        [match[x], factor],
        lambda build, values, factor: _apply(build, ops.multiply, values, factor),
    )


def _times_varying_reciprocal(match: Match) -> Fused:
    """The factor is an operand, as in `_times_reciprocal`, so that it is rounded as one."""
    divisor = match[varying_divisor]
    return Fused(
        "Muls",
        match.root,
        "/Muls",
        [match[x], Derived(divisor, _reciprocal)],
        lambda build, values, factor: _apply(build, ops.multiply, values, factor),
    )


def _reciprocal(build: Builder, divisor: Node) -> Node:
    return build(ops.divide, build.full(divisor.type, 1), divisor)


def _retyped(op_type: str, suffix: str, match: Match) -> Fused:
    return match.as_written(op_type, match.root, suffix, match[x])


# ForceFp16CastFusionPass rewrites nothing: it spares a Cast when dtypes are picked.
FUSIONS: dict[str, tuple[Fusion, ...]] = {
    "LayerNormONNXFusionPass": (
        Fusion(
            _normalised(variance), functools.partial(_layer_norm, "LayerNorm"), _LAYER_NORM_LIMITS
        ),
    ),
    "LayerNormONNXMULFusionPass": (
        Fusion(
            _normalised(second_variance),
            functools.partial(_layer_norm, "LayerNormV3"),
            (*_LAYER_NORM_LIMITS, _over_last_axis),
        ),
    ),
    "GeluONNXFusionPass": (Fusion(_product(x, erf_gate, _near(0.5)), _gelu, [_keeps_shape]),),
    "GeluFusionPass": (Fusion(_product(x, tanh_gate, _near(0.5)), _gelu, [_keeps_shape]),),
    "GroupNormFusionPass": (
        Fusion(
            scaled_groups + beta,
            _group_norm,
            [_keeps_shape, _groups_channels, _groups_are_not_scaled],
        ),
    ),
    "SoftplusTanhMulPass": (
        Fusion(x * Call("Tanh", Call("Softplus", x)), functools.partial(_retyped, "Mish", "/Mish")),
    ),
    "ConvBatchnormFusionPass": (
        Fusion(
            Call("BatchNorm", conv, gamma, beta, moving_mean, moving_variance),
            _fold_batch_norm,
            [_has_own_parameters, _has_epsilon],
        ),
    ),
    "AConv2dMulFusion": (
        Fusion(
            conv * by_channel,
            lambda match: _folded_convolution(match, _value(match[by_channel]), None),
            [lambda match: conv2d in match, _has_own_parameters, _is_by_channel],
        ),
    ),
    "TBEConvAddFusion": (
        Fusion(
            conv + by_channel,
            lambda match: _folded_convolution(match, None, _value(match[by_channel])),
            [_has_own_parameters, _is_by_channel],
        ),
    ),
    "MatMulBiasAddFusionPass": (Fusion(product + product_bias, _biased_product, [_is_row]),),
    "Pow2SquareFusionPass": (
        Fusion(x**two, _square, [_keeps_shape, functools.partial(_is_float32, two)]),
    ),
    "MulSquareFusionPass": (Fusion(x * x, _square, [_keeps_shape]),),
    "RealDiv2MulsFusionPass": (
        Fusion(
            x / divisor, _times_reciprocal, [_keeps_shape, functools.partial(_is_float32, divisor)]
        ),
        Fusion(
            x / varying_divisor,
            _times_varying_reciprocal,
            [_keeps_shape, functools.partial(_is_float32, varying_divisor)],
        ),
    ),
    "ConstToAttrPass": (Fusion(mean, functools.partial(_retyped, "ReduceMeanD", "")),),
    "ConstToAttrReduceSumFusion": (
        Fusion(
            Call("ReduceSum", Call("Square", x)), functools.partial(_retyped, "SquareSumV1", "")
        ),
        Fusion(Call("ReduceSum", x), functools.partial(_retyped, "ReduceSumD", "")),
    ),
}
