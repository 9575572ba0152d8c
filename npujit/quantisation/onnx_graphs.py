"""Quantises an ONNX model, by putting one QuantisedLayer node in place of each layer's nodes.

The model comes in with the operands of its quantised layers. An ONNX graph goes out, so its open
dimensions and its control flow stay as they were. It drops the weights that nothing reads any more.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx
from onnx import helper

from npujit.analysis import layers
from npujit.analysis.layers import Layer
from npujit.importers.onnx import element_types, files
from npujit.importers.onnx.graph import OnnxGraph
from npujit.importers.onnx.ops.ascend import PRODUCTS
from npujit.inference.definition import Definition
from npujit.lowering.ir.graph import Graph
from npujit.lowering.precision.quantised import LAYER, SCHEMES
from npujit.quantisation.weights import Operands


class OnnxWriter:
    def __init__(self, definition: Definition, traced: Graph) -> None:
        """`traced` is the model's graph at any sizes."""
        content, self._weights = definition.source.split()
        self._model = files.parse(content, "The model's graph")
        nodes = [*_nodes(self._model.graph)]
        _name(nodes)
        counts = collections.Counter(node.name for node in nodes)
        self._by_name = {node.name: node for node in nodes if counts[node.name] == 1}
        self._constants = _constants(self._model.graph)
        self.layers = [*filter(self._is_in_the_file, layers.find(traced))]

    def _is_in_the_file(self, layer: Layer) -> bool:
        """A traced graph also has constants that the sizes or a loop's step have decided."""
        product, last = (self._by_name.get(op.origin.name) for op in (layer.op, layer.last))
        if product is None or last is None or product.op_type not in PRODUCTS:
            return False
        is_transposed = any(each.name == "transA" and each.i for each in product.attribute)
        return (
            not (is_transposed or layer.is_on_the_left)
            and len(layer.x.shape) == len(layer.last.shape)
            and self._constants.issuperset(product.input[1:])
            and (last is product or not self._constants.isdisjoint(last.input))
        )

    def written(self, scheme: str, operands_of: Callable[[Layer], Operands | None]) -> OnnxGraph:
        model, weights = copy.deepcopy(self._model), dict(self._weights)
        copies = {node.name: node for node in _nodes(model.graph)}
        for layer in {layer.name: layer for layer in self.layers}.values():
            if (operands := operands_of(layer)) is None:
                continue
            names = []
            for role, array in zip(("weight", "scale", "bias"), operands.arrays(), strict=False):
                names.append(name := f"{layer.name}.quantised_{role}")
                weights[name] = array
                code = element_types.code(array.dtype)
                tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=code)
                model.graph.initializer.append(files.placeholder(tensor, name))
            product, last = self._by_name[layer.name], copies[layer.last.origin.name]
            last.CopyFrom(_quantised_node(product, names, last.output, scheme, operands))
        read = _prune(model.graph)
        dropped = {tensor.name for tensor in self._model.graph.initializer}.difference(read)
        _keep(model.graph.input, lambda value: value.name not in dropped)
        kept = {files.weight_key(tensor) for tensor in files.tensors_of(model)}
        return OnnxGraph(model.SerializeToString(), {k: weights[k] for k in weights if k in kept})


def _quantised_node(
    product: onnx.NodeProto,
    constants: Sequence[str],
    outputs: Sequence[str],
    scheme: str,
    operands: Operands,
) -> onnx.NodeProto:
    is_convolution = product.op_type.startswith("Conv")
    attributes: dict[str, Any] = {"product": product.op_type if is_convolution else "MatMul"}
    if SCHEMES[scheme].is_calibrated:
        attributes["input_scale"] = operands.quant.scale
        attributes["input_offset"] = operands.quant.offset
        attributes["input_sqrt_mode"] = operands.quant.sqrt_mode
        attributes["sqrt_mode"] = operands.sqrt_mode
    inputs = [product.input[0], *constants]
    node = helper.make_node(LAYER, inputs, outputs, product.name, scheme=scheme, **attributes)
    node.attribute.extend(product.attribute if is_convolution else [])
    node.metadata_props.extend(product.metadata_props)
    return node


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yields every node, in the order in which the parser meets them."""
    for node in graph.node:
        yield node
        for subgraph in _subgraphs(node):
            yield from _nodes(subgraph)


def _name(nodes: Sequence[onnx.NodeProto]) -> None:
    """Writes down the parser's names for unnamed nodes, which would shift as nodes are replaced."""
    counts: collections.Counter[str] = collections.Counter()
    for node in nodes:
        if not node.name:
            counts[node.op_type] += 1
            node.name = f"{node.op_type}_{counts[node.op_type]}"


def _constants(main: onnx.GraphProto) -> set[str]:
    """Returns the values that depend on no input and on no shape."""
    nodes = [*_nodes(main)]
    graphs = [main, *(graph for node in nodes for graph in _subgraphs(node))]
    names = {"", *(tensor.name for graph in graphs for tensor in graph.initializer)}
    for node in nodes:
        if names.issuperset(node.input) and not _subgraphs(node):
            names.update(node.output)
    return names


def _prune(graph: onnx.GraphProto) -> set[str]:
    """Deletes what the outputs do not depend on, and returns the names that they do."""
    producers = {name: node for node in graph.node for name in node.output if name}
    read: set[str] = set()
    pending = [output.name for output in graph.output]
    while pending:
        if (name := pending.pop()) in read:
            continue
        read.add(name)
        if node := producers.get(name):
            pending += filter(None, node.input)
            pending += (name for subgraph in _subgraphs(node) for name in _prune(subgraph))
    _keep(graph.node, lambda node: not read.isdisjoint(node.output))
    _keep(graph.initializer, lambda tensor: tensor.name in read)
    return read


def _keep(field: Any, is_kept: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(field))):
        if not is_kept(field[position]):
            del field[position]
