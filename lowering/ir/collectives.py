"""Defines the collectives. Each rank of a group gives one value, and gets one back.

A collective names the `axes` along which its group lies, and the group's `size`. With `subgroups`,
only those runs of ranks along the axes meet. Under `vmap` it takes the example's index as a second
operand, so that the `vmap` of that name always batches it.

`exchange` says what each one computes, from the values of all ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.graph import Graph, Kind, Node, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime.base import dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ConcretizationError

_Value = TypeVar("_Value")

COMBINERS = {"sum": ops.add, "max": ops.maximum, "min": ops.minimum}


def kept_by_a_round(count: int) -> int:
    """Returns how many of `count` blocks are left after a round of HCCL's strict order."""
    return 1 << ((count - 1).bit_length() - 1)


def in_strict_order(parts: Sequence[_Value], add: Callable[[_Value, _Value], _Value]) -> _Value:
    """Adds as `HCCL_DETERMINISTIC=strict` does. Four ranks give (r0 + r2) + (r1 + r3)."""
    blocks = list(parts)
    while len(blocks) > 1:
        kept = kept_by_a_round(len(blocks))
        sums = [add(low, high) for low, high in zip(blocks, blocks[kept:], strict=False)]
        blocks = sums + blocks[len(sums) : kept]
    return blocks[0]


def _combine_ranks(*parts: NDArray, combine: str, saturates: bool = False) -> NDArray:
    def step(a: NDArray, b: NDArray) -> NDArray:
        result: NDArray = np.asarray(COMBINERS[combine].reference(a, b))
        if saturates:
            limit = dtypes.largest_finite(a.dtype)
            return np.clip(result, -limit, limit).astype(a.dtype)
        return result

    return in_strict_order(parts, step)


def _needs_other_ranks(*_: Any, **attrs: Any) -> NoReturn:
    raise ConcretizationError(
        f"A collective over {', '.join(attrs['axes'])} has no value until the program runs. "
        "For the number of ranks, use lax.axis_size."
    )


def _same_type(x: TensorType, *_: TensorType, **attrs: Any) -> TensorType:
    return x


def _combined_type(*parts: TensorType, **attrs: Any) -> TensorType:
    require(len(set(parts)) == 1, "combine_ranks", "operands of one type", parts)
    return parts[0]


def _gathered_type(x: TensorType, *_: TensorType, **attrs: Any) -> TensorType:
    return TensorType((attrs["size"], *x.shape), x.dtype)


def _scattered_type(x: TensorType, *_: TensorType, **attrs: Any) -> TensorType:
    return TensorType(x.shape[1:], x.dtype)


def _collective(name: str, op_type: str, infer: Callable[..., TensorType]) -> Op:
    return Op(name, Kind.COLLECTIVE, op_type, infer, _needs_other_ranks)


all_reduce = _collective("all_reduce", "HcomAllReduce", _same_type)
# These three have the ranks on the first axis of their operand, their result or both.
reduce_scatter = _collective("reduce_scatter", "HcomReduceScatter", _scattered_type)
all_gather = _collective("all_gather", "HcomAllGather", _gathered_type)
all_to_all = _collective("all_to_all", "HcomAllToAll", _same_type)
# `pairs` lists sources and targets. A rank that is no target gets zeros.
permute = _collective("permute", "HcomBatchSendRecv", _same_type)
EXCHANGES = (all_reduce, reduce_scatter, all_gather, all_to_all, permute)

# It hands its operand on, which from then on counts as a value of each rank's own. Only a gradient
# sees a difference, since it sums over the ranks there.
vary = Op("vary", Kind.COLLECTIVE, "Identity", _same_type, lambda x, *_, **attrs: x)
# The arithmetic of a reduction, with one operand for each rank. It rounds after every step.
combine_ranks = Op(
    "combine_ranks", Kind.COLLECTIVE, "HcomAllReduce", _combined_type, _combine_ranks
)


def communicates(node: Node) -> bool:
    """Says whether the node is a collective, or a loop or a branch that holds one."""
    return node.op in EXCHANGES or any(map(has_exchange, node.bodies()))


def has_exchange(graph: Graph) -> bool:
    return any(node.op in EXCHANGES for node in graph.walk())


def exchange(build: Builder, node: Node, parts: Sequence[Node]) -> list[Node]:
    """Builds a collective from the operands of a group's ranks. Returns each rank's result."""
    ranks = range(len(parts))

    def row(x: Node, rank: int) -> Node:
        return build.slice(x, 0, range(rank, rank + 1))

    def joined(rows: Sequence[Node]) -> Node:
        return build(ops.concatenate, *rows, axis=0)

    if node.op is all_gather:
        return [joined([build.reshape(x, (1, *x.shape)) for x in parts])] * len(parts)
    if node.op is all_to_all:
        return [joined([row(x, rank) for x in parts]) for rank in ranks]
    if node.op is permute:
        sent = {target: parts[source] for source, target in node.attrs["pairs"]}
        received = (sent.get(rank) or build.full(node.type, 0) for rank in ranks)
        return [build(ops.materialise, x) for x in received]
    arithmetic = {name: node.attrs[name] for name in ("combine", "saturates") if name in node.attrs}
    total = build(combine_ranks, *parts, **arithmetic)
    if node.op is all_reduce:
        return [total] * len(parts)
    return [build.reshape(row(total, rank), node.shape) for rank in ranks]
