"""Tells the back end what it needs to know of a graph's symbols, since it cannot ask.

A graph comes in. In the one that goes out, symbols have bounds that show its arrays not to be
empty, and a broadcast repeats only along axes whose length is the int 1.
"""

from __future__ import annotations

import bisect

from npujit.lowering.ir import ops, specialising
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import sizes
from npujit.runtime.base.sizes import Size, guards
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial, Symbol

_LONG = 2**24


def bound_symbols(graph: Graph) -> Graph:
    present = guards.active.get()
    if present is None or not present.values:
        return graph
    graph = rewrite(graph, _with_plain_ones, ops.broadcast)
    lows: dict[Symbol, int] = {}
    extents = {n.cache_key: n for node in graph.walk() for n in sizes.found_in(node.types)}
    for extent in extents.values():
        symbol, *others = extent.polynomial.symbols()
        low = 0 if others or extent.polynomial.low > 0 else _least_for_one(extent, symbol)
        if low > lows.get(symbol, symbol.low) and Size(symbol.polynomial) >= low:
            lows[symbol] = low
    bounded: dict[Atom, Polynomial] = {
        symbol: Symbol(symbol.name, symbol.position, low).polynomial for symbol, low in lows.items()
    }
    return specialising.substituted(graph, bounded)


def _least_for_one(extent: Size, symbol: Symbol) -> int:
    """Finds where an extent that grows with its symbol, as a convolution's does, reaches 1."""

    def at(value: int) -> int:
        return extent.polynomial.evaluate([value] * (symbol.position + 1))

    if at(_LONG) <= 2 * max(at(_LONG // 4), 0):
        return 0
    return bisect.bisect_left(range(_LONG), 1, symbol.low, key=at)


def _with_plain_ones(node: Node, build: Builder) -> Node | None:
    (x,) = node.args
    aligned = zip(x.shape, node.shape[len(node.shape) - len(x.shape) :], strict=True)
    shape = tuple(
        old if sizes.is_symbolic(old) and old == new else int(old) for old, new in aligned
    )
    return None if sizes.same(shape, x.shape) else build.like(node, [build.reshape(x, shape)])
