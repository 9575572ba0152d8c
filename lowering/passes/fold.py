"""Folds constants. A graph comes in, and one goes out in which ops on constants are constants.

`ir/folding.py` says what may fold, and this pass says where that pays. Large results are only
described here, and are computed when they are needed.

An op on constants and symbolic sizes, such as a mask or `1 / sqrt(n)`, has to run as code. It is
marked as folded, so that it gets the numerics that it would have at static sizes: no toolchain
fuses it, no policy narrows it, and its users treat it as a constant.
"""

from __future__ import annotations

from npujit.lowering.ir import interpreter, ops
from npujit.lowering.ir.builder import Builder, rewrite
from npujit.lowering.ir.constants import Constant
from npujit.lowering.ir.fingerprint import fingerprint
from npujit.lowering.ir.folding import has_symbols, may_fold
from npujit.lowering.ir.graph import Graph, Kind, Node, Precision
from npujit.lowering.precision import constants
from npujit.lowering.precision.decide import FOLDED, TRANSPARENT
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import BOOL
from npujit.runtime.base.errors import NpujitError

_MOST_GROWTH = 2**16  # elements that a folded result may have where its operands have fewer
_MOST_ARITHMETIC = 2**22  # elements; past this, only views and roundings fold
_REPEATING = (ops.broadcast, ops.windows, ops.iota)  # larger as data than as a node


class Folded(Constant):
    """A constant that remembers its op, for a pass that would rather read the op's operands.

    It is a view or a rounding of another constant, or is computed from a quantised weight.
    """

    def __init__(self, constant: Constant, node: Node) -> None:
        vars(self).update(vars(constant))
        self.node = node
        self.is_converted = _is_conversion(node) and node.args[0].op is ops.constant
        self.is_of_codes = _is_of_codes(node)


def _is_of_codes(node: Node) -> bool:
    """Says whether an operand is an array of 8 bits or fewer, or was folded from one."""
    for arg in node.args:
        if arg.op is ops.constant and sizes.same(arg.type.size, node.type.size):
            value = arg.attrs["value"]
            is_codes = arg.dtype.itemsize == 1 and arg.dtype != BOOL and len(arg.shape) > 1
            if is_codes or (isinstance(value, Folded) and value.is_of_codes):
                return True
    return False


def fold_constants(graph: Graph) -> Graph:
    varying: set[Node] = set()  # These depend on symbolic sizes, and on no input.

    def rule(node: Node, build: Builder) -> Node | None:
        if folded := fold(node, build):
            return folded
        if node.op is ops.result:
            is_of_sizes = node.args[0] in varying
        else:
            is_of_sizes = (
                all(arg in varying or constants.is_constant(arg) for arg in node.args)
                and (not varying.isdisjoint(node.args) or _is_symbolic(node))
                and may_fold(node.primitives())
            )
        if not is_of_sizes:
            return None
        if node.op.kind is not Kind.SOURCE and node.op not in TRANSPARENT:
            formats = (node.args or [node])[0].dtype.name, node.dtype.name
            origin = node.origin._replace(precision=Precision(*formats, FOLDED))
            node = Node(node.op, node.args, node.attrs, node.types, origin)
        varying.add(node)
        return build.append(node)

    return rewrite(graph, rule)


def _is_symbolic(node: Node) -> bool:
    return has_symbols(node) or any(map(has_symbols, node.primitives()))


def fold(node: Node, build: Builder) -> Node | None:
    if node.op in _REPEATING or not node.args or len(node.types) != 1:
        return None
    if not all(map(_is_known, node.args)) or _is_symbolic(node):
        return None
    if not (may_fold(node.primitives()) and _pays_to_fold(node)):
        return None
    try:
        return build(ops.constant, value=constant_value(node))
    except NpujitError as error:  # A check of constants has failed.
        error.source = error.source or node.origin.source
        raise


def _pays_to_fold(node: Node) -> bool:
    stored = max(_stored_size(arg) for arg in node.args)
    if node.type.size > max(stored, _MOST_GROWTH):
        return False
    if stored > _MOST_ARITHMETIC and not _is_conversion(node):
        return False
    if node.op.kind is Kind.REDUCTION and node.args[0].type.size > _MOST_ARITHMETIC:
        return False
    # For one repeated value, a literal in the kernel is cheaper than a buffer.
    is_repeated = stored == 1 and node.type.size > 1 and node.op.kind is not Kind.INDEXED
    return not is_repeated


def _is_conversion(node: Node) -> bool:
    return node.op.kind is Kind.VIEW or node.op in ops.ROUNDINGS


def _is_known(node: Node) -> bool:
    source = node.args[0] if node.op is ops.broadcast else node
    is_constant = source.op in (ops.constant, ops.iota)
    return is_constant and not has_symbols(node)


def _stored_size(node: Node) -> int:
    source = node.args[0] if node.op is ops.broadcast else node
    return source.type.size if source.op is ops.constant else min(source.type.size, _MOST_GROWTH)


def constant_value(node: Node) -> Constant:
    if node.op is ops.constant:
        constant: Constant = node.attrs["value"]
        return constant
    op, attrs, parents = node.op, node.attrs, [constant_value(arg) for arg in node.args]
    if op is ops.named and not _is_of_codes(node):
        return Constant.of(interpreter.apply(op, [parent.value() for parent in parents], attrs))
    how = fingerprint(attrs["body"], covers_origins=False) if op is ops.named else f"{op}{attrs}"
    constant = Constant.derived(
        how, parents, node.type, lambda *values: interpreter.apply(op, values, attrs)
    )
    folded = Folded(constant, node)
    return folded if folded.is_converted or folded.is_of_codes else constant
