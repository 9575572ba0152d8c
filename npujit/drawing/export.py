"""Turns an op graph into the `networkx.DiGraph` that `Lowered.graph` returns.

A program that reads `node["shape"]` needs a tuple, but networkx's writers take only plain values.
So a node's attributes are a dict that gives each reader what it can use.
"""

from __future__ import annotations

import re
from typing import Any

import networkx

from npujit.lowering.ir.analysis import networkx_lock
from npujit.lowering.ir.graph import Graph, Precision
from npujit.runtime.base import dtypes, sizes

# pydot does not quote a value that looks like <HTML> or is "quoted", nor escape a backslash.
_BREAKS_DOT = re.compile(r'^<(?=.*>$)|^"(?=.*"$)|\\(?="|$)')


def to_networkx(graph: Graph) -> networkx.DiGraph[int]:
    """Nodes are positions in `graph.nodes`. `args` has the operands' order, which edges cannot."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    with networkx_lock:
        exported = _OpGraph()
    for node, position in positions.items():
        is_value = len(node.types) == 1
        shapes = sizes.map_sizes(tuple(type.shape for type in node.types), _spelled)
        members = node.origin.members if node.origin.precision else ()  # Its casts have none.
        args = tuple(positions[arg] for arg in node.args)
        exported.add_node(
            position,
            name=node.origin.name,
            op_type=node.origin.op_type,
            shape=shapes[0] if is_value else shapes,
            dtype=node.dtype.name if is_value else tuple(type.dtype.name for type in node.types),
            args=args,
            source=node.origin.source,
            precision=node.origin.precision,
            members=tuple(member.name for member in members),
        )
        exported.add_edges_from((arg, position) for arg in args)
    return exported


def _spelled(size: sizes.Size) -> Any:
    """A symbol means nothing outside its trace, so it is text, as in a model's `inputs`."""
    return str(size)


def printable(text: str) -> str:
    """Writes control characters, which XML cannot hold, as Python's escapes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class _Attributes(dict[str, Any]):
    """A node's attributes.

    The JSON writers copy the dict, so it stores a dtype by name, and a lookup gives the dtype.
    The GraphML and dot writers call `items()`, so that gives text.
    """

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if key != "dtype":
            return value
        if isinstance(value, tuple):
            return tuple(map(dtypes.canonical, value))
        return dtypes.canonical(value)

    def get(self, key: str, default: Any = None, /) -> Any:
        if key not in self:
            return default
        return self[key]

    def items(self) -> Any:
        written = {_NAME if key == "name" else key: _plain(value) for key, value in super().items()}
        return written.items()

    def __reduce__(self) -> tuple[Any, ...]:
        """Without this, pickle and deepcopy would take the text from `items()`."""
        return _Attributes, (self.copy(),)


def _plain(value: object) -> object:
    if isinstance(value, int | float):  # A user may have added such an attribute.
        return value
    if value is None:
        return ""
    if isinstance(value, Precision):
        value = f"{value.operand_format} -> {value.result_format}: {value.reason}"
    return _BREAKS_DOT.sub(lambda match: f"\\x{ord(match[0]):02x}", printable(str(value)))


class _NameKey(str):
    """This is the key "name" as the writers get it. Both of them call `str` on it."""

    def __str__(self) -> str:
        return _WRITTEN_NAME


class _WrittenName(str):
    """GraphML writes this key as "name", and dot as "label".

    pydot cannot take an attribute called "name". It gets attributes as the keywords of
    `Node(name, **attributes)`, so this key must not equal that parameter's name either.
    """

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __format__(self, specification: str) -> str:
        return "label"


_NAME = _NameKey("name")
_WRITTEN_NAME = _WrittenName("name")


class _OpGraph(networkx.DiGraph):  # type: ignore[type-arg]
    node_attr_dict_factory = _Attributes
