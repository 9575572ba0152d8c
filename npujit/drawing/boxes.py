"""Decides what a picture shows: a lowered program goes in, and a list of boxes comes out.

Each op, rounding, input and output is a box. A constant is a line in the box that reads it. The
body of a loop or a branch stands in a frame, between a box for the op and one for its results.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.program.steps import Launch
from npujit.runtime.base import dtypes

if TYPE_CHECKING:
    from npujit.lowering.pipeline import Lowering

_SHORTENED_FORMATS = ("hf32", "tf32")  # These are stored as float32, so no Cast shows them.


class Role(enum.Enum):
    OP = enum.auto()
    PORT = enum.auto()  # An input, an output, or the results of a loop or a branch.
    ROUNDING = enum.auto()  # A cast that the policy added, and that loses bits.
    WIDENING = enum.auto()  # A cast that the policy added, and that is exact.


class Line(NamedTuple):
    text: str
    rounds: bool = False


@dataclass(frozen=True, eq=False)
class Frame:
    title: str


@dataclass(eq=False)
class Box:
    role: Role
    title: str
    name: str = ""
    type: str = ""
    format: Line | None = None
    constants: list[Line] = field(default_factory=list)
    kernels: Sequence[int] = ()
    scope: str = ""  # The path of the layer that the op is in, where the model tells it.
    tooltip: Sequence[str] = ()
    fused_from: Sequence[str] = ()  # A toolchain has made it of ops of these types.
    operands: list[Box] = field(default_factory=list)
    frames: tuple[Frame, ...] = ()  # The outermost comes first.
    signature: Hashable = None  # It is equal for the same op in two copies of a layer.


def boxes_of(lowering: Lowering, input_names: Sequence[str]) -> list[Box]:
    """Returns the boxes in an order in which each follows its operands."""
    graph = lowering.assigned
    names = dict(zip(graph.inputs, input_names, strict=False))
    collector = _Collector(_kernels_by_op(lowering), names)
    results = collector.add_graph(graph, (), [])
    for number, (node, result) in enumerate(zip(graph.outputs, results, strict=True)):
        output = Box(Role.PORT, f"Output {number}", type=str(node.type), operands=[result])
        output.signature = output
        collector.boxes.append(output)
    return collector.boxes


def _kernels_by_op(lowering: Lowering) -> dict[tuple[str, str], list[int]]:
    """Numbers the kernels as `as_text("fused")` does, and finds those that compute each op.

    Passes share an op's casts and broadcasts with other ops. So those count only for an op that
    does no arithmetic.
    """
    computing = collections.defaultdict(set)
    moving = collections.defaultdict(set)
    records = lowering.records
    kernels = {
        records.steps[position].kernel or 0: step.kernel
        for step, position in records.step_numbers.items()
        if isinstance(step, Launch)
    }
    for number, kernel in kernels.items():
        for node in kernel.nodes:
            op = node.origin.name, node.origin.op_type
            if node.computes and node.op not in (ops.cast, ops.saturate, ops.round_mantissa):
                computing[op].add(number)
            else:
                moving[op].add(number)
    return {op: sorted(numbers) for op, numbers in (moving | computing).items()}


class _Collector:
    def __init__(self, kernels: dict[tuple[str, str], list[int]], names: dict[Node, str]) -> None:
        self._kernels = kernels
        self._input_names = names
        self.boxes: list[Box] = []

    def add_graph(self, graph: Graph, frames: tuple[Frame, ...], entry: list[Box]) -> list[Box]:
        """Adds a graph whose inputs come from `entry`. Returns the box of each output."""
        drawn: dict[Node, Box] = {}
        constants: dict[Node, Node] = {}  # Each constant, by itself and its casts and views.
        inputs = set(graph.inputs)

        def box_of(node: Node) -> Box:
            # These wait for their first user, so that a layer's weights fold with the layer.
            if node not in drawn:
                if _is_added_cast(node):
                    source = _before_cast(node)
                    box = _cast_box(source, node)
                    box.operands = [box_of(source)]
                else:
                    name = self._input_names.get(node, node.origin.name)
                    box = Box(Role.PORT, node.origin.op_type, name, _types(node))
                    box.operands = [*entry] if node in inputs else []
                drawn[node] = self._add(box, frames)
            return drawn[node]

        for node in graph.nodes:
            if node in inputs:
                continue
            if not node.args and not node.bodies():
                constants[node] = node
            elif _only_adapts(node) and node.args[0] in constants:
                constants[node] = constants[node.args[0]]
            elif node.op is ops.result:
                drawn[node] = drawn[node.args[0]]
            elif not _is_added_cast(node):
                box = self._op_box(node, constants)
                box.operands = [box_of(arg) for arg in node.args if arg not in constants]
                self._add(box, frames)
                drawn[node] = self._add_bodies(node, box)
        results = [box_of(node) for node in graph.outputs]
        for node in graph.inputs:
            box_of(node)
        return results

    def _add(self, box: Box, frames: tuple[Frame, ...]) -> Box:
        box.frames = frames
        box.signature = box.title, box.type, box.format, box.signature, len(frames)
        self.boxes.append(box)
        return box

    def _op_box(self, node: Node, constants: dict[Node, Node]) -> Box:
        origin = node.origin
        box = Box(Role.OP, origin.op_type, origin.name, _types(node), _format(node))
        module = origin.source.module if origin.source else ""
        box.scope = module or (origin.members or [origin])[-1].name.rpartition("/")[0]
        box.kernels = self._kernels.get((origin.name, origin.op_type), ())
        read = [(constants[arg], arg) for arg in node.args if arg in constants]
        box.constants = [_constant_line(constant, arg) for constant, arg in read]
        box.signature = tuple((constant.type, arg.type) for constant, arg in read)
        reason = origin.precision.reason if origin.precision else ""
        members = [f"fused from {x.name} ({(x.onnx or x).op_type})" for x in origin.members]
        box.tooltip = [str(origin.source or ""), reason, *members]
        box.fused_from = [(member.onnx or member).op_type for member in origin.members]
        return box

    def _add_bodies(self, node: Node, box: Box) -> Box:
        """Returns the box that the op's users read."""
        if node.op is ops.named or not node.bodies():
            return box
        box.kernels = ()  # The ops inside have the kernels.
        end = Box(Role.PORT, "End", f"End of {box.name}", box.type)
        for title, body in _titled_bodies(node):
            frames = (*box.frames, Frame(title))
            end.operands += self.add_graph(body, frames, [box])
        return self._add(end, box.frames)


def _titled_bodies(node: Node) -> list[tuple[str, Graph]]:
    if node.op is ops.scan:
        return [(f"Loop body, {node.attrs['length']} steps", node.attrs["body"])]
    if node.op is ops.while_loop:
        return [("Loop condition", node.attrs["condition"]), ("Loop body", node.attrs["body"])]
    return [(f"Branch {number}", body) for number, body in enumerate(node.bodies())]


def _is_added_cast(node: Node) -> bool:
    """The policy's casts are the only ones for which it records no decision."""
    return node.op in (ops.cast, ops.saturate) and node.origin.precision is None


def _before_cast(node: Node) -> Node:
    """A cast that saturates is several nodes of one name, and is drawn as one."""
    source = node.args[0]
    while _is_added_cast(source) and source.origin.name == node.origin.name:
        source = source.args[0]
    return source


def _only_adapts(node: Node) -> bool:
    return _is_added_cast(node) or (node.op.kind is Kind.VIEW and len(node.args) == 1)


def _rounds(source: Node, result: Node) -> bool:
    return source.dtype != result.dtype and result.dtype.itemsize <= source.dtype.itemsize


def _cast_box(source: Node, node: Node) -> Box:
    if _rounds(source, node):
        return Box(Role.ROUNDING, f"Cast: round to {node.dtype.name}", node.origin.name)
    return Box(Role.WIDENING, f"Cast: widen to {node.dtype.name}", node.origin.name)


def _types(node: Node) -> str:
    return ", ".join(map(str, node.types))


def _format(node: Node) -> Line | None:
    precision = node.origin.precision
    if precision is None:
        return None
    operands, result = precision.operand_format, precision.result_format
    text = result if operands == result else f"{operands} → {result}"
    return Line(text, rounds=operands in _SHORTENED_FORMATS)


def _constant_line(constant: Node, operand: Node) -> Line:
    text = f"constant {constant.type}"
    if constant.type.size == 1 and "value" in constant.attrs:
        text = f"constant {constant.attrs['value']}"
    if _rounds(constant, operand):
        return Line(f"{text} → {dtypes.info(operand.dtype).short}", rounds=True)
    return Line(text)
