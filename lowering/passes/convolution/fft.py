"""Convolution as a product of spectra. One matrix product for each frequency sums over channels.

The transform is Stockham's mixed-radix FFT, with one kernel a stage and lanes along the channels.
A spectrum is "A p ...": its frequencies, then p for the real and the imaginary part.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.lowering.ir.ops.geometry import Geometry
from npujit.lowering.passes.convolution.problem import Problem, arrange, padded, tiles
from npujit.lowering.passes.convolution.sparse import Sparse
from npujit.runtime.base.dtypes import Shape

_RADICES = (4, 2, 3)
TILE = 16  # the length of a tile's transform, unless the filter needs more
# From the four products of two numbers' parts to the first number times the second's conjugate.
_CONJUGATE_PRODUCT = np.array([[1, 0, 0, 1], [0, -1, 1, 0]])


def whole(problem: Problem) -> Node:
    """Transforms each image in one piece."""
    return _convolved(problem, tuple(axis.padded for axis in problem.geometry))


def tiled(problem: Problem) -> Node:
    """Uses overlap-save, so the filters' spectra stay small, however large the image."""
    return _convolved(
        problem, tuple(min(a.padded, max(TILE, 2 * a.span)) for a in problem.geometry)
    )


def _convolved(problem: Problem, least_lengths: Shape) -> Node:
    """Computes the outputs of a stride of 1, and keeps those that the real stride meets."""
    build, geometry, x, w = problem
    rank, lengths = len(geometry), tuple(map(_fast_length, least_lengths))
    tile = tuple(n - axis.span + 1 for n, axis in zip(lengths, geometry, strict=True))
    inputs = tiles(build, x, Geometry(axis._replace(stride=1) for axis in geometry), tile)
    inputs = _spectrum(build, arrange(build, inputs, "n T g c A -> A g n T c"), lengths)
    filters = _spectrum(build, _dilated(build, w, geometry), lengths)

    left = arrange(build, inputs, "A p g n T c -> A g (p n T) c")
    products = build(ops.matmul, left, arrange(build, filters, "A q g c o -> A g c (q o)"))
    groups, *places, _ = inputs.shape[rank + 1 :]
    products = build.reshape(products, (*lengths, groups, 2, *places, 2, w.shape[1]))
    products = arrange(build, products, "A g p n T q o -> (p q) A g n T o")
    y = Sparse.of(_CONJUGATE_PRODUCT / math.prod(lengths)).times(build, products)
    y = build(ops.materialise, arrange(build, y, "p A g n T o -> A p g n T o"))

    y = _transformed(build, y, rank, sign=1)
    for number, extent in enumerate((*tile, 1)):
        y = build.slice(y, number, range(extent))
    y = arrange(build, y, "M p g n T o -> n TM g (p o)")
    for number, axis in enumerate(geometry, 1):
        y = build.slice(y, number, range(0, axis.outputs * axis.stride, axis.stride))
    return y


def _dilated(build: Builder, w: Node, geometry: Geometry) -> Node:
    """Returns the filters as "K g c o", with zeros between the taps."""
    w = arrange(build, w, "g o c K -> K g c o")
    w = build.reshape(w, (*[1] * len(geometry), *w.shape))
    w = padded(build, w, tuple((0, axis.dilation - 1) for axis in geometry), first=0)
    return arrange(build, w, "D K g c o -> KD g c o")


def _spectrum(build: Builder, x: Node, lengths: Shape) -> Node:
    rank = len(lengths)
    x = build.reshape(x, (*x.shape[:rank], 1, *x.shape[rank:]))
    zeros = tuple((0, n - extent) for n, extent in zip((*lengths, 2), x.shape, strict=False))
    return _transformed(build, padded(build, x, zeros, first=0), rank, sign=-1)


def _transformed(build: Builder, x: Node, rank: int, sign: int) -> Node:
    for axis in range(rank):
        order = [rank, axis, *(a for a in range(len(x.shape)) if a not in (rank, axis))]
        for stage in _stages(x.shape[axis], sign):
            lines = build.transpose(x, order)
            x = stage.times(build, build.reshape(lines, (2 * x.shape[axis], *lines.shape[2:])))
            x = build.transpose(build.reshape(x, lines.shape), np.argsort(order).tolist())
            x = build(ops.materialise, x)
    return x


def _stages(length: int, sign: int) -> Iterator[Sparse]:
    """Each stage joins `radix` interleaved transforms of `done` points into a longer one."""
    done = 1
    for radix in _factors(length):
        count = length // (done * radix)
        frequency, which = np.divmod(np.arange(length)[:, None], count)
        branch = np.arange(radix)
        columns = (frequency % done * radix + branch) * count + which
        done *= radix
        twiddles = np.exp(sign * 2j * np.pi * (frequency * branch % done) / done)
        yield Sparse(
            np.block([[columns, columns + length]] * 2),
            np.block([[twiddles.real, -twiddles.imag], [twiddles.imag, twiddles.real]]),
        )


def _factors(length: int) -> Iterator[int]:
    for radix in _RADICES:
        while length % radix == 0:
            length //= radix
            yield radix


def _fast_length(least: int) -> int:
    return next(n for n in itertools.count(least) if math.prod(_factors(n)) == n)
