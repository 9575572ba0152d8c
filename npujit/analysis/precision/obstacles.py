"""Finds why a call cannot be judged: a comparison would say nothing, or miss part of the policy.

A call and a policy come in. The cause goes out, as a clause with the user's line and the way out.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

from npujit.analysis.precision import stepping
from npujit.analysis.precision.runs import dtypes_of
from npujit.analysis.precision.trials import Trials
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.precision.formats import is_under_policy
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.policy import Policy
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import FLOAT64, is_float

_WRITTEN_WIDENING = re.compile(r"\.astype\([\w.\"']*(float64|double)\b")


def obstacle(trials: Trials, *, promotes: bool) -> str | None:
    """`promotes` is false for an imported model, where only a cast gives float64."""
    return (
        _ignored_mode(trials, trials.policy)
        or _empty_input(trials.call.graph)
        or trials.expectation.obstacle()
        or (_promotion(trials.graph) if promotes else None)
        or (None if trials.expectation.is_of_another_model else _nothing_to_narrow(trials))
        or _float64_data(trials.graph)
    )


def _named(node: Node) -> str:
    origin = node.origin
    return f"{origin.name} ({origin.source.quote() if origin.source else origin.op_type})"


def _ignored_mode(trials: Trials, policy: Policy) -> str | None:
    if trials.chip is HOST:
        return 'no policy applies on the "cpu" device. Use an "ascend" device'
    if trials.chip.kind == "ascend":
        return None
    for node in trials.ops:
        blocks: tuple[Any, ...] = node.origin.precision_blocks
        in_force = functools.reduce(lambda outer, block: block.applied_to(outer), blocks, policy)
        if MODES[in_force.precision_mode] is not MODES[Policy().precision_mode]:
            return (
                f'the "{trials.chip.kind}" device does not apply {in_force.precision_mode} to '
                f'{_named(node)}. Use an "ascend" device'
            )
    return None


def _empty_input(graph: Graph) -> str | None:
    """An empty input, such as the cache of a first step, is fine if other data reach an output."""
    if all(node.type.size for node in graph.inputs):
        return None
    reached = {node for node in graph.inputs if node.type.size}
    for node in graph.nodes:
        if any(type.size for type in node.types) and not reached.isdisjoint(node.args):
            reached.add(node)
    if reached.isdisjoint(graph.outputs):
        return "a sample input is empty. Pass samples of real data"
    return None


def _nothing_to_narrow(trials: Trials) -> str | None:
    if not trials.ops:
        return "there is no floating-point op, and no policy changes integers or constants"
    work = [node for node in trials.ops if node.op is not ops.cast] or trials.ops
    if not any(is_under_policy(dtype) for node in work for dtype in dtypes_of(node)):
        names = {dtype.name for node in work for dtype in dtypes_of(node) if is_float(dtype)}
        formats = " or ".join(sorted(names))
        return (
            f"every op computes in {formats}, which no policy narrows, starting with "
            f"{_named(work[0])}. Convert the inputs and the constants to float32"
        )
    return None


def _promotion(graph: Graph) -> str | None:
    """Finds an op that NumPy's rules made float64, because one of its operands is."""
    for node in filter(_gives_float64, _in_order(graph)):
        operands = [stepping.source(arg) for arg in node.args]
        has_promoted = any(_is_promoted(x, node) for x in operands)
        has_float64 = any(x.dtype == FLOAT64 and not _is_promoted(x, node) for x in operands)
        if has_promoted and has_float64 and not _asks_for_float64(node):
            return (
                f"one operand makes {_named(node)} float64, and no policy narrows that op or "
                "those that follow it. Make the operand a Python float or a float32: NumPy's own "
                "scalars, such as np.sqrt(64), are float64, and so is a float32 times an int64"
            )
    return None


def _in_order(graph: Graph) -> Iterator[Node]:
    """Yields the ops that a policy sees, with those of loops and branches in their place."""
    for node in graph.nodes:
        if node.op is ops.named or not node.bodies():
            yield node
        else:
            for body in node.bodies():
                yield from _in_order(body)


def _gives_float64(node: Node) -> bool:
    return any(type.dtype == FLOAT64 for type in node.types)


def _is_widening(node: Node) -> bool:
    return node.op is ops.cast and node.dtype == FLOAT64 and is_under_policy(node.args[0].dtype)


def _is_promoted(operand: Node, user: Node) -> bool:
    """A named op converts its own operands. Any other op gets a cast, on its own line."""
    if is_under_policy(operand.dtype):
        return user.op is ops.named
    return _is_widening(operand) and operand.origin.source == user.origin.source


def _asks_for_float64(node: Node) -> bool:
    """`x.astype(np.float64) * 2` traces to the graph of `x * np.float64(2)`. Its line differs."""
    source = node.origin.source
    return bool(source and _WRITTEN_WIDENING.search(source.quote()))


def _float64_data(graph: Graph) -> str | None:
    """Finds work on data that was float64 from the start, and that no written cast made so."""
    from_inputs = {node for node in graph.inputs if node.dtype == FLOAT64 and node.shape}
    from_casts: set[Node] = set()
    for node in filter(_gives_float64, graph.nodes):
        if _is_widening(node) or from_casts.intersection(node.args):
            from_casts.add(node)
            continue
        pieces = [node, *(piece for body in node.bodies() for piece in body.walk())]
        work = [piece for piece in pieces if piece.computes and piece.dtype == FLOAT64]
        if from_inputs.intersection(node.args):
            from_inputs.add(node)
        has_product = any(piece.op.kind is Kind.CONTRACTION for piece in work)
        if has_product or (work and node in from_inputs):
            return (
                f"{_named(node)} computes on float64 data, which no policy narrows. "
                "Convert the inputs and the constants to float32"
            )
    return None
