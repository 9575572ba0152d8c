"""Makes a graph of an ONNX model without importing it. A `ModelProto` and input types come in.

The graph has one named op for each node, with the types that ONNX's shape inference gives. Its
bodies compute nothing, and only show how much work each op is. It serves the models that npujit
cannot run, and those that it could trace only by running them, since their sizes depend on data.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from npujit.analysis.check import opsets
from npujit.importers.onnx import element_types, files
from npujit.importers.onnx.ops import vendor_op_type
from npujit.importers.onnx.sources import source_of
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node, OnnxNode, Origin
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import FLOAT32, INT64, DType, NDArray, TensorType

UNKNOWN_SIZE = 100  # A size that depends on data is taken to be this.
_MOST_KNOWN_ELEMENTS = 64  # Shapes and axes are no longer than this.
_BYTE = np.dtype(np.int8)

_VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_PRODUCTS = frozenset({"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm"})
_CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "QLinearConv", "ConvTranspose"})
# Each of these is as much work as the primitive.
_ELEMENTWISE = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Neg", "Cast", "Where", "Pow"), ops.absolute),
    **dict.fromkeys(("Relu", "LeakyRelu", "Clip", "BatchNormalization"), ops.absolute),
    **dict.fromkeys(("Div", "Sqrt", "Exp"), ops.sqrt),
    **dict.fromkeys(("Erf", "Tanh", "Sigmoid", "Gelu"), ops.erf),
}


def declared_inputs(model: onnx.ModelProto) -> list[ValueInfo]:
    """Returns the inputs that have no default."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = (x for x in model.graph.input if x.name not in defaults)
    return [ValueInfo(x.name, _shape(x.type), _dtype(x.type.tensor_type.elem_type)) for x in inputs]


def outline(model: onnx.ModelProto, inputs: Mapping[str, TensorType]) -> Graph:
    """The nodes of a loop or a branch count once."""
    outliner = _Outliner(model)
    outliner.values = {name: outliner.build.parameter(type) for name, type in inputs.items()}
    return outliner.build.finish(outliner.add_graph(model.graph))


class _Outliner:
    """Infers node by node, so that a guessed size and a computed shape both reach later nodes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.build = Builder()
        self.values: dict[str, Node] = {}
        self._model = model
        self._known: dict[str, NDArray] = {}  # These small values may be shapes or axes.
        self._declared: dict[str, onnx.TypeProto] = {}
        self._names = {tuple(node.output): name for name, node in opsets.named_nodes(model.graph)}

    def add_graph(self, graph: onnx.GraphProto) -> list[Node]:
        self._declared |= {x.name: x.type for x in (*graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            if tensor.name not in self.values:
                self._add_constant(tensor.name, tensor)
        for node in graph.node:
            self._add_node(node)
        return [self.values[x.name] for x in graph.output if x.name in self.values]

    def _add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        type = TensorType(tuple(map(abs, tensor.dims)), _dtype(tensor.data_type))
        self.values[name] = self.build(ops.uninitialised, type=type)
        if type.size <= _MOST_KNOWN_ELEMENTS and files.weight_key(tensor) is None:
            self._known[name] = files.to_array(tensor)

    def _add_node(self, node: onnx.NodeProto) -> None:
        outputs = [name for name in node.output if name]
        if not outputs:
            return
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._add_constant(outputs[0], node.attribute[0].t)
            return
        args = [self.values[name] for name in node.input if name in self.values]
        inner = self._add_subgraphs(node, args)
        inferred = {} if inner else self._inferred(node)
        # Where inference fails, a result is like a subgraph's, or else like the first operand.
        likes = [args[0].type if args else TensorType((), FLOAT32)] * len(outputs)
        likes += [each.type for each in inner]
        types = [
            _type(inferred.get(name) or self._declared.get(name), like)
            for name, like in zip(outputs, likes[-len(outputs) :], strict=True)
        ]
        if all(type.size <= _MOST_KNOWN_ELEMENTS for type in types) and inferred:
            self._evaluate(node, outputs, args)
        name = self._names[tuple(node.output)]
        self.build.origin = Origin(
            name,
            vendor_op_type(node.op_type, {}),
            source_of(node),
            onnx=OnnxNode(node.op_type, name, name),
        )
        results = _results(self.build, node, [*args, *inner], types)
        self.values |= zip(outputs, results, strict=True)

    def _add_subgraphs(self, node: onnx.NodeProto, args: Sequence[Node]) -> list[Node]:
        """Returns their outputs. A subgraph's last inputs are the node's last operands."""
        outputs = []
        for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            given = dict(zip([x.name for x in graph.input][::-1], args[::-1], strict=False))
            for input in graph.input:
                step = self.build(ops.uninitialised, type=TensorType((), INT64))
                self.values[input.name] = given.get(input.name, step)
            outputs += self.add_graph(graph)
        return outputs

    def _inferred(self, node: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        """Returns nothing for an op that ONNX lacks, or that a guessed size does not fit."""
        types = {
            name: helper.make_tensor_type_proto(element_types.code(x.dtype), x.shape)
            for name in node.input
            if (x := self.values.get(name))
        }
        data = {n: numpy_helper.from_array(self._known[n]) for n in types if n in self._known}
        failures = (onnx.defs.SchemaError, onnx.checker.ValidationError, KeyError, ValueError)
        with contextlib.suppress(shape_inference.InferenceError, *failures):
            opset = opsets.opset_of(self._model, node.domain)
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
            imports = list(self._model.opset_import)
            return shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
        return {}

    def _evaluate(self, node: onnx.NodeProto, outputs: Sequence[str], args: Sequence[Node]) -> None:
        """Computes shape arithmetic. A value that cannot be computed stays unknown."""
        feeds = {name: self._known.get(name) for name in node.input if name}
        if node.op_type in ("Shape", "Size") and args:
            feeds = {node.input[0]: np.broadcast_to(False, args[0].shape)}
        if any(value is None for value in feeds.values()):
            return
        graph = helper.make_graph([node], "node", [], [*map(_untyped, outputs)])
        versions = {entry.domain: entry.version for entry in self._model.opset_import}
        # ONNX's reference ops raise whatever NumPy does.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            results = ReferenceEvaluator(graph, opsets=versions).run(None, feeds)
            self._known |= zip(outputs, map(np.asarray, results), strict=True)


def _untyped(name: str) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=name)


def _shape(type: onnx.TypeProto) -> tuple[int | str | None, ...] | None:
    if not type.tensor_type.HasField("shape"):
        return None
    return tuple(
        axis.dim_value if axis.dim_value > 0 else axis.dim_param or None
        for axis in type.tensor_type.shape.dim
    )


def _dtype(code: int) -> DType:
    """A type that npujit lacks, such as int4 or a string, stands as one byte."""
    if not code:
        return FLOAT32
    return element_types.dtype(code) if element_types.is_supported(code) else _BYTE


def _type(inferred: onnx.TypeProto | None, like: TensorType) -> TensorType:
    """What inference cannot tell is taken from `like`, or else guessed."""
    if inferred is None or not inferred.tensor_type.elem_type:
        return like
    dtype, sizes = _dtype(inferred.tensor_type.elem_type), _shape(inferred)
    if sizes is None:
        return TensorType(like.shape, dtype)
    # Only one size is guessed, so that no value is huge.
    guesses = iter([UNKNOWN_SIZE])
    shape = []
    for axis, size in enumerate(sizes):
        if not isinstance(size, int):
            is_alike = len(sizes) == len(like.shape) and dtype == like.dtype
            size = like.shape[axis] if is_alike else next(guesses, 1)
        shape.append(size)
    return TensorType(tuple(shape), dtype)


def _results(
    build: Builder, node: onnx.NodeProto, args: Sequence[Node], types: Sequence[TensorType]
) -> list[Node]:
    op_type = node.op_type
    if not args or op_type in ("Shape", "Size"):
        return [build(ops.uninitialised, type=type) for type in types]
    if op_type in _VIEWS and [type.nbytes for type in types] == [args[0].type.nbytes]:
        return [build.reshape(args[0], types[0].shape)]
    axes = next((x.ints for x in node.attribute if x.name == "perm"), ())
    if op_type == "Transpose" and sorted(axes) == [*range(len(args[0].shape))] and len(types) == 1:
        return [build.transpose(args[0], axes)]
    body = Builder()
    operands = [body.parameter(arg.type) for arg in args]
    if op_type in _ELEMENTWISE:
        work = body(_ELEMENTWISE[op_type], body.full(TensorType(types[0].shape, FLOAT32), 0))
        results = [body.cast(work, types[0].dtype), *(body.full(type, 0) for type in types[1:])]
    else:
        _show_product(body, op_type, operands, types[0])
        results = [body(ops.uninitialised, type=type) for type in types]
    graph = Graph((*operands, *body.nodes), tuple(operands), tuple(results))
    return build.results(build(ops.named, *args, body=graph, op_type=build.origin.op_type))


def _show_product(body: Builder, op_type: str, args: Sequence[Node], result: TensorType) -> None:
    """Adds a matrix product that is as much work as the op, if that is one for the Cube unit."""
    x, weight = args[0], args[min(3 if "QLinear" in op_type else 1, len(args) - 1)]
    if op_type in _PRODUCTS and x.shape and result.shape:
        rows, columns = math.prod(result.shape[:-1]), result.shape[-1]
        depth = x.type.size // max(rows, 1) if op_type == "Gemm" else x.shape[-1]
    elif op_type in _CONVOLUTIONS and weight.shape:
        image = x.type if op_type == "ConvTranspose" else result
        depth, columns = math.prod(weight.shape[1:]), weight.shape[0]
        rows = image.size // max(columns, 1)
    else:
        return
    shapes = (rows, depth), (depth, columns)
    body(ops.matmul, *(body(ops.uninitialised, type=TensorType(s, x.dtype)) for s in shapes))
