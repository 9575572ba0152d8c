"""Winograd's minimal filtering: a tile of outputs from one product for each of its inputs.

Tiles of the input and the filters are evaluated, as polynomials, at a few points. One matrix
product for each point sums over the channels, and the output tile is interpolated from the results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Kind, Node
from npujit.lowering.ir.ops.control import INDEX
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.lowering.passes.convolution import forward, overflow
from npujit.lowering.passes.convolution.problem import (
    Method,
    Problem,
    arrange,
    cropped,
    is_constant,
    pixels,
    tiles,
)
from npujit.lowering.passes.fold import constant_value
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType

# Infinity is always the last point. With -1/2 for the usual -2, F(4, 3) has half the error.
_POINTS = (0, 1, -1, 2, -0.5)
# A block's transformed tiles. On 512 KiB of L2, twice this was 10% slower and four times it 20%.
_BLOCK_BYTES = 2**18
# Rather than store more transformed tiles than this, blocks outgrow the cache. That costs 10% with
# constant filters, and 75% with others, which each block packs again.
_MOST_STORED_BYTES = {True: 2**25, False: 2**28}
_SCRATCH_BYTES = 2**21
_FEWEST_TILES, _WANTED_TILES = 24, 32  # in a block, which streams all the filters past them
_FEWEST_BLOCKS = 4
_LONGEST_LINE = 2  # A line of a run-time length is cut once it has this many blocks' tiles.


class _Plan(NamedTuple):
    tile: Shape  # in outputs
    input_matrices: Sequence[NDArray]  # one for each direction
    filters: Node  # already transformed: "(A) g c o", for A points in each direction
    output_matrices: Sequence[NDArray]


def _matrices(outputs: int, taps: int) -> tuple[NDArray, NDArray, NDArray]:
    """Returns the input, filter and output transforms of F(outputs, taps): B', G and A'."""
    points = np.array(_POINTS[: outputs + taps - 2], float)
    others = [np.delete(points, number) for number in range(len(points))]
    scales = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def evaluation(terms: int) -> NDArray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    bases = [np.append(np.polynomial.polynomial.polyfromroots(rest), 0) for rest in others]
    return (
        np.array([*bases, np.polynomial.polynomial.polyfromroots(points)]),
        evaluation(taps) / np.array([*scales, 1])[:, None],
        evaluation(outputs).T,
    )


def fused(problem: Problem) -> Node:
    """Runs F(2, 3) as one kernel, which takes a block of tiles through all stages in cache.

    With channels too many for that, or too few blocks for threads to share, the stages run in turn.
    """
    _, geometry, x, _ = problem
    plan = _plan(problem, points=4)
    most_tiles = _tiles_in_a_block(problem, plan)
    if most_tiles >= _FEWEST_TILES:
        block = _block(geometry.outputs, plan.tile, most_tiles)
        blocks = map(sizes.ceil_divide, geometry.outputs, block)
        if sizes.hint(x.shape[0] * math.prod(blocks)) >= _FEWEST_BLOCKS:
            return _in_whole_steps(problem, block, functools.partial(_in_blocks, plan, block))
    return _in_whole_steps(problem, plan.tile, functools.partial(_in_turn, plan))


def nonfused(problem: Problem) -> Node:
    """Runs F(4, 3), or for a filter gradient F(3, 4). Each stage is a kernel of its own."""
    plan = _plan(problem, points=6)
    return _in_whole_steps(problem, plan.tile, functools.partial(_in_turn, plan))


def _plan(problem: Problem, points: int) -> _Plan:
    build, geometry, _, w = problem
    tile = tuple(min(points + 1 - axis.taps, sizes.highest(axis.outputs)) for axis in geometry)
    inputs, filters, outputs = zip(*map(_matrices, tile, geometry.taps), strict=True)
    w = _transformed(build, arrange(build, w, "g o c K -> (K) g c o"), filters)
    return _Plan(tile, inputs, w, outputs)


def _in_whole_steps(problem: Problem, step: Shape, method: Method) -> Node:
    """Pads the input until the outputs are a multiple of `step`, and crops the result.

    The plain sums that stand in for infinities and NaN read the same padded copy.
    """
    build, geometry, x, w = problem
    widened = Geometry(
        axis.with_outputs(sizes.ceil_divide(axis.outputs, size) * size)
        for axis, size in zip(geometry, step, strict=True)
    )
    unpadded = Geometry(Axis(a.padded, a.taps, a.stride, a.dilation) for a in widened)
    whole = Problem(build, unpadded, pixels(build, x, widened), w)
    return cropped(build, method(whole), geometry.outputs)


def _in_blocks(plan: _Plan, block_size: Shape, problem: Problem) -> Node:
    build, geometry, x, _ = problem
    blocks = tiles(build, x, geometry, block_size)
    places = blocks.shape[: 1 + len(geometry)]

    def one_block(body: Builder, number: Node, blocks: Node, filters: Node) -> list[Node]:
        size = blocks.shape[1:]
        starts = [body.constant(0, number.dtype)] * len(size)
        block = body(ops.dynamic_slice, blocks, number, *starts, sizes=(1, *size))
        inner = Geometry(map(Axis, size, geometry.taps))
        y = _output_tiles(body, block, inner, plan._replace(filters=filters))
        # The sum shows whether the block is finite, and costs least while the block is in cache.
        return [y, body(ops.reduce_sum, y, axes=tuple(range(len(y.shape))))]

    blocks = arrange(build, blocks, "n B g c A -> (n B) A g c")
    y, sums = _parallel_map(build, one_block, math.prod(places), blocks, plan.filters)
    y = build.reshape(y, (*places, *y.shape[1:]))
    y = arrange(build, y, "n B M g i T o -> (n i) BTM g o")
    return overflow.amended(y, forward.direct, problem, [sums])


def _in_turn(plan: _Plan, problem: Problem) -> Node:
    build, geometry, x, _ = problem
    by_tile = _output_tiles(build, x, geometry, plan)
    y = arrange(build, by_tile, "M g n T o -> n TM g o")
    return overflow.amended(y, forward.direct, problem, [by_tile])


def _output_tiles(build: Builder, x: Node, geometry: Geometry, plan: _Plan) -> Node:
    """Runs the three stages, and gives "M g n T o": T counts tiles, and M the outputs in one."""
    inputs = arrange(build, tiles(build, x, geometry, plan.tile), "n T g c A -> (A) g n T c")
    inputs = _transformed(build, inputs, plan.input_matrices)
    products = build(ops.matmul, arrange(build, inputs, "a g n T c -> a g (n T) c"), plan.filters)
    products = build.reshape(products, (*inputs.shape[:-1], products.shape[-1]))
    y = _transformed(build, products, plan.output_matrices)
    return build.reshape(y, (*plan.tile, *y.shape[1:]))


def _tiles_in_a_block(problem: Problem, plan: _Plan) -> int:
    _, geometry, x, w = problem
    tile_bytes = plan.filters.shape[0] * w.shape[0] * sum(w.shape[1:3]) * x.dtype.itemsize
    in_an_image = sizes.hint(math.prod(geometry.outputs)) // math.prod(plan.tile)
    are_many = (
        sizes.hint(x.shape[0]) * in_an_image * tile_bytes > _MOST_STORED_BYTES[is_constant(w)]
    )
    room = _SCRATCH_BYTES if are_many and in_an_image >= _FEWEST_TILES else 2 * _BLOCK_BYTES
    # Filters that outgrow the cache come from memory for each block, and larger blocks gain 15%.
    wanted = _WANTED_TILES * (2 if plan.filters.type.nbytes > _SCRATCH_BYTES else 1)
    return min(max(wanted, _BLOCK_BYTES // tile_bytes), room // tile_bytes)


def _block(outputs: Shape, tile: Shape, most_tiles: int) -> Shape:
    """Returns a block's size in outputs: whole lines of tiles if they fit, and no tiny last one."""
    counts: list[int] = []
    for extent, size in zip(outputs[::-1], tile[::-1], strict=True):
        count, room = sizes.ceil_divide(extent, size), most_tiles // sizes.hint(math.prod(counts))
        if not sizes.is_symbolic(count, *counts):
            count = sizes.ceil_divide(count, sizes.ceil_divide(count, room))
        elif counts:  # Lines of a run-time length go in twos, which pads little at any height.
            count = min(sizes.highest(count), 2 if sizes.is_symbolic(*counts) else room)
        elif count > _LONGEST_LINE * most_tiles:
            count = most_tiles // 2
        counts.insert(0, count)
    return tuple(count * size for count, size in zip(counts, tile, strict=True))


def _parallel_map(
    build: Builder, function: Callable[..., list[Node]], count: int, *args: Node
) -> list[Node]:
    """Views are taken again inside the body, and constants move there, where they are packed."""
    body, operands = Builder(), []
    body.origin = build.origin

    def inside(node: Node) -> Node:
        if node.op.kind is Kind.VIEW or node.op is ops.constant:
            return body.like(node, [*map(inside, node.args)])
        operands.append(node)
        return body.parameter(node.type)

    results = function(body, body.parameter(INDEX), *map(inside, args))
    return build.results(build(ops.parallel_map, *operands, body=body.finish(results), count=count))


def _transformed(build: Builder, x: Node, matrices: Sequence[NDArray]) -> Node:
    """The first axis of `x` lists the elements of a tile. Each direction takes one matrix."""
    if is_constant(x):
        whole = functools.reduce(np.kron, matrices)
        value = Constant.derived(
            f"times {whole.tolist()}",
            [constant_value(x)],
            TensorType((len(whole), *x.shape[1:]), x.dtype),
            functools.partial(_times, whole),
        )
        return build(ops.constant, value=value)
    parts = [build.slice(x, 0, range(number, number + 1)) for number in range(x.shape[0])]
    for matrix in matrices:  # takes the outermost direction, and leaves it innermost
        lines = len(parts) // matrix.shape[1]
        parts = [_combined(build, parts[i::lines], row) for i in range(lines) for row in matrix]
    return build(ops.concatenate, *parts, axis=0)


def _times(matrix: NDArray, x: NDArray) -> NDArray:
    """Multiplies along the first axis in float64. Slabs that fit in cache triple the speed."""
    result = np.empty((len(matrix), *x.shape[1:]), x.dtype)
    count = min(x.shape[-2], -(-result.nbytes // _BLOCK_BYTES))
    for slab, target in zip(*(np.array_split(y, count, -2) for y in (x, result)), strict=True):
        target[...] = np.einsum("ij,j...->i...", matrix, slab.astype(float, order="C"))
    return result


def _combined(build: Builder, parts: Sequence[Node], weights: NDArray) -> Node:
    def scaled(part: Node, weight: float) -> Node:
        return part if weight == 1 else build(ops.multiply, part, build.full(part.type, weight))

    first, *rest = sorted(np.flatnonzero(weights).tolist(), key=lambda number: weights[number] < 0)
    total = scaled(parts[first], weights[first])
    for number in rest:
        op = ops.add if weights[number] > 0 else ops.subtract
        total = build(op, total, scaled(parts[number], abs(weights[number])))
    return total
