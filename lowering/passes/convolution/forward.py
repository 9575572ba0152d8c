"""The forward methods that multiply each window by the filters as they are.

A `Problem` of x and w comes in, and the node y goes out.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.lowering.ir.ops.narrow import Dot
from npujit.lowering.passes.convolution.problem import (
    Problem,
    arrange,
    multiplied,
    padded,
    patches,
    pixels,
    stored,
)
from npujit.lowering.passes.quantised import dots
from npujit.runtime.base.dtypes import INT64
from npujit.runtime.memory import ALIGNMENT


def implicit_gemm(problem: Problem) -> Node:
    """The gemm kernel reads windows where they lie: a row of taps is one contiguous run."""
    build, geometry, x, _ = problem
    return _times_filters(problem, patch_matrix(build, x, geometry))


def precomp_gemm(problem: Problem) -> Node:
    build, geometry, x, _ = problem
    return _times_filters(problem, looked_up_patch_matrix(build, x, geometry))


def gemm(problem: Problem) -> Node:
    """Stores the im2col matrix."""
    build, geometry, x, _ = problem
    return _times_filters(problem, build(ops.materialise, patch_matrix(build, x, geometry)))


def on_words(dot: Dot, problem: Problem) -> Node:
    """Works like `implicit_gemm` on codes, whose channels are joined into words."""
    build, geometry, x, w = problem
    matrix = patch_matrix(build, dots.words(x, dot, build), geometry)
    return _as_output(
        problem, dots.times(matrix, arrange(build, w, "g o c K -> g (K c) o"), dot, build)
    )


def direct(problem: Problem) -> Node:
    """Computes a sum for each output, with vector lanes along the filters."""
    build, geometry, x, w = problem
    windows = arrange(build, patches(build, x, geometry), "n S g c K -> n S K c g 1")
    weights = stored(build, arrange(build, w, "g o c K -> K c g o"))
    products = arrange(build, multiplied(build, windows, weights), "n S K c g o -> n S g o K c")
    taps_and_channels = range(len(geometry) + 3, len(products.shape))
    return build(ops.reduce_sum, products, axes=tuple(taps_and_channels))


def pointwise_channels_first(problem: Problem) -> Node:
    """Multiplies 1x1 filters by each image as it lies. Nothing is transposed."""
    build, geometry, x, w = problem
    images = arrange(build, patches(build, x, geometry), "n S g c K -> n g (K c) (S)")
    weights = arrange(build, w, "g o c K -> g o (K c)")
    y = build(ops.matmul, build.broadcast(weights, (x.shape[0], *weights.shape)), images)
    y = build.reshape(y, (*y.shape[:-1], *geometry.outputs))
    return arrange(build, y, "n g o S -> n S g o")


def direct_channels_first(problem: Problem) -> Node:
    """Unrolls a few terms, with vector lanes along each image's lines. Nothing is transposed."""
    build, geometry, x, w = problem
    x = padded(build, arrange(build, x, "n S g c -> n g c S"), geometry.padding, first=3)
    windows = arrange(build, geometry.windows(build, x, 3), "n g c S K -> (K c) n g 1 S")
    weights = arrange(build, w, "g o c K -> (K c) 1 g o" + " 1" * len(geometry))

    def term(number: int) -> Node:
        taken = range(number, number + 1)
        return multiplied(build, build.slice(windows, 0, taken), build.slice(weights, 0, taken))

    y = functools.reduce(functools.partial(build, ops.add), map(term, range(weights.shape[0])))
    return arrange(build, y, "i n g o S -> (i n) S g o")


def patch_matrix(build: Builder, x: Node, geometry: Geometry) -> Node:
    """Returns the im2col matrix of each group, as a view."""
    groups, channels = x.shape[-2:]
    if groups > 1 and channels * x.dtype.itemsize < ALIGNMENT:
        # Each group would read a sliver of every cache line, so it gets images of its own.
        x = arrange(build, x, "n S g c -> (g n) S 1 c")
    matrix = arrange(build, patches(build, x, geometry), "n S g c K -> g (n S) (K c)")
    return build.reshape(matrix, (groups, math.prod(matrix.shape[:2]) // groups, matrix.shape[2]))


def looked_up_patch_matrix(build: Builder, x: Node, geometry: Geometry) -> Node:
    """Returns the im2col matrix, read through `pixel_table` and not by index arithmetic."""
    by_pixel = arrange(build, pixels(build, x, geometry), "n S g c -> (S) n g c")
    found = build(ops.gather, by_pixel, pixel_table(build, geometry))
    return arrange(build, found, "s k n g c -> g (n s) (k c)")


def pixel_table(build: Builder, geometry: Geometry) -> Node:
    """Returns, for each window and each tap, the number of its pixel in the padded input."""
    size = [axis.padded for axis in geometry]
    pitches = [math.prod(size[number + 1 :]) for number in range(len(size))]

    def positions(counts: tuple[int, ...], steps: list[int]) -> np.ndarray:
        grid = np.indices(counts, INT64, sparse=True)
        return np.ravel(
            sum(i * step * pitch for i, step, pitch in zip(grid, steps, pitches, strict=True))
        )

    starts = positions(geometry.outputs, [axis.stride for axis in geometry])
    offsets = positions(geometry.taps, [axis.dilation for axis in geometry])
    return build.constant(np.add.outer(starts, offsets))


def _times_filters(problem: Problem, matrix: Node) -> Node:
    build, _, _, w = problem
    # Filters that are not constant are transposed once, in the order that reads them best.
    weights = stored(build, arrange(build, w, "g o c K -> g c (K) o"))
    y = build(ops.matmul, matrix, arrange(build, weights, "g c k o -> g (k c) o"))
    return _as_output(problem, y)


def _as_output(problem: Problem, product: Node) -> Node:
    build, geometry, x, w = problem
    y = build.reshape(product, (w.shape[0], x.shape[0], *geometry.outputs, w.shape[1]))
    return arrange(build, y, "g n S o -> n S g o")
