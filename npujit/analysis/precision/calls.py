"""Traces a call for the report, and works out what it should give.

A function or a model comes in with its arguments. A traced call and its expectation go out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit import tree
from npujit.analysis import keywords
from npujit.analysis.precision import batches, native, padding, widening
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import (
    CannotJudgeError,
    Expectation,
    Output,
    mask_of,
    other_shapes,
)
from npujit.analysis.precision.samples import OneBatch, Samples
from npujit.dispatch.jit import jit
from npujit.dispatch.lowered import Staged, TracedCall
from npujit.inference import inputs
from npujit.inference.model import Model
from npujit.lowering.ir.graph import Graph
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType, NDArray, Shape
from npujit.runtime.base.errors import ArgumentError, NpujitError, ShapeError
from npujit.tracing.bind import tensor
from npujit.tracing.tensor import Tensor
from npujit.transforms import eval_shape


class Call(NamedTuple):
    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def traced(self) -> tuple[TracedCall, list[Samples]]:
        """Returns the call, and where the samples lie in each of its outputs."""
        if isinstance(self.function, Model):
            return batches.traced(self.function, self.args, dict(self.kwargs))
        traced: TracedCall = staged(self.function).trace(*self.args, **self.kwargs)
        return traced, [OneBatch(traced.inputs)] * len(traced.graph.outputs)

    def named_inputs(self) -> dict[str, NDArray]:
        """Returns the arrays by the names of the inputs, or by their keys in a dict."""
        named: Mapping[str, Any]
        if isinstance(self.function, Model):
            model = self.function.feeding(self.kwargs)
            given = self.function.by_name(self.args, dict(self.kwargs))
            arrays = inputs.as_arrays(model.definition, (), given)
            named = {input.name: x for input, x in zip(model.inputs, arrays, strict=True)}
        else:
            names = [*keywords.input_names(self.function, by_position=True)]
            names += [f"argument {number}" for number in range(len(names), len(self.args))]
            named = dict(zip(names, self.args, strict=False)) | dict(self.kwargs)
        found: dict[str, NDArray] = {}
        for name, value in named.items():
            entries = value.items() if isinstance(value, Mapping) else [(name, value)]
            found |= {str(key): np.asarray(x) for key, x in entries if hasattr(x, "__array__")}
        return found

    def output_keys(self) -> dict[str, list[int]]:
        """Returns the positions of the outputs under each key, if a function returns a dict."""
        if isinstance(self.function, Model):
            return {}

        def call() -> Any:
            """The function may assign to its arguments, so it gets traced copies."""
            args, kwargs = tree.map(_traced_copy, (self.args, dict(self.kwargs)))
            return staged(self.function)(*args, **kwargs)

        results = eval_shape(call)
        structure = tree.structure(results)
        numbered = structure.unflatten(range(structure.num_leaves))
        fields = numbered._asdict() if hasattr(numbered, "_asdict") else numbered
        items = fields.items() if isinstance(fields, Mapping) else ()
        return {str(key): tree.leaves(positions) for key, positions in items}


def _traced_copy(leaf: Any) -> Any:
    return tensor(leaf) if isinstance(leaf, np.ndarray | Tensor) else leaf


class Case(NamedTuple):
    traced: TracedCall
    expectation: Expectation
    shapes: Mapping[str, Shape] = {}  # A model's inputs have these.


def staged(function: Any) -> Any:
    return (
        function if isinstance(function, Staged) and hasattr(function, "trace") else jit(function)
    )


def case_of(call: Call, criteria: Criteria, reference: Any = None) -> Case:
    """`reference` is another function or model, which takes the same arguments."""
    traced, layouts = call.traced()
    # The search may run long after the caller has reused its arrays.
    traced = traced._replace(inputs=[x.copy() for x in traced.inputs])
    given = call.named_inputs()
    needs_inputs = criteria.padding_from is not None or callable(criteria.metric)
    named = {name: x.copy() for name, x in given.items()} if needs_inputs else {}

    exact_call, exact, exact_layouts = call, traced, layouts
    if reference is not None:
        exact_call = call._replace(function=reference)
        if isinstance(call.function, Model):
            exact_call = Call(reference, in_order_of(reference, given), {})
        exact, exact_layouts = exact_call.traced()
    names = output_names(call.function, traced), output_names(exact_call.function, exact)
    outputs = judged_outputs(call, traced, criteria, named, *names, call.output_keys)
    check_shapes(outputs, (traced, layouts), (exact, exact_layouts))
    try:
        results, failure = exact_program(exact_call, exact)(exact.inputs), None
    except CannotJudgeError as cause:
        results, failure = blank_results(exact), str(cause)
    positions = [output.reference_position for output in outputs]
    arranged = [exact_layouts[position].arranged(results[position]) for position in positions]
    other = None if reference is None else lambda: exact.graph
    expectation = Expectation(criteria, outputs, layouts, arranged, named, None, other, failure)
    shapes = {name: x.shape for name, x in given.items()}
    return Case(traced, expectation, shapes)


def in_order_of(reference: Any, named: Mapping[str, NDArray]) -> list[NDArray]:
    """Two models are matched by the names of their inputs, or else by position."""
    if isinstance(reference, Model) and all(input.name in named for input in reference.inputs):
        return [named[input.name] for input in reference.inputs]
    return [*named.values()]


def check_shapes(outputs: Sequence[Output], *sides: tuple[TracedCall, Sequence[Samples]]) -> None:
    """Refuses a reference with other shapes. The sides are the model's and the reference's."""
    for output in outputs:
        shapes = []
        for (traced, layouts), n in zip(
            sides, (output.position, output.reference_position), strict=True
        ):
            stand_in = np.broadcast_to(False, traced.graph.outputs[n].shape)
            shapes.append(layouts[n].arranged(stand_in).shape)
        if shapes[0] != shapes[1]:
            raise other_shapes(output.name, *shapes)


def output_names(function: Any, traced: TracedCall) -> list[str]:
    if isinstance(function, Model):
        return [output.name for output in function.outputs]
    return [f"output {number}" for number in range(len(traced.graph.outputs) - traced.size_checks)]


def judged_outputs(
    call: Call,
    traced: TracedCall,
    criteria: Criteria,
    named_inputs: Mapping[str, NDArray],
    names: Sequence[str],
    reference_names: Sequence[str],
    output_keys: Callable[[], Mapping[str, Sequence[int]]],
) -> list[Output]:
    """The reference's outputs are matched by name if it has them all, and else by position."""
    positions = criteria.positions(names, functools.cache(output_keys))
    is_by_name = all(names[position] in reference_names for position in positions)
    if not is_by_name and (missing := [n for n in positions if n >= len(reference_names)]):
        raise ShapeError(
            f"The reference has no output to compare {names[missing[0]]!r} with: it gives "
            f"{len(reference_names)}. Judge only those that it has, with outputs= or --outputs."
        )
    axes: Sequence[padding.TokenAxes] = [None] * len(names)
    if (mask := mask_of(criteria, named_inputs)) is not None:
        axes = padding.token_axes(
            traced.graph,
            lambda arguments: Call(call.function, *arguments).traced()[0].graph,
            (tuple(call.args), dict(call.kwargs)),
            mask,
        )
    return [
        Output(names[n], n, reference_names.index(names[n]) if is_by_name else n, axes[n])
        for n in positions
    ]


def exact_program(call: Call, traced: TracedCall) -> native.Compiled:
    """Compiles the call as it is written, at full precision. It takes the inputs of `traced`."""
    graph = widening.widened(_in_float32(call, traced).graph)
    run = native.compiled(graph)
    has_narrow_sizes = traced.size_checks and any(map(widening.has_16_bits, traced.graph.nodes))

    def on_wide_inputs(arrays: Sequence[NDArray]) -> list[NDArray]:
        if has_narrow_sizes:
            _check_sizes_in_float32(traced, arrays)
        pairs = zip(arrays, graph.input_types, strict=True)
        return run([x.astype(type.dtype, copy=False) for x, type in pairs])

    return on_wide_inputs


def _check_sizes_in_float32(traced: TracedCall, arrays: Sequence[NDArray]) -> None:
    """The graph has the sizes that were read in 16 bits, and the reference must find the same."""
    graph = traced.graph
    checks = Graph.pruned(graph.nodes, graph.inputs, graph.outputs[-traced.size_checks :])
    try:
        native.compiled(widening.widened(checks))(arrays)
    except ArgumentError as error:
        raise CannotJudgeError(
            "the model is written in 16 bits, which changes a size that depends on data, so its "
            f"outputs do not match the reference's ({error.args[0].rstrip('.')}). Write the ops "
            "that decide that size in float32"
        ) from None


def blank_results(traced: TracedCall) -> list[NDArray]:
    """These stand for the results of a reference that gives none."""
    return [np.zeros(x.shape, widening.wide_dtype(x.dtype)) for x in traced.graph.outputs]


def _in_float32(call: Call, traced: TracedCall) -> TracedCall:
    """Traces a function of 16-bit arrays again, on their float32 values.

    Widening its graph is not enough: in `x / 100_000`, tracing has already made the number inf.
    """
    is_narrow = any(dtypes.is_narrow_float(x.dtype) for x in traced.inputs)
    if isinstance(call.function, Model) or not is_narrow:
        return traced

    def widened(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray | np.generic | Tensor)
        return (
            np.asarray(leaf, FLOAT32) if is_array and dtypes.is_narrow_float(leaf.dtype) else leaf
        )

    def wide_outputs(each: TracedCall) -> list[tuple[Shape, DType]]:
        return [(x.shape, widening.wide_dtype(x.dtype)) for x in each.graph.outputs]

    try:
        wide, _ = Call(call.function, *tree.map(widened, (call.args, call.kwargs))).traced()
    except (NpujitError, AssertionError, TypeError, ValueError):  # it insists on 16 bits
        return traced
    return wide if wide_outputs(wide) == wide_outputs(traced) else traced
