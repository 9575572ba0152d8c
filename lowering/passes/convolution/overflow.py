"""Gives the plain sum's infinities and NaN, whichever method computed a convolution.

Winograd and FFT add and subtract inputs before they multiply, so an infinity becomes NaN and may
spread, and a large finite value may overflow. A fast method's result comes in, and the same result
goes out, with a branch that replaces each element that is not finite by the plain sum. Finite data
pays only for the test that skips the branch.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.passes.convolution.problem import Method, Problem, is_constant
from npujit.lowering.passes.fold import Folded, constant_value
from npujit.lowering.passes.simplify import is_widening
from npujit.runtime.base import dtypes


def checked(fast: Method, plain: Method, problem: Problem) -> Node:
    """Runs `fast`, and tests its result: no later step of a transform makes an overflow finite."""
    y = fast(problem)
    stored, _ = _under_views(y)
    return amended(y, plain, problem, suspects=[stored])


def amended(y: Node, plain: Method, problem: Problem, suspects: Sequence[Node]) -> Node:
    """If a suspect holds an infinity or NaN, `plain` replaces the elements of `y` that do."""
    build, geometry, *arrays = problem
    suspects = [suspect for suspect in suspects if not _is_known_finite(suspect)]
    if not suspects or y.type.size == 0:
        return y
    stored, views = _under_views(y)

    body, operands = Builder(), [stored]
    body.origin = build.origin._replace(note="if_not_finite")
    old = body.parameter(stored.type)
    new = plain(Problem(body, geometry, *(_passed_in(body, x, operands) for x in arrays)))
    for view in views:
        new = _undone(body, view, new)
    # Finite elements stay as they are, so that one sample's bits never depend on another sample.
    merged = body(ops.select, _is_not_finite(body, old), new, old)

    total = functools.reduce(functools.partial(build, ops.add), (_sum(build, s) for s in suspects))
    flag = build.cast(_is_not_finite(build, total), dtypes.INT64)
    # A constant that was folded away is no longer part of the graph.
    operands = [build.like(x, []) if x.op is ops.constant else x for x in operands]
    y = build(ops.amend, flag, *operands, body=body.finish([merged]))
    for view in reversed(views):
        y = build.like(view, [y])
    return y


def _is_known_finite(x: Node) -> bool:
    if not dtypes.is_float(x.dtype) or x.type.size == 0:
        return True
    return is_constant(x) and bool(np.isfinite(constant_value(x).value()).all())


def _is_not_finite(build: Builder, x: Node) -> Node:
    return build(ops.not_equal, build(ops.subtract, x, x), build.full(x.type, 0))


def _sum(build: Builder, x: Node) -> Node:
    """The sum is the cheapest test. Should it overflow by itself, the branch changes nothing."""
    while x.op in (ops.reshape, ops.transpose):
        x = x.args[0]
    return build(ops.reduce_sum, x, axes=tuple(range(len(x.shape))))


def _under_views(y: Node) -> tuple[Node, list[Node]]:
    """Finds the array that `y` rearranges or crops, and those views from the outermost in.

    That array is amended where it lies, so the views still fuse into whatever reads them.
    """
    views = []
    while y.op in (ops.reshape, ops.transpose) or _is_crop(y):
        views.append(y)
        y = y.args[0]
    return y, views


def _is_crop(x: Node) -> bool:
    return x.op is ops.strided_slice and all(kept.step == 1 for kept in x.attrs["ranges"])


def _undone(build: Builder, view: Node, x: Node) -> Node:
    """Lays `x`, which has the view's shape, out as the view's operand."""
    shape = view.args[0].shape
    if view.op is ops.reshape:
        return build.reshape(x, shape)
    if view.op is ops.transpose:
        return build.transpose(x, np.argsort(view.attrs["axes"]).tolist())
    ranges = zip(view.attrs["ranges"], shape, strict=True)
    widths = tuple((kept.start, extent - kept.stop) for kept, extent in ranges)
    return build(ops.pad, x, build.constant(0, x.dtype), widths=widths)


def _passed_in(body: Builder, x: Node, operands: list[Node]) -> Node:
    """Rebuilds `x` in the branch from what is in memory anyway, which joins `operands`.

    So a model's weight is rounded and transposed in the branch, and needs no second copy.
    """
    if isinstance(value := x.attrs.get("value"), Folded) and value.is_converted:
        (source,) = value.node.args
        return body.like(value.node, [_passed_in(body, source, operands)])
    is_widened = x.op is ops.cast and is_widening(x.args[0].dtype, x.dtype)
    if x.op.kind is Kind.VIEW or is_widened:
        return body.like(x, [_passed_in(body, x.args[0], operands)])
    operands.append(x)
    return body.parameter(x.type)
