"""Turns a graph for one example into a graph for a batch of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.runtime.base.dtypes import TensorType
from npujit.tracing.bind import as_part_of, bind, bind_many
from npujit.tracing.tensor import Tensor
from npujit.transforms.dependence import Flow, of_results, reached
from npujit.transforms.graphs import Mask, repeat, steps
from npujit.transforms.primitives import zeros
from npujit.transforms.rules import BATCHING, Mapped

# rule(node, operands, mask) records a control op. The mask says which results get a batch axis.
BATCH_CONTROL: dict[Op, Callable[[Node, Sequence[Mapped], Mask], Sequence[Tensor]]] = {}


def batched_type(type: TensorType, size: int, is_batched: bool) -> TensorType:
    return TensorType((size, *type.shape), type.dtype) if is_batched else type


def replay_batched(graph: Graph, inputs: Sequence[Mapped], size: int) -> list[Mapped]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node, results in steps(graph):
        operands = [values[arg] for arg in node.args]
        mask = reached(of_results(node, Flow.VALUES), [x.is_batched for x in operands])
        if any(x.is_batched for x in operands):
            with as_part_of(node.origin):
                new = _batch(node, operands, mask)
        else:
            new = repeat(node, [x.value for x in operands])
        for result, value, is_batched in zip(results, new, mask, strict=True):
            values[result] = Mapped(value, is_batched, size)
    return [values[node] for node in graph.outputs]


def _batch(node: Node, operands: Sequence[Mapped], mask: Mask) -> Sequence[Tensor]:
    size = operands[0].size
    if not size and all(mask):
        return [zeros(batched_type(type, size, True)) for type in node.types]
    if node.op.kind is Kind.CONTROL:
        return BATCH_CONTROL[node.op](node, operands, mask)
    if node.op.kind is Kind.ROUTINE and node.op not in BATCHING:
        return bind_many(node.op, *(x.spread() for x in operands), **node.attrs)
    if node.op.kind in (Kind.ELEMENTWISE, Kind.CHECK):
        return [bind(node.op, *(x.spread() for x in operands), **node.attrs)]
    return [BATCHING[node.op](*operands, **node.attrs)]
