"""Finds a graph's layers: the products and convolutions that have a constant weight.

A traced graph comes in. For each layer, its ops, its weight and its bias go out. Quantising
replaces those ops with one, and the precision report puts them back to see what that one costs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npujit.lowering.ir import ops
from npujit.lowering.ir.analysis import Analysis
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.folding import has_symbols
from npujit.lowering.ir.graph import Graph, Kind, Node
from npujit.lowering.passes.fold import constant_value
from npujit.lowering.passes.inline import inline_named_ops
from npujit.lowering.precision.op_types import CUBE, UNITS
from npujit.runtime.base import dtypes, sizes

_PRODUCTS = (ops.matmul, ops.conv, ops.conv_dgrad)


class Key(NamedTuple):
    """This names a layer in the graphs of a model at all its sizes."""

    name: str
    weight: str


@dataclass(frozen=True, eq=False)
class Layer:
    x: Node  # It is the one operand that is not a constant.
    op: Node  # It is the product, or the named op that holds it.
    last: Node  # It is `op`, or the op after it that adds the bias.
    graph: Graph  # It computes `last` from `x`, in primitives.
    # These nodes of `graph` lie on the way from its input to its output. They leave out the casts,
    # and the addition of the bias.
    before: Sequence[Node]
    product: Node
    after: Sequence[Node]
    weight: Constant
    is_on_the_left: bool  # The product is `weight @ x`.
    bias: Constant | None  # It has one element, or one for each channel.

    @property
    def name(self) -> str:
        return self.op.origin.name

    @property
    def key(self) -> Key:
        return Key(self.name, self.weight.key)

    @property
    def is_matmul(self) -> bool:
        return self.product.op is ops.matmul


def find(graph: Graph, *, joins_biases: bool = True) -> Iterator[Layer]:
    """Yields the layers in order, with those in loops and branches."""
    varying, analysis = _varying(graph), Analysis(graph)
    position = {node: number for number, node in enumerate(graph.nodes)}

    def spanning(x: Node, op: Node, last: Node) -> Layer | None:
        nodes = sorted(_ancestors(last, stop=x), key=position.__getitem__)
        build = Builder()
        results = build.inline(Graph((x, *nodes), (x,), (last,)), [build.parameter(x.type)])
        return _matched(x, op, last, inline_named_ops(build.finish(results)))

    for node in graph.nodes:
        if node.op is not ops.named:
            for body in node.bodies():
                yield from find(body, joins_biases=joins_biases)
        given = [arg for arg in node.args if arg in varying]
        if len(given) != 1 or not _may_be_a_layer(node):
            continue
        if (layer := spanning(given[0], node, node)) is None:
            continue
        users = [*analysis.users(node)]
        is_private = len(users) == 1 and node not in graph.outputs
        if joins_biases and is_private and not layer.bias and _may_add_a_bias(users[0], varying):
            joined = spanning(given[0], node, users[0])
            layer = joined if joined and joined.bias else layer
        yield layer


def _varying(graph: Graph) -> set[Node]:
    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    return varying


def _may_be_a_layer(node: Node) -> bool:
    """A resize or a Fourier transform may hold a constant matrix too, and is no Cube op."""
    is_named = node.op is ops.named and UNITS.get(node.origin.op_type) == CUBE
    is_product = is_named or node.op in _PRODUCTS
    return is_product and len(node.types) == 1 and dtypes.is_float(node.dtype)


def _may_add_a_bias(node: Node, varying: set[Node]) -> bool:
    has_one_input = sum(arg in varying for arg in node.args) == 1
    return has_one_input and len(node.types) == 1 and node.op in (ops.add, ops.named)


def _ancestors(node: Node, stop: Node | None = None) -> set[Node]:
    """Returns the node and all that it reads, up to and without `stop`."""
    found, pending = set(), [node]
    while pending:
        node = pending.pop()
        if node is not stop and node not in found:
            found.add(node)
            pending += node.args
    return found


def _matched(x: Node, op: Node, last: Node, graph: Graph) -> Layer | None:
    """Returns None unless the graph has one product and at most a bias, besides views and casts."""
    varying = _varying(graph)
    path = [node for node in graph.nodes[1:] if node in varying]
    if any(sum(arg in varying for arg in node.args) != 1 for node in path):
        return None
    path = [node for node in path if not _is_float_cast(node)]
    work = [node for node in path if node.op.kind is not Kind.VIEW or len(node.args) > 1]
    if not work or work[0].op not in _PRODUCTS or [x.op for x in work[1:]] not in ([], [ops.add]):
        return None

    product, *additions = work
    before, after = path[: path.index(product)], path[path.index(product) + 1 :]
    is_on_the_left = product.args[0] not in varying
    operand = _unbroadcast(product.args[0 if is_on_the_left else 1])
    is_usual = len(operand.shape) == 2 if product.op is ops.matmul else not is_on_the_left
    weight = _constant(operand) if is_usual and _is_whole(operand, product) else None
    if weight is None or not weight.type.size:
        return None
    bias = None
    for addition in additions:
        between = after[: after.index(addition)]
        bias = None if is_on_the_left else _bias(product, between, addition, varying)
        if bias is None:
            return None
        after.remove(addition)
    return Layer(x, op, last, graph, before, product, after, weight, is_on_the_left, bias)


def _is_float_cast(node: Node) -> bool:
    return node.op is ops.cast and all(dtypes.is_float(x.dtype) for x in (node, *node.args))


def _unbroadcast(node: Node) -> Node:
    return node.args[0] if node.op is ops.broadcast else node


def _is_whole(operand: Node, product: Node) -> bool:
    """Says whether a broadcast of the operand, if there is one, only adds leading axes."""
    rank = 2 if product.op is ops.matmul else len(product.shape)
    read = next(arg for arg in product.args if _unbroadcast(arg) is operand)
    return sizes.same(read.shape[-rank:], operand.shape)


def _constant(node: Node) -> Constant | None:
    """Returns None for a value that depends on the sizes of a call."""
    if any(has_symbols(each) or each.op.kind is Kind.CONTROL for each in _ancestors(node)):
        return None
    return constant_value(node)


def _bias(
    product: Node, between: Sequence[Node], addition: Node, varying: set[Node]
) -> Constant | None:
    """Returns the constant that is added, if it varies along the product's channels alone."""
    axis = -1 if product.op is ops.matmul else 1 - len(product.shape)
    channels = product.shape[-1:]
    keeps_channels = (x.op is ops.reshape and sizes.same(x.shape[-1:], channels) for x in between)
    if (between and axis != -1) or not all(keeps_channels):
        return None
    operand = _unbroadcast(next(arg for arg in addition.args if arg not in varying))
    if (bias := _constant(operand)) is None:
        return None
    length = operand.shape[axis] if len(operand.shape) >= -axis else 1
    return bias if bias.type.size == length else None
