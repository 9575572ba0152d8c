"""Calls of a model's own functions, and the ops that ONNX defines by a function body."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npujit.onnx.ops.registry import Rule

# A body is only built once the types are known, which is too late to look for static inputs.
_STATIC_INPUTS = {
    "AffineGrid": {1},
    "BlackmanWindow": {0},
    "CenterCropPad": {1},
    "HammingWindow": {0},
    "HannWindow": {0},
    "Unpack": {1},
}
_MOVING = {"CenterCropPad", "DepthToSpace", "SpaceToDepth"}


def _call(*operands: Any, body: Callable[..., list[Any]]) -> tuple[Any, ...]:
    return tuple(body(*operands))


# The nodes of a model's function stay ops of their own.
CALL = Rule(_call, is_direct=True, flow="call")


def expansion_rule(op_type: str) -> Rule:
    static = frozenset(_STATIC_INPUTS.get(op_type, ()))
    return Rule(_call, static, widens=op_type not in _MOVING, sees_indices=True)
