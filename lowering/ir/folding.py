"""The one rule for what may be computed at compile time, for the importer and the passes alike.

Primitives come in, and a yes or a no goes out. What folds runs at full precision and outside any
policy, so a change to this rule or to the callers' size limits changes results.
"""

from __future__ import annotations

from collections.abc import Iterable

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.runtime.base.sizes import Range, Size


def may_fold(primitives: Iterable[Node]) -> bool:
    """Says whether these nodes may run on NumPy. With symbols they run as code, but as exactly."""
    return not any(map(_must_be_compiled, primitives))


def has_symbols(node: Node) -> bool:
    """Says whether a primitive's types or attributes hold a size that is known only at run time."""
    return _holds_size((*node.types, *node.attrs.values()))


def _holds_size(values: tuple[object, ...]) -> bool:
    for value in values:
        if type(value) in (Size, Range) or (isinstance(value, tuple) and _holds_size(value)):
            return True
    return False


def _must_be_compiled(node: Node) -> bool:
    """Products and collectives follow the policy, routines hold products, and loops may not end."""
    only_wraps = node.op in (ops.named, ops.result)
    kinds = Kind.CONTRACTION, Kind.ROUTINE, Kind.COLLECTIVE, Kind.CONTROL
    return node.op.kind in kinds and not only_wraps
