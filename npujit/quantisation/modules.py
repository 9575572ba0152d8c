"""Prepares PyTorch's modules for quantising, which rewrites ONNX graphs and traced graphs.

A module comes in with its data, and a model goes out. That model's program is then traced for all
the sizes that it takes. Under `toolchain="atc"` the model is the module's ONNX export.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from npujit.analysis.modules import ModuleCall
from npujit.data.options import DataOptions
from npujit.inference import inputs, pytorch
from npujit.inference.definition import Definition
from npujit.inference.exporting import export
from npujit.inference.model import Model
from npujit.quantisation import functions
from npujit.runtime.base.dtypes import NDArray, Shape, TensorType
from npujit.runtime.base.errors import ModelError, ShapeError


def for_arguments(
    module: Any, args: Sequence[Any], kwargs: dict[str, Any], dynamic_shapes: Any
) -> tuple[Model, Sequence[NDArray]]:
    """Returns the model, and the arguments as its inputs."""
    if not hasattr(module, "forward"):  # It is an ExportedProgram.
        from npujit.importers.torch.tensors import arrays_among

        arrays = arrays_among((args, kwargs))
        return pytorch.from_torch(module, dynamic_shapes=dynamic_shapes), arrays
    arrays = pytorch.flattened(module, args, kwargs, None).arrays
    return _captured(module, args, kwargs, dynamic_shapes, 1), arrays


def for_data_set(module: Any, data: Any, options: DataOptions, dynamic_shapes: Any) -> Model:
    if not hasattr(module, "forward"):
        return pytorch.from_torch(module, dynamic_shapes=dynamic_shapes)

    def stand_in(*arguments: Any) -> Any:
        return arguments

    stand_in.__signature__ = inspect.signature(module.forward)  # type: ignore[attr-defined]
    fed = functions.fed_to(stand_in, data, options)
    names, arrays = [input.name for input in fed.model.inputs], fed.first_batch()
    if set(names) <= inspect.signature(module.forward).parameters.keys():
        return _captured(module, (), dict(zip(names, arrays, strict=True)), dynamic_shapes, 2)
    return _captured(module, arrays, {}, dynamic_shapes, 2)


def _captured(
    module: Any, args: Sequence[Any], kwargs: dict[str, Any], dynamic_shapes: Any, most_axes: int
) -> Model:
    """Unless the user has named axes, as many leading ones vary as the module allows."""
    if dynamic_shapes is None:
        for count in range(most_axes, 0, -1):
            guess = ", ".join([*functions.AXIS_NAMES[:count], "..."])
            with contextlib.suppress(ModelError, ShapeError):
                return ModuleCall(module, args, kwargs, guess).model()
    return ModuleCall(module, args, kwargs, dynamic_shapes).model()


def as_traced(definition: Definition, shapes: Sequence[Shape]) -> Definition:
    """Returns the graphs of a model from PyTorch. It must take inputs of these `shapes`."""
    symbols: dict[str, str] = {}  # A dimension's name need not be an identifier.
    examples, entries = [], []
    for input, shape in zip(definition.inputs, shapes, strict=True):
        examples.append(np.zeros(shape, input.dtype))
        words = [
            symbols.setdefault(name, name if name.isidentifier() else f"size_{len(symbols)}")
            if name
            else "_"
            for name in inputs.axis_names(input, TensorType(shape, input.dtype))
        ]
        entries.append(", ".join(words) or None)

    def module(*arrays: Any) -> Any:
        return definition.source(*arrays)

    return export(module, *examples, dynamic_shapes=entries).definition
