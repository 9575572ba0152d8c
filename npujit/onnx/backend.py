"""The `onnx.backend` interface. It computes in the model's own dtypes, with HF32 off."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import cachetools
import numpy as np
import onnx
from onnx.backend import base

from npujit import tree
from npujit.dispatch.jit import jit
from npujit.lowering.precision.policy import Policy
from npujit.onnx.graph import OnnxGraph
from npujit.runtime.errors import ArgumentError, ArgumentTypeError

_EXACT = Policy(conv_allow_hf32=False, conv_allow_tf32=False)
_MOST_STATIC_VALUES = 64


class PreparedModel(base.BackendRep):
    def __init__(self, graph: OnnxGraph) -> None:
        self._graph = graph
        self._outputs = base.namedtupledict("Outputs", [info.name for info in graph.outputs])
        self._functions: cachetools.LRUCache[Any, Any] = cachetools.LRUCache(_MOST_STATIC_VALUES)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a dict by name, or one array."""
        given = self._by_name(inputs)
        statics = {
            name: tree.map(np.array, given.pop(name)) for name in sorted(self._graph.static_inputs)
        }
        leaves, structure = tree.flatten(statics)
        key = structure, *((x.shape, x.dtype, x.tobytes()) for x in leaves)
        if key not in self._functions:
            call = functools.partial(self._call, statics)
            self._functions[key] = jit(call, policy=_EXACT, device="cpu")
        results = self._functions[key](tree.map(np.asarray, given))
        return self._outputs(*tree.map(np.array, results))

    def _call(self, statics: dict[str, Any], others: dict[str, Any]) -> tuple[Any, ...]:
        return self._graph(*({**statics, **others}[info.name] for info in self._graph.inputs))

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


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ArgumentError(f'The backend runs on the device "CPU", not on {device!r}.')
        return PreparedModel(OnnxGraph.load(model))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].upper() == "CPU"


prepare, run_model, supports_device = Backend.prepare, Backend.run_model, Backend.supports_device
