"""`OnnxGraph`: an ONNX model as an ordinary traceable function."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npujit import tree
from npujit.lowering.ir.graph import Origin
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentTypeError
from npujit.tracing import promotion
from npujit.tracing.bind import tensor

if TYPE_CHECKING:
    import onnx


class OnnxGraph:
    """The modules that need `onnx` are imported by the methods, so that this one is light."""

    kind = "onnx"

    def __init__(self, content: bytes, weights: Mapping[str, NDArray]) -> None:
        from npujit.importers.onnx import element_types, files, parser, statics

        model = files.parse(content, "The model's graph")
        self._content, self._weights = content, dict(weights)
        self._body = body = parser.parse(model, weights)

        def info(name: str) -> ValueInfo:
            _, element_type, shape = body.declared[name]
            return ValueInfo(name, shape, element_types.dtype(element_type))

        self.inputs, self.outputs = [*map(info, body.inputs)], [*map(info, body.outputs)]
        self.static_inputs = statics.static_inputs(body)  # They are shapes or axes.
        self.containers = frozenset(n for n, type in body.declared.items() if type.is_container)
        # Inputs that have an initializer. They are weights, until `feeding` says otherwise.
        self.defaults = frozenset(x.name for x in model.graph.input).difference(body.inputs)
        self.is_random = body.is_random  # it takes a draw: see draws.py
        self.opset = parser.opsets_of(model).get("")
        self.constants = body.constants  # initializers and Constant nodes, by name
        self.node_count = len(model.graph.node)

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str] | onnx.ModelProto,
        before_reading: Callable[[str], None] = lambda _: None,
    ) -> OnnxGraph:
        """Reports all that is unsupported at once.

        `before_reading` is told the location of each tensor that is external data.
        """
        from npujit.importers.onnx import files

        if isinstance(source, str | os.PathLike):
            path = Path(os.path.abspath(source))
            model, folder = files.read(path), path.parent
        else:
            model, folder = files.copied(source), None
        return cls.taking(model, folder, before_reading)

    @classmethod
    def taking(
        cls,
        model: onnx.ModelProto,
        folder: Path | None,
        before_reading: Callable[[str], None] = lambda _: None,
    ) -> OnnxGraph:
        """Takes the weights out of `model`, whose external data is in `folder`."""
        from npujit.importers.onnx import files

        weights = files.take_weights(model, folder, before_reading, meanwhile=_import_op_tables)
        files.type_outputs(model)
        return cls(model.SerializeToString(), weights)

    def split(self) -> tuple[bytes, dict[str, NDArray]]:
        """The serialised ModelProto without its weights, and the weights.

        In place of each stands a tensor with external data, whose location is the weight's key.
        """
        return self._content, dict(self._weights)

    @classmethod
    def join(cls, content: bytes, weights: Mapping[str, NDArray]) -> OnnxGraph:
        """The inverse of `split`. It takes over the weights, and opens no file."""
        return cls(content, weights)

    def ops(self) -> Iterator[Origin]:
        """Yields the origin of each node, in subgraphs and functions too."""
        from npujit.importers.onnx.importer import origin_of
        from npujit.importers.onnx.structure import Body

        pending, seen = [self._body], {self._body}
        while pending:
            for node in pending.pop().nodes:
                yield origin_of(node)._replace(source=None)
                inner = {value for value in node.attributes.values() if isinstance(value, Body)}
                pending += inner - seen
                seen |= inner

    @classmethod
    def feeding(
        cls, content: bytes, weights: Mapping[str, NDArray], names: Collection[str]
    ) -> OnnxGraph:
        """Like `join`, but makes ordinary inputs of these `defaults`."""
        from npujit.importers.onnx import files

        model = files.parse(content, "The model's graph")
        files.drop_initializers(model, names)
        return cls(model.SerializeToString(), weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxGraph, self.split()

    def __call__(self, *inputs: Any, draw: Any = None) -> tuple[Any, ...]:
        """A sequence is a list, and an empty optional is None."""
        from npujit.importers.onnx.importer import Importer
        from npujit.importers.values import as_tensor

        if len(inputs) != len(self.inputs):
            names = ", ".join(info.name for info in self.inputs)
            raise ArgumentTypeError(f"The model takes ({names}), and got {len(inputs)} inputs.")
        values = tree.map(_run_time_value, inputs)
        importer = Importer(None if draw is None else _run_time_value(draw))
        return tuple(tree.map(as_tensor, importer.run(self._body, {}, None, *values)))


def _import_op_tables() -> None:
    importlib.import_module("npujit.importers.onnx.parser")


def _run_time_value(x: Any) -> Any:
    return tensor(promotion.operand(x))
