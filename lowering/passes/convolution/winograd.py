"""Winograd's minimal filtering: a tile of outputs from one product for each of its inputs.

Tiles of the input and the filters are evaluated, as polynomials, at a few points. One matrix
product for each point sums over the channels, and the output tile is interpolated from the results.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from npujit.lowering import ops
from npujit.lowering.builder import Builder
from npujit.lowering.graph.constants import Constant
from npujit.lowering.graph.nodes import Node
from npujit.lowering.passes.convolution.problem import Problem, arrange, cropped, is_constant, tiles
from npujit.lowering.passes.convolution.sparse import Sparse
from npujit.lowering.passes.fold import constant_value
from npujit.runtime.dtypes import NDArray, TensorType

# Infinity is always the last point. With -1/2 for the usual -2, F(4, 3) has a third of the error.
_POINTS = (0, 1, -1, 2, -0.5)


class _Transforms(NamedTuple):
    """Along one axis. The literature calls them B', G and A'."""

    input: NDArray
    filter: NDArray
    output: NDArray


def _transforms(outputs: int, taps: int) -> _Transforms:
    points = np.array(_POINTS[: outputs + taps - 2], float)
    others = [np.delete(points, number) for number in range(len(points))]
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def evaluation(terms: int) -> NDArray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    bases = [np.append(polynomial.polyfromroots(rest), 0) for rest in others]
    return _Transforms(
        np.array([*bases, polynomial.polyfromroots(points)]),
        evaluation(taps) / np.array([*scales, 1])[:, None],
        evaluation(outputs).T,
    )


def fused(problem: Problem) -> Node:
    """F(2, 3). The output transform is computed inside the kernel that reads the result."""
    transforms, products = _products(problem, points=4)
    matrix = Sparse.of(functools.reduce(np.kron, [each.output for each in transforms]))
    return _untiled(problem, matrix.times(problem.build, products), transforms)


def nonfused(problem: Problem) -> Node:
    """F(4, 3), or for a filter gradient F(3, 4). Each stage is a kernel of its own."""
    transforms, products = _products(problem, points=6)
    y = _transformed(problem.build, products, [each.output for each in transforms])
    return _untiled(problem, y, transforms)


def _products(problem: Problem, points: int) -> tuple[list[_Transforms], Node]:
    """Gives "(A) g n T o", for A points along each axis."""
    build, geometry, x, w = problem
    tile = tuple(min(points + 1 - axis.taps, axis.outputs) for axis in geometry)
    transforms = [*map(_transforms, tile, geometry.taps)]
    inputs = arrange(build, tiles(build, x, geometry, tile), "n T g c A -> (A) g n T c")
    inputs = _transformed(build, inputs, [each.input for each in transforms])
    filters = arrange(build, w, "g o c K -> (K) g c o")
    filters = _transformed(build, filters, [each.filter for each in transforms])
    products = build(ops.matmul, arrange(build, inputs, "a g n T c -> a g (n T) c"), filters)
    return transforms, build.reshape(products, (*inputs.shape[:-1], filters.shape[-1]))


def _untiled(problem: Problem, y: Node, transforms: Sequence[_Transforms]) -> Node:
    build = problem.build
    y = build.reshape(y, (*(len(each.output) for each in transforms), *y.shape[1:]))
    return cropped(build, arrange(build, y, "M g n T o -> n TM g o"), problem.geometry.outputs)


def _transformed(build: Builder, x: Node, matrices: Sequence[NDArray]) -> Node:
    """The first axis of `x` lists the elements of a tile. Each direction takes one matrix."""
    if is_constant(x):
        whole = functools.reduce(np.kron, matrices)
        value = Constant.derived(
            f"times {whole.tolist()}",
            [constant_value(x)],
            TensorType((len(whole), *x.shape[1:]), x.dtype),
            lambda x: np.einsum("ij,j...->i...", whole, x.astype(float, order="C")).astype(x.dtype),
        )
        return build(ops.constant, value=value)
    parts = [build.slice(x, 0, range(number, number + 1)) for number in range(x.shape[0])]
    for matrix in matrices:  # takes the outermost direction, and leaves it innermost
        lines = len(parts) // matrix.shape[1]
        parts = [_combined(build, parts[i::lines], row) for i in range(lines) for row in matrix]
    return build(ops.concatenate, *parts, axis=0)


def _combined(build: Builder, parts: Sequence[Node], weights: NDArray) -> Node:
    def scaled(part: Node, weight: float) -> Node:
        return part if weight == 1 else build(ops.multiply, part, build.full(part.type, weight))

    first, *rest = sorted(np.flatnonzero(weights).tolist(), key=lambda number: weights[number] < 0)
    total = scaled(parts[first], weights[first])
    for number in rest:
        op = ops.add if weights[number] > 0 else ops.subtract
        total = build(op, total, scaled(parts[number], abs(weights[number])))
    return total
