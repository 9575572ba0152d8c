"""Traces, and the values that stand for arrays while one is recorded.

Traces nest. An inner one that uses a value of an outer one takes it as an extra input.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from npujit.lowering import ops
from npujit.lowering.builder import Builder
from npujit.lowering.graph import interpreter
from npujit.lowering.graph.nodes import Graph, Node, Op, Origin
from npujit.runtime.dtypes import NDArray, TensorType
from npujit.runtime.errors import ConcretizationError, LeakedTracerError, UnsupportedError
from npujit.tracing import surroundings
from npujit.tracing.tensor import FUNCTIONS, Tensor

active_trace: ContextVar[Trace | None] = ContextVar("npujit_trace", default=None)
# While set, new nodes are pieces or descendants of this op, and take its name and line.
inherited_origin: ContextVar[Origin | None] = ContextVar("npujit_origin", default=None)


class Trace:
    def __init__(self, function_name: str) -> None:
        self.function_name = function_name
        self.parent = active_trace.get()
        self.builder = Builder()
        self.captured: dict[Node, Tracer] = {}  # by the input that stands for each
        self.known_inputs: dict[Node, Any] = {}  # what `concrete` may assume of them
        self._captures: dict[Node, Node] = {}
        self._counts: collections.Counter[str] = (
            self.parent._counts if self.parent else collections.Counter()
        )

    def _origin(self, op_type: str) -> Origin:
        if inherited := inherited_origin.get():
            return inherited._replace(op_type=op_type)
        stem = "/".join([*surroundings.scopes.get(), op_type.removesuffix("V2")])
        self._counts[stem] += 1
        blocks, ranges = surroundings.precision_blocks.get(), surroundings.ranges.get()
        return Origin(
            f"{stem}_{self._counts[stem]}", op_type, surroundings.calling_line(), blocks, ranges
        )

    def parameter(self, type: TensorType) -> Node:
        self.builder.origin = self._origin(ops.parameter.op_type)
        return self.builder.parameter(type)

    def record(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[Tracer]:
        args = [self.node_of(operand) for operand in operands]
        self.builder.origin = self._origin(attrs.get("op_type", op.op_type))
        return [
            Tracer(self, node) for node in self.builder.results(self.builder(op, *args, **attrs))
        ]

    def node_of(self, value: Any) -> Node:
        if not isinstance(value, Tracer):
            self.builder.origin = self._origin(ops.constant.op_type)
            return self.builder.constant(value)
        if value.trace is self:
            return value.node
        if value.node not in self._captures:
            self._captures[value.node] = self._capture(value)
        return self._captures[value.node]

    def _capture(self, tracer: Tracer) -> Node:
        outer = self.parent
        while outer is not tracer.trace:
            if outer is None:
                raise tracer.leak_error()
            outer = outer.parent
        node = tracer.node
        self.builder.origin = node.origin
        if node.op is ops.constant:  # stays a constant, so that it can be folded and packed
            return self.builder.like(node, [])
        self.captured[self.builder.parameter(node.type)] = tracer
        return self.builder.inputs[-1]


class Tracer(Tensor):
    """A weak one stands for a Python scalar, which takes the dtype of the array that it meets."""

    __slots__ = ("is_weak", "node", "trace")

    def __init__(self, trace: Trace, node: Node, *, is_weak: bool = False) -> None:
        self.trace, self.node, self.is_weak = trace, node, is_weak

    @property
    def type(self) -> TensorType:
        return self.node.type

    def _describe(self) -> str:
        name, _, source, *_ = self.node.origin
        return f"{self.type} value {name} of {self.trace.function_name}()" + (
            f", made at {source}," if source else ""
        )

    def leak_error(self) -> LeakedTracerError:
        error = LeakedTracerError(
            f"The traced {self._describe()} was used outside of its trace. Return it from the "
            "function, instead of keeping it in a global, an attribute or a list."
        )
        error.source = surroundings.calling_line()
        return error

    def concrete(self, use: str, way_out: str) -> NDArray:
        """The value, if it depends on nothing that is only known when the program runs."""
        trace = active_trace.get()
        while trace is not self.trace:
            if trace is None:
                raise self.leak_error()
            trace = trace.parent
        needed = Graph.pruned([*trace.builder.inputs, *trace.builder.nodes], [], [self.node]).nodes
        inputs = [node for node in needed if node.op is ops.parameter]
        known = trace.known_inputs | trace.captured
        if not known.keys() >= set(inputs):
            raise ConcretizationError(
                f"{use} needs a concrete value, but the traced {self._describe()} has none until "
                f"the program runs. {way_out}"
            )
        values = [
            v.concrete(use, way_out) if isinstance(v, Tracer) else np.asarray(v)
            for v in map(known.get, inputs)
        ]
        return interpreter.evaluate(Graph.pruned(needed, inputs, [self.node]), values)[0]

    def _as_number(self, use: str) -> NDArray:
        return self.concrete(
            use, "Keep computing with arrays, or list the argument in static_argnums."
        )

    def __bool__(self) -> bool:
        way_out = "Use np.where or npujit.lax.cond, or list the argument in static_argnums."
        return bool(self.concrete("A Python `if`, `while`, `and`, `or` or bool()", way_out))

    def __int__(self) -> int:
        return int(self._as_number("int()"))

    def __float__(self) -> float:
        return float(self._as_number("float(), or a function of the math module,"))

    def __index__(self) -> int:
        return operator.index(self._as_number("A shape, a range or a list index"))

    def item(self) -> Any:
        return self._as_number("item()").item()

    def tolist(self) -> Any:
        return self._as_number("tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        way_out = "Use npujit.numpy.asarray, also on a NumPy array that a traced value is to index."
        return np.array(self.concrete("Conversion to a NumPy array", way_out), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_implementation(name, args, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], _: object, args: Any, kwargs: Any
    ) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _call_implementation(name, args, kwargs)

    def __repr__(self) -> str:
        return f"Traced<{self.type}, {self.node.origin.name}>"


def _call_implementation(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in FUNCTIONS:
        raise UnsupportedError(
            f"np.{name} cannot be compiled by npujit. Write it with the functions of npujit.numpy, "
            "or call it outside the jitted function."
        )
    if kwargs.pop("out", None) is not None:
        raise UnsupportedError(
            f"np.{name} cannot write a traced value into an existing array. Write `y = y + x` for "
            "`y += x`, and leave out `out=`."
        )
    return FUNCTIONS[name](*args, **kwargs)
