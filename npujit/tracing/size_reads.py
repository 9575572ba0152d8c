"""Lets a size depend on data. A traced array of integers goes in, and sizes come out.

The program will stop there, and the host will read the array. Each element becomes a new symbol,
and all later code treats it as it does the size of an input: 0 and 1 are static, and a question
about it records a guard. Where no run has given the value yet, a guess answers those questions.

A loop whose shapes change from step to step is driven by the host in the same way. Its state
becomes further inputs of the graph, and the trace ends where the body does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from npujit.lowering.ir import interpreter, ops, specialising
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.folding import has_symbols, may_fold
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.stops import Action, Stop
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL, NDArray, TensorType, is_float
from npujit.runtime.base.errors import ConcretizationError, NpujitError
from npujit.runtime.base.sizes.polynomials import LARGEST_SYMBOL, Symbol, constant
from npujit.tracing import trace_context
from npujit.tracing.tensor import Operand
from npujit.tracing.trace import Trace, Tracer
from npujit.tracing.trace_context import active_trace

USUAL_GUESS = 64
_FEWEST_GUESSES = 32  # A Python loop that goes on for as long as its guesses say so has to end.
_MOST_GUESSING_ELEMENTS = 1024
_MOST_GUESSING_NODES = 64
_MOST_COMPARED_DEPTH = 6
# A loop over a sparse matrix's rows took 1 s to compile with 80 traced bounds, and 6 s with 320.
_MOST_INTEGERS = 256


class TraceEnded(BaseException):
    """The function is not traced any further, and its graph ends at the latest stop."""


class Reads:
    """Collects the stops of one trace.

    The first `known` of the guards' values are real. `inputs` may have the call's arrays, which
    make for better guesses. With `unrolls`, the host drives no loop.
    """

    def __init__(
        self, guards: sizes.Guards, given: int, known: int, inputs: Sequence[NDArray], unrolls: bool
    ) -> None:
        self.stops: list[Stop] = []
        self.outputs: list[Operand] = []
        self.states: list[Node] = []
        self.earlier: dict[Hashable, list[int]] = {}  # Exporters count one mask many times over.
        self.integers = 0  # So many stops `read_or_concrete` has added.
        self.root: Trace
        self.unrolls = unrolls
        self.count = given  # So many symbols there are by now.
        self._guards, self._given, self._known, self._inputs = guards, given, known, inputs

    @property
    def has_guessed(self) -> bool:
        return self.count > self._known

    def run(self, function: Callable[..., Sequence[Operand]], *inputs: Tracer) -> list[Operand]:
        """Returns the outputs of the graph, which are the stops' operands if there are any.

        What goes wrong after a guess may be the guess's fault, so the graph then ends there.
        """
        trace = active_trace.get()
        assert trace is not None
        self.root = trace
        try:
            results = [*function(*inputs)]
        except TraceEnded:
            return self.outputs
        except Exception:
            if self.has_guessed:
                return self.outputs
            raise
        if not self.stops:
            return results
        self.add_stop(Action.RETURN, results)
        return self.outputs

    def add_stop(self, action: Action, operands: Sequence[Operand], **details: Any) -> None:
        if self.count - self._known > max(self._known, _FEWEST_GUESSES) and action is Action.READ:
            raise TraceEnded
        self.stops.append(Stop(action, self.add_outputs(operands), self.count, **details))

    def add_outputs(self, values: Sequence[Operand]) -> tuple[int, ...]:
        # Each is taken as it is now. A later `x += y` does not concern it.
        self.outputs += [Tracer(self.root, self.root.node_of(value)) for value in values]
        return tuple(range(len(self.outputs) - len(values), len(self.outputs)))

    def next_size(self, guess: int) -> int:
        """Returns the next symbol, or an int if its value is one that no symbol has."""
        guards, position = self._guards, self.count
        self.count += 1
        if position == len(guards.values):
            guards.values.append(guess)
        symbol = Symbol(f"u{position - self._given}", position)
        if symbol.low <= guards.values[position] <= LARGEST_SYMBOL:
            guards.is_nonnegative(symbol.polynomial - constant(symbol.low))
            guards.is_nonnegative(constant(LARGEST_SYMBOL) - symbol.polynomial)
            return sizes.Size(symbol.polynomial)
        return guards.fix(symbol.polynomial)

    def present(self, size: int) -> int:
        return sizes.evaluate(size, self._guards.values)

    def foreseen(self, x: Tracer) -> list[int] | None:
        """Computes a value on NumPy if that is quick. It only serves as a guess."""
        needed = x.ancestors()
        inputs = [node for node in needed if node.op is ops.parameter]
        given = dict(zip(self.root.builder.inputs, self._inputs, strict=False))
        if len(needed) > _MOST_GUESSING_NODES or not given.keys() >= set(inputs):
            return None
        graph = specialising.at_sizes(Graph.pruned(needed, inputs, [x.node]), self._guards.values)
        is_small = all(node.type.size <= _MOST_GUESSING_ELEMENTS for node in graph.walk())
        if not (is_small and may_fold(graph.walk())):
            return None
        with contextlib.suppress(NpujitError):
            (value,) = interpreter.evaluate(graph, [given[node] for node in inputs])
            return [int(element) for element in value.flat]
        return None


active: ContextVar[Reads | None] = ContextVar("npujit_size_reads", default=None)


def refused() -> contextlib.AbstractContextManager[None]:
    """In the block, a size that depends on data raises a `ConcretizationError`."""
    return trace_context.replaced(active, None)


def must_be_read(x: object) -> bool:
    """Says whether `x` is only known at run time, in a trace that can read it then."""
    return active.get() is not None and isinstance(x, Tracer) and _varies(x)


def is_free_to_read(x: object) -> bool:
    """Says whether `x` is an input of the program, which the host can read with no segment."""
    reads = active.get()
    return reads is not None and isinstance(x, Tracer) and x.node in reads.root.builder.inputs


def _varies(x: Tracer) -> bool:
    for node in x.ancestors():
        if node.op is ops.parameter:
            given = x.owner.stands_for(node)
            if given is None or (isinstance(given, Tracer) and _varies(given)):
                return True
        elif has_symbols(node):
            return True
    return False


def outermost(x: Tracer) -> Tracer:
    """Returns `x` as a value of the jitted function's own trace, which computes it if need be.

    So `grad` and the like never meet a stop. What differs between the samples of `vmap`, or the
    steps of a loop, has no such value.
    """
    reads = active.get()
    if reads is None:
        _refuse(x, "Only a call of a jitted function or of a model can wait for it")
    x.check_read()
    if x.owner is reads.root:
        return x
    needed = x.ancestors()
    inputs = [node for node in needed if node.op is ops.parameter]
    given = [x.owner.stands_for(node) for node in inputs]
    if any(value is None for value in given):
        _refuse(x, "Here it could differ between the samples of vmap, or steps or branches of lax")
    root = reads.root
    args = [root.node_of(outermost(each) if isinstance(each, Tracer) else each) for each in given]
    return Tracer(root, root.builder.inline(Graph.pruned(needed, inputs, [x.node]), args)[0])


def _refuse(x: Tracer, reason: str) -> NoReturn:
    raise ConcretizationError(
        f"A size depends on the values of {x.node.origin.name}, which are only known when the "
        f"program runs. {reason}. Keep the shape fixed, as np.where(mask, x, 0) does."
    )


def read(x: Tracer, guess: int = USUAL_GUESS) -> list[int]:
    """Returns each element of an array of integers or booleans, as an int or a `Size`."""
    x = outermost(x)
    reads, count = active.get(), int(x.size)
    assert reads is not None
    if not count:
        return []
    if (key := _computation(x.node, _MOST_COMPARED_DEPTH)) not in reads.earlier:
        guesses = reads.foreseen(x) or [1 if x.dtype == BOOL else reads.present(guess)] * count
        reads.add_stop(Action.READ, [x], op_name=x.node.origin.name)
        reads.earlier[key] = [*map(reads.next_size, guesses)]
    return reads.earlier[key]


def read_or_concrete(x: Tracer, use: str, way_out: str, guess: int = USUAL_GUESS) -> int:
    """Returns one integer. Where the program cannot stop to read it, the error has `way_out`."""
    if (reads := active.get()) and must_be_read(x):
        if reads.integers == _MOST_INTEGERS:
            _refuse(x, f"A call waits for at most {_MOST_INTEGERS} slice bounds and bin counts")
        with contextlib.suppress(ConcretizationError):
            stops = len(reads.stops)
            (value,) = read(x, guess)
            reads.integers += len(reads.stops) - stops
            return value
    return int(x.concrete(use, way_out))


def _computation(node: Node, depth: int) -> Hashable:
    """Returns a key that two nodes share only if they have the same value under every policy."""
    has_floats = any(is_float(type.dtype) for each in (node, *node.args) for type in each.types)
    if has_floats or not depth or node.op is ops.parameter:
        return node
    attributes = [
        fingerprint(value, covers_origins=False) if isinstance(value, Graph) else value
        for value in node.attrs.values()
    ]
    return node.op, *attributes, *(_computation(arg, depth - 1) for arg in node.args)


def can_drive_loop() -> bool:
    """Under `grad` the state would lose its derivative, so only the outermost trace can."""
    reads = active.get()
    return reads is not None and not reads.unrolls and active_trace.get() is reads.root


def enter_loop(
    state: Sequence[Operand], invariants: Sequence[Tracer], op_name: str
) -> tuple[int, list[Tracer]]:
    """Returns the loop's number, and its state before any step, with extents of its own."""
    reads = active.get()
    assert reads is not None
    root = reads.root
    reads.add_stop(Action.ENTER, state, op_name=op_name, invariants=reads.add_outputs(invariants))
    shapes = [tuple(reads.next_size(reads.present(n)) for n in x.shape) for x in state]
    inputs = [root.parameter(TensorType(s, x.dtype)) for s, x in zip(shapes, state, strict=True)]
    reads.states += inputs
    return len(reads.stops) - 1, [Tracer(root, node) for node in inputs]


def repeat_loop(loop: int, state: Sequence[Operand]) -> NoReturn:
    """Ends a step. The state has the ranks and dtypes that the loop was entered with."""
    reads = active.get()
    assert reads is not None
    reads.add_stop(Action.REPEAT, state, op_name=reads.stops[loop].op_name, loop=loop)
    raise TraceEnded
