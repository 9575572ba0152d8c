"""Prints a graph. A graph comes in, and text with one op on each line goes out."""

from __future__ import annotations

from collections.abc import Iterator

from npujit.lowering.ir.graph import Graph, Node


def to_text(graph: Graph, *, names_primitives: bool = False) -> str:
    """Shows each node by its vendor's op type or, if asked, by its primitive.

    Once named ops are inlined, all the parts of one share its op type.
    """
    return "\n".join(_lines(graph, "", names_primitives)) + "\n"


def _lines(graph: Graph, indent: str, names_primitives: bool) -> Iterator[str]:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        operands = [names[arg] for arg in node.args]
        if not node.bodies():
            operands += [f"{key}={value}" for key, value in node.attrs.items()]
        types = ", ".join(map(str, node.types))
        op = node.op.name if names_primitives else node.origin.op_type
        call = f"{names[node]}: {types} = {op}({', '.join(operands)})"
        yield f"{indent}{call:<64}  # {_remark(node)}"
        if node.op.name != "named":
            for body in node.bodies():
                yield from _lines(body, indent + "    ", names_primitives)
    yield f"{indent}return {', '.join(names[node] for node in graph.outputs)}"


def _remark(node: Node) -> str:
    name, _, source, *_ = node.origin
    remark = f"{name} at {source}" if source else name
    if precision := node.origin.precision:
        remark += f"; {precision.operand_format} -> {precision.result_format}: {precision.reason}"
    return remark
