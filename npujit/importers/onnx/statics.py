"""Finds the inputs of a model that are shapes or axes. A parsed graph goes in, and names come out.

Such an input holds no samples, so batching leaves it whole, and a trace that has no data needs its
values. The search walks backwards from the operands that each rule declares static, through the ops
that exporters build shapes with.
"""

from __future__ import annotations

from npujit.importers.onnx.structure import Body

_SHAPE_OPS = {"Add", "Cast", "Concat", "Div", "Identity", "Mul", "Squeeze", "Sub", "Unsqueeze"}


def static_inputs(body: Body) -> frozenset[str]:
    return _static_names(body) & frozenset(body.inputs)


def _static_names(body: Body) -> frozenset[str]:
    names: set[str] = set()
    for node in reversed(body.nodes):
        names.update(name for n, name in enumerate(node.inputs) if n in node.rule.static)
        if node.op_type in _SHAPE_OPS and not names.isdisjoint(node.outputs):
            names.update(node.inputs)
        for inner in node.attributes.values():
            if isinstance(inner, Body):
                found = _static_names(inner)
                names.update(found & inner.captures)
                passed = zip(node.inputs, inner.inputs, strict=False)
                names.update(outer for outer, name in passed if name in found)
    return frozenset(names)
