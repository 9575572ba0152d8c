"""Decides which values are stored. All others are computed inside the kernels that read them.

The graph is walked from its outputs back. Each node learns from its users where it is demanded: in
which kernel, and at which coordinates. From that it either joins those kernels or starts its own.
A graph goes in, and a `Plan` of its stored nodes and their groups comes out.
"""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from npujit.lowering.fusion import access, updates
from npujit.lowering.fusion.pieces import Piece, is_assembled, pieces
from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.ir.ops import narrow
from npujit.lowering.knobs import Knobs
from npujit.lowering.loops.index import Atom, Coordinates, Index, Var, flatten
from npujit.lowering.passes.quantised.operands import is_code
from npujit.lowering.passes.simplify import is_widening
from npujit.lowering.passes.split_reductions import LONGEST_ROW
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import is_float

_CHEAP = 3  # the cost of a whole expression that is repeated rather than stored
# These keep compile time linear in the size of the graph.
_MOST_NODES = 80
_MOST_COST = 400
_MOST_DEMANDS = 8
_MOST_INDEX_ATOMS = 100
_MOST_LITERALS = 64
_COMPUTED_SOURCES = (ops.iota, ops.size)


@dataclass(eq=False)
class Group:
    """The nodes of one loop nest."""

    target: Node
    piece: Piece
    order: tuple[int, int]
    also_stores: dict[Node, Coordinates] = field(default_factory=dict)
    product: Node | None = None
    row_depth: int | None = None  # how many loops stand outside its reductions
    nodes: int = 0
    cost: int = 0


class Plan(NamedTuple):
    stored: set[Node]
    groups: dict[Node, list[Group]]  # by target
    literals: set[Node]  # constants that are written into the code


class _Demand(NamedTuple):
    group: Group
    loops: tuple[Var, ...]  # those that it depends on, and all outside them
    point: Coordinates
    is_operand: bool  # of a gemm, which reads it many times
    is_decoded: bool = False  # The gemm computes this part of its operand as it reads it.

    @property
    def evaluations(self) -> int:
        return math.prod(variable.extent for variable in self.loops)

    def visits_in_order(self, node: Node) -> bool:
        """Says whether the nest meets every element of `node` once, in C order."""
        piece = self.group.piece
        is_plain = not (self.is_operand or piece.serial) and self.group.row_depth is None
        return (
            is_plain
            and piece.size == node.type.size
            and flatten(self.point, node.shape) == piece.position
        )


class _Unknown(Atom):
    """Stands for a coordinate that is data."""

    __slots__ = ()

    def __init__(self, index: access.DataIndex) -> None:
        coordinates = " ".join(coordinate.key for coordinate in index.coordinates)
        self.key = f"[{id(index.node)}<{sizes.key(index.extent)} {coordinates}]"
        self.low, self.high = 0, index.extent - 1
        self.atom_count = 1 + sum(c.atom_count for c in index.coordinates)
        self.variables = frozenset(v for c in index.coordinates for v in c.variables)


def _literals(graph: Graph) -> set[Node]:
    """Where an unrolled loop has new numbers in each step, they stay data and steps share code."""
    scalars = {node for node in graph.nodes if node.op is ops.constant and node.type.size == 1}
    floats = {node for node in scalars if is_float(node.dtype)}
    return scalars - floats if len(floats) > _MOST_LITERALS else scalars


def plan(graph: Graph, knobs: Knobs) -> Plan:
    return _Planner(graph, knobs).plan


class _Planner:
    def __init__(self, graph: Graph, knobs: Knobs) -> None:
        self._fuses_epilogues = bool(knobs.get("fuses_epilogues", 1))
        self.plan = Plan(set(), {}, _literals(graph))
        self._demands: dict[Node, dict[_Demand, None]] = collections.defaultdict(dict)
        self._expression_cost = _expression_costs(graph)
        self._deadlines = updates.deadlines(graph)
        self._users = Analysis(graph).users
        self._outputs = set(graph.outputs)
        self._whole_operands: set[Node] = set()  # of ops that take buffers, not formulas
        for position in reversed(range(len(graph.nodes))):
            self._place(graph.nodes[position], position)

    def _place(self, node: Node, position: int) -> None:
        demands = list(self._demands.pop(node, ()))
        if node.op.kind is Kind.CONTROL or node.op in ops.SORTS:
            self._whole_operands.update(node.args)
            self.plan.stored.add(node)
        elif node.op.kind is Kind.SOURCE and node.op not in _COMPUTED_SOURCES:
            self.plan.stored.add(node)
        elif self._needs_own_kernel(node, demands):
            self._start_groups(node, position)
        elif node not in self._outputs and self._should_inline(node, demands):
            for demand in demands:
                self._inline(node, demand)
        elif host := self._host(node, demands):
            self.plan.stored.add(node)
            host.group.also_stores[node] = host.point
            self._inline(node, host)
        else:
            self._start_groups(node, position)

    def _needs_own_kernel(self, node: Node, demands: list[_Demand]) -> bool:
        if node in self._whole_operands or is_assembled(node) or node.op is ops.materialise:
            return True
        # Of two products that meet, one is stored. Its codes take less room than its sums.
        gives_codes = node.op is ops.cast and is_code(node.dtype)
        follows_product = self._expression_cost[node] >= _MOST_COST
        return gives_codes and follows_product and any(d.group.product for d in demands)

    def _should_inline(self, node: Node, demands: list[_Demand]) -> bool:
        # Nothing demands the start of a slice that spans its axis.
        if node.op in _COMPUTED_SOURCES or not demands:
            return True
        if node.op is narrow.decoded or all(demand.is_decoded for demand in demands):
            return True
        if any(self._is_too_late(node, demand) for demand in demands):
            return False
        if any(self._is_full(demand, slack=2 if _is_free(node) else 1) for demand in demands):
            return False
        if _is_free(node):
            return True
        if any(demand.is_operand for demand in demands):
            # Packing rounds what is in memory anyway. Other values are rounded as they are stored.
            is_table = node.op is ops.gather and all(i.op is ops.constant for i in node.args[1:])
            is_light = node.op in ops.ROUNDINGS or is_table
            return is_light and self._is_in_memory(node.args[0])
        demand = demands[0]
        is_once = len(demands) == 1 and sizes.at_most(demand.evaluations, node.type.size)
        if node.op.kind is Kind.CONTRACTION:
            is_free_to = self._fuses_epilogues and demand.group.product is None
            return is_once and is_free_to and demand.visits_in_order(node)
        if node.op.kind is Kind.REDUCTION:
            return is_once and _can_hold_reduction(demand)
        return is_once or (self._expression_cost[node] <= _CHEAP and len(demands) <= _MOST_DEMANDS)

    def _is_too_late(self, node: Node, demand: _Demand) -> bool:
        """Says whether computing the node there would force an update to copy its array."""
        group = demand.group
        for position, update in self._deadlines.get(node, ()):
            can_read_itself = group.target is update and updates.writes_one_element(update)
            is_worth_storing = node.op is not ops.broadcast and updates.is_small_part(node, update)
            if group.order > (position, 0) and is_worth_storing and not can_read_itself:
                return True
        return False

    def _is_in_memory(self, node: Node) -> bool:
        """Says whether it is stored whatever its user does, like a residual that is read again."""
        while node.op.kind is Kind.VIEW and len(self._users(node)) == 1:
            node = node.args[0]
        cost = self._expression_cost[node]
        return cost == 0 or (cost > _CHEAP and len(self._users(node)) > 1)

    def _is_full(self, demand: _Demand, slack: int = 1) -> bool:
        group = demand.group
        index_atoms = sum(coordinate.atom_count for coordinate in demand.point)
        slack += len(group.piece.moves) // 4
        is_large = group.nodes >= slack * _MOST_NODES or group.cost >= slack * _MOST_COST
        return is_large or index_atoms > _MOST_INDEX_ATOMS

    def _host(self, node: Node, demands: list[_Demand]) -> _Demand | None:
        """The first kernel that reads the node can store it too, and spare a pass over memory."""
        if node.op.kind is not Kind.ELEMENTWISE or not demands:
            return None
        first = min(demands, key=lambda demand: demand.group.order)
        is_alone = sum(demand.group is first.group for demand in demands) == 1
        if self._is_full(first) or self._is_too_late(node, first):
            return None
        return first if is_alone and first.visits_in_order(node) else None

    def _start_groups(self, node: Node, position: int) -> None:
        self.plan.stored.add(node)
        self.plan.groups[node] = []
        for number, piece in enumerate(pieces(node)):
            group = Group(node, piece, (position, number))
            self.plan.groups[node].append(group)
            for source, read, place in piece.moves:
                demand = _Demand(group, piece.variables, read, is_operand=False)
                place(self._resolver(demand))
                if source is not node:
                    self._demand(source, demand)
                elif not piece.reads_back:
                    self._inline(node, demand)

    def _demand(self, node: Node, demand: _Demand) -> None:
        loops = demand.loops[: access.loop_depth(demand.point)]
        self._demands[node][demand._replace(loops=loops)] = None

    def _resolver(self, user: _Demand) -> access.Resolve:
        def resolve(index: access.DataIndex) -> Index:
            self._demand(index.node, user._replace(point=index.coordinates, is_operand=False))
            return _Unknown(index).index

        return resolve

    def _inline(self, node: Node, demand: _Demand) -> None:
        group = demand.group
        group.nodes += 1
        group.cost += node.op.cost
        if access.is_index_map(node):
            point = access.source_of(node, demand.point, self._resolver(demand))
            self._demand(node.args[0], demand._replace(point=point))
        elif node.op.kind is Kind.REDUCTION:
            group.row_depth = len(demand.loops)
            variables, point = access.reduced(node, demand.point)
            self._demand(node.args[0], demand._replace(loops=demand.loops + variables, point=point))
        elif node.op.kind is Kind.CONTRACTION:
            group.product = node
            axes, *points = access.product_operands(node)
            for operand, point in zip(node.args, points, strict=True):
                self._demand(operand, _Demand(group, tuple(axes), point, is_operand=True))
        elif node.op is narrow.decoded:
            self._demands[node.args[0]][demand._replace(is_decoded=True)] = None
        else:
            for operand in node.args:
                self._demands[operand][demand] = None


def _is_free(node: Node) -> bool:
    """Reading it costs no more than reading its operand. So 16-bit values are stored narrow."""
    if node.op is ops.cast:
        return is_widening(node.args[0].dtype, node.dtype)
    return node.op.kind is Kind.VIEW or node.op is ops.dynamic_slice


def _can_hold_reduction(demand: _Demand) -> bool:
    group, depth = demand.group, len(demand.loops)
    return (
        group.product is None
        and not group.piece.serial
        and group.piece.variables[:depth] == demand.loops
        and group.row_depth in (None, depth)
        # A row is one thread's work.
        and sizes.hint(group.piece.size // demand.evaluations) <= LONGEST_ROW
    )


def _repeats(broadcast: Node) -> int:
    return sizes.hint(broadcast.type.size) // sizes.hint(broadcast.args[0].type.size)


def _expression_costs(graph: Graph) -> dict[Node, int]:
    """Says what it costs to compute an element from values that are stored in any case."""
    costs: dict[Node, int] = {}
    for node in graph.nodes:
        if node.op.kind in (Kind.REDUCTION, Kind.CONTRACTION):
            costs[node] = _MOST_COST
        elif node.op is ops.materialise:
            costs[node] = 0
        elif node.op is ops.broadcast and _repeats(node) >= _MOST_DEMANDS:
            costs[node] = 0  # its operand is hoisted or stored
        elif node.op.kind in (Kind.ELEMENTWISE, Kind.CHECK) or access.is_index_map(node):
            own = 0 if _is_free(node) else node.op.cost
            costs[node] = min(_MOST_COST, own + sum(costs[arg] for arg in node.args))
        else:
            costs[node] = 0
    return costs
