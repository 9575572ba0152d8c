"""Traces users' functions. One on pytrees comes in, and a graph of their leaves goes out."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from npujit import tree
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import ArgumentTypeError, NpujitError
from npujit.tracing import promotion, trace_context
from npujit.tracing.bind import borrowed, tensor, trace_function
from npujit.tracing.tensor import Operand, Signature, Tensor
from npujit.tracing.trace import Tracer
from npujit.transforms import named_axes
from npujit.transforms.graphs import current_trace, replay
from npujit.transforms.side_effects import Collector, SideEffects


@contextlib.contextmanager
def at_users_line() -> Iterator[None]:
    try:
        yield
    except NpujitError as error:
        error.source = error.source or trace_context.calling_line()
        raise


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def is_none(x: object) -> bool:
    return x is None


@at_users_line()
def require_callable(transform: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentTypeError(f"{transform} takes a function, not {name_of(type(function))}.")


def as_operand(leaf: Any, what: str) -> Operand:
    if not (isinstance(leaf, numbers.Number) or hasattr(leaf, "__array__")):
        advice = " Decorate its class with npujit.tree.register_dataclass."
        raise ArgumentTypeError(
            f"{what} may hold arrays, numbers and pytrees of them, not {leaf!r:.40} "
            f"({type(leaf).__name__}).{advice if dataclasses.is_dataclass(leaf) else ''}"
        )
    return promotion.operand(leaf)


class Flat(NamedTuple):
    """A pytree of values of the active trace."""

    leaves: list[Tensor]
    signatures: list[Signature]
    structure: tree.TreeDef


def signature_of(leaf: Any, what: str) -> Signature:
    x = as_operand(leaf, what)
    return Signature(TensorType(x.shape, x.dtype), promotion.is_weak(leaf))


def flatten(values: Any, what: str) -> Flat:
    leaves, structure = tree.flatten(values)
    signatures = [signature_of(leaf, what) for leaf in leaves]
    return Flat([borrowed(promotion.operand(leaf)) for leaf in leaves], signatures, structure)


def with_weakness(values: Sequence[Tensor], signatures: Sequence[Signature]) -> list[Tensor]:
    return [
        promotion.weakened(x) if signature.is_weak else tensor(promotion.operand(x)).__copy__()
        for x, signature in zip(values, signatures, strict=True)
    ]


def describe(structure: tree.TreeDef, signatures: Sequence[Signature]) -> str:
    """Describes a pytree for a message, as in `(f32[3], {'n': i64[]})`."""
    first, *rest = repr(structure).split("*", len(signatures))
    return first + "".join(f"{s.type}{text}" for s, text in zip(signatures, rest, strict=True))


class TracedFunction(NamedTuple):
    """The graph's inputs are the leaves of the arguments, then `captured`."""

    graph: Graph
    captured: list[Tracer]
    signatures: list[Signature]  # of the results
    structure: tree.TreeDef
    side_effects: SideEffects | None = None

    def replay(self, *arguments: Tensor) -> list[Tensor]:
        return replay(self.graph, [*arguments, *self.captured])

    def is_pair(self) -> bool:
        return self.structure.container in (tuple, list) and len(self.structure.children) == 2

    def describe(self) -> str:
        return describe(self.structure, self.signatures)


def trace_tree(
    function: Callable[..., Any],
    signatures: Sequence[Signature],
    structure: tree.TreeDef,
    name: str | None = None,
    known_values: Sequence[Operand] = (),
    derivatives: int = 0,
    like: Sequence[Operand] = (),
) -> TracedFunction:
    """`structure` is that of the tuple of arguments. Their leaves are taken from `like`."""
    name, returned = name or name_of(function), []

    def flat(*leaves: Tracer) -> list[Tensor]:
        named_axes.start_like(leaves, like)
        results = flatten(function(*structure.unflatten(leaves)), f"The result of {name}()")
        collector = Collector(current_trace(), leaves, results.leaves)
        returned.append((results, collector))
        return [*results.leaves, *collector.outputs]

    both = trace_function(flat, signatures, name, known_values, derivatives)
    ((results, collector),) = returned
    (graph, captured), side_effects = collector.split(both)
    return TracedFunction(graph, captured, results.signatures, results.structure, side_effects)
