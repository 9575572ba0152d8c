"""Refuses a graph that is not linear, since only a linear one has a transpose.

A graph and a mask of its inputs come in. The error names an op that is not linear in those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.runtime.base import dtypes, sizes
from npujit.runtime.base.errors import UnsupportedError
from npujit.transforms.dependence import Flow, carry_places, of_results, reached
from npujit.transforms.graphs import Mask, custom_gradient, steps

# These are linear in all their operands together, as every op that only moves values is.
_LINEAR = (
    ops.add, ops.subtract, ops.negative, ops.real, ops.imag, ops.make_complex, ops.reduce_sum,
    ops.cast, ops.materialise, ops.fft,
)  # fmt: skip
_PRODUCTS = (ops.multiply, ops.term, ops.matmul, *ops.CONVOLUTIONS)
# These are linear in one operand, if the others are fixed. A named op's body would not show it.
_LINEAR_IN: dict[Op | str, int] = {
    ops.divide: 0,
    ops.triangular_solve: 1,
    ops.lu_solve: 2,
    "MatrixSolveLs": 1,
    "NanToNum": 0,
}
_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION, Kind.ROUTINE)
# A rule that guards against inf and NaN with these is still linear in all numbers.
_GUARDS = ("IsFinite", "IsInf", "IsNan")


def require_linear(graph: Graph, varied_inputs: Mask, refusal: str) -> None:
    """In `refusal`, {op} stands for the op."""
    if found := _nonlinear_op(graph, varied_inputs):
        error = UnsupportedError(refusal.format(op=found.attrs.get("op_type", found.op.name)))
        error.source = found.origin.source
        raise error


def _nonlinear_op(graph: Graph, varied_inputs: Mask) -> Node | None:
    varied, walked = set(compress(graph.inputs, varied_inputs)), []
    for node, results in steps(graph):
        marked = [arg in varied and not sizes.same(arg.type.size, 0) for arg in node.args]
        if any(marked) and node.attrs.get("op_type") not in _GUARDS:
            is_reached = reached(of_results(node, Flow.VALUES), marked)
            varied.update(compress(results, is_reached))
            for place, has_changed in zip(carry_places(node), is_reached, strict=False):
                marked[place] |= has_changed
            walked.append((node, results, marked))

    needed = set(graph.outputs)
    for node, results, marked in reversed(walked):
        if not needed.isdisjoint(results):
            needed.update(_read_by_a_transpose(node))
            if found := next(_nonlinear_ops(node, marked), None):
                return found
    return None


def _read_by_a_transpose(node: Node) -> Sequence[Node]:
    """A custom rule stands in for the ops that compute its results, and a check changes nothing."""
    if node.op is custom_gradient:
        return node.args[node.attrs["results"] :]
    return node.args[:1] if node.op is ops.check else node.args


def _nonlinear_ops(node: Node, marked: Mask) -> Iterator[Node]:
    if (place := _LINEAR_IN.get(node.attrs.get("op_type", node.op))) is not None:
        if sum(marked) > 1 or not marked[place]:
            yield node
    elif node.op is ops.switch:
        yield from filter(None, (_nonlinear_op(arm, marked[1:]) for arm in node.attrs["branches"]))
    elif "body" in node.attrs:
        yield from filter(None, [_nonlinear_op(node.attrs["body"], marked)])
    elif not _is_linear(node, marked):
        yield node


def _is_linear(node: Node, marked: Mask) -> bool:
    if node.op in _PRODUCTS:
        return sum(marked) == 1
    if node.op is ops.scatter and node.attrs["combine"] == "multiply":
        return not any(marked[1:])
    if "combine" in node.attrs:
        return node.attrs["combine"] in ("add", "set", "sum")
    if node.op is ops.select:
        return not marked[0]
    if node.op in _LINEAR:
        return dtypes.is_inexact(node.dtype)
    return node.op.kind not in _COMPUTING and node.op not in ops.SORTS
