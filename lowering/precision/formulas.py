"""The formulas of ATC's kernels. `kernels.py` says which chip runs which.

An op's float32 body comes in, and a body that computes as the kernel does goes out. The facts are
from the Python sources of the kernels of CANN 8.1.RC1, in opp/built-in/op_impl/ai_core/tbe/impl.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.precision.expressions import Value, replace_pieces, replace_whole
from npujit.runtime.base.dtypes import FLOAT32, Shape, TensorType

Rounding: TypeAlias = Callable[[Value], Value]  # It rounds to float16, as the chip does.
Formula: TypeAlias = Callable[[Graph, Rounding], Graph]

# Of float16 operands, these give a float16 result as it is.
_EXACT_OPS = (*ops.ROUNDINGS, ops.select, ops.absolute, ops.negative, ops.copysign)


def elementwise(function: Callable[..., Value], operands: int = 1) -> Formula:
    return lambda body, _: replace_whole(function, body, operands)


def sigmoid_by_polynomial(x: Value) -> Value:
    odd_part = x * x.square().polynomial(0.00020769753, -0.0102459298, 0.229270815)
    return (odd_part + 0.5).at_most(1).at_least(0)


def gelu_by_exp(x: Value) -> Value:
    """This is the tanh form, whichever form the model has."""
    cubic = x + x.square() * x * 0.044715
    return x / ((cubic * -1.5957691).exp() + 1)


def gelu_gradient_by_exp(gradient: Value, x: Value) -> Value:
    """This is the gradient of the tanh form."""
    gate = 1 / (((x + x.square() * x * 0.044715) * -1.5957691).exp() + 1)
    slope = x.square().polynomial(3 * 0.044715 * 1.5957691, 1.5957691)
    return gradient * (gate + x * gate * (1 - gate) * slope)


def gelu_by_parabola(x: Value) -> Value:
    """A clipped parabola stands for erf."""
    gap = (abs(x) * 0.7071).at_most(1.769) - 1.769
    half_erf = gap.square().polynomial(-0.1444, 0.5).with_sign_of(x)
    return x * (half_erf + 0.5)


def erf_by_exp(x: Value) -> Value:
    """This is formula 7.1.25 of Abramowitz and Stegun."""
    t = 1 / (abs(x) * 0.47047 + 1)
    tail = t * t.polynomial(0.7478556, -0.0958798, 0.3480242) * (x.square() * -1).exp()
    return (1 - tail).with_sign_of(x)


def tanh_by_exp(x: Value) -> Value:
    power = (x.at_most(8.8).at_least(-8.8) * 2).exp()
    return (power - 1) / (power + 1)


def tanh_by_polynomial_or_exp(x: Value) -> Value:
    """The polynomial is for small values, where the exponential's form cancels."""
    series = x.square().polynomial(0.0157396831, -0.0523039624, 0.133152977, -0.333327681, 1)
    return abs(x).apply(ops.less, 0.55).apply(ops.select, series * x, tanh_by_exp(x))


def sqrt_by_reciprocal(body: Graph, rounded: Rounding) -> Graph:
    return replace_pieces(ops.sqrt, lambda x: 1 / rounded(1 / x.apply(ops.sqrt)), body)


def division_by_reciprocal(body: Graph, rounded: Rounding) -> Graph:
    return replace_pieces(ops.divide, lambda x, y: x * rounded(1 / y), body)


def softmax_with_rounded_shift(body: Graph, rounded: Rounding) -> Graph:
    """The operand of the exponential is x - max(x)."""
    return replace_pieces(ops.exp, lambda shifted: rounded(shifted).exp(), body)


def softmax_with_rounded_exp(body: Graph, rounded: Rounding) -> Graph:
    return replace_pieces(ops.exp, lambda shifted: rounded(rounded(shifted).exp()), body)


def mean_scaled_first(body: Graph, _: Rounding) -> Graph:
    """Multiplies each element by 1 / n and then sums, so that the sum does not overflow."""

    def rule(node: Node, build: Builder) -> Node | None:
        if node.op is not ops.divide or node.dtype != FLOAT32:
            return None
        total, count = map(_under_views, node.args)
        is_number = count.op is ops.constant and count.type.size == 1
        if total.op is not ops.reduce_sum or not is_number or total.type.size != node.type.size:
            return None
        divisor = count.attrs["value"].value().item()
        if not divisor:
            return None
        scaled = Value(build, total.args[0]) * (1 / divisor)
        return build.reshape(build.like(total, [scaled.node]), node.shape)

    return rewrite(_flattened(body), rule)


def layer_norm_with_rounded_variance(body: Graph, rounded: Rounding) -> Graph:
    return _layer_norm(body, rounded, lambda each: {each.variance: rounded})


def layer_norm_with_rounded_scale(body: Graph, rounded: Rounding) -> Graph:
    """Rounds 1 / std in place of the variance, so a large variance does not overflow."""
    return _layer_norm(body, rounded, lambda each: {each.root: lambda root: 1 / rounded(1 / root)})


def layer_norm_scaled_first(body: Graph, rounded: Rounding) -> Graph:
    return mean_scaled_first(_layer_norm(body, lambda mean: mean, lambda _: {}), rounded)


class _Statistics(NamedTuple):
    """The pieces of a body that compute sqrt(mean(deviations**2) + epsilon)."""

    deviations: Node
    axes: Shape
    variance: Node
    root: Node


def _layer_norm(
    body: Graph, of_mean: Rounding, changes: Callable[[_Statistics], dict[Node, Rounding]]
) -> Graph:
    """Takes the mean in one pass, and applies `changes` to the pieces that they name."""
    body = _flattened(body)
    found = [each for node in body.nodes if (each := _statistics(node))]
    axes_of = {each.deviations: each.axes for each in found}
    changed = {node: change for each in found for node, change in changes(each).items()}

    def rule(node: Node, build: Builder) -> Node | None:
        if change := changed.get(build.original):
            return change(Value(build, build.append(node))).node
        if (axes := axes_of.get(build.original)) is None:
            return None
        x = node
        while x.op is ops.subtract:  # The exact body also subtracts what the first mean left over.
            x = x.args[0]
        count = math.prod(x.shape[axis] for axis in axes)
        mean = of_mean(Value(build, build(ops.reduce_sum, x, axes=axes)) / count)
        kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return build(ops.subtract, x, build.broadcast(build.reshape(mean.node, kept), x.shape))

    return rewrite(body, rule)


def _statistics(root: Node) -> _Statistics | None:
    if root.op is not ops.sqrt or root.dtype != FLOAT32:
        return None
    for variance in root.args[0].args:
        total = _under_views(variance)
        total = _under_views(total.args[0]) if total.op is ops.divide else total
        if total.op is ops.reduce_sum and total.args[0].args:
            deviations = total.args[0].args[0]
            if deviations.op is ops.subtract:
                return _Statistics(deviations, total.attrs["axes"], variance, root)
    return None


def each_step_rounded(body: Graph, rounded: Rounding) -> Graph:
    """Makes the body compute in float16: its numbers and the result of each step are rounded."""

    def rule(node: Node, build: Builder) -> Node | None:
        if not node.types or node.dtype != FLOAT32 or node.op in _EXACT_OPS:
            return None
        if node.op is ops.reduce_sum and node.args[0].type.size:
            return _pairwise_sum(node, build, rounded)
        if node.computes or node.op is ops.constant:
            return rounded(Value(build, build.append(node))).node
        return None

    return rewrite(_flattened(body), rule)


def _pairwise_sum(total: Node, build: Builder, rounded: Rounding) -> Node:
    """Adds the second half of each row to the first, until one element is left."""
    (x,) = total.args
    reduced = total.attrs["axes"]
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    row_count = total.type.size
    rows = build.reshape(
        build.transpose(x, [*kept, *reduced]), (row_count, x.type.size // row_count)
    )
    while (length := rows.shape[1]) > 1:
        half = math.ceil(length / 2)
        first, second = build.slice(rows, 1, range(half)), build.slice(rows, 1, range(half, length))
        if length % 2:
            zeros = build.full(TensorType((row_count, 1), FLOAT32), 0)
            second = build(ops.concatenate, second, zeros, axis=1)
        rows = rounded(Value(build, build(ops.add, first, second))).node
    return build.reshape(rows, total.shape)


def _under_views(node: Node) -> Node:
    while node.op in (ops.reshape, ops.broadcast, ops.cast):
        node = node.args[0]
    return node


def _flattened(body: Graph) -> Graph:
    """Replaces each named op inside the body with its pieces."""

    def rule(node: Node, build: Builder) -> list[Node]:
        return build.inline(_flattened(node.attrs["body"]), node.args)

    return rewrite(body, rule, ops.named)
