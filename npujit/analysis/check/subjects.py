"""Traces what `check` is asked about, and runs none of it.

A function, a model or a file comes in with its arguments, and a `Subject` goes out. Sizes that
nobody gave are assumed, and the subject says which.
"""

from __future__ import annotations

import dataclasses
import math
import mmap
import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit import settings, tree
from npujit.data import model_folder
from npujit.dispatch import segmented
from npujit.dispatch.jit import jit
from npujit.dispatch.lowered import Staged, TracedCall
from npujit.inference import declaring, foreign, inputs, loading
from npujit.inference.definition import (
    Definition,
    Dimension,
    SizeRange,
    merged,
    shape_text,
    size_range,
)
from npujit.inference.model import Model
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.options import Options
from npujit.lowering.precision.policy import Overlay
from npujit.runtime import devices
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConcretizationError,
    NpujitError,
    ShapeError,
    UnsupportedError,
)
from npujit.tracing.trace_context import precision_blocks, replaced

if TYPE_CHECKING:
    import onnx

# An open axis of an image has the first size, and any other but the batch's has the second.
_ASSUMED_SIDE, _ASSUMED_LENGTH, _ASSUMED_CHANNELS = 224, 128, 3
_LENGTH = re.compile("seq|past|len", re.IGNORECASE)
_SMALL_FILE_BYTES = 2**25  # Its graph is quick to read, wherever its weights are.
_MOST_READ_BYTES = 2**31  # Reading more weights than this would take too long.
_MOST_MAPPED_BYTES = 2**45

_SIZES_FROM_DATA = "Its sizes depend on the values of its inputs"
_GUESSED_SIZES = "Sizes that depend on data are guessed. A mask is taken to keep every element."


class Subject(NamedTuple):
    name: str
    graph: Graph
    options: Options
    inputs: Mapping[str, Shape]
    onnx: onnx.ModelProto | None = None
    assumptions: tuple[str, ...] = ()
    is_outline: bool = False  # See `outline.py`.


def subject_of(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], overlay: Overlay
) -> Subject:
    if isinstance(function, str | os.PathLike) or hasattr(function, "opset_import"):
        return of_file(function, overlay, args=args, kwargs=kwargs)
    if isinstance(function, Model):
        return _of_model(function, args, kwargs, overlay)
    if not callable(function):
        raise ArgumentTypeError(
            f"check takes a function, a model or a model's file, not {type(function).__name__}."
        )
    is_staged = isinstance(function, Staged) and hasattr(function, "trace")
    args, kwargs = tree.map(_as_array, (tuple(args), dict(kwargs)))
    call, assumed = _at_guesses(function if is_staged else jit(function), *args, **kwargs)
    subject = of_traced(call._replace(options=_on_ascend(call.options, overlay)))
    return subject._replace(assumptions=assumed)


def _at_guesses(staged: Any, /, *args: Any, **kwargs: Any) -> tuple[TracedCall, tuple[str, ...]]:
    """The zeros that stand for an argument would pass no mask, and so hide all that follows it."""
    with replaced(segmented.keeps_guesses, True):
        call: TracedCall = staged.trace(*args, **kwargs)
    return call, (_GUESSED_SIZES,) if call.size_checks else ()


def of_traced(
    call: TracedCall, model: Model | None = None, shapes: Mapping[str, Shape] | None = None
) -> Subject:
    """Serves a caller that has traced already. A `model` comes with the `shapes` of its inputs."""
    numbered = {f"input {number}": node.shape for number, node in enumerate(call.graph.inputs)}
    proto = _proto_of(model.definition) if model else None
    if model and proto and shapes and call.size_checks:
        types = {x.name: TensorType(shapes[x.name], x.dtype) for x in model.inputs}
        return _outlined(call.name, proto, types, call.options, (), _SIZES_FROM_DATA)
    return Subject(call.name, call.on_mesh or call.graph, call.options, shapes or numbered, proto)


def of_file(
    source: loading.ModelSource,
    overlay: Overlay,
    *,
    default: Overlay | None = None,
    input_shapes: declaring.InputShapes | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Subject:
    """`default` has the settings that hold unless the file or `overlay` has others."""
    default, kwargs = default or Overlay(), kwargs or {}
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        folder = pathlib.Path(source)
        needs_torch = model_folder.has_only_safetensors(folder)
        source = folder if needs_torch else model_folder.model_file(folder)
    name = pathlib.Path(source).name if isinstance(source, str | os.PathLike) else "model"
    try:
        _refuse_large_weights(source)
        definition = loading.read(source, overlay)
    except UnsupportedError as error:
        proto = _proto_of_file(source)
        if proto is None:
            raise
        from npujit.analysis.check.outline import declared_inputs

        declared = _with_shapes(declared_inputs(proto), input_shapes)
        types, assumed = _input_types(declared, args, kwargs, ())
        options = _options([default, overlay])
        return _outlined(name, proto, types, options, assumed, _first_lines(error))

    definition = definition.overlaid(merged(default, definition.policy))
    if definition.source.kind == "traced":
        definition = declaring.declare(definition, input_shapes or {}, ())
    elif definition.conversion:  # Its gears and its AIPP hold only for their own sizes.
        definition = declaring.with_shapes(definition, input_shapes or {})
    else:  # Declaring would trace the model, and refuse inputs that this machine cannot hold.
        resized = tuple(_with_shapes(definition.inputs, input_shapes))
        definition = dataclasses.replace(definition, inputs=resized)
    return _of_model(Model(definition), args, kwargs, overlay)._replace(name=name)


def _of_model(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], overlay: Overlay
) -> Subject:
    if (fed := model.feeding(kwargs)) is not model:
        return _of_model(fed, (), model.by_name(args, dict(kwargs)), overlay)
    definition = model.definition.overlaid(overlay)
    options = _options([definition.overlay])
    types, assumed = _input_types(definition.inputs, args, kwargs, definition.batch_sizes)
    if definition.gears and not (args or kwargs) and (gears := definition.fixed_signatures()):
        largest = max(gears, key=lambda types: sum(type.nbytes for type in types))
        types = dict(zip(types, largest, strict=True))
        assumed = ("The inputs have the largest of their declared sizes.",)
    inputs.checked(definition, [*map(_as_array, types.values())], {})
    proto = _proto_of(definition)
    try:
        if proto:  # This runs nothing, even where a size depends on data.
            graph = inputs.traced(definition, [*types.values()])
        else:
            call, guessed = _at_guesses(Model(definition), *map(_as_array, types.values()))
            graph, assumed = call.graph, assumed + guessed
    except ConcretizationError:
        if proto is None:
            raise
        return _outlined("model", proto, types, options, assumed, _SIZES_FROM_DATA)
    except NpujitError as error:
        if proto is None or not (assumed or isinstance(error, UnsupportedError)):
            raise
        return _outlined("model", proto, types, options, assumed, _first_lines(error))
    shapes = {name: type.shape for name, type in types.items()}
    return Subject("model", graph, options, shapes, proto, assumed)


def _proto_of(definition: Definition) -> onnx.ModelProto | None:
    """Returns an ONNX model without its weights, or None for any other model."""
    if definition.source.kind != "onnx":
        return None
    from npujit.importers.onnx import files

    graph, _ = definition.source.split()
    return files.parse(graph, "The model's graph")


def _outlined(
    name: str,
    proto: onnx.ModelProto,
    types: Mapping[str, TensorType],
    options: Options,
    assumed: tuple[str, ...],
    reason: str,
) -> Subject:
    from npujit.analysis.check.outline import UNKNOWN_SIZE, outline

    sentence = (
        "The shapes are those that ONNX infers, so memory and time are rougher than usual. A size "
        f"that it cannot tell is {UNKNOWN_SIZE} or that of the op's operand, and loops run once. "
        f"The cause: {reason}."
    )
    shapes = {name: type.shape for name, type in types.items()}
    graph = outline(proto, types)
    return Subject(name, graph, options, shapes, proto, (*assumed, sentence), is_outline=True)


def _first_lines(error: NpujitError) -> str:
    """Returns an error's cause, without the way out that follows it on the last line."""
    lines = [line.strip() for line in " ".join(error.args).splitlines()]
    return " ".join(lines[:-1] or lines).rstrip(".")


def _proto_of_file(source: loading.ModelSource) -> onnx.ModelProto | None:
    """Reads no external data. It returns None for a saved model."""
    from npujit.importers.onnx import files

    if not isinstance(source, str | os.PathLike):
        return source
    with open(source, "rb") as file:
        is_saved = file.read(foreign.HEAD_BYTES).startswith(foreign.ZIP_STARTS)
    return None if is_saved else files.read(pathlib.Path(source))


def _refuse_large_weights(source: loading.ModelSource) -> None:
    from npujit.importers.onnx import files

    if isinstance(source, str | os.PathLike) and not (
        os.path.isfile(source) and os.path.getsize(source) < _SMALL_FILE_BYTES
    ):
        return
    try:
        proto = _proto_of_file(source)
    except (NpujitError, OSError):
        return  # `loading.read` says more about a file that is no model.
    tensors = proto.graph.initializer if proto else ()
    if sum(files.unpacked_bytes(x.dims, x.data_type) for x in tensors) > _MOST_READ_BYTES:
        raise UnsupportedError("Its weights would take too long to read.")


def _with_shapes(
    declared: Sequence[ValueInfo], shapes: declaring.InputShapes | None
) -> list[ValueInfo]:
    shapes = shapes or {}
    names = [input.name for input in declared]
    if unknown := [name for name in shapes if name not in names]:
        raise ArgumentError(
            f"The model has no input named {unknown[0]!r}. It takes ({', '.join(names)})."
        )
    given = {x.name: declaring.reshaped(x, shapes[x.name]) for x in declared if x.name in shapes}
    known = {
        name: extent
        for x in declared
        if x.name in given
        for name, extent in zip(x.shape or (), given[x.name].shape or (), strict=False)
        if isinstance(name, str)
    }
    return [given.get(x.name) or _with_known_sizes(x, known) for x in declared]


def _with_known_sizes(input: ValueInfo, known: Mapping[str, Dimension]) -> ValueInfo:
    """A size that was given for one input holds for its name in the others, also in a sum."""

    def dimension(extent: Dimension) -> Dimension:
        if not isinstance(extent, str):
            return extent
        terms = [term.strip() for term in extent.split("+")]
        sizes = [known[term] if isinstance(known.get(term), int) else term for term in terms]
        return known.get(extent, " + ".join(map(str, sizes)))

    return input._replace(shape=input.shape and tuple(map(dimension, input.shape)))


def _input_types(
    declared: Sequence[ValueInfo],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    batch_sizes: Sequence[int],
) -> tuple[dict[str, TensorType], tuple[str, ...]]:
    """Returns the type of each input, and a sentence if any of their sizes is assumed."""
    if args or kwargs:
        given = inputs.in_order(declared, args, kwargs)
        return {x.name: _type_of(x, value) for x, value in zip(declared, given, strict=True)}, ()
    named: dict[str, int] = {}
    types = {
        x.name: TensorType(_assumed_shape(x, named, max(batch_sizes, default=1)), x.dtype)
        for x in declared
    }
    sizes = {
        f"{extent or f'axis {axis} of {x.name}'} = {size}": None
        for x in declared
        for axis, (extent, size) in enumerate(zip(x.shape or (), types[x.name].shape, strict=True))
        if extent != size
    }
    sizes |= {f"{x.name} is a scalar": None for x in declared if x.shape is None}
    sentence = (
        f"The open sizes are: {', '.join(sizes)}. Give arguments or --input_shape for others."
    )
    return types, (sentence,) if sizes else ()


def _type_of(input: ValueInfo, value: Any) -> TensorType:
    """Python's numbers and lists take the dtype of the input."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return TensorType(tuple(value.shape), dtypes.canonical(value.dtype))
    return TensorType(np.shape(value), input.dtype)


def _assumed_shape(input: ValueInfo, named: dict[str, int], batch_size: int) -> Shape:
    """A range has its largest size. `named` collects the size of each named dimension."""
    declared: Sequence[Dimension] = input.shape or ()
    has_length = any(isinstance(n, str) and _LENGTH.search(n) for n in declared)
    is_image = len(declared) >= 4 and not has_length
    shape = []
    for axis, extent in enumerate(declared):
        if isinstance(extent, str):
            extent = size_range(extent) or extent
        guess = _ASSUMED_LENGTH
        if axis == 0:
            guess = batch_size
        elif is_image:
            is_channels = axis == 1 and declared[-1] != _ASSUMED_CHANNELS
            guess = _ASSUMED_CHANNELS if is_channels else _ASSUMED_SIDE
        if isinstance(extent, SizeRange):
            shape.append(extent.largest)
        elif isinstance(extent, str):
            shape.append(named.setdefault(extent, _size_of_sum(extent, named) or guess))
        else:
            shape.append(guess if extent is None else extent)
    return tuple(shape)


def _size_of_sum(name: str, named: Mapping[str, int]) -> int | None:
    """A decoder's mask has a length such as "past + new", or "total"."""
    if "total" in name.lower():
        return 2 * _ASSUMED_LENGTH
    terms = [term.strip() for term in name.split("+")]
    if len(terms) == 1:
        return None
    return sum(
        int(term) if term.isdecimal() else named.get(term, _ASSUMED_LENGTH) for term in terms
    )


def _as_array(leaf: Any) -> Any:
    """Returns zeros for a type. They are mapped read-only, so that any size takes no memory."""
    if hasattr(leaf, "__array__") or not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return leaf
    dtype, count = dtypes.canonical(leaf.dtype), math.prod(leaf.shape)
    if not 0 <= count * dtype.itemsize <= _MOST_MAPPED_BYTES:
        raise ShapeError(f"No chip holds an input of shape {shape_text(leaf.shape)}. Split it.")
    size = max(count * dtype.itemsize, 1)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    zeros: NDArray = np.frombuffer(pages, dtype, count)
    return zeros.reshape(leaf.shape)


def _options(overlays: Sequence[Overlay]) -> Options:
    """Returns the settings in force with these on top. They are always an Ascend device's."""
    return settings.resolve(
        settings.current, (*precision_blocks.get(), *overlays), devices.resolve("ascend")
    )


def _on_ascend(options: Options, overlay: Overlay) -> Options:
    chip = options.chip if options.chip.kind == "ascend" else _options([]).chip
    policy = overlay.applied_to(options.ascend_policy or options.policy)
    return dataclasses.replace(options, policy=policy, chip=overlay.chip or chip)
