"""The op graph: `Op` is a primitive, `Node` one use of it, and `Graph` a tuple of nodes.

All three are immutable. `builder.py` makes graphs, and `analysis.py` answers questions about them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npujit.runtime.base.dtypes import DType, Shape, TensorType
from npujit.runtime.base.errors import Source


class Kind(enum.Enum):
    SOURCE = enum.auto()
    VIEW = enum.auto()
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    INDEXED = enum.auto()
    CONTRACTION = enum.auto()
    ROUTINE = enum.auto()  # a Fourier transform or a factorisation, of the last axes
    COLLECTIVE = enum.auto()  # it takes or gives the values of other devices
    CONTROL = enum.auto()
    CHECK = enum.auto()  # like an elementwise op, but it can fail, so no pass may move it


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A primitive. Both rules take the operands by position and the attributes by name."""

    name: str
    kind: Kind
    op_type: str  # the vendor's name for it
    infer: Callable[..., TensorType | list[TensorType]]
    reference: Callable[..., Any]  # what it computes, in NumPy
    cost: int = 1  # roughly, in vector instructions an element

    def __repr__(self) -> str:
        return self.name


class Precision(NamedTuple):
    """What the assignment pass decided for one op, and why."""

    operand_format: str
    result_format: str
    reason: str
    core: str = "AI_VECTOR_CORE"  # or "AI_CORE" (the Cube unit), or "AI_CPU"
    implementation: str = "exact"
    toolchain: str = "none"  # The op has the lists and the kernels of this one.
    assumptions: tuple[str, ...] = ()  # No source confirms these sentences, which it rests on.


class OnnxNode(NamedTuple):
    """The node of an ONNX file that an op comes from."""

    op_type: str  # It is ONNX's own, such as "Div".
    name: str  # For an unnamed node, the importer counts each op type by itself.
    atc_name: str  # It differs for an unnamed node, since ATC has one counter for them all.


class Member(NamedTuple):
    """One of the ops that a toolchain has made a fused op of."""

    name: str
    op_type: str
    onnx: OnnxNode | None = None


class Origin(NamedTuple):
    """The op of the user's program that a node is, or is a part of."""

    name: str
    op_type: str
    source: Source | None = None
    precision_blocks: tuple[Hashable, ...] = ()  # open when it was traced, outermost first
    ranges: tuple[Hashable, ...] = ()  # likewise, the mstx ranges
    precision: Precision | None = None
    note: str = ""  # a pass's choice, such as "algorithm=winograd", shown with the kernel
    derives_from: str = ""  # on a gradient's ops, the op type of the forward op that is named
    onnx: OnnxNode | None = None
    # An ONNX node's numbers and texts, defaults included, such as ("epsilon", 1e-5). A fused op has
    # those of ONNX's op of the same meaning. An axis is the file's: `vmap` does not renumber it.
    attributes: tuple[tuple[str, int | float | str], ...] = ()
    has_atc_names: bool = False  # Entries reach this ONNX op only by the names that ATC matches.
    members: tuple[Member, ...] = ()  # A fused op stands for these, in the graph's order.
    fused_by: tuple[str, ...] = ()  # These fusion passes made it, by the vendor's names.
    aten: str = ""  # An op of a PyTorch program has this name there, such as "layer_norm".

    @property
    def framework(self) -> str:
        """Returns "onnx" or "torch", or "" for an op that was traced from Python."""
        return "onnx" if self.onnx else "torch" if self.aten else ""


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """A node with one type is a value. One with any other number is read through `ops.result`."""

    op: Op
    args: tuple[Node, ...]
    attrs: Mapping[str, Any]
    types: tuple[TensorType, ...]
    origin: Origin

    @property
    def type(self) -> TensorType:
        return self.types[0]

    @property
    def shape(self) -> Shape:
        return self.types[0].shape

    @property
    def dtype(self) -> DType:
        return self.types[0].dtype

    @property
    def computes(self) -> bool:
        """Says whether it does arithmetic, as against moving or reinterpreting elements."""
        if self.op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION, Kind.ROUTINE):
            return self.op.name not in ("bitcast", "materialise", "stop_gradient")
        return bool(self.attrs.get("combine", "set") != "set")

    def bodies(self) -> list[Graph]:
        if self.op.kind is not Kind.CONTROL:
            return []
        groups = (value if type(value) is tuple else [value] for value in self.attrs.values())
        return [each for group in groups for each in group if type(each) is Graph]

    def primitives(self) -> Iterator[Node]:
        """Yields the nodes of a named op's body. Any other node is its own one primitive."""
        return self.attrs["body"].walk() if self.op.name == "named" else iter([self])

    def __repr__(self) -> str:
        return f"<{self.origin.name}: {self.op} {', '.join(map(str, self.types))}>"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """`nodes` is in topological order and starts with the inputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @classmethod
    def pruned(
        cls, nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
    ) -> Graph:
        """Returns the graph of those `nodes` that the outputs depend on."""
        live = set(outputs)
        for node in reversed(nodes):
            if node in live:
                live.update(node.args)
        live.difference_update(inputs)
        return cls((*inputs, *(n for n in nodes if n in live)), tuple(inputs), tuple(outputs))

    @property
    def input_types(self) -> list[TensorType]:
        return [node.type for node in self.inputs]

    @property
    def output_types(self) -> list[TensorType]:
        return [node.type for node in self.outputs]

    def nodes_read(self) -> set[Node]:
        """Returns the nodes that are an operand or an output. Only an input can be missing."""
        return {arg for node in self.nodes for arg in node.args}.union(self.outputs)

    def walk(self) -> Iterator[Node]:
        """Yields every node, those of nested bodies too."""
        pending = [self]
        while pending:
            for node in pending.pop().nodes:
                yield node
                pending.extend(node.bodies())
