"""The rules for calls of a model's own functions, and for ops that ONNX defines by a body."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from npujit.importers.onnx.ops.registry import Rule
from npujit.importers.onnx.structure import Body, Node
from npujit.nn.activations import masked_softmax

# A body is only built once the types are known, which is too late to look for static inputs.
_STATIC_INPUTS = {
    "AffineGrid": {1},
    "BlackmanWindow": {0},
    "CenterCropPad": {1},
    "HammingWindow": {0},
    "HannWindow": {0},
    "Unpack": {1},
}
_MOVING = {"CenterCropPad"}
# By op type, the nodes of its body that get another rule than their own. A query that sees no key
# would put NaN through Softmax, which no later Where can take out of the gradient.
_RULES_WITHIN = {
    "FlexAttention": {"Softmax": Rule(masked_softmax)},
}


def _call(*operands: Any, body: Callable[..., list[Any]]) -> tuple[Any, ...]:
    return tuple(body(*operands))


# The nodes of a model's function stay ops of their own.
CALL = Rule(_call, is_direct=True)


def expansion_rule(op_type: str) -> Rule:
    static = frozenset(_STATIC_INPUTS.get(op_type, ()))
    return Rule(_call, static, static, widens=op_type not in _MOVING, sees_indices=True)


def stabilised(op_type: str, body: Body) -> Body:
    """Gives ONNX's function body for `op_type` the same steps that its `nn` twin takes."""
    rules = _RULES_WITHIN.get(op_type, {})

    def with_rule(node: Node) -> Node:
        return dataclasses.replace(node, rule=rules.get(node.op_type, node.rule))

    return dataclasses.replace(body, nodes=tuple(map(with_rule, body.nodes)))
