"""A graph as text, one op a line."""

from __future__ import annotations

from collections.abc import Iterator

from npujit.lowering.ir.graph import Graph, Node


def to_text(graph: Graph) -> str:
    return "\n".join(_lines(graph, "")) + "\n"


def _lines(graph: Graph, indent: str) -> Iterator[str]:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        has_body = any(node.bodies())
        operands = [names[arg] for arg in node.args]
        operands += [f"{key}={value}" for key, value in node.attrs.items() if not has_body]
        types = ", ".join(map(str, node.types))
        call = f"{names[node]}: {types} = {node.origin.op_type}({', '.join(operands)})"
        yield f"{indent}{call:<64}  # {_remark(node)}"
        if node.op.name != "named":
            for body in node.bodies():
                yield from _lines(body, indent + "    ")
    yield f"{indent}return {', '.join(names[node] for node in graph.outputs)}"


def _remark(node: Node) -> str:
    name, _, source, *_ = node.origin
    remark = f"{name} at {source}" if source else name
    if precision := node.origin.precision:
        remark += f"; {precision.operand_format} -> {precision.result_format}: {precision.reason}"
    return remark
