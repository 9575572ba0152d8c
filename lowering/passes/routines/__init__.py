"""Writes Fourier transforms and factorisations with products, loops and elementwise ops.

A graph with its loops lowered comes in, and one without such routines goes out. The precision pass
has run, so no policy reaches the products made here. Each method gets its batch as one axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite, rewrite_exhaustively
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.passes.routines import fourier, householder, spectra, triangular
from npujit.lowering.passes.terms import Term

_METHODS: dict[Op, Callable[..., Term | Sequence[Term]]] = {
    ops.fft: fourier.fft,
    ops.cholesky: triangular.cholesky,
    ops.lu: triangular.lu,
    ops.triangular_solve: triangular.solve,
    ops.lu_solve: triangular.lu_solve,
    ops.qr: householder.qr,
    ops.eigh: spectra.eigh,
    ops.svd: spectra.svd,
}


def expand_routines(graph: Graph) -> Graph:
    if all(node.op.kind is not Kind.ROUTINE for node in graph.walk()):
        return graph
    # A gradient repeats the factorisation. Once both are loops, they could no longer merge.
    merged = rewrite_exhaustively(graph, _skip_stop_gradient)
    return rewrite(merged, _expand)


def _skip_stop_gradient(node: Node, _: Builder) -> Node | None:
    return node.args[0] if node.op is ops.stop_gradient else None


def _expand(node: Node, build: Builder) -> list[Node] | None:
    if node.op.kind is not Kind.ROUTINE:
        return None
    rank = len(node.args[0].shape) - (1 if node.op is ops.fft else 2)
    count = math.prod(node.args[0].shape[:rank])
    operands = [Term(build, arg).reshape(count, *arg.shape[rank:]) for arg in node.args]
    if any(0 in arg.shape for arg in node.args):
        return [_of_nothing(Term(build, build.full(type, 0)), rank).node for type in node.types]
    returned: Any = _METHODS[node.op](*operands, **node.attrs)
    results = [returned] if isinstance(returned, Term) else returned
    return [x.reshape(*type.shape).node for x, type in zip(results, node.types, strict=True)]


def _of_nothing(zeros: Term, rank: int) -> Term:
    """A matrix without columns still has a complete basis, and an order of its rows."""
    positions = zeros.positions(rank)
    if len(zeros.shape) > rank + 1:
        positions = positions.equals(zeros.positions(rank + 1))
    return zeros + positions.astype(zeros.dtype)
