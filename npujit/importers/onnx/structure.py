"""An ONNX graph once it is parsed: names, plain attribute values, and a rule for each node."""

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
    """The type that a graph declares for a value. An unknown element type is 0."""

    is_container: bool  # a sequence or an optional, of tensors such as these
    element_type: int
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An input or output that is left out has the name ""."""

    name: str
    op_type: str
    source: Source | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    rule: Rule
    typed_like: Mapping[int, int]  # for an output, an input that the schema gives the same type

    @locks.cached_property
    def reads(self) -> frozenset[str]:
        bodies = (value for value in self.attributes.values() if isinstance(value, Body))
        return frozenset(self.inputs).union(*(body.captures for body in bodies)) - {""}

    def is_random(self, known: Mapping[str, NDArray | Constant]) -> bool:
        """Whether it may draw random numbers. A Dropout does so only in training mode."""
        if not self.rule.asks_for("key"):
            return any(x.is_random for x in self.attributes.values() if isinstance(x, Body))
        if self.op_type != "Dropout":
            return True
        training_mode = "".join(self.inputs[2:])
        value = known.get(training_mode)
        return bool(value.any() if isinstance(value, np.ndarray) else training_mode)


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A graph, a subgraph or a function's body. `nodes` is in topological order."""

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
        """The names that it takes from the graphs around it."""
        return frozenset(self.outputs).union(*(n.reads for n in self.nodes)) - self.defines - {""}


class Expansion(NamedTuple):
    """The function body that ONNX defines an op by. It may depend on the operands' types."""

    body_for: Callable[[Sequence[TensorType | None]], Body]
