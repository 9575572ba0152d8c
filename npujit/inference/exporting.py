"""Defines `export`. A Python function comes in, and a model that no longer needs it goes out."""

from __future__ import annotations

import collections
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from npujit import tree
from npujit.dispatch.arguments import Call
from npujit.dispatch.captures import walk
from npujit.dispatch.dynamic_shapes import DynamicShapes
from npujit.dispatch.function import Function
from npujit.inference import declaring, exploring
from npujit.inference.batching import row_tracking, split
from npujit.inference.definition import Definition, Dimension, merged
from npujit.inference.model import Model
from npujit.inference.traced import TracedGraphs, not_differentiable
from npujit.lowering.ir.graph import Graph, Origin
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import chips
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.dtypes import TensorType
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    UnsupportedError,
)
from npujit.runtime.base.sizes import is_symbolic, same, substitute
from npujit.runtime.base.sizes.polynomials import ONE, Atom, Polynomial
from npujit.saved.domains import Axes, symbols_of
from npujit.tracing import trace_context
from npujit.tracing.tensor import Signature
from npujit.tracing.trace_context import precision_blocks
from npujit.transforms.custom import dropped_rules
from npujit.transforms.graphs import with_origins

_BATCH = "batch"
_SMALL_SIZES = 8  # each size that is tried costs a trace
_MOST_THRESHOLDS = 8
_LARGEST_THRESHOLD = 1024  # the masks and indices of a larger batch would take much memory


def export(
    fn: Callable[..., Any],
    *example_args: Any,
    policy: Policy | str | None = None,
    batch_sizes: Iterable[int] | None = None,
    dynamic_shapes: Any = None,
) -> Model:
    """Traces `fn` for the types of `example_args`. The arrays it closes over become the weights.

    `batch_sizes` varies axis 0 of every argument that has one, and `dynamic_shapes` names axes that
    take any size, as in `jit`. Other shapes are refused.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"export takes a function, not {type(fn).__name__}.")
    overlay = merged(*precision_blocks.get(), Overlay.of(policy))
    sizes, function = split.checked_sizes(batch_sizes), Function(fn, None, is_users=True)
    call, _ = function.inspect(example_args, {})
    names = () if dynamic_shapes is None else DynamicShapes(dynamic_shapes, fn).names(call)
    axes = tuple(map(tuple, names)) if any(map(any, names)) else ()
    if axes and sizes:
        raise ArgumentError(
            "export takes batch_sizes or dynamic_shapes, not both. A batch axis that has a name in "
            "dynamic_shapes takes every size."
        )
    types = [signature.type for signature in call.signatures]
    if sizes and len({shape[0] for shape, _ in types if shape}) != 1:
        raise ShapeError(
            "batch_sizes varies axis 0 of every argument, so the examples must agree on it, but "
            f"they are ({', '.join(map(str, types))}). Let {function.name} close over the arrays "
            "that have no batch axis."
        )
    dropped: list[bool] = []
    with trace_context.replaced(dropped_rules, dropped):
        leaves = exploring.explore(function, call, axes) if axes else []
        calls = [] if axes else [_at_size(call, size) for size in sizes] or [call]
        traces = [(leaf.graph, leaf.results) for leaf in leaves]
        traces += [function.trace(each)[:2] for each in calls]
    graph, results = traces[0]
    if not graph.outputs or not all(results.matches(structure) for _, structure in traces):
        raise ArgumentError(f"{function.name} must return arrays, and the same ones at every size.")
    labels = axes or [(_BATCH,) if sizes and shape else () for shape, _ in types]
    inputs = tuple(map(_input, _unique(_input_names(fn, call)), types, labels))
    outputs = tuple(
        ValueInfo(name, *type)
        for name, type in zip(_unique(_output_names(results)), graph.output_types, strict=True)
    )
    graphs = [graph for graph, _ in traces]
    irregular = tuple(_irregular_sizes(function, call, sizes, graphs[-1])) if sizes else ()
    chip = _inner_chip(function.name, graph)
    graphs = [with_origins(graph, _without_placement) for graph in graphs]
    if dropped:
        graphs = [*map(not_differentiable, graphs)]
    source = TracedGraphs(graphs, axes, [leaf.domain for leaf in leaves])
    if axes:
        outputs = tuple(_named_outputs(outputs, leaves, axes))
    definition = Definition(source, inputs, outputs, sizes, overlay, chip, irregular)
    return Model(definition if axes else declaring.with_outputs_of(definition, graphs))


def _input(name: str, type: TensorType, labels: Sequence[str | None]) -> ValueInfo:
    """The labels name its leading axes."""
    pairs = itertools.zip_longest(labels, type.shape)
    return ValueInfo(name, tuple(label or extent for label, extent in pairs), type.dtype)


def _named_outputs(
    outputs: Sequence[ValueInfo], leaves: Sequence[exploring.Leaf], axes: Axes
) -> Iterator[ValueInfo]:
    """A dimension is the first leaf's, if that also gives the others' where no input is empty."""

    def dimension(extents: Sequence[int]) -> Dimension:
        for leaf, extent in zip(leaves, extents, strict=True):
            pairs = zip(symbols_of(axes), leaf.domain.example, strict=True)
            ones: dict[Atom, Polynomial] = {symbol: ONE for symbol, size in pairs if size == 1}
            if 0 not in leaf.domain.example and not same(substitute(extents[0], ones), extent):
                return None
        return str(extents[0]) if is_symbolic(extents[0]) else extents[0]

    for number, output in enumerate(outputs):
        found = [leaf.graph.outputs[number].type for leaf in leaves]
        if len({(len(each.shape), each.dtype) for each in found}) > 1:
            raise ShapeError(
                f"The output {output.name!r} changes its rank or dtype with the sizes: "
                f"{', '.join(dict.fromkeys(map(str, found)))}. Does squeeze() drop a size of 1?"
            )
        extents = zip(*(each.shape for each in found), strict=True)
        yield output._replace(shape=tuple(map(dimension, extents)))


def _inner_chip(name: str, graph: Graph) -> Chip | None:
    """Returns the chip of the saved models that the function calls. A model has one chip."""
    stacks: set[tuple[Any, ...]] = {node.origin.precision_blocks for node in graph.walk()}
    blocks = {block for stack in stacks for block in stack}
    pinned = [block.device for block in blocks if block.device_chip in (chips.HOST, chips.GPU)]
    if pinned:
        raise UnsupportedError(
            f"{name} calls a function that is pinned to the device {min(pinned)!r}, and a model "
            "cannot keep that. Leave out device= there, and pass it to npujit.load."
        )
    saved = {block.saved_chip for block in blocks if block.saved_chip}
    if len(saved) > 1:
        raise UnsupportedError(
            f"{name} calls models for {' and '.join(sorted(chip.name for chip in saved))}, and a "
            "model has one chip. Convert them with `npujit compile --soc_version`."
        )
    return next(iter(saved), None)


def _without_placement(origin: Origin) -> Origin:
    blocks: tuple[Any, ...] = origin.precision_blocks
    return origin._replace(precision_blocks=tuple(Overlay(block.fields) for block in blocks))


def _irregular_sizes(
    function: Function, call: Call, sizes: tuple[int, ...], largest: Graph
) -> Iterator[int]:
    """Yields the undeclared sizes at which a row is treated otherwise than at the largest.

    The model will have no function to ask, so the small sizes and two large ones are tried now.
    So are the sizes at which a Python branch may turn: the integers that the code compares with.
    """
    axes = [0 if signature.type.shape else None for signature in call.signatures]
    expected = row_tracking.track(largest, axes, sizes[-1])
    tried = {*range(1, _SMALL_SIZES), sizes[-1] + 1, split.large_batch(sizes)}
    integers = walk.find({function.name: function.python}).compared_integers()
    thresholds = sorted(n for n in integers if _SMALL_SIZES - 1 <= n <= _LARGEST_THRESHOLD)
    for threshold in thresholds[:_MOST_THRESHOLDS]:
        tried |= {threshold, threshold + 1}
    for size in sorted(tried.difference(sizes)):
        try:
            graph = function.trace(_at_size(call, size)).graph
        except Exception:  # the function has no result at that size for padding to differ from
            continue
        found = row_tracking.track(graph, axes, size)
        # With one graph, the model has only that to tell it which axes to trim and to join.
        is_misread = len(sizes) == 1 and any(
            row_tracking.growing_axes(expected, found, number) != (() if axis is None else (axis,))
            for number, axis in enumerate(expected.axes)
        )
        if is_misread or row_tracking.obstacle(expected, found):
            yield size


def _at_size(call: Call, size: int) -> Call:
    signatures = tuple(
        Signature(TensorType(shape and (size, *shape[1:]), dtype), is_weak)
        for (shape, dtype), is_weak in call.signatures
    )
    return call._replace(signatures=signatures)


def _input_names(function: Callable[..., Any], call: Call) -> Iterator[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
        known = dict(enumerate(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD))
    except (TypeError, ValueError):  # a built-in
        known = {}
    for number, argument in enumerate(call.structure.children[0].children):
        yield from _leaf_names(known.get(number, f"input_{number}"), argument)


def _output_names(results: tree.TreeDef) -> Iterable[str]:
    """A dict's keys and a namedtuple's fields are names by themselves."""
    if keys := _keys(results):
        return [name for names in map(_leaf_names, keys, results.children) for name in names]
    return _leaf_names("output", results)


def _leaf_names(stem: str, structure: tree.TreeDef) -> Iterator[str]:
    if structure.container is None:
        yield stem
    keys = _keys(structure)
    for number, child in enumerate(structure.children):
        yield from _leaf_names(f"{stem}_{keys[number] if keys else number}", child)


def _keys(structure: tree.TreeDef) -> list[str]:
    """Returns the children's names in order, or none if they only have positions."""
    if structure.container is dict:
        return tree.leaves({key: str(key) for key in structure.data})
    return [*getattr(structure.container, "_fields", ())]


def _unique(names: Iterable[str]) -> Iterator[str]:
    counts: collections.Counter[str] = collections.Counter()
    for name in names:
        while counts[name]:
            counts[name] += 1
            name = f"{name}_{counts[name]}"
        counts[name] = 1
        yield name
