"""Checks what kernels rely on: operands come first, and every node has the type that it claims.

A graph comes in, and a malformed one raises. It runs on saved models, and after each pass in tests.
"""

from __future__ import annotations

from npujit.lowering.ir.graph import Graph, Node
from npujit.runtime.base.errors import CompileError


def verify(graph: Graph) -> None:
    if graph.nodes[: len(graph.inputs)] != graph.inputs:
        raise CompileError("A graph does not start with its inputs.")
    defined: set[Node] = set()
    for node in graph.nodes:
        if not defined.issuperset(node.args):
            raise CompileError(f"{node} reads a value that is not defined before it.")
        if any((len(arg.types) == 1) == (node.op.name == "result") for arg in node.args):
            raise CompileError(f"{node} takes several values for one, or one for several.")
        if node.attrs.get("fixed", 0) + node.attrs.get("carried", 0) > len(node.args):
            raise CompileError(f"{node} counts more operands than it has.")
        for body in node.bodies():
            verify(body)
        inferred = node.op.infer(*(operand_type(node, arg) for arg in node.args), **node.attrs)
        if node.types != (tuple(inferred) if isinstance(inferred, list) else (inferred,)):
            raise CompileError(f"{node} should have type {inferred}.")
        defined.add(node)
    if not defined.issuperset(graph.outputs) or any(len(n.types) != 1 for n in graph.outputs):
        raise CompileError("A graph returns a value that it does not define.")


def operand_type(user: Node, arg: Node) -> object:
    return arg.types if user.op.name == "result" else arg.type
