"""Records traces. Ops on `Tracer`s, which stand for arrays, come in, and a graph's nodes go out.

Traces nest. An inner one that uses a value of an outer one takes it as an extra input.
"""

from __future__ import annotations

import collections
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Kind, Node, Op, Origin
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import (
    ConcretizationError,
    LeakedTracerError,
    Source,
    UnsupportedError,
)
from npujit.runtime.base.sizes import is_symbolic
from npujit.tracing import trace_context
from npujit.tracing.numpy_table import FUNCTIONS
from npujit.tracing.semantics import in_force
from npujit.tracing.tensor import Tensor
from npujit.tracing.trace_context import active_trace
from npujit.tracing.views import History, Step, View

# While set, new nodes are parts or descendants of this op, and take its name and line.
inherited_origin: ContextVar[Origin | None] = ContextVar("npujit_origin", default=None)

# As inputs these could not be folded or packed, and would take memory.
_REPEATED_ON_CAPTURE = (ops.constant, ops.size, ops.iota, ops.broadcast)
_KEEP_ARRAYS = "Keep computing with arrays, or list the argument in static_argnums."
NOT_IN_NDARRAY = (
    "A NumPy array cannot hold a traced value. Where the array is made, change `np` to "
    "`npujit.numpy`: np.zeros(n) becomes npujit.numpy.zeros(n)."
)
_STAY_TRACED = (
    f"{NOT_IN_NDARRAY} Pass one that a traced value is to index through npujit.numpy.asarray."
)


class Effect(NamedTuple):
    """The host calls `run` with the values of `operands`, once the program has computed them."""

    run: Callable[..., None]
    operands: Sequence[Tensor]


class Trace:
    def __init__(self, function_name: str, derivatives: int = 0) -> None:
        """`derivatives` is how many more will be taken of this trace than of its parent."""
        self.function_name = function_name
        self.parent = active_trace.get()
        self.is_differentiated = derivatives > 0
        self.derivatives: int = derivatives + (self.parent.derivatives if self.parent else 0)
        self.builder = Builder()
        self.history: History = self.parent.history if self.parent else History()
        self.effects: list[Effect] = []
        self.closed_over: list[View] = []  # the arrays of outer traces that it reads
        self.captured: dict[Node, Tracer] = {}  # by the input that stands for each
        self.known_inputs: dict[Node, Any] = {}  # what `concrete` may assume of them
        # Why a tracer last refused to give its value, by the user's line that asked for it.
        self.refusals: dict[Source | None, str] = {}
        self._values: dict[Node, Any] = {}
        self._captures: dict[Node, Node] = {}
        self._counts: collections.Counter[str] = (
            self.parent._counts if self.parent else collections.Counter()
        )

    def _origin(self, op_type: str) -> Origin:
        if inherited := inherited_origin.get():
            ancestor = inherited.derives_from or inherited.op_type
            return inherited._replace(op_type=op_type, derives_from=ancestor)
        stem = "/".join([*trace_context.scopes.get(), op_type.removesuffix("V2")])
        self._counts[stem] += 1
        blocks, ranges = trace_context.precision_blocks.get(), trace_context.ranges.get()
        source = trace_context.calling_line() if trace_context.records_lines.get() else None
        return Origin(f"{stem}_{self._counts[stem]}", op_type, source, blocks, ranges)

    def parameter(self, type: TensorType) -> Node:
        self.builder.origin = self._origin(ops.parameter.op_type)
        return self.builder.parameter(type)

    def record(self, op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> list[Tracer]:
        base = operands[0] if op.kind is Kind.VIEW and len(operands) == 1 else None
        if isinstance(base, Tracer):
            return [self._view(op, base, attrs)]
        args = [self.node_of(operand) for operand in operands]
        self.builder.origin = self._origin(attrs.get("op_type", op.op_type))
        return self._results(self.builder(op, *args, **attrs))

    def _view(self, op: Op, base: Tracer, attrs: Mapping[str, Any]) -> Tracer:
        # A slice may leave out the part that was updated.
        is_unchecked = op is ops.strided_slice and base.owner is self
        node = base.node if is_unchecked else self.node_of(base)
        self.builder.origin = self._origin(op.op_type)
        view = Tracer(self, self.builder(op, node, **attrs))
        view.place = View(self, view.node, base.shared_view())
        return view

    def apply(self, function: Callable[..., Tensor], *views: View) -> Node:
        """Records a function of the views' nodes in this trace, whichever is active."""
        with trace_context.replaced(active_trace, self):
            return self.node_of(function(*(Tracer(view.owner, view.node) for view in views)))

    def repeat(self, node: Node, operands: Sequence[Any]) -> list[Tracer]:
        """Records a node of another graph, with its origin, on operands of the same types."""
        args = tuple(map(self.node_of, operands))
        self.builder.origin = node.origin
        repeated = Node(node.op, args, node.attrs, node.types, node.origin)
        return self._results(self.builder.append(repeated))

    def _results(self, node: Node) -> list[Tracer]:
        return [Tracer(self, result) for result in self.builder.results(node)]

    def node_of(self, value: Any) -> Node:
        if not isinstance(value, Tracer):
            self.builder.origin = self._origin(ops.constant.op_type)
            return self.builder.constant(value, is_immutable=isinstance(value, Tensor))
        value.check_read()
        if value.owner is self:
            return value.node
        if value.node not in self._captures:
            self._captures[value.node] = self._capture(value)
            self.closed_over.append(value.shared_view())
        return self._captures[value.node]

    def _capture(self, tracer: Tracer) -> Node:
        outer = self.parent
        while outer is not tracer.owner:
            if outer is None:
                raise tracer.leak_error()
            outer = outer.parent
        node = tracer.node
        if node.op in _REPEATED_ON_CAPTURE:
            return self.repeat(node, [Tracer(tracer.owner, arg) for arg in node.args])[0].node
        self.builder.origin = node.origin
        # The copy has the values as they are read now. A later `x += y` does not concern it.
        self.captured[self.builder.parameter(node.type)] = tracer.__copy__()
        return self.builder.inputs[-1]

    def stands_for(self, parameter: Node) -> Any:
        """Returns the value that an input has outside, or None if it may have several."""
        return self.captured.get(parameter, self.known_inputs.get(parameter))

    def outer_view(self, parameter: Node) -> View | None:
        outer = self.stands_for(parameter)
        return outer.shared_view() if isinstance(outer, Tracer) else None

    def value_of(self, target: Node) -> NDArray | None:
        """Returns the node's value, or None if that is only known when the program runs."""
        values, pending = self._values, [target]
        while pending:
            node = pending.pop()
            if node in values:
                continue
            if node.op is ops.parameter:
                given = self.stands_for(node)
                value = given.owner.value_of(given.node) if isinstance(given, Tracer) else given
                if value is None:
                    return None
                values[node] = np.asarray(value)
            elif missing := [arg for arg in node.args if arg not in values]:
                pending += [node, *missing]
            else:
                operands = [values[arg] for arg in node.args]
                values[node] = interpreter.apply(node.op, operands, node.attrs)
        known: NDArray = values[target]
        return known

    def has_derivative(self, target: Node) -> bool:
        """Returns whether a derivative that is being taken flows through the node."""
        seen, pending = set(), [target]
        while pending:
            node = pending.pop()
            is_float = any(dtypes.is_inexact(type.dtype) for type in node.types)
            if node in seen or node.op is ops.stop_gradient or not is_float:
                continue
            seen.add(node)
            pending += node.args
            if self.is_differentiated and node in self.known_inputs:
                return True
            outer = self.stands_for(node)
            if isinstance(outer, Tracer) and outer.owner.has_derivative(outer.node):
                return True
        return False


class Tracer(Tensor):
    """A weak one stands for a Python scalar, which takes the dtype of the array that it meets."""

    __slots__ = ("_node", "is_weak", "owner", "place")

    def __init__(self, owner: Trace, node: Node, *, is_weak: bool = False) -> None:
        self.owner, self._node, self.is_weak = owner, node, is_weak
        self.place: View | None = None  # made for the first view, assignment or update

    @property
    def node(self) -> Node:
        return self.place.current() if self.place else self._node

    def shared_view(self) -> View:
        self.place = self.place or View(self.owner, self._node)
        return self.place

    def check_read(self) -> None:
        """Refuses if NumPy would have overwritten these values by now."""
        if self.place:
            self.place.check_read()

    def ancestors(self) -> tuple[Node, ...]:
        """Returns its node and all that it is computed from in its own trace, in order."""
        builder = self.owner.builder
        return Graph.pruned([*builder.inputs, *builder.nodes], [], [self.node]).nodes

    def __copy__(self) -> Tracer:
        self.check_read()
        return Tracer(self.owner, self.node, is_weak=self.is_weak)

    @property
    def type(self) -> TensorType:
        return self._node.type

    def _describe(self) -> str:
        name, _, source, *_ = self.node.origin
        place = f", made at {source}," if source else ""
        return f"{self.type} value {name} of {self.owner.function_name}(){place}"

    def leak_error(self) -> LeakedTracerError:
        error = LeakedTracerError(
            f"The traced {self._describe()} was used outside of its trace. Return it from the "
            "function, instead of keeping it in a global, an attribute or a list."
        )
        error.source = trace_context.calling_line()
        return error

    def concrete(self, use: str, way_out: str) -> NDArray:
        """Returns the value, and refuses if that is only known when the program runs."""
        value = self._value(use, way_out)
        if self.owner.derivatives and self.owner.has_derivative(self.node):
            raise _refusal(
                f"{use} would cut the traced {self._describe()} off from its derivative. Keep "
                "computing with arrays, or apply npujit.lax.stop_gradient first."
            )
        return value

    def _value(self, use: str, way_out: str) -> NDArray:
        trace = active_trace.get()
        while trace is not self.owner:
            if trace is None:
                raise self.leak_error()
            trace = trace.parent
        self.check_read()
        value = trace.value_of(self.node)
        if value is None:
            raise _refusal(
                f"{use} needs a concrete value, but the traced {self._describe()} has none until "
                f"the program runs. {way_out}"
            )
        return value

    def _as_number(self, use: str) -> NDArray:
        return self.concrete(use, _KEEP_ARRAYS)

    def __bool__(self) -> bool:
        way_out = "Use np.where or npujit.lax.cond, or list the argument in static_argnums."
        return bool(self._value("A Python `if`, `while`, `and`, `or` or bool()", way_out))

    def __int__(self) -> int:
        return int(self._value("int()", _KEEP_ARRAYS))

    def __float__(self) -> float:
        return float(self._as_number("float(), or a function of the math module,"))

    def __complex__(self) -> complex:
        return complex(self._as_number("complex(), or a function of the cmath module,"))

    def __floor__(self) -> int:
        ratio = self._ratio_of_sizes()
        return ratio[0] // ratio[1] if ratio else math.floor(float(self))

    def __ceil__(self) -> int:
        ratio = self._ratio_of_sizes()
        return -(-ratio[0] // ratio[1]) if ratio else math.ceil(float(self))

    def _ratio_of_sizes(self) -> list[int] | None:
        """Finds the two integers in `n / 2`, so that `math.ceil(n / 2)` fixes no size."""
        if self.node.op is not ops.divide or self.dtype != dtypes.FLOAT64:
            return None
        ratio = []
        for node in self.node.args:
            if node.op is ops.cast and node.args[0].op is ops.size:
                ratio.append(node.args[0].attrs["value"])
            elif (
                node.op is ops.constant and not node.shape and node.attrs["value"].value() % 1 == 0
            ):
                ratio.append(int(node.attrs["value"].value()))
        return ratio if len(ratio) == 2 and is_symbolic(*ratio) else None

    def __index__(self) -> int:
        return operator.index(self._as_number("A shape, a range or a list index"))

    def item(self) -> Any:
        return self._as_number("item()").item()

    def tolist(self) -> Any:
        return self._as_number("tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.array(self.concrete("Conversion to a NumPy array", _STAY_TRACED), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return np.array(self.concrete("DLPack", _KEEP_ARRAYS)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        special = sys.modules.get("scipy.special._ufuncs")
        if method == "__call__" and getattr(special, ufunc.__name__, None) is ufunc:
            return FUNCTIONS["scipy.special"](ufunc, *args, **kwargs)
        if (
            in_force().is_jax
            and isinstance(args[0], np.ndarray)
            and args[0] is kwargs.get("out", [None])[0]
        ):
            del kwargs["out"]  # In JAX, `ndarray += x` binds the name to a new array.
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_implementation(name, args, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], _: object, args: Any, kwargs: Any
    ) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _call_implementation(name, args, kwargs)

    def __format__(self, specification: str) -> str:
        """Printing shows the value where there is one, as under grad outside jit."""
        value = self.owner.value_of(self.node)
        return repr(self) if value is None else format(value, specification)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return f"Traced<{self.type}, {self.node.origin.name}>"


def as_view(values: Tensor, base: Any, step: Step) -> Tensor:
    """Returns `values`, which `step` reads from `base`, as NumPy's view of it."""
    if not (isinstance(values, Tracer) and isinstance(base, Tracer)) or base.is_weak:
        return values
    view = values.__copy__()
    base.shared_view().current()
    view.place = View(view.owner, view.node, base.place, step)
    return view


def _refusal(message: str) -> ConcretizationError:
    """The active trace notes the error too, since NumPy may replace it with one of its own."""
    if trace := active_trace.get():
        trace.refusals[trace_context.calling_line()] = message
    return ConcretizationError(message)


def _call_implementation(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in FUNCTIONS:
        raise UnsupportedError(
            f"np.{name} cannot be compiled by npujit. Write it with the functions of npujit.numpy, "
            "or call it outside the jitted function."
        )
    function = FUNCTIONS[name]
    if kwargs.get("out") is None:
        kwargs.pop("out", None)
    elif not hasattr(function, "nin"):  # A ufunc's `where=` needs its `out=`.
        out = kwargs.pop("out")
        return FUNCTIONS["assignment.out"](name, out, function(*args, **kwargs))
    return function(*args, **kwargs)
