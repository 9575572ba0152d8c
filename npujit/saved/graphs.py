"""Traced graphs as JSON and named weights. Nothing that is read is trusted until it is verified."""

from __future__ import annotations

import itertools
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from npujit.lowering.ir import ops
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.graph import Graph, Node, OnnxNode, Origin
from npujit.lowering.ir.verifier import verify
from npujit.runtime import mstx
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ModelError, NpujitError, UnsupportedError
from npujit.saved import domains, migrations, values
from npujit.saved.domains import Axes, Domain
from npujit.saved.primitives import ATTRIBUTES, OF_MESHES, PRIMITIVES, SIZE_VALUE, TYPE
from npujit.saved.values import COUNT, LIST, POLICY, TEXT, Codec, require

MOST_NODES = 1_000_000  # in all graphs and their bodies
DEEPEST_NESTING = 64

_OPS = {name: getattr(ops, name) for name in PRIMITIVES}
_OPS |= {name: op for name, (op, _) in OF_MESHES.items()}
_TABLES = ("policies", "ranges", "origins", "graphs")
_TYPES = values.sequence(TYPE)
_RANGE = values.record(mstx.annotation, message=TEXT, domain=TEXT)
_ONNX_NODE = values.record(OnnxNode, op_type=TEXT, name=TEXT, atc_name=TEXT)
_ATTRIBUTE_TYPES = {"int": int, "float": float, "str": str}


def _encode_attribute(attribute: tuple[str, int | float | str]) -> dict[str, str]:
    """A number is written as text too, since JSON has no inf."""
    name, value = attribute
    return {"name": name, "type": type(value).__name__, "value": str(value)}


def _decode_attribute(members: Any) -> tuple[str, Any]:
    name, kind, text = map(TEXT.decode, values.members(members, ("name", "type", "value")))
    try:
        return name, _ATTRIBUTE_TYPES[kind](text)
    except (KeyError, ValueError):
        raise ModelError(f"the attribute {name!r:.40} is not a valid {kind!r:.40}.") from None


class _Table:
    """Values that are written once, and referred to by their position."""

    def __init__(self, item: Codec) -> None:
        self._item = item
        self._positions: dict[Hashable, int] = {}
        self._decoded: list[Any] = []
        self.rows: list[Any] = []
        self.reference = Codec(self._position, lambda number: _earlier(self._decoded, number))

    def _position(self, value: Hashable) -> int:
        if value not in self._positions:
            self._positions[value] = len(self.rows)
            self.rows.append(self._item.encode(value))
        return self._positions[value]

    def read(self, rows: Any) -> None:
        self._decoded = [*map(self._item.decode, LIST.decode(rows))]


def _earlier(known: Sequence[Any], position: Any) -> Any:
    require(COUNT.decode(position) < len(known), "the position of an earlier entry", position)
    return known[position]


class _Document:
    """The tables that all the graphs of one model share."""

    def __init__(self, weights: Mapping[str, NDArray]) -> None:
        self.policies, self.ranges = _Table(POLICY), _Table(_RANGE)
        origin = values.record(
            Origin,
            name=TEXT,
            op_type=TEXT,
            source=values.SOURCE,
            precision_blocks=values.sequence(self.policies.reference),
            ranges=values.sequence(self.ranges.reference, lambda all: (*filter(None, all),)),
            derives_from=TEXT,
            onnx=values.optional(_ONNX_NODE),
            attributes=values.sequence(Codec(_encode_attribute, _decode_attribute)),
            aten=TEXT,
        )
        self.origins = _Table(values.with_defaults(origin, onnx=None, attributes=[], aten=""))
        self.names: dict[Constant, str] = {}
        self._constants = {name: Constant.of(x, is_immutable=True) for name, x in weights.items()}
        self._nodes, self._depth = itertools.count(1), 0
        graph = Codec(self._encode_graph, self._decode_graph)
        self.graphs = values.sequence(graph)
        self._attributes = ATTRIBUTES | {
            "value": Codec(self._name_of, self._constant),
            "body": graph,
            "condition": graph,
            "branches": self.graphs,
        }

    def _codecs(self, op: str) -> dict[str, Codec]:
        if op == ops.size.name:
            return {"value": SIZE_VALUE}
        if op in OF_MESHES:
            return OF_MESHES[op][1]
        return {name: self._attributes[name] for name in PRIMITIVES[op]}

    def _name_of(self, constant: Constant) -> str:
        return self.names.setdefault(constant, f"weight_{len(self.names)}")

    def _constant(self, name: Any) -> Constant:
        require(TEXT.decode(name) in self._constants, "the name of a weight", name)
        return self._constants[name]

    def _count_node(self) -> None:
        if next(self._nodes) > MOST_NODES or self._depth > DEEPEST_NESTING:
            raise ModelError(
                f"A saved model has at most {MOST_NODES:,} nodes over all its batch sizes, nested "
                f"at most {DEEPEST_NESTING} deep. Use lax.scan for loops, or fewer batch sizes."
            )

    def _encode_graph(self, graph: Graph) -> dict[str, Any]:
        positions = {node: number for number, node in enumerate(graph.nodes)}
        self._depth += 1
        nodes = [self._encode_node(node, positions) for node in graph.nodes]
        self._depth -= 1
        return {"nodes": nodes, "outputs": [positions[node] for node in graph.outputs]}

    def _encode_node(self, node: Node, positions: Mapping[Node, int]) -> dict[str, Any]:
        self._count_node()
        if node.op.name not in _OPS:
            raise UnsupportedError(f"{node.origin.name} ({node.op}) cannot be saved.")
        codecs = self._codecs(node.op.name).items()
        return {
            "op": node.op.name,
            "args": [positions[arg] for arg in node.args],
            "attributes": {name: codec.encode(node.attrs[name]) for name, codec in codecs},
            "types": _TYPES.encode(node.types),
            "origin": self.origins.reference.encode(node.origin),
        }

    def _decode_graph(self, value: Any) -> Graph:
        rows, outputs = map(LIST.decode, values.members(value, ("nodes", "outputs")))
        nodes: list[Node] = []
        self._depth += 1
        for row in rows:
            nodes.append(self._decode_node(row, nodes))
        self._depth -= 1
        inputs = tuple(node for node in nodes if node.op is ops.parameter)
        return Graph(tuple(nodes), inputs, tuple(_earlier(nodes, number) for number in outputs))

    def _decode_node(self, value: Any, earlier: Sequence[Node]) -> Node:
        self._count_node()
        keys = ("op", "args", "attributes", "types", "origin")
        name, args, attributes, types, origin = values.members(value, keys)
        if TEXT.decode(name) not in _OPS:
            raise ModelError(f"the op {name!r:.40} is unknown. A newer npujit may have it.")
        codecs = self._codecs(name)
        found = zip(codecs, values.members(attributes, codecs), strict=True)
        attrs = {key: codecs[key].decode(member) for key, member in found}
        op, types = _OPS[name], _TYPES.decode(types)
        if op is ops.parameter:
            require(len(types) == 1, "one type for a parameter", types)
            attrs = {"type": types[0]}
        operands = tuple(_earlier(earlier, position) for position in LIST.decode(args))
        return Node(op, operands, attrs, types, self.origins.reference.decode(origin))


def encode(
    graphs: Sequence[Graph], axes: Axes = (), served: Sequence[Domain] = ()
) -> tuple[bytes, dict[str, NDArray]]:
    """With `axes`, the graphs have symbols, and each serves the sizes of one domain."""
    document = _Document({})
    rows = document.graphs.encode(graphs)
    tables = document.policies.rows, document.ranges.rows, document.origins.rows, rows
    members = dict(zip(_TABLES, tables, strict=True))
    if axes:
        members |= {"axes": domains.AXES.encode(axes), "domains": [*map(domains.encode, served)]}
    text = json.dumps(members, separators=(",", ":"))
    return text.encode(), {name: constant.value() for constant, name in document.names.items()}


def decode(text: bytes, weights: Mapping[str, NDArray]) -> tuple[list[Graph], Axes, list[Domain]]:
    members = values.parse(text)
    has_symbols = type(members) is dict and "axes" in members
    keys = (*_TABLES, "axes", "domains") if has_symbols else _TABLES
    policies, ranges, origins, rows, *_ = values.members(members, keys)
    document = _Document(weights)
    document.policies.read(policies)
    document.ranges.read(ranges)
    document.origins.read(origins)
    if not has_symbols:
        return [_verified(graph) for graph in document.graphs.decode(rows)], (), []

    axes, listed = domains.AXES.decode(members["axes"]), LIST.decode(members["domains"])
    require(len(LIST.decode(rows)) == len(listed) > 0, "one domain for each graph", len(listed))
    graphs: list[Graph] = []
    served: list[Domain] = []
    for row, domain in zip(rows, listed, strict=True):
        with domains.reading(domain, domains.symbols_of(axes)) as guards:
            graphs += map(_verified, document.graphs.decode([row]))
        served.append(Domain(tuple(guards.values), tuple(guards.recorded)))
    return graphs, axes, served


def _verified(graph: Graph) -> Graph:
    for node in graph.walk():
        if node.op is ops.named:  # only precision assignment may make these differ
            types = [arg.types for arg in node.args]
            expected = [each.types for each in node.attrs["body"].inputs]
            require(types == expected, f"operands that fit {node}", types)
    try:
        verify(graph)
    except NpujitError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # Shape rules take for granted the number of operands that tracing gives them.
        raise ModelError(f"an op's operands and attributes do not fit it ({error}).") from None
    return migrations.with_check_ops(graph)
