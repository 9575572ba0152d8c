"""Makes a graph of an ONNX model without importing it. A `ModelProto` and input types come in.

The graph has one named op for each node, with the types that ONNX's shape inference gives. Its
bodies compute nothing, and only show how much work each op is. It serves the models that npujit
cannot run, and those that it could trace only by running them, since their sizes depend on data.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, shape_inference

from npujit.analysis.check import opsets
from npujit.importers.onnx import element_types
from npujit.importers.onnx.ops import vendor_op_type
from npujit.importers.onnx.sources import source_of
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node, OnnxNode, Origin
from npujit.runtime.base.dtypes import FLOAT32, TensorType
from npujit.runtime.base.errors import ModelError

UNKNOWN_SIZE = 100  # A size that depends on data is taken to be this.
_NO_KERNEL = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_READ_ONLY_TYPES = frozenset({"Shape", "Size"})
_PRODUCTS = frozenset({"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm"})
_CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "QLinearConv", "ConvTranspose"})
_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "Clip", "Sigmoid", "BatchNormalization"}
)


def outline(model: onnx.ModelProto, inputs: Mapping[str, TensorType]) -> Graph:
    """The nodes of a loop or a branch count once."""
    typed = _inferred(model, inputs)
    graphs = [typed.graph]
    for _, node in opsets.named_nodes(typed.graph):
        graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    declared = {x.name: x.type for g in graphs for x in (*g.input, *g.output, *g.value_info)}

    build = Builder()
    values = {name: build.parameter(type) for name, type in inputs.items()}
    for graph in graphs[1:]:
        values |= {x.name: build.parameter(_type(x.type, None)) for x in graph.input}
    for tensor in (tensor for graph in graphs for tensor in graph.initializer):
        type = TensorType(tuple(tensor.dims), _dtype(tensor.data_type))
        values.setdefault(tensor.name, build(ops.uninitialised, type=type))

    for name, node in opsets.named_nodes(typed.graph):
        args = [values[input] for input in node.input if input in values]
        named = [output for output in node.output if output]
        types = [_type(declared.get(each), args[0].type if args else None) for each in named]
        if types:
            build.origin = _origin(name, node)
            values |= zip(named, _results(build, node, args, types), strict=True)
    outputs = [values[x.name] for graph in graphs for x in graph.output if x.name in values]
    return build.finish(outputs)


def declared_inputs(model: onnx.ModelProto) -> list[tuple[str, Any, np.dtype[Any]]]:
    """Returns the name, the shape and the dtype of each input that has no default."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    found = []
    for input in (x for x in model.graph.input if x.name not in defaults):
        tensor = input.type.tensor_type
        shape = tuple(_size(axis) for axis in tensor.shape.dim)
        found.append(
            (input.name, shape if tensor.HasField("shape") else None, _dtype(tensor.elem_type))
        )
    return found


def _inferred(model: onnx.ModelProto, inputs: Mapping[str, TensorType]) -> onnx.ModelProto:
    """The file's own shapes are for other input sizes, so they are dropped."""
    sized = copy.deepcopy(model)
    for value in (*sized.graph.value_info, *sized.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for input in sized.graph.input:
        if input.name in inputs and input.type.HasField("tensor_type"):
            element_type = input.type.tensor_type.elem_type
            input.type.CopyFrom(
                helper.make_tensor_type_proto(element_type, inputs[input.name].shape)
            )
    try:
        return shape_inference.infer_shapes(sized, data_prop=True)
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ModelError(f"The model is invalid: {error}") from None


def _size(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return (
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
    )


def _dtype(code: int) -> np.dtype[Any]:
    """A type that npujit lacks, such as int4 or a string, stands as one byte."""
    if not code:
        return FLOAT32
    return element_types.dtype(code) if element_types.is_supported(code) else np.dtype(np.int8)


def _type(declared: onnx.TypeProto | None, operand: TensorType | None) -> TensorType:
    """What inference cannot tell is taken from the op's first operand."""
    like = operand or TensorType((), FLOAT32)
    if declared is None or not declared.tensor_type.elem_type:
        return like
    tensor = declared.tensor_type
    shape = like.shape
    if tensor.HasField("shape"):
        sizes = [*map(_size, tensor.shape.dim)]
        guesses = like.shape if len(like.shape) == len(sizes) else _guesses(sizes, like)
        shape = tuple(
            n if isinstance(n, int) else guess for n, guess in zip(sizes, guesses, strict=True)
        )
    return TensorType(shape, _dtype(tensor.elem_type))


def _guesses(sizes: Sequence[int | str | None], operand: TensorType) -> list[int]:
    """The first unknown size is `UNKNOWN_SIZE`. Any other is 1, so that no guess is huge."""
    first = next((axis for axis, size in enumerate(sizes) if not isinstance(size, int)), None)
    return [UNKNOWN_SIZE if axis == first else 1 for axis in range(len(sizes))]


def _origin(name: str, node: onnx.NodeProto) -> Origin:
    written = OnnxNode(node.op_type, name, name)
    return Origin(name, vendor_op_type(node.op_type, {}), source_of(node), onnx=written)


def _results(
    build: Builder, node: onnx.NodeProto, args: Sequence[Node], types: Sequence[TensorType]
) -> list[Node]:
    if not args or node.op_type in _READ_ONLY_TYPES:
        return [build(ops.uninitialised, type=type) for type in types]
    if node.op_type in _NO_KERNEL and len(types) == 1:
        view = Node(ops.reshape, (args[0],), {"shape": types[0].shape}, (*types,), build.origin)
        return [build.append(view)]
    body = Builder()
    operands = [body.parameter(arg.type) for arg in args]
    _show_work(body, node, operands, types[0])
    results = tuple(body(ops.uninitialised, type=type) for type in types)
    graph = Graph((*operands, *body.nodes), tuple(operands), results)
    return build.results(build(ops.named, *args, body=graph, op_type=build.origin.op_type))


def _show_work(
    body: Builder, node: onnx.NodeProto, operands: Sequence[Node], result: TensorType
) -> None:
    def empty(*shape: int) -> Node:
        return body(ops.uninitialised, type=TensorType(shape, operands[0].dtype))

    x, weight = operands[0], operands[min(3 if "QLinear" in node.op_type else 1, len(operands) - 1)]
    if node.op_type in _PRODUCTS and x.shape and result.shape:
        rows = max(math.prod(result.shape[:-1]), 1)
        depth = x.type.size // rows if node.op_type == "Gemm" else x.shape[-1]
        body(ops.matmul, empty(rows, depth), empty(depth, result.shape[-1]))
    elif node.op_type in _CONVOLUTIONS and weight.shape:
        image = x.type if node.op_type == "ConvTranspose" else result
        filters, depth = weight.shape[0], math.prod(weight.shape[1:])
        body(ops.matmul, empty(image.size // max(filters, 1), depth), empty(depth, filters))
    else:
        body(ops.maximum, *[empty(max(result.size, 1))] * 2)
