"""Decides what a toolchain does with constants: it folds them, and then clips what it narrows.

An op comes in with its operands, as their producers left them, and a `Decision` goes out.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.folding import may_fold
from npujit.lowering.ir.graph import Node, Precision
from npujit.lowering.precision.decide import FOLDED, TRANSPARENT, Decision, is_folded
from npujit.lowering.precision.formats import FORMATS, is_under_policy
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import FLOAT32, DType
from npujit.runtime.cache import weights

# A search for a fix decides each op many times, and should read each weight only once.
_magnitudes: weakref.WeakKeyDictionary[Constant, float] = weakref.WeakKeyDictionary()


def is_constant(node: Node) -> bool:
    while node.op in TRANSPARENT:
        node = node.args[0]
    return node.op in (ops.constant, ops.size, ops.iota) or is_folded(node)


def folded(node: Node, inputs: Sequence[Node], toolchain: str) -> Decision | None:
    """An op on constants runs as it is written, also where it is too large for us to fold.

    A product is left to the policy.
    """
    if node.op in TRANSPARENT or not all(map(is_constant, inputs)):
        return None
    if not may_fold(node.primitives()):
        return None
    formats = node.args[0].dtype.name, node.dtype.name
    return Decision(Precision(*formats, FOLDED, toolchain=toolchain))


def with_clipping(decision: Decision, node: Node, inputs: Sequence[Node]) -> Decision:
    """Marks the constant operands that may not fit the dtype that the op narrows them to."""
    marked = []
    for position, operand in enumerate(inputs):
        dtype = _operand_dtype(decision, position)
        if dtype is None or not is_constant(operand) or _is_factor(node, position):
            continue
        if _may_overflow(operand, dtype):
            marked.append((position, dtype))
    if not marked:
        return decision
    precision = decision.precision._replace(reason=f"{decision.precision.reason}, constant clipped")
    return decision._replace(precision=precision, clipped=tuple(marked))


def clipped(build: Builder, x: Node, dtype: DType) -> Node:
    """Clamps `x` to the finite range of `dtype`. Unlike saturation, it leaves NaN as it is."""
    limit = dtypes.largest_finite(dtype)
    x = build.cast(x, FLOAT32)
    if x.op is not ops.constant:
        capped = build(ops.minimum, x, build.full(x.type, limit))
        return build(ops.maximum, capped, build.full(x.type, -limit))
    # A large weight would not fold, and every call would clamp it again.
    clip = functools.partial(np.clip, a_min=-limit, a_max=limit)
    value = Constant.derived(f"clip {limit}", [x.attrs["value"]], x.type, clip)
    return build(ops.constant, value=value)


def _operand_dtype(decision: Decision, position: int) -> DType | None:
    """The Cube unit may round its two factors further than the op's other operands."""
    if decision.cube_format and position < 2:
        return FORMATS[decision.cube_format].dtype
    return decision.dtype


def _is_factor(node: Node, position: int) -> bool:
    """On the chip, the factor of a Muls is an attribute, which no Cast reads."""
    return node.origin.op_type == "Muls" and bool(node.origin.fused_by) and position == 1


def _may_overflow(constant: Node, dtype: DType) -> bool:
    if not (is_under_policy(constant.dtype) and dtypes.is_narrow_float(dtype)):
        return False
    limit = dtypes.largest_finite(dtype)
    if dtypes.largest_finite(constant.dtype) <= limit:
        return False
    while constant.op in TRANSPARENT:
        constant = constant.args[0]
    return constant.op is not ops.constant or not _magnitude(constant.attrs["value"]) <= limit


def _magnitude(constant: Constant) -> float:
    """Returns the largest absolute value, or NaN if there is one among the elements."""
    if constant not in _magnitudes:
        value = constant.value()
        _magnitudes[constant] = max(float(value.max(initial=0)), -float(value.min(initial=0)))
        weights.release_pages(value)
    return _magnitudes[constant]
