"""Cuts a graph at its stops. A graph with its precision assigned comes in, and segments go out.

Cutting comes after the precision pass, so an op has the numerics that it would have in one program.
A value is computed in the first segment that needs it, and stored if a later one needs it too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npujit.lowering.ir import ops, specialising
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.graph import Graph, Kind, Node, Origin
from npujit.lowering.ir.stops import Action, Stop
from npujit.lowering.plans import Holder, Segment, Slot
from npujit.lowering.precision.decide import is_folded
from npujit.runtime.base.sizes import Guard
from npujit.runtime.base.sizes.polynomials import Atom, Polynomial, Symbol

_CHECK = "CheckSize"


class _Part(NamedTuple):
    """One segment's share of the graph. Its outputs grow as later segments ask for its values."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: dict[Node, int]


def cut(
    graph: Graph, stops: Sequence[Stop], guards: Iterable[Guard]
) -> tuple[tuple[Segment, ...], dict[str, Graph]]:
    """Returns the segments, and their graphs by name."""
    cutter = _Cutter(graph, stops)
    operands = [
        cutter.add_part(
            [graph.outputs[position] for position in stop.operands],
            [graph.outputs[position] for position in stop.invariants],
            only_reads=stop.action is Action.READ,
        )
        for stop in stops
    ]
    inputs = [tuple(map(cutter.slot, part.inputs)) for part in cutter.parts]
    pending = {guard: specialising.last_position(guard.polynomial) for guard in guards}

    segments, graphs, stage = [], {}, 0
    for number, (stop, part) in enumerate(zip(stops, cutter.parts, strict=True)):
        decided = tuple(guard for guard, position in pending.items() if position < stop.known)
        pending = {guard: position for guard, position in pending.items() if position >= stop.known}
        own, symbols = _with_own_symbols(_as_graph(part))
        name = fingerprint(own) if own.outputs else None
        if name:
            graphs[name] = own
        segments.append(
            Segment(decided, name, inputs[number], symbols, stop, operands[number], stage)
        )
        stage += stop.action is Action.HAND_OVER
    return tuple(segments), graphs


class Piece(NamedTuple):
    """A segment, and the op that the host applies after it. The last gives the graph's outputs."""

    graph: Graph
    inputs: tuple[Slot, ...]
    node: Node | None
    operands: tuple[Slot, ...]


def cut_around(graph: Graph, needs_host: Callable[[Node], bool]) -> list[Piece]:
    """Cuts a graph at the ops that no one program can hold, such as collectives."""
    cutter = _Cutter(graph, ())
    nodes = [*filter(needs_host, graph.nodes)]
    operands = []
    for node in nodes:
        operands.append(cutter.add_part(node.args, only_reads=True))
        cutter.take_from_host(node)
    operands.append(cutter.add_part(graph.outputs, only_reads=True))
    inputs = [tuple(map(cutter.slot, part.inputs)) for part in cutter.parts]
    graphs = map(_as_graph, cutter.parts)
    return [*map(Piece, graphs, inputs, [*nodes, None], operands)]


class _Cutter:
    def __init__(self, graph: Graph, stops: Sequence[Stop]) -> None:
        self.parts: list[_Part] = []
        self._order = {node: position for position, node in enumerate(graph.nodes)}
        self._owners: dict[Node, int] = {}  # The part that computes each value, if only one may.
        self._results: dict[Node, list[Node]] = {}
        for node in graph.nodes:
            if node.op is ops.result:
                self._results.setdefault(node.args[0], []).append(node)

        # The graph takes the states of its loops after the inputs of the call.
        states = [
            Slot(Holder.STOP, number, position)
            for number, stop in enumerate(stops)
            if stop.action is Action.ENTER
            for position in range(len(stop.operands))
        ]
        given = (Slot(Holder.CALL, 0, n) for n in range(len(graph.inputs) - len(states)))
        self._parameters = dict(zip(graph.inputs, [*given, *states], strict=True))

    def add_part(
        self, operands: Sequence[Node], invariants: Sequence[Node] = (), *, only_reads: bool
    ) -> tuple[Slot, ...]:
        """Gives a new part what the stop needs and no earlier part has. Returns its operands."""
        own = [node for node in operands if not self._is_at_hand(node, only_reads)]
        own += [node for node in _sources(invariants) if not self._is_stored(node)]

        nodes, inputs, pending = set(), set(), [*own]
        while pending:
            node = pending.pop()
            if self._is_stored(node):
                inputs.add(node)
            elif node not in nodes:
                nodes.add(node)
                pending += [*node.args, *self._results.get(node, ())]

        number = len(self.parts)
        outputs = {node: position for position, node in enumerate(dict.fromkeys(own))}
        self.parts.append(_Part(self._sorted(nodes), self._sorted(inputs), outputs))
        self._owners.update((node, number) for node in nodes if not is_repeated(node))
        return tuple(
            Slot(Holder.SEGMENT, number, outputs[node]) if node in outputs else self.slot(node)
            for node in operands
        )

    def take_from_host(self, node: Node) -> None:
        """The host gives this op's results, after the latest part."""
        for result in [node] if len(node.types) == 1 else self._results.get(node, ()):
            position = 0 if result is node else result.attrs["position"]
            self._parameters[result] = Slot(Holder.STOP, len(self.parts) - 1, position)

    def slot(self, node: Node) -> Slot:
        """Returns where a stored value is. Its part then has it as an output."""
        if node in self._parameters:
            return self._parameters[node]
        outputs = self.parts[self._owners[node]].outputs
        return Slot(Holder.SEGMENT, self._owners[node], outputs.setdefault(node, len(outputs)))

    def _is_stored(self, node: Node) -> bool:
        return node in self._parameters or node in self._owners

    def _is_at_hand(self, node: Node, only_reads: bool) -> bool:
        """An input of the call is only borrowed, so it is copied unless it is merely read."""
        is_borrowed = node in self._parameters and self._parameters[node].holder is Holder.CALL
        return only_reads if is_borrowed else self._is_stored(node)

    def _sorted(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self._order.__getitem__)


def is_repeated(node: Node) -> bool:
    """Says whether each segment makes the value anew, since storing it would cost more."""
    is_cheap = node.op.kind in (Kind.SOURCE, Kind.VIEW) or node.op in ops.ROUNDINGS
    return (is_cheap or is_folded(node)) and node.op is not ops.parameter


def _sources(nodes: Iterable[Node]) -> list[Node]:
    """Returns the stored values that these are made from."""
    seen = dict.fromkeys(nodes)
    pending = [*seen]
    while pending:
        if is_repeated(node := pending.pop()):
            pending += [arg for arg in node.args if arg not in seen]
            seen.update(dict.fromkeys(node.args))
    return [node for node in seen if not is_repeated(node)]


def _as_graph(part: _Part) -> Graph:
    copies = {
        node: Node(ops.parameter, (), {"type": node.type}, node.types, Origin("Data", "Data"))
        for node in part.inputs
    }
    inputs = [*copies.values()]
    for node in part.nodes:
        args = tuple(copies[arg] for arg in node.args)
        copies[node] = Node(node.op, args, node.attrs, node.types, node.origin)
    return Graph.pruned([*copies.values()], inputs, [copies[node] for node in part.outputs])


def _with_own_symbols(graph: Graph) -> tuple[Graph, tuple[int, ...]]:
    """Numbers the graph's symbols from 0. It also returns the positions that they had."""
    found = {each for size in specialising.sizes_in(graph) for each in size.polynomial.symbols()}
    symbols = sorted(found, key=lambda symbol: symbol.position)
    renumbered: dict[Atom, Polynomial] = {
        symbol: Symbol(symbol.name, position, symbol.low).polynomial
        for position, symbol in enumerate(symbols)
        if position != symbol.position
    }
    return specialising.substituted(graph, renumbered), tuple(each.position for each in symbols)


def with_checks(graph: Graph, stops: Sequence[Stop], values: Sequence[int]) -> Graph:
    """Returns the static graph for these sizes, which needs no cuts. It has no loop of the host's.

    After the results comes an output for each read, which fails if its sizes are not these.
    """
    static, build = specialising.at_sizes(graph, values), Builder()
    outputs = [static.outputs[position] for position in stops[-1].operands]
    for stop, following in itertools.pairwise(stops):
        found = static.outputs[stop.operands[0]]
        build.origin = found.origin._replace(op_type=_CHECK, derives_from=found.origin.op_type)
        wanted = np.array(values[stop.known : following.known], found.dtype).reshape(found.shape)
        is_same = build(ops.equal, found, build.constant(wanted))
        outputs.append(build(ops.check, found, is_same, failure=_CHECK))
    return Graph.pruned([*static.nodes, *build.nodes], static.inputs, outputs)
