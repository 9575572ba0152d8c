"""Makes one op of each node of a foreign model.

An importer traces what a node computes into a small graph, the node's body. The body and the
operands go in here, and the node's results come out. A body that depends only on shapes and small
constants is folded: it is computed at once. Any other becomes one named op of the active trace, so
that precision policies, errors and profiles speak of the model's own nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from npujit.importers import limits, shape_arithmetic
from npujit.importers.values import Leaf, Sizes, as_tensor, known, stored_part
from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Graph, Kind, Node, Origin
from npujit.runtime.base import sizes
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import trace_context
from npujit.tracing.bind import bind_many
from npujit.tracing.trace import Tracer
from npujit.tracing.trace_context import active_trace

# Shape arithmetic has to go on folding when the budget of bytes is spent.
_ALWAYS_FOLDED_ELEMENTS = 1024


class OtherBranchError(ShapeError):
    """At these sizes, the code that a model was exported from would compute something else."""


class _Refusal(sizes.Guards):
    """It answers no question about sizes."""

    def fix(self, polynomial: object) -> NoReturn:
        raise shape_arithmetic.NotShapeArithmetic

    is_zero = is_nonnegative = fix


_NO_GUARDS = _Refusal(())


def placed(origin: Origin) -> Origin:
    """Returns the origin of a foreign node, under the scopes, blocks and ranges that are open."""
    return origin._replace(
        name="/".join([*trace_context.scopes.get(), origin.name]),
        precision_blocks=trace_context.precision_blocks.get(),
        ranges=trace_context.ranges.get(),
    )


class Recorder:
    """Folds or records the nodes of one model, and counts the bytes that it has folded."""

    def __init__(self) -> None:
        self._folded_bytes = 0

    def apply(
        self, body: Graph, operands: Sequence[Leaf], origin: Origin, *, is_part: bool = False
    ) -> Sequence[Leaf]:
        """Returns a node's results. Call it inside `as_part_of(origin)`.

        With `is_part`, the node is a step in the definition of the op that `origin` names, and
        does not become an op of its own.
        """
        given = dict(zip(body.inputs, operands, strict=True))
        if all(output in given for output in body.outputs):
            return [given[output] for output in body.outputs]

        # An operand whose values are never read must not keep the node from folding.
        read = body.nodes_read()
        if not read.issuperset(body.inputs):
            inputs = [parameter for parameter in body.inputs if parameter in read]
            body = Graph.pruned(body.nodes, inputs, body.outputs)
            operands = [given[parameter] for parameter in inputs]

        if (results := self._folded(body, operands)) is not None:
            return results

        tensors = [as_tensor(x) for x in operands]
        trace = active_trace.get()
        # A lone primitive needs no wrapper, and the passes can then see a view or a cast as such.
        is_one_primitive = len(body.nodes) == len(body.inputs) + 1
        if trace and (is_part or is_one_primitive):
            args = [trace.node_of(x) for x in tensors]
            return [Tracer(trace, node) for node in trace.builder.inline(body, args, origin)]
        body = _named_after(body, origin)
        attributes: dict[str, Any] = {"body": body, "op_type": origin.op_type}
        if trace is None:
            return bind_many(ops.named, *tensors, **attributes)
        # Binding it would make it a descendant of its own origin, as a gradient's op is.
        op = Node(ops.named, body.inputs, attributes, tuple(body.output_types), origin)
        return trace.repeat(op, tensors)

    def _folded(self, body: Graph, operands: Sequence[Leaf]) -> list[Leaf] | None:
        """A node that would take a guard to fold is left to the program, which may need none."""
        if not all(isinstance(x, np.ndarray | Sizes) for x in operands):
            return None
        arrays: list[Any] = [x.items if isinstance(x, Sizes) else x for x in operands]
        has_room = self._folded_bytes < limits.FOLDED_BYTES
        most_elements = limits.STATIC_ELEMENTS.most if has_room else _ALWAYS_FOLDED_ELEMENTS
        try:
            with sizes.recording(_NO_GUARDS):
                results = shape_arithmetic.evaluate(body, arrays, most_elements)
        except shape_arithmetic.NotShapeArithmetic:
            return None
        self._folded_bytes += sum(stored_part(result).nbytes for result in results)
        return [known(x, node.dtype) for x, node in zip(results, body.outputs, strict=True)]


def is_reusable(body: Graph) -> bool:
    """Returns whether another node that computes the same may be given this body.

    The steps of a loop or a branch keep the name of the node that they were traced for.
    """
    control_ops = {part.op for part in body.walk() if part.op.kind is Kind.CONTROL}
    return control_ops <= {ops.named, ops.result}


def _named_after(body: Graph, origin: Origin) -> Graph:
    """Gives the parts this node's name and line, as the body may have been traced for another."""
    copies: dict[Node, Node] = {}
    for part in body.nodes:
        args = tuple(copies[arg] for arg in part.args)
        renamed = part.origin._replace(name=origin.name, source=origin.source, onnx=origin.onnx)
        copies[part] = Node(part.op, args, part.attrs, part.types, renamed)
    inputs = tuple(copies[node] for node in body.inputs)
    outputs = tuple(copies[node] for node in body.outputs)
    return Graph(tuple(copies.values()), inputs, outputs)
