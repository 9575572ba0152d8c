"""The methods for a filter gradient. A `Problem` of x and dy comes in, and the node dw goes out.

Each is either a product of dy and the windows, or a forward convolution of x by dy.
"""

from __future__ import annotations

from collections.abc import Callable

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.ops.geometry import Axis, Geometry
from npujit.lowering.passes.convolution.problem import (
    Method,
    Problem,
    arrange,
    multiplied,
    patches,
    stored,
    tiles,
)
from npujit.runtime.base import sizes

MOST_PARTIAL_SUMS = 16


def by_gemm(
    patch_matrix: Callable[[Builder, Node, Geometry], Node], problem: Problem, *, splits: bool
) -> Node:
    """Multiplies dy by the windows. With `splits`, shorter products are added in order."""
    build, geometry, x, dy = problem
    (groups, filters), channels = dy.shape[-2:], x.shape[-1]
    lines = dy.shape[0] * dy.shape[1]
    most = MOST_PARTIAL_SUMS if splits else 1
    parts = max(n for n in range(1, most + 1) if sizes.divides(n, lines))

    def split(matrix: Node) -> Node:
        return build.reshape(matrix, (groups, parts, matrix.shape[1] // parts, matrix.shape[2]))

    left = build.transpose(split(arrange(build, dy, "n S g o -> g (n S) o")), (0, 1, 3, 2))
    dw = build(ops.matmul, left, split(patch_matrix(build, x, geometry)))
    dw = build(ops.materialise, build(ops.reduce_sum, dw, axes=(1,)) if parts > 1 else dw)
    dw = build.reshape(dw, (groups, filters, *geometry.taps, channels))
    return arrange(build, dw, "g o K c -> g o c K")


def directly(problem: Problem) -> Node:
    """Sums with vector lanes along the groups: first over each line of pixels, then over lines."""
    build, geometry, x, dy = problem
    rank = len(geometry)
    windows = arrange(build, patches(build, x, geometry), "n S g c K -> n S K c 1 g")
    dy = stored(build, arrange(build, dy, "n S g o -> n S" + " 1" * rank + " 1 o g"))
    products = multiplied(build, windows, dy)
    lines = build(ops.materialise, build(ops.reduce_sum, products, axes=(rank,)))
    dw = build(ops.materialise, build(ops.reduce_sum, lines, axes=tuple(range(rank))))
    return arrange(build, dw, "K c o g -> g o c K")


def by_forward(method: Method, block: float, problem: Problem) -> Node:
    """Convolves x with dy. Blocks of dy are the filters, and they and the batch the channels."""
    build, geometry, x, dy = problem
    tile = tuple(int(min(block, axis.outputs)) for axis in geometry)
    inputs = arrange(build, tiles(build, x, geometry, tile), "n T g c A -> c A g (n T)")
    blocks = tiles(build, dy, Geometry(Axis(axis.outputs, 1) for axis in geometry), tile)
    swapped = Geometry(
        Axis(size, taps, stride=axis.dilation, dilation=axis.stride)
        for size, taps, axis in zip(inputs.shape[1:], tile, geometry, strict=False)
    )
    filters = arrange(build, blocks, "n T g o K -> g o (n T) K")
    return arrange(build, method(Problem(build, swapped, inputs, filters)), "c K g o -> g o c K")
