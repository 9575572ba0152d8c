"""Lets a small update overwrite its array, by finishing the reads of the old array first.

An update is a copy and then a write. `program/copies.py` drops the copy only if nothing reads the
old array afterwards, and fusion would move reads into later kernels. A graph goes in. Out come an
order with those reads before their update, and the step by which each must have been computed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from npujit.lowering.fusion import access
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.runtime.base import sizes

_FEWEST_ELEMENTS = 128  # A smaller array is copied in the time that one more kernel takes.
_FUSIBLE = (Kind.ELEMENTWISE, Kind.CHECK, Kind.REDUCTION, Kind.CONTRACTION)


class Deadline(NamedTuple):
    """An update that overwrites what a node is computed from, and its position in the graph."""

    position: int
    update: Node


def overwritten(update: Node) -> Node:
    """Returns the node whose memory the update can take over."""
    array = update.args[0]
    while array.op is ops.reshape:
        array = array.args[0]
    return array


def is_small_part(part: Node, whole: Node) -> bool:
    return 2 * sizes.hint(part.type.size) <= sizes.hint(whole.type.size)


def writes_one_element(node: Node) -> bool:
    """Such an update reads all that it needs before it writes, so it can read its own result."""
    return node.op in ops.UPDATES and sizes.same(node.args[1].type.size, 1)


def _is_small_update(node: Node) -> bool:
    if node.op not in ops.UPDATES:
        return False
    is_large = sizes.is_symbolic(node.type.size) or node.type.size >= _FEWEST_ELEMENTS
    return is_large and is_small_part(node.args[1], node)


def with_reads_first(graph: Graph) -> Graph:
    """Moves each read of a small part of an array ahead of the array's update, if it can."""
    if not any(map(_is_small_update, graph.nodes)):
        return graph
    users = Analysis(graph).users
    positions = {node: position for position, node in enumerate(graph.nodes)}
    ordered: dict[Node, None] = {}
    for node in graph.nodes:
        if _is_small_update(node):
            for read in _small_reads(overwritten(node), users):
                needed = sorted(_still_needed(read, ordered), key=positions.__getitem__)
                ordered.update(dict.fromkeys(needed))
        ordered[node] = None
    return Graph(tuple(ordered), graph.inputs, graph.outputs)


def _small_reads(array: Node, users: Callable[[Node], list[Node]]) -> Iterator[Node]:
    pending = [array]
    while pending:
        view = pending.pop()
        for user in users(view):
            if user.op is ops.cast or (access.is_index_map(user) and user.args[0] is view):
                if is_small_part(user, array):
                    yield user
                else:
                    pending.append(user)


def _still_needed(read: Node, computed: Collection[Node]) -> set[Node]:
    """Returns `read` and its missing ancestors, or nothing if one of them must keep its place."""
    needed, pending = set(), [read]
    while pending:
        node = pending.pop()
        if node in computed or node in needed:
            continue
        if node.op in ops.UPDATES or node.op.kind is Kind.CONTROL:
            return set()
        needed.add(node)
        pending += node.args
    return needed


def deadlines(graph: Graph) -> dict[Node, list[Deadline]]:
    """Lists for each node the later updates of arrays that it may read once it is fused."""
    own = {
        overwritten(node): Deadline(position, node)
        for position, node in enumerate(graph.nodes)
        if _is_small_update(node)
    }
    found: dict[Node, list[Deadline]] = {}
    for position, node in enumerate(graph.nodes if own else ()):
        if node.op.kind in _FUSIBLE or access.is_index_map(node):
            inherited = {deadline for arg in node.args for deadline in found.get(arg, ())}
            inherited.update(own[arg] for arg in node.args if arg in own)
            found[node] = [deadline for deadline in inherited if deadline.position > position]
    return found
