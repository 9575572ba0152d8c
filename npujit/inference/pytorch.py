"""PyTorch's ways in: `from_torch`, folders of safetensors, and the back end of `torch.compile`.

A module goes in, and a `Model` or a compiled callable comes out. Importing this imports no torch.
"""

from __future__ import annotations

import dataclasses
import pathlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from npujit import settings
from npujit.data import model_folder
from npujit.dispatch.dynamic_shapes import DynamicShapes, fitted
from npujit.dispatch.function import Function
from npujit.dispatch.jit import Jitted
from npujit.inference.definition import Definition, merged
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.dtypes import is_float
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from npujit.tracing.trace_context import precision_blocks

if TYPE_CHECKING:
    from npujit.importers.torch.calling import FlatModule

_MOST_NAMES = 5  # An error lists this many attributes.


def from_torch(
    module: Any,
    /,
    *example_args: Any,
    dynamic_shapes: Any = None,
    policy: Policy | str | None = None,
    **example_kwargs: Any,
) -> Model:
    """Makes a model of an `nn.Module` and the arguments of one call, or of an `ExportedProgram`.

    Its inputs are the tensors among the arguments, and its outputs those of the result, in order.
    `dynamic_shapes=("b, n", None)` names the axes that may vary. torch's own form works too.
    """
    overlay = merged(*precision_blocks.get(), Overlay.of(policy))
    definition = definition_of(module, example_args, example_kwargs, dynamic_shapes)
    return Model(definition.overlaid(overlay))


def from_folder(folder: pathlib.Path, overlay: Overlay) -> Definition:
    """Opens a Hugging Face folder that holds safetensors, for the toolchain of these settings."""
    try:
        from npujit.importers.torch import pretrained
    except ImportError as error:
        raise UnsupportedError(
            f"{folder} holds safetensors and no ONNX file, so it needs PyTorch and transformers "
            f"({error}). Install them with: pip install 'npujit[torch]'"
        ) from None
    names = "config.json", "preprocessor_config.json"
    contents = (model_folder.settings(folder / name) for name in names)
    module, inputs, dynamic_shapes = pretrained.opened(folder, *contents)
    flat = flattened(module, (), inputs, dynamic_shapes)
    definition = captured(flat, for_atc=goes_through_atc(overlay))
    return dataclasses.replace(definition, folder=folder.absolute())


def is_module(value: object) -> bool:
    """Says whether it is an `nn.Module` or an `ExportedProgram`. Only torch can have made one."""
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.nn.Module | torch.export.ExportedProgram))


def definition_of(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> Definition:
    if not is_module(module):
        raise ArgumentTypeError(
            f"from_torch takes an nn.Module or an ExportedProgram, not {type(module).__name__}. "
            "Wrap a function in a module, and open a .pt2 file that you trust with "
            "torch.export.load."
        )
    from npujit.importers.torch import exporting

    if hasattr(module, "forward"):
        return captured(flattened(module, args, kwargs, dynamic_shapes), for_atc=False)
    if dynamic_shapes is not None:
        raise ArgumentError(
            "An ExportedProgram has its shapes already. Pass dynamic_shapes to torch.export.export."
        )
    return Definition(*exporting.from_exported(module))


def flattened(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> FlatModule:
    from npujit.importers.torch.calling import FlatModule

    if not hasattr(module, "forward"):  # It is an ExportedProgram.
        args, kwargs = (args, kwargs) if args or kwargs else module.example_inputs or ((), {})
        module = module.module()
    return FlatModule(module, args, kwargs, dynamic_shapes, fitted)


def goes_through_atc(overlay: Overlay) -> bool:
    around = merged(*precision_blocks.get(), overlay)
    return around.applied_to(settings.current.policy).toolchain == "atc"


def captured(flat: FlatModule, *, for_atc: bool) -> Definition:
    """ATC gets an ONNX file, so for it the model is the module's export."""
    from npujit.importers.torch import exporting, to_onnx
    from npujit.inference import parsing

    if for_atc:
        if any(each.training for each in flat.modules()):
            exporting.from_module(flat)  # It refuses the module if the mode matters.
        export = to_onnx.OnnxExport(flat)
        definition = dataclasses.replace(parsing.from_onnx(export.file), export=export)
    else:
        definition = Definition(*exporting.from_module(flat))
    if (changed := flat.last_call.changed) and _remembers_calls(flat):
        raise UnsupportedError(
            f"A call changes {', '.join(changed[:_MOST_NAMES])}, so that the next gives another "
            "result, and a Model keeps no state. Pass the state in and return it, or use "
            'torch.compile(module, backend="npujit").'
        )
    return definition


def _remembers_calls(flat: FlatModule) -> bool:
    """Tells state from a cache or a log, which a call changes too, by running two calls."""
    from npujit.importers.torch import exporting, tensors

    twice = exporting.called_twice(flat)
    if twice.graph.is_random:
        return False
    arrays = [*map(tensors.as_array, flat.examples)]
    noise = np.random.default_rng(0).random  # An example of zeros may leave the state as it was.
    inputs = [(x + noise(x.shape)).astype(x.dtype) if is_float(x.dtype) else x for x in arrays]
    outputs = [np.asarray(y, np.complex128) for y in Model(Definition(*twice))(*inputs)]
    count = len(outputs) // 2
    return not all(
        first.shape == second.shape and np.allclose(first, second, equal_nan=True)
        for first, second in zip(outputs[:count], outputs[count:], strict=False)
    )


def backend(graph_module: Any, example_inputs: Sequence[Any], **options: Any) -> Any:
    """`torch.compile(module, backend="npujit")` calls this for each graph that it captures."""
    from npujit.importers.torch import compiling

    if options:
        raise ArgumentError(
            f'The back end "npujit" takes no {" or ".join(options)}. Set a policy around the '
            "call, with npujit.precision."
        )
    return compiling.compile_graph(graph_module, example_inputs, _jit)


def _jit(function: Callable[..., Any], dynamic_shapes: Sequence[str | None]) -> Jitted:
    """Unlike `npujit.jit`, it does not watch what the function captures, which never changes."""
    shapes = DynamicShapes(dynamic_shapes, function)
    return Jitted(Function(function, None, shapes), Overlay(), None)
