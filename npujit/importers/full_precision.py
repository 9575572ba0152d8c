"""Records the float arithmetic on a model's inputs that is evaluated at import.

An input that decides a size is known at import, so the ops that read it never reach the program,
and no precision policy applies to them. The importer reports each op here. The ops that escape the
policy come out of `recording`, so that a caller can refuse to give a result that ignores it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from npujit.lowering.ir import folding, ops
from npujit.lowering.ir.graph import Graph, Node, Origin
from npujit.lowering.precision.formats import is_under_policy
from npujit.tracing import trace_context
from npujit.tracing.tensor import Tensor


class _Recording:
    def __init__(self) -> None:
        self.ops: list[Node] = []
        # These hold values by their id, and keep them alive so that no id is used twice.
        self.known: dict[int, object] = {}  # Traced values that constant folding will compute.
        self.from_inputs: dict[int, object] = {}  # Known values that depend on a static input.

    def is_known(self, value: object) -> bool:
        return not isinstance(value, Tensor) or id(value) in self.known

    def depends_on_inputs(self, value: object) -> bool:
        """A traced value that is not known was computed just now, because it decides a size."""
        return id(value) in self.from_inputs or not self.is_known(value)


_active: ContextVar[_Recording | None] = ContextVar("npujit_full_precision", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Node]]:
    """Yields a list, which is filled with the ops of the models that are traced in the block."""
    record = _Recording()
    with trace_context.replaced(_active, record):
        yield record.ops


def note_static_inputs(values: Iterable[object]) -> None:
    if record := _active.get():
        record.from_inputs.update((id(value), value) for value in values)


def note_op(
    origin: Origin,
    body: Graph,
    operands: Sequence[Any],
    static_operands: Iterable[Any],
    results: Sequence[Any],
) -> None:
    """Notes one node of a model. If all that it reads is known, the importer or a pass folds it."""
    record = _with_static_inputs()
    if record is None or not folding.may_fold(body.walk()):
        return
    used = {arg for node in body.nodes for arg in node.args}.union(body.outputs)
    read = [value for input, value in zip(body.inputs, operands, strict=True) if input in used]
    if not all(map(record.is_known, read)):
        return
    depends_on_inputs = any(map(record.depends_on_inputs, [*read, *static_operands]))
    record.known.update((id(value), value) for value in results)
    if not depends_on_inputs:
        return
    record.from_inputs.update((id(value), value) for value in results)
    attributes = {"body": body, "op_type": origin.op_type}
    note_computed([Node(ops.named, body.inputs, attributes, tuple(body.output_types), origin)])


def note_computed(nodes: Iterable[Node]) -> None:
    """Notes ops that run at full precision, ahead of the program."""
    record = _with_static_inputs()
    if record is None:
        return
    for node in nodes:
        if node.op is not ops.named and node.bodies():  # A policy sees the ops in a loop or branch.
            for body in node.bodies():
                note_computed(body.nodes)
        elif _has_float_arithmetic(node):
            record.ops.append(node)


def _has_float_arithmetic(node: Node) -> bool:
    """Says whether the op does more with floats than to move, select or convert them."""
    parts = [node, *(part for body in node.bodies() for part in body.walk())]
    return any(
        is_under_policy(operand.dtype)
        for part in parts
        if part.computes and part.op not in (ops.cast, ops.select)
        for operand in part.args
    )


def _with_static_inputs() -> _Recording | None:
    """In a model with no static input, only constants and shapes are evaluated at import."""
    record = _active.get()
    return record if record and record.from_inputs else None
