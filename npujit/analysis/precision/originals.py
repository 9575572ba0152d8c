"""Lets a report run each quantised layer as the reference has it, in floats.

A quantised graph and the reference's graph come in. For each layer that both have, a decision goes
out whose kernel is the original layer. So trials blame and keep layers as they do any other op.
"""

from __future__ import annotations

import collections
from collections.abc import Callable

from npujit.analysis import layers
from npujit.analysis.layers import Layer
from npujit.analysis.precision import widening
from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Node, Precision
from npujit.lowering.precision.decide import Decision
from npujit.lowering.precision.kernels import Kernel
from npujit.lowering.precision.quantised import scheme_of
from npujit.runtime.base import dtypes

_AS_IN_THE_REFERENCE = Precision("float32", "float32", "the reference's layer")
_WITH_BIAS = 4  # A quantised layer's operands are its input, weight and scale, and then a bias.


def decisions(graph: Graph, reference: Callable[[], Graph] | None) -> dict[Node, Decision]:
    """Layers are matched by name. Those that share one are matched in order."""
    quantised = [x for x in graph.walk() if x.op is ops.named and scheme_of(x.origin)]
    if reference is None or not quantised:
        return {}
    traced = reference()
    by_name = collections.defaultdict(list)
    # AMCT leaves some biases outside its layers.
    for forms in zip(layers.find(traced), layers.find(traced, joins_biases=False), strict=True):
        by_name[forms[0].name].append(forms)
    found = {}
    for node in quantised:
        namesakes = by_name[node.origin.name]
        fitting = (each for each in (namesakes.pop(0) if namesakes else ()) if _fits(each, node))
        if layer := next(fitting, None):
            found[node] = Decision(_AS_IN_THE_REFERENCE, kernel=_as_kernel(layer))
    return found


def _fits(layer: Layer, node: Node) -> bool:
    return (
        (layer.x.shape, layer.last.shape) == (node.args[0].shape, node.shape)
        and all(dtypes.is_float(x.dtype) for x in (node.args[0], node))
        and (layer.bias is not None) == (len(node.args) == _WITH_BIAS)
    )


def _as_kernel(layer: Layer) -> Kernel:
    def formula(quantised: Graph, _: object) -> Graph:
        build = Builder()
        x, *_ = [build.parameter(type) for type in quantised.input_types]
        (y,) = build.inline(widening.widened(layer.graph), [build.cast(x, layer.x.dtype)])
        return build.finish([build.cast(y, quantised.outputs[0].dtype)])

    return Kernel("the original layer", formula)
