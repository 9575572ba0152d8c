"""Matches a call's arguments to a model's inputs.

Arrays go out, or an error that names the misfit.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from npujit.dispatch.dynamic_shapes import Names, find_contradiction
from npujit.dispatch.function import trace_alone
from npujit.importers.onnx.draws import DRAW
from npujit.inference.definition import Definition, Dimension, SizeRange, describe, shape_text
from npujit.lowering.ir.graph import Graph
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.dtypes import DType, NDArray, Shape, TensorType
from npujit.runtime.base.errors import ArgumentTypeError, DTypeError, NpujitError, ShapeError
from npujit.runtime.base.sizes import guards
from npujit.tracing.array import is_tracer
from npujit.tracing.tensor import Operand, Tensor

_PYTHON_VALUES = (bool, int, float, list)
_KINDS_TAKEN = {
    "b": "b",
    "i": "biu",
    "u": "biu",
    "f": "biuf",
    "c": "biufc",
}  # of Python's numbers, by dtype


class Static(NamedTuple):
    """This gives a trace without data the value of a static input. It can be part of a key."""

    content: bytes
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, value: Operand) -> Static:
        array = np.asarray(value)
        return cls(array.tobytes(), array.shape, array.dtype)

    def array(self) -> NDArray:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape)

    def __repr__(self) -> str:
        return str(self.array().tolist())


def checked(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Operand]:
    """Returns one array for each input, of its dtype and of a shape that it allows."""
    arrays = as_arrays(definition, args, kwargs)
    for input, array in zip(definition.inputs, arrays, strict=True):
        if not fits(input, array):
            raise ShapeError(
                f"The input {input.name!r} must have shape {shape_text(input.shape)}, "
                f"not {shape_text(array.shape)}."
            )
    if definition.gear_shapes:
        _check_gear(definition, tuple(array.shape for array in arrays))
    return arrays


def _check_gear(definition: Definition, shapes: tuple[Shape, ...]) -> None:
    def text(shapes: tuple[Shape, ...]) -> str:
        return ", ".join(map(shape_text, shapes))

    if shapes not in definition.gear_shapes:
        raise ShapeError(
            f"Inputs of {text(shapes)} are none of the model's gears, so the chip would refuse "
            f"them. It takes {'; or '.join(map(text, definition.gear_shapes))}."
        )


def as_arrays(
    definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Operand]:
    """Returns one array for each input, of its dtype."""
    inputs = definition.inputs
    if kwargs or len(args) != len(inputs):
        args = in_order(inputs, args, kwargs)
    if definition.source.kind == "aten" and any(hasattr(x, "storage_offset") for x in args):
        definition.source.layouts.check(args)  # type: ignore[attr-defined]
    arrays = [*map(_as_array, inputs, args)]
    for input, array in zip(inputs, arrays, strict=True):
        if array.dtype != input.dtype:
            raise DTypeError(
                f"The input {input.name!r} must be {input.dtype}, not {array.dtype}. "
                f"Convert it with .astype({input.dtype.name!r})."
            )
    return arrays


def in_order(
    inputs: Sequence[ValueInfo], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    names = [input.name for input in inputs]
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names):
        problem = f"The model got {len(args)} inputs by position"
    elif unknown := [name for name in kwargs if name not in names]:
        problem = f"The model has no input named {_listed(unknown)}"
    elif repeated := [name for name in kwargs if name in given]:
        problem = f"The model got {_listed(repeated)} both by position and by name"
    elif missing := [name for name in names[len(args) :] if name not in kwargs]:
        problem = f"The model is missing {_listed(missing)}"
    else:
        return [*args, *(kwargs[name] for name in names[len(args) :])]
    advice = " Pass a dict as model(**inputs)." if args and isinstance(args[0], Mapping) else ""
    raise ArgumentTypeError(f"{problem}. It takes ({describe(inputs)}).{advice}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _as_array(input: ValueInfo, value: Any) -> Operand:
    if is_tracer(value) and value.is_weak and _takes_python(input, value.dtype):
        return value.astype(input.dtype)
    if isinstance(value, Tensor) or (type(value) is np.ndarray and value.dtype.isnative):
        return value
    if type(value) in _PYTHON_VALUES:
        return _from_python(input, value)
    if hasattr(value, "const_data_ptr"):  # NumPy refuses a tensor of bfloat16, or with a gradient.
        from npujit.importers.torch.tensors import as_array

        return as_array(value)
    if isinstance(value, np.ma.MaskedArray) or not hasattr(value, "__array__"):
        advice = " Pass a dict as model(**inputs)." if isinstance(value, Mapping) else ""
        raise ArgumentTypeError(
            f"The input {input.name!r} must be a plain array, not {type(value).__name__}.{advice}"
        )
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _takes_python(input: ValueInfo, dtype: DType) -> bool:
    return dtype.kind in _KINDS_TAKEN[dtypes.info(input.dtype).kind]


def _from_python(input: ValueInfo, value: Any) -> Operand:
    """Python's numbers have no width, so they take the input's, if it can hold them."""
    try:
        array = np.asarray(value)
        is_held = not array.size or _takes_python(input, array.dtype)
        return np.asarray(value, input.dtype) if is_held else array
    except (OverflowError, ValueError) as error:
        raise DTypeError(
            f"The input {input.name!r} cannot be made an array of {input.dtype}: {error}"
        ) from None


def fits(input: ValueInfo, array: Operand) -> bool:
    return input.shape is None or allows(input.shape, array.shape)


def allows(declared: Sequence[Dimension], shape: Shape) -> bool:
    if len(declared) != len(shape):
        return False
    for wanted, extent in zip(declared, shape, strict=True):
        if isinstance(wanted, int) and wanted != extent:
            return False
        if isinstance(wanted, SizeRange) and not wanted.smallest <= extent <= wanted.largest:
            return False
    return True


def traced(definition: Definition, arguments: Sequence[TensorType | Static]) -> Graph:
    """Returns the graph of the model for these inputs. A random model's takes a draw last."""

    def source(*tracers: Operand) -> tuple[Tensor, ...]:
        arrays = [*tracers]
        for number, argument in enumerate(arguments):
            if isinstance(argument, Static):
                arrays[number] = argument.array()
        return applied(definition, *arrays)

    types = [TensorType(argument.shape, argument.dtype) for argument in arguments]
    return trace_alone(source, [*types, DRAW] if definition.source.is_random else types)


def applied(definition: Definition, *arrays: Operand) -> tuple[Tensor, ...]:
    """Calls the model's source on these inputs. A draw may follow them."""
    count = len(definition.inputs)
    arrays, draw = arrays[:count], arrays[count] if len(arrays) > count else None
    try:
        if definition.conversion:
            from npujit.inference import converted  # It imports the tracer.

            return converted.applied(definition, arrays, draw)
        return definition.source(*arrays, draw=draw)
    except NpujitError as error:
        if cause := _disagreement(definition.inputs, arrays):
            raise ShapeError(f"{cause} {error}") from error
        raise


def axis_names(input: ValueInfo, given: TensorType) -> Names:
    """An axis that the model leaves open, but does not name, is named after its input."""
    declared = [None] * len(given.shape) if input.shape is None else input.shape

    def name(axis: int, dimension: Dimension) -> str | None:
        if isinstance(dimension, int):
            return None
        is_named = dimension and not isinstance(dimension, SizeRange)
        return dimension if is_named else f"{input.name}.shape[{axis}]"

    return [name(axis, dimension) for axis, dimension in enumerate(declared)]


def _disagreement(inputs: Sequence[ValueInfo], arrays: Sequence[Operand]) -> str | None:
    """Exporters reuse names carelessly, so this explains a failure and refuses no call."""
    present = guards.active.get()
    shapes = [sizes.evaluate(x.shape, present.values) if present else x.shape for x in arrays]
    names = [
        axis_names(each, TensorType(x.shape, x.dtype))
        for each, x in zip(inputs, arrays, strict=True)
    ]
    return find_contradiction([input.name for input in inputs], names, shapes)
