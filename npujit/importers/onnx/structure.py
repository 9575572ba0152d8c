"""The classes that hold a parsed ONNX graph. The parser makes them, and the importer reads them.

They have names, plain attribute values and a rule for each node, and no protobuf.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit.lowering.ir.constants import Constant
from npujit.runtime.base import locks
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import Source

if TYPE_CHECKING:
    from npujit.importers.onnx.ops.registry import Rule


class Declared(NamedTuple):
    """Holds the type that a graph declares for a value. An unknown element type is 0."""

    is_container: bool  # It is a sequence or an optional, of tensors of this type.
    element_type: int
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Holds one node. An input or output that is left out has the name ""."""

    name: str
    atc_name: str  # It differs from `name` only for a node that the file leaves unnamed.
    op_type: str
    source: Source | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    rule: Rule
    typed_like: Mapping[int, int]  # Each output here has the dtype of the input that it maps to.

    @locks.cached_property
    def reads(self) -> frozenset[str]:
        """Returns the names of its inputs, and those that its subgraphs take from outside."""
        bodies = (value for value in self.attributes.values() if isinstance(value, Body))
        return frozenset(self.inputs).union(*(body.captures for body in bodies)) - {""}

    def is_random(self, known: Mapping[str, NDArray | Constant]) -> bool:
        """Returns whether it may draw random numbers. A Dropout does so only in training mode."""
        if not self.rule.asks_for("key"):
            return any(x.is_random for x in self.attributes.values() if isinstance(x, Body))
        if self.op_type != "Dropout":
            return True
        mode_input = self.inputs[2] if len(self.inputs) > 2 else ""
        if not mode_input:
            return False
        mode = known.get(mode_input)
        return bool(mode.any()) if isinstance(mode, np.ndarray) else True


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """Holds a graph, a subgraph or a function's body. `nodes` is in topological order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, NDArray | Constant]
    declared: Mapping[str, Declared] = field(default_factory=dict)

    @locks.cached_property
    def is_random(self) -> bool:
        return any(node.is_random(self.constants) for node in self.nodes)

    @locks.cached_property
    def defines(self) -> frozenset[str]:
        return frozenset(self.inputs).union(self.constants, *(n.outputs for n in self.nodes))

    @locks.cached_property
    def captures(self) -> frozenset[str]:
        """Returns the names that it takes from the graphs around it."""
        used = frozenset(self.outputs).union(*(node.reads for node in self.nodes))
        return used - self.defines - {""}


class Expansion(NamedTuple):
    """Stands for the function body that ONNX defines an op by, which depends on operand types."""

    body_for: Callable[[Sequence[TensorType | None]], Body]
