"""Joins the nodes of each quantised layer in one of AMCT's deploy files.

Such a file is not valid ONNX: a plain Conv or MatMul takes int8, and silently subtracts the offset
of the AscendQuant before it. A graph's nodes come in. They go out with one QuantisedLayer for each
AscendQuant, product, bias and AscendDequant. What nothing reads any more is never computed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from npujit.importers.onnx.ops import ascend, rule_for
from npujit.importers.onnx.structure import Node
from npujit.lowering.precision.quantised import LAYER
from npujit.runtime.base.errors import UnsupportedError

# The integers that these give have the offset of those that they take.
_MOVES = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Slice", "MaxPool")
_INPUT_ATTRIBUTES = ("scale", "offset", "sqrt_mode")
_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0}

_Producers = Mapping[str, Node]


def with_layers(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """`nodes` is in topological order."""
    producers: dict[str, Node] = {}
    joined = []
    for node in nodes:
        if node.op_type in ascend.PRODUCTS and (quant := _quant(node.inputs[0], producers)):
            node = _after_quant(node, quant, producers)
        elif node.op_type == "Add":
            node = _with_bias(node, producers)
        elif node.op_type == "AscendDequant":
            node = _with_dequant(node, producers)
        producers.update(dict.fromkeys(node.outputs, node))
        joined.append(node)
    return tuple(joined)


def _quant(name: str, producers: _Producers) -> Node | None:
    """Returns the AscendQuant that a value's integers come from."""
    node = producers.get(name)
    while node and node.op_type in _MOVES:
        node = producers.get(node.inputs[0])
    return node if node and node.op_type == "AscendQuant" else None


def _as_layer(product: Node, x: str, attributes: Mapping[str, Any]) -> Node:
    """Returns a layer that gives the int32 sums."""
    given = dict(product.attributes)
    if any(given.pop(name, plain) != plain for name, plain in _PLAIN_GEMM.items()):
        raise _unsupported(product, "has transA, or an alpha or a beta other than 1")
    _, weight, bias, *_ = (*product.inputs, "")
    rule = rule_for(LAYER, 1)
    assert rule is not None
    return dataclasses.replace(
        product,
        op_type=LAYER,
        inputs=(x, weight, "", bias),
        attributes={"scheme": "w8a8", "product": product.op_type, **given, **attributes},
        rule=rule,
        typed_like={},
    )


def _after_quant(product: Node, quant: Node, producers: _Producers) -> Node:
    second = _quant(product.inputs[1], producers)
    if second and second.attributes["offset"]:
        raise _unsupported(product, "has a second operand with an offset")
    attributes = {
        f"input_{name}" if name in _INPUT_ATTRIBUTES else name: value
        for name, value in quant.attributes.items()
    }
    is_next = product.inputs[0] == quant.outputs[0]
    return _as_layer(product, quant.inputs[0] if is_next else product.inputs[0], attributes)


def _sums(name: str, producers: _Producers) -> Node | None:
    """Returns the layer that gives this value as int32 sums."""
    node = producers.get(name)
    is_unscaled = node and node.op_type == LAYER and node.inputs[2:3] == ("",)
    return node if is_unscaled and node and len(node.inputs) == 4 else None


def _with_bias(add: Node, producers: _Producers) -> Node:
    for sums, bias in (add.inputs, add.inputs[::-1]):
        layer = _sums(sums, producers)
        if layer and layer.attributes.get("product") == "MatMul" and not layer.inputs[3]:
            return dataclasses.replace(layer, inputs=(*layer.inputs[:3], bias), outputs=add.outputs)
    return add


def _with_dequant(dequant: Node, producers: _Producers) -> Node:
    sums, words = dequant.inputs
    layer = _sums(sums, producers)
    if (product := producers.get(sums)) and product.op_type in ascend.PRODUCTS:
        layer = _as_layer(product, product.inputs[0], {})  # Its input is int8 already.
    if layer is None:
        return dequant
    x, weight, _, bias = layer.inputs
    return dataclasses.replace(
        layer,
        inputs=(x, weight, words, bias),
        outputs=dequant.outputs,
        attributes={**layer.attributes, "dtype": 0, **dequant.attributes},
    )


def _unsupported(product: Node, fault: str) -> UnsupportedError:
    return UnsupportedError(
        f"The quantised {product.op_type} {product.name!r} {fault}, which AMCT never writes and "
        "the chip has no kernel for. List it in AMCT's skip_layers, and quantise the model again."
    )
