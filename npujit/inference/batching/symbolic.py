"""Traces a model with symbols for its batch and its tokens, and reads where they end up.

The types of one row come in. The outputs' traced types say which axes hold the samples, whatever
names the model declares for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from npujit import tree
from npujit.dispatch.arguments import Call
from npujit.dispatch.dynamic_shapes import Names, with_symbols
from npujit.dispatch.function import Function
from npujit.dispatch.traces import Reading
from npujit.importers.onnx.draws import DRAW
from npujit.inference import inputs
from npujit.inference.batching import split
from npujit.inference.batching.layout import Argument, Arguments
from npujit.inference.definition import Definition
from npujit.inference.inputs import Static
from npujit.lowering.ir.graph import Graph, Node
from npujit.lowering.ir.stops import Action
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import Shape, TensorType
from npujit.runtime.base.sizes.size import polynomial_of
from npujit.tracing.tensor import Operand, Signature, Tensor

_BATCH, _TOKENS = "batch", "tokens"


class Symbolic(NamedTuple):
    """A size that the model has fixed is an int here."""

    graph: Graph
    outputs: Sequence[Node] | None  # It is None if only a run could lead the trace to its end.
    batches: list[int | None]  # These are the inputs' numbers of rows.
    length: int | None  # This is the number of tokens.

    @property
    def batch(self) -> int:
        return next(each for each in self.batches if each is not None)


def trace(definition: Definition, arguments: Arguments, size: int | None = None) -> Symbolic:
    """Without a `size`, the batch is a symbol."""
    name = None if size else _BATCH
    return _trace(definition, arguments, size or _probe(arguments), [name] * len(arguments))


def _probe(arguments: Arguments) -> int:
    """Returns a batch size that equals no other extent, so that no comparison holds by chance."""
    taken = {extent for argument in arguments for extent in argument.value.shape}
    return next(size for size in itertools.count(13, 2) if size not in taken)


def _trace(
    definition: Definition, arguments: Arguments, size: int, names: Sequence[str | None]
) -> Symbolic:
    """`names` has the symbol for each input's rows."""

    def source(*tracers: Operand) -> tuple[Tensor, ...]:
        arrays = [*tracers]
        for number, (value, *_) in enumerate(arguments):
            if isinstance(value, Static):
                arrays[number] = value.array()
        return inputs.applied(definition, *arrays)

    sized = [argument.at_size(size) for argument in arguments]
    types = [TensorType(each.shape, each.dtype) for each in sized]
    axis_names = [*map(_axis_names, arguments, names)]
    if definition.source.is_random:
        types.append(DRAW)
        axis_names.append([None] * len(DRAW.shape))
    structure = tree.structure(([0] * len(types), {}))
    call = Call(structure, tuple(map(Signature, types)), static={}, static_keys={}, key=None)
    call = with_symbols(call, axis_names)
    traced = Function(source, None).trace(call, Reading(call.sizes, len(call.sizes)))

    graph = traced.graph
    outputs: Sequence[Node] | None = graph.outputs
    if traced.stops:
        last = traced.stops[-1]
        is_whole = last.action is Action.RETURN
        outputs = [graph.outputs[position] for position in last.operands] if is_whole else None
    batches: list[int | None] = []
    length = None
    for argument, type in zip(arguments, graph.input_types, strict=False):
        batches.append(None if argument.axis is None else type.shape[argument.axis])
        if argument.has_tokens and argument.axis is not None:
            (length,) = split.without_axis(type.shape, argument.axis)
    return Symbolic(graph, outputs, batches, length)


def _axis_names(argument: Argument, batch: str | None) -> Names:
    row = [_TOKENS if argument.has_tokens else None] * len(argument.value.shape)
    return row if argument.axis is None else split.with_axis(row, argument.axis, batch)


def axes_with(shape: Shape, symbol: int) -> tuple[int, ...]:
    """Returns the axes whose extents depend on a symbol."""
    wanted = set(polynomial_of(symbol).symbols())
    return tuple(
        axis for axis, extent in enumerate(shape) if wanted & set(polynomial_of(extent).symbols())
    )


def made_from_the_batch(traced: Symbolic) -> list[bool]:
    """Says for each output whether it is made from the rows, or from their number."""
    made: set[Node] = set()
    for node in traced.graph.nodes:
        extents = sizes.found_in((node.types, *node.attrs.values()))
        if made.intersection(node.args) or axes_with(tuple(extents), traced.batch):
            made.add(node)
    return [node in made for node in traced.outputs or ()]


def sample_axes(shape: Shape, batch: int) -> tuple[int, ...]:
    """Returns the axes that follow the batch, or none unless each sample has a like share."""
    axes = axes_with(shape, batch)
    shares = [sizes.exact_quotient(shape[axis], batch) for axis in axes]
    if None in shares:
        return ()
    is_squared = any(axes_with((share or 1,), batch) for share in shares)
    return axes * 2 if is_squared else axes


def token_axes(shape: Shape, length: int) -> tuple[int, ...] | None:
    """Returns the axes with an entry for each token, or None if another follows their number."""
    axes = axes_with(shape, length)
    return axes if all(sizes.same(shape[axis], length) for axis in axes) else None


def untied(definition: Definition, arguments: Arguments, leader: int) -> dict[int, str | None]:
    """Finds the inputs that need not have as many rows as the leader.

    For each it gives an output that is made from both, if there is one.
    """
    names = [f"rows of input {number}" for number in range(len(arguments))]
    graph, outputs, batches, _ = _trace(definition, arguments, _probe(arguments), names)
    if outputs is None:
        return {}
    sources: dict[Node, frozenset[object]] = {
        node: frozenset([sizes.key(batch)])
        for node, batch in zip(graph.inputs, batches, strict=False)
        if batch is not None
    }
    for node in graph.nodes:
        if node not in sources:
            sources[node] = frozenset().union(*(sources[arg] for arg in node.args))

    found: dict[int, str | None] = {}
    for number, batch in enumerate(batches):
        both = {sizes.key(each) for each in (batch, batches[leader]) if each is not None}
        if len(both) == 2:
            named = zip(definition.outputs, outputs, strict=False)
            found[number] = next((x.name for x, node in named if both <= sources[node]), None)
    return found
