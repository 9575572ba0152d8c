"""A constant sparse matrix times an array, written as one elementwise expression."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Node
from npujit.runtime.base.dtypes import INT64, NDArray


class Sparse(NamedTuple):
    """Each row lists equally many terms."""

    columns: NDArray
    weights: NDArray

    @classmethod
    def of(cls, dense: NDArray) -> Sparse:
        terms = np.count_nonzero(dense, axis=1).max()
        columns = np.argsort(dense == 0, axis=1, kind="stable")[:, :terms]
        return cls(columns, np.take_along_axis(dense, columns, axis=1))

    def times(self, build: Builder, x: Node) -> Node:
        """Multiplies along the first axis of `x`."""

        def term(columns: NDArray, weights: NDArray) -> Node:
            taken = build(ops.gather, x, build.constant(columns, INT64))
            factors = build.constant(weights.reshape(-1, *[1] * (len(x.shape) - 1)), x.dtype)
            return build(ops.multiply, taken, build.broadcast(factors, taken.shape))

        terms = map(term, self.columns.T, self.weights.T)
        return functools.reduce(functools.partial(build, ops.add), terms)
