"""The `onnx.backend` interface: a `ModelProto` and NumPy arrays go in, and arrays come out.

It runs on the "cpu" device, where no precision policy applies.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from npujit import tree
from npujit.dispatch.jit import jit
from npujit.importers.onnx.draws import Draws
from npujit.importers.onnx.graph import OnnxGraph
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, DTypeError


class PreparedModel(base.BackendRep):
    """Runs one model as a jitted function."""

    def __init__(self, graph: OnnxGraph, draws: Draws | None = None) -> None:
        self._graph, self._draws = graph, draws or Draws()
        self._fed: dict[frozenset[str], PreparedModel] = {}  # by the defaults that are given
        self._outputs = base.namedtupledict("Outputs", [info.name for info in graph.outputs])
        self._function = jit(lambda *inputs, draw: graph(*inputs, draw=draw), device="cpu")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or one array."""
        if isinstance(inputs, Mapping) and (fed := self._graph.defaults.intersection(inputs)):
            if fed not in self._fed:
                graph = OnnxGraph.feeding(*self._graph.split(), fed)
                self._fed[fed] = PreparedModel(graph, self._draws)
            return self._fed[fed].run(inputs)
        named = self._by_name(inputs)
        given = {info.name: self._converted(info, named[info.name]) for info in self._graph.inputs}
        draw = self._draws.next() if self._graph.is_random else None
        return self._outputs(*tree.map(np.array, self._function(*given.values(), draw=draw)))

    def _converted(self, info: ValueInfo, x: Any) -> Any:
        x = tree.map(np.asarray, x) if info.name in self._graph.containers else np.asarray(x)
        for array in tree.leaves(x):
            if array.dtype != info.dtype:
                raise DTypeError(
                    f"The input {info.name!r} must be {info.dtype}, and is {array.dtype}. Convert "
                    "it with astype."
                )
        return x

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        names = [info.name for info in self._graph.inputs]
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise ArgumentTypeError(f"The model takes {names}, and got {len(listed)} inputs.")
            return dict(zip(names, listed, strict=True))
        if set(inputs) != set(names):
            raise ArgumentTypeError(f"The model takes {names}, and got {[*inputs]}.")
        return dict(inputs)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
    if not supports_device(device):
        raise ArgumentError(f'The backend runs on the device "CPU", not on {device!r}.')
    return PreparedModel(OnnxGraph.load(model))


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def supports_device(device: str) -> bool:
    return device.partition(":")[0].upper() == "CPU"
