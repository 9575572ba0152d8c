"""Quantises a model that was traced, by putting one named op in place of each layer's ops.

The graphs come in with the operands of their quantised layers, and new graphs go out. They serve
the sizes that the old ones did.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from npujit import numpy as xp
from npujit.analysis import layers
from npujit.analysis.layers import Layer
from npujit.inference import archive
from npujit.inference.definition import Definition
from npujit.inference.traced import TracedGraphs
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.graph import Graph, Node, Origin
from npujit.lowering.precision.quantised import LAYER
from npujit.nn import quantised
from npujit.quantisation.weights import Operands
from npujit.runtime.base import sizes
from npujit.tracing.bind import as_part_of, bind, trace_function
from npujit.tracing.tensor import Signature, Tensor


class TracedWriter:
    def __init__(self, definition: Definition) -> None:
        source = definition.source
        if not isinstance(source, TracedGraphs):  # It comes from the disk cache.
            source = archive.joined(source.kind, *source.split())
        assert isinstance(source, TracedGraphs)
        self._source = source
        self._by_graph = []
        for number, graph in enumerate(source.graphs):
            with self._at_its_sizes(number):
                self._by_graph.append([*layers.find(graph)])
        self.layers = [layer for found in self._by_graph for layer in found]

    def written(self, scheme: str, operands_of: Callable[[Layer], Operands | None]) -> TracedGraphs:
        graphs = []
        for number, graph in enumerate(self._source.graphs):
            with self._at_its_sizes(number):
                graphs.append(_rewritten(graph, self._by_graph[number], scheme, operands_of))
        return TracedGraphs(graphs, self._source.axes, self._source.domains)

    def _at_its_sizes(self, number: int) -> contextlib.AbstractContextManager[Any]:
        """Shape rules ask about symbols, and the graph's domain already holds their answers."""
        example = self._source.domains[number].example if self._source.axes else ()
        return sizes.recording(sizes.Guards(example))


def _rewritten(
    graph: Graph,
    found: Sequence[Layer],
    scheme: str,
    operands_of: Callable[[Layer], Operands | None],
) -> Graph:
    by_op = {layer.op: layer for layer in found}
    replacements: dict[Node, Node] = {}

    def rule(node: Node, build: Builder) -> Node | None:
        layer = by_op.get(build.original)
        if layer and (operands := operands_of(layer)):
            x = node.args[layer.op.args.index(layer.x)]
            replacements[layer.last] = _quantised_op(build, layer, x, scheme, operands)
        return replacements.get(build.original)

    return rewrite(graph, rule)


def _quantised_op(build: Builder, layer: Layer, x: Node, scheme: str, operands: Operands) -> Node:
    build.origin = layer.op.origin._replace(op_type=ops.constant.op_type, attributes=())
    args = [x, *(build.constant(array, is_immutable=True) for array in operands.arrays())]
    compute = functools.partial(_computed, layer, scheme, operands)
    with as_part_of(Origin(LAYER, LAYER)):
        body, _ = trace_function(compute, [Signature(arg.type) for arg in args], LAYER)
    build.origin = layer.op.origin._replace(op_type=LAYER, attributes=(("scheme", scheme),))
    return build(ops.named, *args, body=body, op_type=LAYER)


def _computed(
    layer: Layer,
    scheme: str,
    operands: Operands,
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
) -> list[Tensor]:
    def product(x: Tensor, weight: Tensor) -> Tensor:
        return bind(layer.product.op, x, weight, **layer.product.attrs)

    def viewed(x: Tensor, views: Sequence[Node]) -> Tensor:
        for view in views:
            x = bind(view.op, x, **view.attrs)
        return x

    def oriented(x: Tensor) -> Tensor:
        return xp.matrix_transpose(x) if layer.is_on_the_left else x

    channel_axis = -1 if layer.is_matmul else 1
    settings = quantised.Layer(scheme, product, channel_axis, operands.quant, operands.sqrt_mode)
    y = quantised.apply(settings, oriented(viewed(x, layer.before)), weight, scale, bias)
    return [viewed(oriented(y), layer.after).astype(layer.last.dtype)]
