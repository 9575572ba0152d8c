"""Groups ops into the kernels that a chip would run, and counts the bytes that each one moves.

A graph and its placed ops come in, and a `Schedule` goes out. It follows the vendor's compiler in
three things: an elementwise op joins the kernel that makes its operand, a product reads a
transposed operand as it is, and convolutions keep their images in a blocked layout of their own.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from npujit.analysis.check import placement, work
from npujit.analysis.check.placement import Placed
from npujit.analysis.check.transfers import Transfer
from npujit.analysis.check.work import Work
from npujit.lowering.ir import collectives, meshes, ops
from npujit.lowering.ir.graph import Graph, Kind, Node, Origin
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.lowering.precision.op_types import AI_CPU, CUBE, VECTOR
from npujit.runtime.base.dtypes import DType

# These read no more of an operand than they write.
_PARTIAL_READERS = frozenset(
    {"GatherV2", "GatherND", "GatherElements", "Slice", "StridedSlice", "StridedSliceAssign"}
)
# Besides convolutions and elementwise ops, these have kernels for the blocked layout.
_TAKE_BLOCKED = frozenset(
    {"MaxPool", "AvgPool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMeanD"}
    | {"ConcatD", "Split", "PadV3", "Resize", "Upsample", "LRN", "InstanceNormalization"}
)
_NO_MOVES = (ops.reshape, ops.broadcast, ops.named, ops.result, ops.parameter, ops.constant)
_SLICE_START = 0.5  # Reading a slice in place costs this share of a launch.


@dataclass
class Kernel:
    origins: list[Origin]  # The first op names the kernel, and the others are fused into it.
    unit: str
    format: str
    work: Work
    # These have the bytes that it moves, by value.
    reads: dict[Node, int] = field(default_factory=dict)
    writes: dict[Node, int] = field(default_factory=dict)
    cold_bytes: int = 0  # These of its reads are weights and inputs, which no cache holds.
    repeats: int = 1
    transfer: Transfer | None = None  # It is a collective.

    @property
    def moved_bytes(self) -> int:
        return sum(self.reads.values()) + sum(self.writes.values())


@dataclass
class Schedule:
    kernels: list[Kernel]
    weight_bytes: int
    activation_bytes: int  # At most this many are alive at once, with the inputs and outputs.


def schedule(graph: Graph, placed: Mapping[Node, Placed]) -> Schedule:
    scheduler = _Scheduler(graph, placed)
    for node in graph.nodes[len(graph.inputs) :]:
        scheduler.add(node)
    return scheduler.finish()


class _Scheduler:
    def __init__(self, graph: Graph, placed: Mapping[Node, Placed]) -> None:
        self._graph, self._placed = graph, placed
        self._outputs = set(graph.outputs)
        self._constants = placement.constants_of(graph)
        self._users: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in graph.nodes:
            for arg in node.args:
                self._users[arg].append(node)
        self._kernels: list[Kernel] = []
        self._owners: dict[Node, Node] = {}  # A view has the memory of its owner.
        self._producers: dict[Node, int] = {}  # It has the position of each value's kernel.
        self._last_reads: dict[Node, int] = {}
        self._weights: dict[Node, int] = {}
        self._blocked: set[Node] = set()
        self._converted: set[Node] = set()  # These are held in both layouts.
        self._inner: list[Schedule] = []

    def add(self, node: Node) -> None:
        if placement.is_control_flow(node):
            self._add_control_flow(node)
        elif node.op in collectives.EXCHANGES:
            self._add_collective(node)
        elif node in self._placed and not self._is_read_in_place(node):
            self._add_op(node)
        elif node.args and (node not in self._constants or node.op is ops.broadcast):
            self._owners[node] = self._owner(node.args[0])

    def finish(self) -> Schedule:
        for output in self._graph.outputs:
            self._change_layout(output, output.origin, to_blocked=False)
        outputs = {*map(self._owner, self._graph.outputs)}
        for value in outputs:
            self._store(value, len(self._kernels))
        weights = sum(self._weights.values()) + sum(each.weight_bytes for each in self._inner)
        inner_bytes = max((each.activation_bytes for each in self._inner), default=0)
        return Schedule(self._kernels, weights, self._peak_bytes() + inner_bytes)

    def _add_op(self, node: Node) -> None:
        placed = self._placed[node]
        self._match_layouts(node)
        position = self._host(node)
        if position is None:
            position = len(self._kernels)
            self._kernels.append(Kernel([], placed.unit, placed.operand_format, Work(launches=1)))
        kernel = self._kernels[position]
        kernel.origins.append(node.origin)
        itemsize = _itemsize(node.args[0].dtype, placed.operand_format)
        kernel.work = kernel.work.plus(work.work_of(node, placed, itemsize))
        self._producers[node] = position
        for arg in node.args:
            self._read(arg, node, position)

    def _add_collective(self, node: Node) -> None:
        format = self._placed[node].operand_format if node in self._placed else ""
        elements = max(node.type.size, node.args[0].type.size)
        transfer = Transfer(node.op, elements * _itemsize(node.dtype, format), node.attrs["size"])
        self._producers[node] = len(self._kernels)
        self._kernels.append(Kernel([node.origin], VECTOR, format, Work(), transfer=transfer))
        self._store(self._owner(node.args[0]), self._producers[node])

    def _add_control_flow(self, node: Node) -> None:
        """A branch counts as its longest arm, and a loop of unknown length as one step."""
        bodies = [schedule(body, self._placed) for body in node.bodies()]
        for body, graph in zip(bodies, node.bodies(), strict=True):
            body.activation_bytes -= _input_bytes(graph)  # They are counted out here.
            if node.op is meshes.shard_map:  # So are its results.
                body.activation_bytes = max(0, body.activation_bytes - self._bytes(node))
        self._inner += bodies
        position = len(self._kernels)
        for arg in map(self._owner, node.args):
            if arg in self._constants:
                self._weights[arg] = self._bytes(arg)
            self._store(arg, position)
        if node.op is ops.switch:
            bodies = [max(bodies, key=lambda body: len(body.kernels))]
        for kernel in (kernel for body in bodies for kernel in body.kernels):
            kernel.repeats *= node.attrs.get("length", 1)
            self._kernels.append(kernel)
        self._kernels.append(Kernel([node.origin], VECTOR, "", Work(launches=1)))
        self._producers[node] = len(self._kernels) - 1

    def _host(self, node: Node) -> int | None:
        """Returns the kernel that the op is fused into, if any."""
        if self._kernels and self._placed[node].unit == self._kernels[-1].unit == AI_CPU:
            is_same_op = self._kernels[-1].origins[0].name == node.origin.name
            return len(self._kernels) - 1 if is_same_op else None
        made = [value for value in map(self._owner, node.args) if value in self._producers]
        if not made or self._placed[node].unit != VECTOR:
            return None
        latest = max(made, key=self._producers.__getitem__)
        is_collective = latest.op.kind is Kind.COLLECTIVE
        if is_collective or latest not in self._placed or self._placed[latest].unit == AI_CPU:
            return None
        kernel = self._kernels[self._producers[latest]]
        if _is_elementwise(node):
            is_open = kernel.unit == CUBE or _is_elementwise(latest) or _is_reduction(latest)
            joins = is_open and latest.type.size == node.type.size
        else:
            joins = _is_reduction(node) and _is_elementwise(latest) and kernel.unit == VECTOR
        return self._producers[latest] if joins else None

    def _read(self, arg: Node, user: Node, position: int) -> None:
        value, kernel = self._owner(arg), self._kernels[position]
        if self._producers.get(value) == position or arg in kernel.reads:
            return
        size = self._bytes(value)
        if value in self._constants:  # A weight is stored in the format that its op takes.
            size = value.type.size * _itemsize(value.dtype, self._placed[user].operand_format)
            self._weights[value] = max(size, self._weights.get(value, 0))
        if arg.op is ops.strided_slice and arg is not value:
            kernel.work = kernel.work.plus(Work(launches=_SLICE_START))
        elements = sum(type.size for type in value.types)
        if arg.type.size < elements:
            size = size * arg.type.size // elements
        if user.origin.op_type in _PARTIAL_READERS:
            size = min(size, self._bytes(user))
        kernel.reads[arg] = size
        if value not in self._producers:
            kernel.cold_bytes += size
        self._store(value, position)

    def _store(self, value: Node, reader: int) -> None:
        """Notes that a value leaves its kernel, and is kept until the kernel `reader` has run."""
        if value in self._producers:
            self._kernels[self._producers[value]].writes[value] = self._bytes(value)
            self._last_reads[value] = max(reader, self._last_reads.get(value, 0))

    def _match_layouts(self, node: Node) -> None:
        if any(piece.op in ops.CONVOLUTIONS for piece in node.primitives()):
            for arg in node.args[:2]:
                self._change_layout(arg, node.origin, to_blocked=True)
            self._blocked.add(node)
        elif _is_elementwise(node) or node.origin.op_type in _TAKE_BLOCKED:
            if not self._blocked.isdisjoint(map(self._owner, node.args)):
                self._blocked.add(node)
        else:
            for arg in node.args:
                self._change_layout(arg, node.origin, to_blocked=False)

    def _change_layout(self, arg: Node, user: Origin, *, to_blocked: bool) -> None:
        value = self._owner(arg)
        is_ready = value in self._constants or value in self._converted
        if is_ready or (value in self._blocked) == to_blocked:
            return
        self._converted.add(value)
        size = self._bytes(value)
        origin = user._replace(name=f"{user.name}/TransData", op_type="TransData", onnx=None)
        cycles = work.vectors(value.type.size, size // max(value.type.size, 1)) * work.LAYOUT_CYCLES
        kernel = Kernel([origin], VECTOR, "", Work(vector_cycles=cycles, launches=1))
        kernel.reads[value] = kernel.writes[value] = size
        kernel.cold_bytes = 0 if value in self._producers else size
        self._kernels.append(kernel)

    def _is_read_in_place(self, node: Node) -> bool:
        """An elementwise op slices as it loads. The Cube unit transposes, and widens bytes."""
        if node in self._outputs:
            return False
        if node.op is ops.strided_slice:
            return all(map(_is_elementwise, self._users[node]))
        rank = len(node.shape)
        if node.op is ops.transpose:
            is_free = node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2)
        else:
            is_free = node.op is ops.cast and placement.before_widening(node) is not node
        users = [self._placed.get(user) for user in self._users[node]]
        return is_free and all(user and user.unit == CUBE for user in users)

    def _owner(self, value: Node) -> Node:
        return self._owners.get(value, value)

    def _bytes(self, value: Node) -> int:
        """An output is cast back to its traced dtype."""
        if value.op is meshes.shard_map:
            return sum(type.nbytes for type in value.attrs["body"].output_types)
        is_assigned = value in self._placed and value not in self._outputs
        format = self._placed[value].result_format if is_assigned else ""
        return sum(type.size * _itemsize(type.dtype, format) for type in value.types)

    def _peak_bytes(self) -> int:
        changes = [0] * (len(self._kernels) + 2)
        for value, last_read in self._last_reads.items():
            changes[self._producers[value]] += self._bytes(value)
            changes[last_read + 1] -= self._bytes(value)
        return _input_bytes(self._graph) + max(itertools.accumulate(changes))


def _input_bytes(graph: Graph) -> int:
    """An input that only `shard_map`s read takes the memory of one part."""
    parts: dict[Node, int] = {}
    for node in graph.nodes:
        read = node.attrs["body"].inputs if node.op is meshes.shard_map else node.args
        for arg, part in zip(node.args, read, strict=True):
            parts[arg] = max(parts.get(arg, 0), sum(type.nbytes for type in part.types))
    return sum(parts.get(node, node.type.nbytes) for node in graph.inputs)


def _itemsize(traced: DType, format: str) -> int:
    """Returns the size of an element of the traced dtype, in an op of this format."""
    is_converted = format in FORMATS and is_under_policy(traced)
    return (FORMATS[format].dtype if is_converted else traced).itemsize


def _is_elementwise(node: Node) -> bool:
    return len(node.types) == 1 and all(map(_keeps_places, node.primitives()))


def _is_reduction(node: Node) -> bool:
    """A softmax or a norm, whose result is as large as its operand, is a kernel by itself."""
    others = [piece for piece in node.primitives() if not _keeps_places(piece)]
    is_smaller = bool(node.args) and node.type.size < node.args[0].type.size
    return is_smaller and bool(others) and all(x.op.kind is Kind.REDUCTION for x in others)


def _keeps_places(piece: Node) -> bool:
    return piece.op.kind in (Kind.ELEMENTWISE, Kind.CHECK) or piece.op in _NO_MOVES
