"""Builds graphs. `Builder` takes ops and operands, and gives a graph.

`rewrite` takes a graph and a rule, and gives a new graph. Nearly every pass is such a rule.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Kind, Node, Op, Origin
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import INT64, DType, Shape, TensorType

# Gets a node whose operands are already rewritten. Returns what replaces it, or None to keep it.
Rule: TypeAlias = "Callable[[Node, Builder], Node | list[Node] | None]"


class Builder:
    """Appends nodes. Each new one takes the current `origin`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.origin = Origin("Data", "Data")
        self.original: Node  # during a rewrite, the node at hand as the old graph has it

    def __call__(self, op: Op, *args: Node, **attrs: Any) -> Node:
        types = op.infer(*(arg.types if op is ops.result else arg.type for arg in args), **attrs)
        types_tuple = tuple(types) if isinstance(types, list) else (types,)
        return self.append(Node(op, args, attrs, types_tuple, self.origin))

    def append(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def finish(self, outputs: Sequence[Node]) -> Graph:
        return Graph.pruned(self.nodes, self.inputs, outputs)

    def parameter(self, type: TensorType) -> Node:
        self.inputs.append(Node(ops.parameter, (), {"type": type}, (type,), self.origin))
        return self.inputs[-1]

    def like(self, node: Node, args: Sequence[Node], **changed_attrs: Any) -> Node:
        return self(node.op, *args, **{**node.attrs, **changed_attrs})

    def results(self, node: Node) -> list[Node]:
        if len(node.types) == 1:
            return [node]
        return [self(ops.result, node, position=position) for position in range(len(node.types))]

    def inline(self, body: Graph, args: Sequence[Node], origin: Origin | None = None) -> list[Node]:
        """Copies `body` into this graph. Its nodes take `origin`, or else keep their own."""
        values, before = dict(zip(body.inputs, args, strict=True)), self.origin
        for node in body.nodes[len(args) :]:
            self.origin = origin or node.origin
            values[node] = self.like(node, [values[arg] for arg in node.args])
        self.origin = before
        return [values[node] for node in body.outputs]

    def constant(
        self, value: Any, dtype: DType | None = None, *, is_immutable: bool = False
    ) -> Node:
        constant = Constant.of(np.asarray(value, dtype), is_immutable=is_immutable)
        return self(ops.constant, value=constant)

    def size(self, value: int) -> Node:
        """Returns an int or a `Size` as an int64 scalar."""
        if sizes.is_symbolic(value):
            return self(ops.size, value=value)
        return self.constant(value, INT64)

    def full(self, type: TensorType, value: float) -> Node:
        return self.broadcast(self.constant(value, type.dtype), type.shape)

    def cast(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype == dtype else self(ops.cast, x, dtype=dtype)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return x if sizes.same(x.shape, tuple(shape)) else self(ops.reshape, x, shape=tuple(shape))

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return x if sizes.same(x.shape, shape) else self(ops.broadcast, x, shape=shape)

    def transpose(self, x: Node, axes: Sequence[int]) -> Node:
        return x if [*axes] == sorted(axes) else self(ops.transpose, x, axes=tuple(axes))

    def slice(self, x: Node, axis: int, taken: range) -> Node:
        whole = tuple(map(sizes.span, x.shape))
        ranges = (*whole[:axis], taken, *whole[axis + 1 :])
        return x if sizes.same(ranges, whole) else self(ops.strided_slice, x, ranges=ranges)


class _Simplifier(Builder):
    """Offers each new node to a rule first, and never holds the same computation twice."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self._rule = rule
        self._known: dict[Hashable, Node] = {}

    def append(self, node: Node) -> Node:
        key = (node.op, node.args, *node.attrs.items())
        if key not in self._known:
            replacement = self._rule(node, self)
            assert not isinstance(replacement, list)
            self._known[key] = replacement or super().append(node)
        return self._known[key]


def with_bodies(node: Node, transform: Callable[[Graph], Graph]) -> Node:
    """Returns `node` with `transform` applied to each graph nested in it."""

    def visit(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(visit, value))
        return transform(value) if isinstance(value, Graph) else value

    attrs = {name: visit(value) for name, value in node.attrs.items()}
    return Node(node.op, node.args, attrs, node.types, node.origin)


def rewrite(graph: Graph, rule: Rule, only: Op | None = None) -> Graph:
    """Offers each node, or each of one op, to `rule` once.

    Loop and branch bodies are rewritten too; named ops' are not.
    """
    return _rebuild(graph, Builder(), rule, only, lambda body: rewrite(body, rule, only))


def rewrite_exhaustively(graph: Graph, rule: Rule) -> Graph:
    """Works like `rewrite`, but offers `rule` its own results again, and merges duplicates."""
    return _rebuild(
        graph,
        _Simplifier(rule),
        lambda *_: None,
        None,
        lambda body: rewrite_exhaustively(body, rule),
    )


def _rebuild(
    graph: Graph, build: Builder, rule: Rule, only: Op | None, nested: Callable[[Graph], Graph]
) -> Graph:
    build.inputs = list(graph.inputs)
    changed: dict[Node, Any] = {}
    for old in graph.nodes[len(graph.inputs) :]:
        node = old
        if not changed.keys().isdisjoint(old.args):
            args: tuple[Any, ...] = tuple(map(changed.get, old.args, old.args))
            if old.op is ops.result and isinstance(args[0], list):
                changed[old] = args[0][old.attrs["position"]]
                continue
            node = Node(old.op, args, old.attrs, old.types, old.origin)
        if node.op.kind is Kind.CONTROL and node.op not in (ops.named, ops.result):
            node = with_bodies(node, nested)
        build.origin, build.original = node.origin, old
        new = rule(node, build) if only is None or node.op is only else None
        if new is None:
            new = build.append(node)
        if new is not old:
            changed[old] = new[0] if isinstance(new, list) and len(new) == 1 else new
    return build.finish([changed.get(node, node) for node in graph.outputs])
