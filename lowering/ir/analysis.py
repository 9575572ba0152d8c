"""Answers the passes' questions about who reads what: users, ancestors, descendants and cuts.

A graph comes in, and the answers come from a networkx `MultiDiGraph` of its nodes. A pass makes one
`Analysis`, and asks about `build.original`, the node as the old graph has it.

Importing networkx takes 0.1 s, so that waits for the first question, which many programs never ask.
Tracing must not ask any, since a warm start traces too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import chain
from typing import TYPE_CHECKING

from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base import locks

if TYPE_CHECKING:
    import networkx

# networkx compiles each function at its first call, under a lock of its own. A child that was
# forked meanwhile would wait for that lock for ever, so we call networkx only under this one.
networkx_lock = locks.held_across_fork()


class Analysis:
    """The data flow of a graph and of the bodies in it. No edge leads into or out of a body."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @locks.cached_property
    def _flow(self) -> networkx.MultiDiGraph[Node]:
        """There is one edge for each operand, so `x * x` has two."""
        import networkx

        with networkx_lock:
            flow: networkx.MultiDiGraph[Node] = networkx.MultiDiGraph()
        flow.add_nodes_from(self._graph.walk())
        for node in list(flow):
            for position, operand in enumerate(node.args):
                flow.add_edge(operand, node, key=position)
        return flow

    @locks.cached_property
    def _outputs(self) -> set[Node]:
        bodies = (body for node in self._flow for body in node.bodies())
        return {output for graph in (self._graph, *bodies) for output in graph.outputs}

    def users(self, node: Node) -> list[Node]:
        """Returns the nodes that read `node`, each as often as it does. An output is no user."""
        return [user for _, user in self._flow.out_edges(node)]

    def descendants(self, nodes: Iterable[Node]) -> set[Node]:
        """Returns `nodes` and all that is computed from any of them."""
        import networkx

        with networkx_lock:
            return set(chain.from_iterable(networkx.bfs_layers(self._flow, list(nodes))))

    def ancestors(self, nodes: Iterable[Node], stopping_at: Collection[Node] = ()) -> set[Node]:
        """Returns `nodes` and all that they are computed from.

        The search reaches the nodes in `stopping_at`, but does not go on to their operands.
        """
        import networkx

        with networkx_lock:
            backwards = self._flow.reverse(copy=False)
            hidden_edges = backwards.out_edges(stopping_at, keys=True)
            searched = networkx.restricted_view(backwards, [], hidden_edges)
            return set(chain.from_iterable(networkx.bfs_layers(searched, list(nodes))))

    def cut(self, part: Collection[Node]) -> set[Node]:
        """Returns the nodes of `part` whose values leave it, for another node or as outputs."""
        import networkx

        with networkx_lock:
            read_outside = {source for source, _ in networkx.edge_boundary(self._flow, part)}
        return read_outside | self._outputs.intersection(part)
