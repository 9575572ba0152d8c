"""Splits a model over devices. A graph comes in, and goes out with a stop between its stages.

The stages are consecutive. Their weights are balanced first, and among the cuts that keep that
balance, those across which the fewest bytes go are chosen.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.stops import Action, Stop
from npujit.lowering.segments import is_repeated
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import UnsupportedError

# For the sake of a narrower cut, a stage may be this much heavier, or lighter, than need be.
_SLACK, _LEAST_SHARE = 1.05, 0.7
_MOST_PLACES = 1024  # The search is quadratic in the places where it may cut.


def with_hand_overs(
    graph: Graph, stops: Sequence[Stop], count: int
) -> tuple[Graph, tuple[Stop, ...]]:
    """Adds a stop after each of `count` stages but the last. Its operands are what crosses it."""
    if loops := [stop.op_name for stop in stops if stop.action is Action.ENTER]:
        raise UnsupportedError(
            f"The model cannot be split, since the sizes in its loop {loops[0]} change from step "
            "to step. Load it on one device."
        )
    flow = _Flow(graph)
    outputs, pending, merged = [*graph.outputs], flow.cuts(count), []
    for stop in stops:
        needs = max((flow.positions[graph.outputs[n]] for n in stop.operands), default=0)
        while pending and (pending[0] <= needs or stop is stops[-1]):
            start = len(outputs)
            outputs += flow.crossing(pending.pop(0))
            merged.append(Stop(Action.HAND_OVER, (*range(start, len(outputs)),), stop.known))
        merged.append(stop)
    return Graph(graph.nodes, graph.inputs, tuple(outputs)), tuple(merged)


def _bytes(node: Node) -> int:
    return sum(sizes.hint(type.nbytes) for type in node.types)


class _Flow:
    """A cut at a position puts the nodes before it in one stage, and the rest in the next."""

    def __init__(self, graph: Graph) -> None:
        self._end = len(graph.nodes)
        self.positions = {node: position for position, node in enumerate(graph.nodes)}
        self._last_reads: dict[Node, int] = {}
        self._weight_reads: dict[Node, list[int]] = {}
        sources: dict[Node, frozenset[Node]] = {}  # A view is read where its users are.
        for node, position in self.positions.items():
            if node.op is ops.result:
                self.positions[node] = self.positions[node.args[0]]
            if node.args and is_repeated(node):
                sources[node] = frozenset().union(*(sources[arg] for arg in node.args))
                continue
            sources[node] = frozenset([node])
            for source in itertools.chain(*(sources[arg] for arg in node.args)):
                self._note_read(source, position)
            for inner in itertools.chain(*(body.walk() for body in node.bodies())):
                if inner.op is ops.constant and inner.shape:
                    self._note_read(inner, position)
        for source in itertools.chain(*(sources[node] for node in graph.outputs)):
            if source.args:
                self._note_read(source, self._end)

    def _note_read(self, source: Node, position: int) -> None:
        if source.op is ops.constant:
            self._weight_reads.setdefault(source, []).append(position)
        elif source.args and len(source.types) == 1:
            self._last_reads[source] = position

    def crossing(self, cut: int) -> list[Node]:
        reads = self._last_reads.items()
        found = [node for node, last in reads if self.positions[node] < cut <= last]
        return sorted(found, key=self.positions.__getitem__)

    def cuts(self, count: int) -> list[int]:
        """Returns the positions of the cuts. A model with few weights may need fewer stages."""
        changes = np.zeros(self._end + 2)
        for node, last in self._last_reads.items():
            changes[self.positions[node] + 1] += _bytes(node)
            changes[last + 1] -= _bytes(node)
        traffic = changes.cumsum()
        places = [0, *self._narrowest_places(traffic), self._end]
        count = min(count, len(places) - 1)
        loads = self._loads(places)
        heaviest, _ = _best_path(loads, count, np.maximum)
        loads[loads > heaviest * _SLACK] = np.inf
        # One large weight may set that bound, and the other stages should still share the rest.
        unevenness = (loads / (heaviest * _SLACK + 1)) ** 2 / count
        _, even = _best_path(unevenness, count, np.add)
        lightest = min(loads[stage] for stage in itertools.pairwise(even))
        costs = np.where(loads >= lightest * _LEAST_SHARE, traffic[places] + unevenness, np.inf)
        _, path = _best_path(costs, count, np.add)
        return [places[index] for index in path[1:-1]]

    def _narrowest_places(self, traffic: NDArray) -> list[int]:
        """Between two reads of weights, only the narrowest place is worth a cut."""
        reads = sorted({*itertools.chain(*self._weight_reads.values())})
        reads = reads[:: len(reads) // _MOST_PLACES + 1]
        return [
            before + 1 + int(traffic[before + 1 : after + 1].argmin())
            for before, after in itertools.pairwise(reads)
        ]

    def _loads(self, places: Sequence[int]) -> NDArray:
        """Returns the bytes of weights in a stage from each place to each later one."""
        # A weight counts in a stage that starts after its previous read and ends after this one.
        gains = np.zeros((len(places) + 1, len(places)))
        for weight, reads in self._weight_reads.items():
            spans = np.unique(np.searchsorted(places, reads, side="right")).tolist()
            for previous, span in itertools.pairwise([0, *spans]):
                gains[previous, span] += _bytes(weight)
                gains[span, span] -= _bytes(weight)
        loads = gains[:-1].cumsum(axis=0).cumsum(axis=1)
        return np.where(np.triu(np.ones_like(loads, bool), 1), loads, np.inf)


def _best_path(costs: NDArray, steps: int, combine: np.ufunc) -> tuple[float, list[int]]:
    """Finds the cheapest way from the first place to the last, in exactly so many steps."""
    best, choices = costs[0], []
    for _ in range(steps - 1):
        candidates = combine(best[:, None], costs)
        choices.append(candidates.argmin(axis=0))
        best = candidates.min(axis=0)
    path = [len(costs) - 1]
    for chosen in reversed(choices):
        path.append(int(chosen[path[-1]]))
    return float(best[-1]), [0, *reversed(path)]
