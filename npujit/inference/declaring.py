"""Fixes a model's input shapes and batch sizes, and works out its outputs' shapes from them.

A definition and the user's shapes come in, and a new definition goes out.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from npujit.inference.definition import Definition, Dimension, describe, shape_text, size_range
from npujit.inference.inputs import allows, traced
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base import chips
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConcretizationError,
    ShapeError,
)
from npujit.saved.conversion import Conversion

LARGEST_EXTENT = 2**40
# By input name. A dimension is a size, -1 or None for any size, or a range such as "1~10".
InputShapes: TypeAlias = Mapping[str, Sequence[Dimension]]


def declare(
    definition: Definition, input_shapes: InputShapes, batch_sizes: tuple[int, ...]
) -> Definition:
    if not isinstance(input_shapes, Mapping):
        raise ArgumentTypeError(
            f'input_shapes takes a dict such as {{"x": (-1, 3)}}, not {input_shapes!r:.60}.'
        )
    if not input_shapes and batch_sizes in ((), definition.batch_sizes):
        return definition
    if definition.is_fixed_export or (batch_sizes and definition.source.kind == "traced"):
        raise ArgumentError(
            "This model was exported from a function, for the shapes that it has. "
            "Export it again to change its input shapes or batch sizes."
        )
    declared = with_shapes(definition, input_shapes)
    if batch_sizes and declared.gear_shapes:
        raise ArgumentError("This model has gears of another kind, so it takes no batch sizes.")
    sizes = batch_sizes or definition.batch_sizes
    return with_traced_outputs(dataclasses.replace(declared, batch_sizes=sizes))


def with_shapes(definition: Definition, input_shapes: InputShapes) -> Definition:
    """Returns the model with these inputs. It traces nothing, so outputs may stay open."""
    if unknown := [*input_shapes.keys() - {input.name for input in definition.inputs}]:
        raise ArgumentError(
            f"The model has no input named {unknown[0]!r}. "
            f"It takes ({describe(definition.inputs)})."
        )
    inputs = tuple(
        reshaped(input, input_shapes[input.name]) if input.name in input_shapes else input
        for input in definition.inputs
    )
    return dataclasses.replace(
        definition,
        inputs=inputs,
        outputs=_substituted(definition, inputs),
        conversion=_narrowed(definition, inputs),
    )


def _narrowed(definition: Definition, inputs: Sequence[ValueInfo]) -> Conversion | None:
    """Keeps the gears that suit these inputs. Gears and AIPP hold only for their own sizes."""
    conversion = definition.conversion
    if conversion is None:
        return None
    refusal = ShapeError(
        f"This model was converted for ({describe(definition.inputs)}), and has no gear or AIPP "
        f"setting for ({describe(inputs)}). Convert it again."
    )
    if conversion.gears is None:
        images = {aipp.input for aipp in conversion.aipp}
        for old, new in zip(definition.inputs, inputs, strict=True):
            if old.name in images and (old.shape or ())[1:] != (new.shape or ())[1:]:
                raise refusal
        return conversion
    declared = [input.shape or () for input in inputs]
    gears = zip(conversion.gears.values, definition.gear_shapes, strict=True)
    kept = tuple(gear for gear, shapes in gears if all(map(allows, declared, shapes)))
    if not kept:
        raise refusal
    return conversion._replace(gears=conversion.gears._replace(values=kept))


def with_traced_outputs(declared: Definition) -> Definition:
    """Finds the outputs' shapes, if the inputs have only a few."""
    if declared.batch_sizes and not any(map(declared.is_batched, declared.inputs)):
        raise ArgumentError(
            f"Batch sizes need an input whose axis 0 varies, and the model takes "
            f"({describe(declared.inputs)}). Give that axis as -1 in the input's shape."
        )
    signatures = declared.fixed_signatures()
    for types in signatures:
        if sum(type.nbytes for type in types) > chips.HOST.memory_bytes:
            raise ShapeError(
                f"Inputs of ({', '.join(map(str, types))}) do not fit this machine's memory."
            )
    if not signatures:
        return declared

    def outputs() -> tuple[ValueInfo, ...]:
        try:
            graphs = [traced(declared, types) for types in signatures]
        except ConcretizationError:  # Their shapes depend on the data.
            return declared.outputs
        return with_outputs_of(declared, graphs).outputs

    return dataclasses.replace(declared, outputs=declared.remembered("outputs", outputs))


def feeding(definition: Definition, names: frozenset[str]) -> Definition:
    """Returns the model in which these inputs, which have defaults, must be given."""
    from npujit.importers.onnx.graph import OnnxGraph  # A warm start has no graph.

    source = OnnxGraph.feeding(*definition.source.split(), names)
    declared = {input.name: input for input in definition.inputs}
    inputs = tuple(declared.get(input.name, input) for input in source.inputs)
    return dataclasses.replace(definition, source=source, inputs=inputs)


def reshaped(input: ValueInfo, shape: Sequence[Dimension]) -> ValueInfo:
    if not isinstance(shape, tuple | list):
        raise ArgumentTypeError(f"The shape of {input.name!r} must be a tuple, not {shape!r:.40}.")
    if input.shape is not None and len(shape) != len(input.shape):
        raise ShapeError(
            f"The input {input.name!r} has {len(input.shape)} axes, {shape_text(input.shape)}, "
            f"and was given the shape {shape_text(shape)}."
        )

    def dimension(new: Dimension, old: Dimension) -> Dimension:
        if new in (-1, None):
            return old if isinstance(old, str) else None
        if isinstance(new, int | np.integer) and 0 <= new <= LARGEST_EXTENT:
            return int(new)
        if isinstance(new, str) and size_range(new):
            return new
        raise ShapeError(
            f"{new!r} is not a dimension of the input {input.name!r}. Give a size up to "
            f"{LARGEST_EXTENT:,}, -1 for any size, or an ascending range such as '1~10'."
        )

    return input._replace(shape=tuple(map(dimension, shape, input.shape or [None] * len(shape))))


def _substituted(definition: Definition, inputs: Sequence[ValueInfo]) -> tuple[ValueInfo, ...]:
    """Returns the declared outputs, as far as they still hold for these inputs."""
    changes = {
        old: new
        for before, after in zip(definition.inputs, inputs, strict=True)
        for old, new in zip(before.shape or (), after.shape or (), strict=False)
        if old is not None and old != new
    }
    is_stale = any(isinstance(old, int) for old in changes)

    def substitute(dimension: Dimension) -> Dimension:
        if isinstance(dimension, str):
            return changes.get(dimension, dimension)
        return None if is_stale else dimension

    return tuple(
        output._replace(shape=tuple(map(substitute, output.shape))) if output.shape else output
        for output in definition.outputs
    )


def with_outputs_of(definition: Definition, graphs: Sequence[Graph]) -> Definition:
    """Takes the outputs' types from the graph of each gear, or from the only one."""
    from npujit.inference.batching import row_tracking  # A warm start has no graph.

    sizes, types = definition.batch_sizes, [graph.output_types for graph in graphs]
    row_axes: Sequence[int | None] = [None] * len(definition.outputs)
    batch = None
    if sizes:
        is_batched = [*map(definition.is_batched, definition.inputs)]
        flow = row_tracking.track(graphs[-1], [0 if x else None for x in is_batched], sizes[-1])
        row_axes, first = flow.axes, definition.inputs[is_batched.index(True)]
        batch = first.shape[0] if first.shape else None

    def dimension(extents: tuple[int, ...], holds_rows: bool) -> Dimension:
        if len(set(extents)) == 1 and not holds_rows:
            return extents[0]
        return batch if extents == sizes else None

    outputs = []
    for output, row_axis, found in zip(
        definition.outputs, row_axes, zip(*types, strict=True), strict=True
    ):
        if len({(len(each.shape), each.dtype) for each in found}) > 1:
            raise ShapeError(
                f"The output {output.name!r} changes its rank or dtype with the batch size: "
                f"{', '.join(map(str, found))}. Does squeeze() drop a batch of 1?"
            )
        axes = enumerate(zip(*(each.shape for each in found), strict=True))
        shape = tuple(dimension(extents, axis == row_axis) for axis, extents in axes)
        outputs.append(ValueInfo(output.name, shape, found[0].dtype))
    return dataclasses.replace(definition, outputs=tuple(outputs))
